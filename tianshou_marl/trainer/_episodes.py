"""A run's environments, played so that a journal can bring new ones to the same point.

Taking the same actions again from the same seed does that, without saving any environment. The way back is
short where the environments were made anew, or gave their own ``state_dict()``.
"""

import warnings
import zlib
from typing import Any

import numpy as np
import torch

from tianshou_marl._compat import Collected
from tianshou_marl.config import episode_seeds
from tianshou_marl.data import TeamCollector, TeamVectorEnv, flatten
from tianshou_marl.data.collector import Choice, HookActor
from tianshou_marl.spec import GameSpec, TeamSpec, Tree, map_leaves
from tianshou_marl.trainer._journal import Entry, Journal, packed, unpacked
from tianshou_marl.vector import load_envs, save_envs, seed_globals


class _Noting(HookActor):
    def __init__(self, actor: HookActor, taken: list[np.ndarray]) -> None:
        self._actor, self._taken = actor, taken

    def choose(self, obs: Tree, info: Tree, memory: Any, ids: np.ndarray) -> Choice:
        choice = self._actor.choose(obs, info, memory, ids)
        self._taken.append(choice.env_act)
        return choice

    def forget(self, memory: Any, ended: np.ndarray) -> Any:
        return self._actor.forget(memory, ended)


class _Repeating(HookActor):
    def __init__(self, actions: list[np.ndarray], spec: TeamSpec | GameSpec) -> None:
        self._spec = spec
        self._actions = np.concatenate(actions) if actions else np.zeros(0)

    def choose(self, obs: Tree, info: Tree, memory: Any, ids: np.ndarray) -> Choice:
        spec, count = self._spec, len(ids)
        act, self._actions = self._actions[:count].astype(spec.actions.dtype), self._actions[count:]
        if len(act) < count or not (
            spec.allows(act, obs)
            if isinstance(spec, GameSpec)
            else spec.actions.allows(act, obs["mask"]).all()
        ):
            raise _StrayedError
        return Choice(act, act, None, {})


class _StrayedError(Exception):
    """An episode is longer than the first time, or an action is no longer allowed."""


class Episodes(TeamCollector):
    """`_play` says what a count means. ``rebuilds`` makes the environments anew at each seed."""

    _is_training: bool
    _repeating: _Repeating | None = None
    _is_built = _has_past = False

    def __init__(self, policy: Any, envs: Any, buffer: Any, rebuilds: bool) -> None:
        super().__init__(policy, envs, buffer, exploration_noise=self._is_training)
        self._rebuilds, self._is_built = rebuilds, True
        self._resets_only_to_play = not rebuilds
        self._may_save = not rebuilds and isinstance(envs, TeamVectorEnv)
        self._taken: list[np.ndarray] = []
        self._returns = np.zeros(0)

    def reset_env(self, gym_reset_kwargs: dict[str, Any] | None = None) -> Any:
        # Tianshou 0.5's constructor would reset them, with no seed.
        return super().reset_env(gym_reset_kwargs) if self._is_built else None

    def _play(self, count: int) -> Collected:
        raise NotImplementedError

    def _env_states(self) -> Any:
        """The environments' own ``state_dict()``s, if they have any that a checkpoint can hold."""
        if not (self._may_save and self._has_past):
            return None
        states = save_envs(self.env)
        try:
            if all(state is not None for state in states):
                return packed(states)
        except TypeError as error:
            warnings.warn(
                f"The environment's state_dict() holds {error}, which a checkpoint cannot, so resume will "
                "repeat every step instead. Keep to numbers, text, arrays, tensors, lists and dicts.",
                stacklevel=1,
            )
        self._may_save = False
        return None

    def _start(self, seed: int, env_states: Any, episodes: int | None = None) -> dict[str, Any]:
        """Begin new episodes, in no more environments than will be played."""
        has_past = self._has_past and not self._rebuilds and env_states is None
        self._seed, self._has_past = seed, True
        seed_globals(seed)
        seeds = episode_seeds(seed, self.env_num, training=self._is_training)
        if self._rebuilds or not isinstance(self.env, TeamVectorEnv):
            self.restart(seeds)
        else:
            self._begin_seeded(seeds[:episodes])
        return {"seed": seed, "env_states": env_states, "past": has_past}

    def _actor(self, random: bool) -> HookActor:
        return self._repeating or _Noting(super()._actor(random), self._taken)

    def _entry(self, began: dict[str, Any] | None, count: int) -> Entry:
        actions = None
        if self._taken:
            spec = self.policy.spec.actions
            small = spec.dtype if spec.n_continuous else np.min_scalar_type(spec.width)
            actions, self._taken = np.concatenate(self._taken).astype(small), []
        memory = packed(map_leaves(lambda leaf: leaf, self._running and self._running.memory))
        return Entry(began, count, actions, memory, self._fingerprint())

    def _fingerprint(self) -> int:
        now = self._running
        arrays = [self._returns] if now is None else [*flatten(now.obs).values(), now.returns, now.lengths]
        return zlib.crc32(b"".join(array.tobytes() for array in arrays))

    def replay(self, journal: Journal) -> bool:
        """Return to where the journal ends, storing nothing. False if the environments did not repeat."""
        spare, self._spare_buffer = self._spare_buffer, self.buffer
        try:
            for stretch in journal.stretches:
                states, counts = stretch["env_states"], stretch["counts"]
                if states is not None:
                    load_envs(self.env, unpacked(states))
                self._start(stretch["seed"], states, None if self._is_training else counts[0])
                self._repeating = _Repeating(stretch["actions"], self.policy.spec)
                for count in counts:
                    self._play(count)
        except _StrayedError:
            return False
        finally:
            self._spare_buffer, self._repeating = spare, None
        if self._running is not None:
            self._running.memory = map_leaves(self._on_device, unpacked(journal.memory))
        # Release 0.1.0 took no fingerprint before the first step.
        return journal.fingerprint in (0, self._fingerprint())

    def _on_device(self, leaf: Any) -> Any:
        return leaf.to(self.policy.device) if isinstance(leaf, torch.Tensor) else leaf
