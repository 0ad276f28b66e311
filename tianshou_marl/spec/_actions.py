"""Between an agent's own discrete action space and the indices that a network chooses from."""

import math
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from tianshou_marl.errors import BadValueError
from tianshou_marl.spec._observations import leaves_of, shaped_like
from tianshou_marl.spec._team import Space


def mask_in(view: Any, space: Space | None = None) -> Any:
    """The action mask inside an observation, or ``None``."""
    if isinstance(view, np.ndarray) or not isinstance(view, (dict, Mapping)):
        return None
    return view.get((space and space.mask_key) or "action_mask")


class ActionCodec:
    """Numbers every combination of an action space's choices, the last choice changing fastest."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._leaves = list(leaves_of(space))
        self._counts = tuple(count for _, leaf in self._leaves for count in leaf.counts)
        self._starts = tuple(start for _, leaf in self._leaves for start in leaf.starts)
        self._is_scalar = space.kind == "discrete" and not space.shape
        self.shape, self.count = self._counts, math.prod(self._counts)

    def decode(self, index: int) -> Any:
        """The action with this index, in the agent's own space."""
        if self._is_scalar:
            return self._starts[0] + index
        pairs = zip(np.unravel_index(index, self._counts), self._starts, strict=True)
        choices = (int(choice) + start for choice, start in pairs)

        def take(leaf: Space) -> Any:
            values = [next(choices) for _ in leaf.counts]
            return np.array(values, leaf.dtype).reshape(leaf.shape) if leaf.shape else values[0]

        return shaped_like(self._space, take)

    def index(self, action: Any) -> int:
        """The inverse of `decode`, raising ``ValueError`` for an action outside the space."""
        try:
            values = np.concatenate([np.ravel(reduce(getitem, path, action)) for path, _ in self._leaves])
            if len(values) == len(self._counts) and (values == values.astype(int)).all():
                return int(np.ravel_multi_index(tuple(values.astype(int) - self._starts), self._counts))
        except (LookupError, TypeError, ValueError):
            pass
        raise BadValueError(f"{action!r:.80} is not in its action space")

    def mask(self, raw: Any) -> np.ndarray:
        """One flag per index, from such flags or from the mask that the space's own ``sample`` takes."""
        if not self._is_scalar and (_is_nested(raw) or _sets_switches(self._space, raw)):
            return self._combine(_by_choice(self._space, raw))
        flags = _flags(raw)
        if flags.size != self.count and flags.ndim > 1 and flags.shape[:-1] == self._space.shape:
            return self._combine(_by_choice(self._space, flags))
        if len(self._counts) > 1 and flags.shape == (sum(self._counts),):
            if flags.size == self.count:
                raise BadValueError(
                    f"action_mask has {flags.size} entries, which could be one per combination or a mask "
                    f"per choice, end to end. Give a tuple of masks, or an array of shape {self._counts}."
                )
            return self._combine(np.split(flags, np.cumsum(self._counts)[:-1]))
        if flags.size != self.count:
            raise BadValueError(
                f"action_mask has shape {flags.shape}, but the agent has {self.count} actions. "
                "Give one 0 or 1 for each action."
            )
        return flags.ravel()

    def _combine(self, masks: list[np.ndarray]) -> np.ndarray:
        return reduce(np.logical_and.outer, _sized(masks, self._counts)).ravel()


def choice_masks(space: Space, raw: Any, counts: tuple[int, ...]) -> list[np.ndarray]:
    """A mask for each choice, from the mask that the space's ``sample`` takes, or from masks end to end."""
    if _is_nested(raw) or _sets_switches(space, raw):
        return _sized(_by_choice(space, raw), counts)
    flags = _flags(raw)
    if flags.shape == (sum(counts),):
        return np.split(flags, np.cumsum(counts)[:-1])
    return _sized(_rows(flags), counts)


def _sized(masks: list[np.ndarray], counts: tuple[int, ...]) -> list[np.ndarray]:
    sizes = tuple(len(mask) for mask in masks)
    if sizes != counts:
        raise BadValueError(
            f"action_mask has parts of sizes {sizes}, but the agent's choices have sizes {counts}. "
            "Give one mask for each choice."
        )
    return masks


def _is_nested(raw: Any) -> bool:
    if isinstance(raw, tuple | list):
        return any(part is None or isinstance(part, Mapping | tuple | list) or np.ndim(part) for part in raw)
    return isinstance(raw, Mapping)


def _sets_switches(space: Space, raw: Any) -> bool:
    """A MultiBinary's mask has the action's own shape. 0 and 1 fix a switch, and 2 leaves it free."""
    if space.dtype != "int8" or set(space.counts) != {2} or not space.shape:
        return False
    try:
        values = np.asarray(raw)
    except ValueError:
        return False
    return values.shape == space.shape and values.dtype.kind in "iuf" and set(values.flat) <= {0, 1, 2}


def _by_choice(space: Space, raw: Any) -> list[np.ndarray]:
    """A mask for each choice, from masks nested as the space is. ``None`` allows all of its part."""
    if raw is None or space.kind == "box":
        return [np.ones(count, bool) for _, leaf in leaves_of(space) for count in leaf.counts]
    if isinstance(raw, Mapping):
        discrete = {path[0] for path, leaf in leaves_of(space) if path and leaf.kind != "box"}
        if not space.parts or not discrete <= set(raw) <= set(space.keys):
            raise BadValueError(
                f"action_mask has the keys {list(raw)}, but the action has {list(space.keys)}. Give a mask "
                "for each part of the action, or None for a part that is free."
            )
        raw = [raw.get(key) for key in space.keys]
    if space.parts and isinstance(raw, tuple | list) and len(raw) == len(space.parts):
        return [mask for part, own in zip(space.parts, raw, strict=True) for mask in _by_choice(part, own)]
    if _sets_switches(space, raw):
        return [np.array([value != 1, value != 0]) for value in np.ravel(raw)]
    rows = _rows(raw)
    if len(rows) == 1 and len(space.counts) > 1 and len(rows[0]) == sum(space.counts):
        return np.split(rows[0], np.cumsum(space.counts)[:-1])
    return rows


def _rows(raw: Any) -> list[np.ndarray]:
    if isinstance(raw, tuple | list) and _is_nested(raw):
        return [row for part in raw for row in _rows(part)]
    flags = np.atleast_1d(_flags(raw))
    return list(flags.reshape(-1, flags.shape[-1]))


def _flags(raw: Any) -> np.ndarray:
    values = np.asarray(raw)
    if values.dtype == bool:
        return values
    if values.dtype.char in "bB" and not values.tobytes().translate(None, b"\0\1"):
        return values.view(bool)  # Gymnasium's usual int8, checked in a fraction of the time
    if values.dtype.kind in "iuf":
        flags = values == 1
        if np.count_nonzero(flags) == np.count_nonzero(values):
            return flags
    raise BadValueError(f"action_mask is {raw!r:.80}. Give 1 for an allowed action and 0 for any other.")
