"""The agents that do not learn."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from tianshou_marl.env._options import Behaviour, Opponent, TeamOptions, is_opponent
from tianshou_marl.env._spaces import describe_actions, describe_view
from tianshou_marl.env.adapters import Frame, Roster, is_holding
from tianshou_marl.errors import BadValueError
from tianshou_marl.spec import ActionCodec, PartsCodec, Space, codec_for, mask_in


class OpponentRunner:
    """Calls one world's opponent when it is due, and checks its action, which may be continuous."""

    def __init__(self, roster: Roster, slot: int, behaviour: Behaviour, is_split: bool) -> None:
        self.slot, self.name, self._agents = slot, roster.agents[slot], roster.agents
        self._space = deepcopy(roster.action_spaces[slot])
        self._codec: ActionCodec | None = None
        self._parts: PartsCodec | None = None
        self._view_space: Space | None = None
        with suppress(TypeError, ValueError):
            codec = codec_for(describe_actions(self._space, self.name, is_split))
            self._codec, self._parts = (None, codec) if isinstance(codec, PartsCodec) else (codec, None)
            self._view_space = describe_view(roster.observation_spaces[slot], self.name, None, codec.count)
        self._rng, self._is_random = np.random.default_rng(), isinstance(behaviour, str)
        self._opponent: Any = deepcopy(behaviour) if is_opponent(behaviour) else _Memoryless(self, behaviour)

    def reset(self, seed: int | None) -> None:
        self._last: Any = None
        self._opponent.reset()
        if seed is not None:
            # A stream of its own, so that it does not echo the environment's draws from the same seed.
            self._rng = np.random.default_rng([seed, self.slot + 1])

    def act(self, frame: Frame) -> Any:
        view, opponent = frame.views[self.slot], self._opponent
        if view is None or frame.turn not in (None, self.slot):
            self._sit_out(view, frame.turn)
            return self._codec.decode(0) if self._codec else self.at_random(None)
        info = frame.infos[self.slot] if frame.infos else {}
        mask = self._mask(view, info)
        stuck, holding = mask is not None and not np.count_nonzero(mask), bool(info) and is_holding(info)
        if (stuck or holding) and hasattr(opponent, "hold"):
            action = opponent.hold(view, mask)
        elif self._last is not None and (stuck or (holding and self._allows(mask, self._last))):
            return self._last
        elif stuck:
            return self.at_random(None)
        else:
            action = opponent.act(view, mask)
        if not (stuck or self._is_random or self._allows(mask, action)):
            kind = "function" if isinstance(opponent, _Memoryless) else "opponent"
            raise BadValueError(
                f"the {kind} in `others` chose {action!r:.80}, which its action space or mask does not "
                "allow. Return an action in the agent's own space, within the mask that it is given."
            )
        self._last = self._parts.fitted(action) if self._parts else action
        return self._last

    def _sit_out(self, view: Any, turn: int | None) -> None:
        teammates = getattr(self._opponent, "teammates", self._agents)  # It trained on their turns only.
        if turn is None or turn == self.slot or self._agents[turn] in map(str, teammates):
            if view is None and hasattr(self._opponent, "leave"):
                self._opponent.leave()
            elif view is not None and hasattr(self._opponent, "watch"):
                self._opponent.watch(view)

    def _mask(self, view: Any, info: Mapping[Any, Any]) -> np.ndarray | None:
        raw = mask_in(view, self._view_space)
        raw = info.get("action_mask") if raw is None else raw
        if self._codec is None:
            parts = self._parts
            return parts.mask(raw)[-parts.count :] if parts and parts.count and raw is not None else None
        flags = np.ones(self._codec.count, bool) if raw is None else self._codec.mask(raw).copy()
        return flags.reshape(self._codec.shape)

    def _allows(self, mask: np.ndarray | None, action: Any) -> bool:
        with suppress(ValueError):
            if self._parts:
                return self._parts.fitted(action, mask) is not None
            if self._codec is None or mask is None:
                return action is not None
            return bool(mask.flat[self._codec.index(action)])
        return False

    def at_random(self, mask: np.ndarray | None) -> Any:
        if self._parts and mask is not None:
            return self._parts.decode(self._parts.team.random(self._rng, self._parts.mask(mask)[None])[0])
        if self._codec is None:
            self._space.seed(int(self._rng.integers(2**31)))
            return self._space.sample()
        allowed = np.arange(self._codec.count) if mask is None else np.flatnonzero(mask)
        return self._codec.decode(int(allowed[self._rng.integers(len(allowed))]))


class _Memoryless(Opponent):
    def __init__(self, runner: OpponentRunner, how: Behaviour) -> None:
        self._runner, self._how = runner, how

    def reset(self) -> None:
        return

    def act(self, observation: Any, mask: np.ndarray | None) -> Any:
        flat, runner = None if mask is None else mask.ravel(), self._runner
        return self._how(runner.name, observation, flat) if callable(self._how) else runner.at_random(flat)


def opponents(roster: Roster, options: TeamOptions) -> list[OpponentRunner]:
    behaviours = options.behaviours(roster.agents)
    return [OpponentRunner(roster, *each, options.split_actions) for each in behaviours.items()]
