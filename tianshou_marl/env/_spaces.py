"""Describe Gymnasium spaces as plain data, deciding which parts are images, entities and masks."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from tianshou_marl.errors import BadTypeError, BadValueError
from tianshou_marl.spec import MAX_CHOICES, Field, Path, Space, TeamSpec, path_text

_FAMILIES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
_MIN_GREY_IMAGE_SIDE = 16
# A wider range of whole numbers, with too many combinations to list, is a quantity, which the codec rounds.
_MOST_LEVELS = 256


def family(space: Any) -> str | None:
    """Matched by name, because VMAS and JaxMARL bring classes of their own."""
    return next((base.__name__ for base in type(space).__mro__ if base.__name__ in _FAMILIES), None)


def members(space: Any) -> dict[Any, Any]:
    """The parts of a Dict or Tuple by key, in an order that does not depend on how a Dict was written."""
    if isinstance(space.spaces, Mapping):
        return dict(sorted(space.spaces.items(), key=lambda item: str(item[0])))
    return dict(enumerate(space.spaces))


def describe_view(space: Any, owner: str, channels_first: bool | None, n_actions: int = 0) -> Space:
    """Describe an observation or state space. ``owner`` names it in errors."""
    if family(space) != "Dict":
        return _view(space, owner, (), channels_first)
    parts = members(space)
    mask_key = "action_mask"
    # Tianshou's own convention is {"obs": ..., "mask": ...}.
    if (
        mask_key not in parts
        and parts.keys() & {"obs", "observation"}
        and _is_flags(parts.get("mask"), n_actions)
    ):
        mask_key = "mask"
    parts.pop(mask_key, None)
    return replace(_view_of_dict(parts, owner, (), channels_first), mask_key=mask_key)


def _view(space: Any, owner: str, path: Path, channels_first: bool | None) -> Space:
    kind = family(space)
    if kind == "Dict":
        return _view_of_dict(members(space), owner, path, channels_first)
    if kind == "Tuple":
        parts = tuple(_view(part, owner, (*path, i), channels_first) for i, part in members(space).items())
        return Space("tuple", keys=tuple(range(len(parts))), parts=parts)
    if kind in ("Box", "MultiBinary"):
        return _view_of_box(space, channels_first)
    if (
        isinstance(space, spaces.Sequence)
        and family(unit := space.feature_space) == "Box"
        and len(_shape(unit)) == 1
    ):
        return Space("entities", (0, *_shape(unit)))  # A declaration gives the number of rows.
    if kind is None:
        raise BadTypeError(
            f"{path_text(owner, path)} is {space!r:.80}, which has no fixed array form. Use Box, Discrete, "
            "MultiBinary, MultiDiscrete, Dict or Tuple; give a set of varying size as a Dict of a padded "
            "2-D Box 'entities' and a MultiBinary 'entities_mask', or as a Sequence of 1-D Boxes."
        )
    described = _masks(space)
    if sum(described.counts) > MAX_CHOICES:
        raise BadValueError(
            f"{path_text(owner, path)} has {sum(described.counts):,} values, too many to give each an input "
            "of its own. Split it into a MultiDiscrete of small factors, or give features in a Box."
        )
    return described


def _view_of_dict(parts: dict[Any, Any], owner: str, path: Path, channels_first: bool | None) -> Space:
    _check_keys(parts, owner, path)
    masks = {key: mask for key in parts if (mask := _entity_mask_key(key, parts))}
    described = {
        key: Space("entities", _shape(part), mask_key=masks[key])
        if key in masks
        else _view(part, owner, (*path, key), channels_first)
        for key, part in parts.items()
        if key not in masks.values()
    }
    return Space("dict", keys=tuple(described), parts=tuple(described.values()))


def _entity_mask_key(key: Any, parts: dict[Any, Any]) -> str | None:
    table, name = parts[key], str(key)
    if family(table) != "Box" or len(table.shape) != 2:
        return None
    singular = name[:-3] + "y" if name.endswith("ies") else name.removesuffix("s")
    names = (f"{name}_mask", f"{singular}_mask", "entities_mask", "entity_mask", "mask")
    return next((n for n in names if n != "action_mask" and _is_flags(parts.get(n), table.shape[0])), None)


def _is_flags(space: Any, size: int) -> bool:
    kind = family(space)
    if kind not in ("Box", "MultiBinary", "MultiDiscrete") or _shape(space) != (size,):
        return False
    if kind == "Box":
        return bool(np.all(space.low == 0) and np.all(space.high == 1))
    return kind == "MultiBinary" or set(_masks(space).counts) == {2}


def _view_of_box(space: Any, channels_first: bool | None) -> Space:
    shape = _shape(space)
    # Networks divide uint8 by 255, which would all but erase a grid of small codes.
    pixels = np.dtype(space.dtype) == np.uint8 and np.max(space.high, initial=0) > 127
    grey = len(shape) == 2 and min(shape) >= _MIN_GREY_IMAGE_SIDE
    if not (len(shape) == 3 or (pixels and (grey or len(shape) == 4))):
        return Space("box", shape)
    if channels_first is None:
        channels_first = len(shape) > 2 and _looks_channels_first(*shape[-3:])
    return Space("image", shape, "uint8" if pixels else "float32", channels_first=channels_first)


def _looks_channels_first(first: int, middle: int, last: int) -> bool:
    """The sides are the two neighbouring axes most alike in length, unless only one end could be colours."""
    if first <= 3 < min(middle, last):
        return True
    if last <= 3 < min(first, middle):
        return False
    return max(first, middle) * min(middle, last) > max(middle, last) * min(first, middle)


def describe_actions(space: Any, agent: str, is_split: bool = False) -> Space:
    """Describe an action space, refusing one that a network cannot choose from."""
    return replace(_actions(space, f"The action space of agent {agent!r}", ()), is_split=is_split)


def _actions(space: Any, owner: str, path: Path) -> Space:
    kind = family(space)
    if kind in ("Dict", "Tuple"):
        parts = members(space)
        _check_keys(parts, owner, path)
        described = tuple(_actions(part, owner, (*path, key)) for key, part in parts.items())
        return Space("dict" if kind == "Dict" else "tuple", keys=tuple(parts), parts=described)
    if kind is None:
        raise BadTypeError(
            f"{path_text(owner, path)} is {space!r:.80}. Use Box, Discrete, MultiDiscrete, MultiBinary, or a "
            "Dict or Tuple of those."
        )
    if kind == "Box" and np.dtype(space.dtype).kind == "f":
        if np.dtype(space.dtype).itemsize > 8:
            raise BadTypeError(
                f"{path_text(owner, path)} has the dtype {space.dtype}, whose bounds cannot be stored "
                "exactly. Use float32 or float64."
            )
        return _values(space)
    choices = _masks(space)
    count = max(choices.counts, default=0)
    if kind == "Box" and count > _MOST_LEVELS and math.prod(choices.counts) > MAX_CHOICES:
        return _values(space)
    if count <= MAX_CHOICES:
        return choices
    raise BadValueError(
        f"{path_text(owner, path)} has a choice among {count:,} actions, and each needs a network output "
        f"of its own (at most {MAX_CHOICES:,}). Split it into a MultiDiscrete of small factors, or use a Box."
    )


def _values(space: Any) -> Space:
    shape, dtype = _shape(space), np.dtype(space.dtype)

    def each(bound: Any) -> tuple[float | None, ...]:
        values = np.broadcast_to(np.asarray(bound, dtype), shape).ravel().tolist()
        return tuple(value if np.isfinite(value) else None for value in values)

    return Space("box", shape, dtype.name, low=each(space.low), high=each(space.high))


def _masks(space: Any) -> Space:
    kind = family(space)
    shape = () if kind == "Discrete" else _shape(space)

    def each(values: Any) -> tuple[int, ...]:
        return tuple(int(value) for value in np.broadcast_to(values, shape).ravel())

    starts = each(space.low if kind == "Box" else getattr(space, "start", 0))
    if kind == "Box":
        counts = tuple(high - low + 1 for low, high in zip(starts, each(space.high), strict=True))
    elif kind == "MultiDiscrete":
        counts = each(space.nvec if hasattr(space, "nvec") else space.num_categories)
    else:
        counts = each(space.n if kind == "Discrete" else 2)
    return Space("discrete", shape, np.dtype(space.dtype).name, counts, starts)


def _shape(space: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(space.shape))


def _check_keys(parts: dict[Any, Any], owner: str, path: Path) -> None:
    for key in parts:
        if type(key) not in (str, int):
            raise BadTypeError(
                f"{path_text(owner, path)} has the key {key!r}. Use strings or integers as keys."
            )


def space_around(value: Any) -> spaces.Space:
    """A space that holds ``value``, for an environment that declares none."""
    if isinstance(value, Mapping):
        return spaces.Dict({key: space_around(item) for key, item in value.items()})
    if isinstance(value, tuple | list) and len({np.shape(item) for item in value}) > 1:
        return spaces.Tuple([space_around(item) for item in value])
    array = np.asarray(value)
    return _box(array.shape, "uint8" if array.dtype == np.uint8 else "float32")


def team_observation_space(spec: TeamSpec) -> spaces.Dict:
    n, width, actions = spec.n_agents, spec.n_actions, spec.actions
    last_action = spaces.Box(-1, width - 1, actions.shape, np.int64)
    if actions.n_continuous:
        moves = actions.team_space()
        last_action = spaces.Box(np.minimum(moves.low, -1), moves.high)

    def arrays(fields: tuple[Field, ...], *leading: int) -> spaces.Space:
        boxes: dict[str, spaces.Space] = {f.name: _box((*leading, *f.shape), f.dtype) for f in fields}
        return _ordered(boxes) if len(boxes) > 1 else boxes[fields[0].name]

    return _ordered(
        {
            "obs": arrays(spec.obs, n),
            "mask": _box((n, width), "bool"),
            "available": _box((n, width), "bool"),
            "alive": _box((n,), "bool"),
            "active": _box((n,), "bool"),
            "last_action": last_action,
            "global_state": arrays(spec.state),
            "step": spaces.Box(0, 2**53, (), np.int64),
        }
    )


def _box(shape: tuple[int, ...], dtype: str) -> spaces.Box:
    low, high = {"bool": (0, 1), "uint8": (0, 255), "float32": (-np.inf, np.inf)}[dtype]
    return spaces.Box(low, high, shape, np.dtype(dtype).type)


def _ordered(parts: dict[str, spaces.Space]) -> spaces.Dict:
    space = spaces.Dict(OrderedDict(parts))
    # Tianshou 0.5's ShmemVectorEnv insists on this type, which Gymnasium 1 no longer keeps.
    space.spaces = OrderedDict(space.spaces)
    return space
