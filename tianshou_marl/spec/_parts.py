"""Between an agent's own action space and its row of a team's action that has parts."""

import math
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from tianshou_marl.errors import BadValueError
from tianshou_marl.spec._action_spec import ActionSpec
from tianshou_marl.spec._actions import ActionCodec, choice_masks
from tianshou_marl.spec._observations import leaves_of, shaped_like
from tianshou_marl.spec._team import Space, actions_in


class PartsCodec:
    """Maps the agent's values to its bounds, and its indices to its choices. Without a team, it is alone.

    Values and choices are in the order of the space's leaves. Between two bounds, -1 is the low one and 1 the
    high one. With one bound, the distance from it is the value's softplus, and with none the value stands.
    """

    def __init__(self, space: Space, team: ActionSpec | None = None, slot: int = 0) -> None:
        self._space, own = space, actions_in(space)
        self.team, self._slot = team or ActionSpec([own]), slot
        leaves = [leaf for _, leaf in leaves_of(space)]
        self._counts = tuple(count for leaf in leaves for count in leaf.counts)
        self._starts = np.array([start for leaf in leaves for start in leaf.starts], np.int64)
        # One part stands for every combination of the choices, if there are no values and not too many.
        self._listed = ActionCodec(space) if ActionSpec([own]).is_index else None
        self._columns = slice(self.team.n_continuous, self.team.n_continuous + len(own.counts))
        #: How many flags the agent's own mask has.
        self.count = sum(own.counts)
        self.shape = (self.count,)

        #: The bounds that the values are mapped to, infinite on an open side.
        self.low, self.high = np.reshape([pair for leaf in leaves for pair in leaf.bounds], (-1, 2)).T
        self._least, self._most = np.reshape([pair for leaf in leaves for pair in _limits(leaf)], (-1, 2)).T
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        low, high = np.where(has_low, self.low, 0), np.where(has_high, self.high, 0)
        self.offset = np.where(has_low & has_high, (low + high) / 2, low + high)
        self.scale = np.where(has_low & has_high, (high - low) / 2, 1)
        #: The side that softplus opens to: 1 if a value has only a low, -1 if only a high, and otherwise 0.
        self.side = has_low.astype(float) - has_high
        self._has_sides = bool(self.side.any())

    def decode(self, row: np.ndarray) -> Any:
        """The action in the agent's own space. If ``row`` has leading axes, so has each array of it."""
        values, choices = row[..., : len(self.scale)], row[..., self._columns]
        if self._has_sides:
            values = np.where(self.side, self.side * np.logaddexp(0, self.side * values), values)
        if self._listed and self._counts:
            choices = np.stack(np.unravel_index(choices[..., 0].astype(np.int64), self._counts), -1)
        return self._built(self.offset + self.scale * values, choices)

    def mask(self, raw: Any) -> np.ndarray:
        """The agent's row of the team's mask, which allows nothing if a part has no choice left."""
        flags = self.team.own[self._slot].copy()
        if raw is None or not self.count:
            return flags
        masks = [self._listed.mask(raw)] if self._listed else choice_masks(self._space, raw, self._counts)
        for block, mask in zip(self.team.blocks, masks, strict=False):
            flags[block.start : block.start + len(mask)] = mask
        return flags & all(mask.any() for mask in masks)

    def fitted(self, action: Any, mask: Any = None) -> Any:
        """Somebody else's action, within the bounds and in the space's types.

        Raises ``ValueError`` if it has another form, is not finite, or has a choice that ``mask`` forbids.
        """
        numbers: dict[str, list[float]] = {"box": [], "discrete": []}
        try:
            for path, leaf in leaves_of(self._space):
                given = np.asarray(reduce(getitem, path, action), float)
                numbers[leaf.kind] += given.reshape(math.prod(leaf.shape)).tolist()
            values, choices = np.array(numbers["box"]), np.array(numbers["discrete"]) - self._starts
            is_whole = (choices == np.floor(choices)).all()
            if is_whole and self.team.allows(np.concatenate([values, choices]), self.mask(mask)):
                return self._built(values, choices)
        except (LookupError, TypeError, ValueError):
            pass
        raise BadValueError(f"{action!r:.80} is not in its action space")

    def _built(self, values: np.ndarray, choices: np.ndarray) -> Any:
        values = np.minimum(np.maximum(values, self._least), self._most)
        if self._space.kind == "box":
            return _cast(values, self._space)
        unused = {"box": values, "discrete": choices.astype(np.int64) + self._starts}

        def take(leaf: Space) -> Any:
            size, numbers = math.prod(leaf.shape), unused[leaf.kind]
            array, unused[leaf.kind] = _cast(numbers[..., :size], leaf), numbers[..., size:]
            return int(array) if leaf.kind == "discrete" and not array.shape else array

        return shaped_like(self._space, take)


def _cast(numbers: np.ndarray, leaf: Space) -> np.ndarray:
    numbers = numbers if leaf.dtype.startswith("float") else numbers.round()
    return numbers.astype(leaf.dtype).reshape(numbers.shape[:-1] + leaf.shape)


def _limits(leaf: Space) -> list[tuple[float, float]]:
    """For each value, the floats that it must lie between to be inside its space once it is cast."""

    def inside(bound: float | None, outward: int) -> float:
        exact = outward * leaf.largest if bound is None else bound
        near = float(exact)  # The largest integers have no float of their own.
        return math.nextafter(near, -outward * math.inf) if outward * near > outward * exact else near

    return [(inside(low, -1), inside(high, 1)) for low, high in zip(leaf.low, leaf.high, strict=True)]


def codec_for(space: Space, team: ActionSpec | None = None, slot: int = 0) -> ActionCodec | PartsCodec:
    """The codec of the agent in ``slot``, or of one that is alone."""
    team = team or ActionSpec([actions_in(space)])
    return ActionCodec(space) if team.is_index else PartsCodec(space, team, slot)
