"""Which parts of a Gymnasium environment's two spaces belong to which agent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tianshou_marl.env._spaces import family
from tianshou_marl.env.adapters._state import state_entry
from tianshou_marl.errors import BadValueError

_COLOURS = (3, 4)


def parts_of(space: Any) -> list[Any]:
    """The members of a Tuple, or of a plain list of spaces."""
    if family(space) == "Tuple":
        return list(space.spaces)
    return list(space) if isinstance(space, list | tuple) else []


def rows_of(space: Any, state_key: str | None = None, count: int | None = None) -> list[Any]:
    """A space for each entry along the first axis, or none. A global state goes whole into each."""
    kind = family(space)
    if (
        count
        and kind != "Dict"
        and count != (len(parts_of(space)) or (getattr(space, "shape", None) or [0])[0])
    ):
        return []
    if kind == "Dict":
        whole = whole_entry(space, state_key)
        split = {key: rows_of(part, None, count) for key, part in space.spaces.items() if key != whole}
        if count and not split.get("action_mask", True):  # The agents' masks lie end to end.
            del split["action_mask"]
        shared = {} if whole is None else {whole: space[whole]}
        if len(counts := set(map(len, split.values()))) != 1:
            return []
        return [
            spaces.Dict({**shared, **{key: rows[i] for key, rows in split.items()}})
            for i in range(counts.pop())
        ]
    if kind == "Box" and space.shape:
        bounds = zip(space.low, space.high, strict=True)
        return [
            spaces.Box(np.array(low), np.array(high), space.shape[1:], space.dtype) for low, high in bounds
        ]
    if kind == "MultiDiscrete":
        starts = np.broadcast_to(getattr(space, "start", 0), space.shape)
        return [_choices(count, start) for count, start in zip(space.nvec, starts, strict=True)]
    if kind == "MultiBinary":
        each = spaces.MultiBinary(space.shape[1:]) if space.shape[1:] else spaces.Discrete(2)
        return [each] * space.shape[0]
    return parts_of(space)


def whole_entry(space: Any, state_key: str | None) -> str | None:
    """The key of a Dict's entry that has no agent axis. A plain "state" with rows is the agents' own."""
    key = state_entry(space.spaces, state_key) if family(space) == "Dict" else None
    is_own = key == "state" and state_key == "auto" and len(space[key].shape or ()) > 1
    return None if is_own else key


def _choices(count: Any, start: Any) -> Any:
    if not np.ndim(count):
        return spaces.Discrete(int(count), start=int(start))
    return spaces.MultiDiscrete(count, start=start) if start.any() else spaces.MultiDiscrete(count)


def row(value: Any, i: int, whole: str | None = None) -> Any:
    """Agent ``i``'s part of a value from a space with an agent axis."""
    if isinstance(value, Mapping):
        return {key: part if key == whole else row(part, i) for key, part in value.items()}
    return None if value is None else value[i]


def has_rows(masks: Any, n: int) -> bool:
    if isinstance(masks, Mapping):
        return all(has_rows(part, n) for part in masks.values())
    return masks is None or (isinstance(masks, list | tuple | np.ndarray) and len(masks) == n)


def check_not_parts(action_space: Any) -> None:
    """A Tuple is read as one action for each agent, which must not be a row of values and one of choices."""
    parts = parts_of(action_space)
    are_values = {family(part) == "Box" and np.dtype(part.dtype).kind == "f" for part in parts}
    if len(are_values) == 2 and all(len(rows_of(part)) == len(parts) for part in parts):
        raise BadValueError(
            f"The action's Tuple could hold an action for each of {len(parts)} agents, or parts that have a "
            "row for each. If they are parts, make it a Dict. Otherwise make the observation a Tuple too."
        )


def joined(space: Any, actions: Sequence[Any]) -> Any:
    """The agents' actions as one value of a space with an agent axis."""
    if family(space) == "Dict":
        return {key: joined(part, [own[key] for own in actions]) for key, part in space.spaces.items()}
    return tuple(actions) if parts_of(space) else np.array(actions, space.dtype)


def could_be_a_view_each(space: Any, state_key: str | None) -> bool:
    """Whether each entry along the first axis is more than a number, or a colour of a picture."""
    if family(space) == "Dict":
        skipped = (whole_entry(space, state_key), "action_mask")
        parts = [part for key, part in space.spaces.items() if key not in skipped]
        return any(could_be_a_view_each(part, None) for part in parts)
    if parts := parts_of(space):
        return family(parts[0]) != "Discrete" and all(part == parts[0] for part in parts)
    shape = space.shape
    is_picture = (
        len(shape) == 3 and shape[0] in _COLOURS and space.dtype == np.uint8 and space.high.max() > 127
    )
    return len(shape) > 1 and not is_picture


def has_shape_of(space: Any, value: Any) -> bool:
    if family(space) == "Dict":
        keys = [key for key in space.spaces if key != "action_mask"]
        return isinstance(value, Mapping) and all(
            k in value and has_shape_of(space[k], value[k]) for k in keys
        )
    if parts := parts_of(space):
        return (
            isinstance(value, list | tuple)
            and len(value) == len(parts)
            and all(map(has_shape_of, parts, value))
        )
    try:
        return not isinstance(value, Mapping) and np.shape(value) == space.shape
    except ValueError:
        return False


def views_in(observation: Any, space: Any) -> int:
    """How many views the observation lists, if ``space`` is one agent's. Otherwise 0."""
    is_list = isinstance(observation, list | tuple) or (
        isinstance(observation, np.ndarray) and observation.ndim
    )
    if not is_list or has_shape_of(space, observation):
        return 0
    return len(observation) if all(has_shape_of(space, view) for view in observation) else 0


def two_readings(n: int, sign: str) -> BadValueError:
    return BadValueError(
        f"{sign}, so this could be {n} agents with a view and an action each, or one that sees all and "
        f"makes {n} choices. Pass agent_axis=True for {n} agents, or agent_axis=False for one: to TeamEnv, "
        "or as --env_kwargs.agent_axis."
    )
