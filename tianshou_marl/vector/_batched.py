"""Simulators that step all their worlds in one call, as Tianshou vector environments."""

import numbers
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from tianshou.env import BaseVectorEnv

from tianshou_marl._compat import as_batch
from tianshou_marl.env import BATCHED_PREFIXES, TeamOptions, published_scale, split_options
from tianshou_marl.env.simulators import JaxMarlSimulator, Simulator, VmasSimulator
from tianshou_marl.env.team import BatchedTeam, Layout, Transition
from tianshou_marl.errors import BadStateError, BadTypeError, BadValueError
from tianshou_marl.spec import Tree

_VMAS_MAX_STEPS = 100


class BatchedVectorEnv(BaseVectorEnv):
    """The worlds of a simulator, under the same rules as a ``TeamEnv``."""

    # Tianshou's version sends some attributes to workers, and there are none.
    __getattribute__ = object.__getattribute__

    def __init__(self, simulator: Simulator, options: TeamOptions) -> None:
        self._simulator = simulator
        self.env = simulator.env
        self.env_num = self.wait_num = size = simulator.size
        self.is_async = self.is_closed = False
        layout = Layout(simulator.roster, options)
        self.team_spec = layout.spec
        self._team = BatchedTeam(layout, size)
        self._seeds_for_others: dict[int, int] = {}
        self.observation_space = [layout.observation_space] * size
        self.action_space = [deepcopy(layout.action_space) for _ in range(size)]
        self.metadata: list[dict[str, Any]] = [{}] * size
        self.spec = [None] * size

    def reset(
        self, env_id: Any = None, *, id: Any = None, seed: int | None = None, options: None = None
    ) -> tuple[Any, np.ndarray]:
        """Start new episodes in some worlds, or in all. ``seed`` gives each ``seed + its index``."""
        obs, info = self._reset(env_id if id is None else id, seed=seed, options=options)
        return as_batch(obs), np.array(_by_world(info))

    def step(self, action: Any, id: Any = None) -> tuple[Any, ...]:
        """Step some worlds, or all. One that ends keeps its final observation until it is reset."""
        obs, *outcome, info = self._step(action, id)
        return as_batch(obs), *outcome, np.array(_by_world(info))

    def _reset(self, ids: Any, *, seed: int | None = None, options: None = None) -> tuple[Tree, Tree]:
        """``reset``, with the info as arrays. Tianshou's collectors need a dict for each world instead."""
        if options:
            raise BadValueError("A batched simulator takes no reset options: give them to its constructor.")
        worlds = self._worlds(ids)
        if seed is not None:
            self._seed(worlds.tolist(), [int(seed) + world for world in worlds.tolist()])
        return self._team.first(worlds, self._simulator.reset(worlds), self._seeds_for_others)

    def _step(self, action: Any, ids: Any) -> Transition:
        """``step``, with the info as arrays."""
        worlds = self._worlds(ids)
        if len(action) != len(worlds):
            raise BadValueError(f"step needs an action for each of {len(worlds)} worlds, not {len(action)}.")
        frames = self._simulator.step(worlds, self._team.actions(worlds, action))
        transition = self._team.transition(worlds, frames)
        transition[-1]["env_id"] = worlds
        return transition

    def seed(self, seed: Any = None) -> list[Any]:
        """Seed the episodes to come: each world with ``seed + its index``, or with its entry of a list."""
        if seed is None:
            return [None] * self.env_num
        seeds = range(int(seed), int(seed) + self.env_num) if isinstance(seed, numbers.Integral) else seed
        if len(seeds) != self.env_num:
            raise BadValueError(f"seed needs one number, or one for each of {self.env_num} worlds.")
        self._seed(range(self.env_num), [int(each) for each in seeds])
        return [[int(each)] for each in seeds]

    def _seed(self, worlds: Sequence[int], seeds: list[int]) -> None:
        self._simulator.seed(worlds, seeds)
        self._seeds_for_others.update(zip(worlds, seeds, strict=True))
        for world, seed in zip(worlds, seeds, strict=True):
            self.action_space[world].seed(seed)

    def get_env_attr(self, key: str, id: Any = None) -> list[Any]:
        if key in ("observation_space", "action_space", "metadata", "spec"):
            return [getattr(self, key)[world] for world in self._worlds(id)]
        return [self.team_spec if key == "team_spec" else getattr(self.env, key)] * len(self._worlds(id))

    def set_env_attr(self, key: str, value: Any, id: Any = None) -> None:
        raise NotImplementedError("The worlds share one simulator. Build a new one with other arguments.")

    def render(self, **kwargs: Any) -> list[Any]:
        return [self._simulator.render(world, **kwargs) for world in range(self.env_num)]

    def close(self) -> None:
        self.is_closed = True

    def _worlds(self, ids: Any) -> np.ndarray:
        if self.is_closed:
            raise BadStateError(f"This {type(self).__name__} has been closed. Make a new one.")
        worlds = np.array(self._wrap_id(ids)).ravel()
        distinct = set(worlds.tolist())
        if not distinct or len(distinct) != len(worlds) or min(distinct) < 0 or max(distinct) >= self.env_num:
            raise BadValueError(
                f"Give distinct environment ids from 0 to {self.env_num - 1}, not {worlds.tolist()}."
            )
        return worlds


def _by_world(info: Tree) -> list[Tree]:
    columns = [
        _by_world(values) if isinstance(values, dict) else values.tolist() if values.ndim == 1 else values
        for values in info.values()
    ]
    return [dict(zip(info, row, strict=True)) for row in zip(*columns, strict=True)]


class VmasVectorEnv(BatchedVectorEnv):
    """``env_num`` worlds of a VMAS scenario, whose actions are discrete unless ``continuous_actions=True``.

    The worlds share one random stream, which takes the first of their seeds. To step only some worlds, it
    steps them all and restores the others' tensors, so state that a scenario keeps outside tensors is not
    restored. Resetting only some calls ``reset_at`` for each, which can cost as much as a step of them all.

    Args:
        scenario: The name of one of VMAS's, or a ``BaseScenario`` instance.
        env_num: How many worlds.
        **kwargs: ``TeamEnv``'s options, and those of ``vmas.make_env`` and the scenario. Most scenarios
            have no end of their own, so ``max_steps`` is 100 unless it or ``time_limit`` is given.
    """

    def __init__(self, scenario: Any, env_num: int, /, **kwargs: Any) -> None:
        options, kwargs = _options(env_num, kwargs)
        if options.is_terminal is not None:
            raise BadTypeError("VMAS tells real ends from time limits by itself: leave out is_terminal.")
        kwargs.setdefault("max_steps", options.time_limit or _VMAS_MAX_STEPS)
        super().__init__(VmasSimulator(scenario, int(env_num), options.info_keys, kwargs), options)


class JaxMarlVectorEnv(BatchedVectorEnv):
    """``env_num`` worlds of a JaxMARL environment.

    An end at the environment's ``max_steps`` is a truncation, unless the game is decided on that step or
    ``is_terminal``, which is given that world's state, says so. Each world has its own seed, and can be
    stepped or reset alone.

    Environments with the same name and plain arguments share their compiled functions and their ``env``. On
    a CPU, any number of worlds from 32 to 256 runs the same compiled program, 32 worlds at a time.

    Args:
        env: A JaxMARL environment, a name in its registry, or ``"smax/3m"`` for a battle against
            SMAX's heuristic enemy.
        env_num: How many worlds.
        **kwargs: ``TeamEnv``'s options and, with a name, the environment's own.
    """

    def __init__(self, env: Any, env_num: int, /, **kwargs: Any) -> None:
        options, kwargs = _options(env_num, kwargs)
        simulator = JaxMarlSimulator(env, int(env_num), options.info_keys, options.is_terminal, kwargs)
        super().__init__(simulator, options)
        self._parts: dict[str, Any] = {"simulator": simulator, "team": self._team}

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of every world's state and random key. It does not hold the latest observations."""
        if self._team.has_opponents:
            raise NotImplementedError("The state of the agents in `others` cannot be saved.")
        return {
            f"{part}.{name}": torch.tensor(array)
            for part, owner in self._parts.items()
            for name, array in owner.arrays.items()
        }

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Go on from the ``state_dict()`` of an environment with the same arguments."""
        own, given = ({name: each.shape for name, each in s.items()} for s in (self.state_dict(), state))
        if own != given:
            differing = sorted({name for name, _ in own.items() ^ given.items()})
            raise BadValueError(
                f"This state does not fit in {differing}. Load it into an environment with the same "
                "arguments and number of worlds."
            )
        for key, tensor in state.items():
            part, _, name = key.partition(".")
            self._parts[part].arrays[name] = tensor.cpu().numpy().copy()


def _options(env_num: int, kwargs: dict[str, Any]) -> tuple[TeamOptions, dict[str, Any]]:
    if not isinstance(env_num, numbers.Integral) or env_num < 1:
        raise BadValueError(f"env_num must be a positive whole number of worlds, not {env_num!r}.")
    options, rest = split_options(kwargs)
    if options.get("state_key") not in (None, "auto"):
        raise BadValueError(
            "A batched simulator takes no state_key. Keep the state out of the agents' observations; "
            "JaxMARL can give it beside them, under 'world_state'."
        )
    return TeamOptions(**options), rest


def is_batched_name(name: Any) -> bool:
    """Whether ``name`` is a VMAS or JaxMARL task, which needs `make_batched_env` and not `make_env`."""
    return isinstance(name, str) and name.startswith(tuple(f"{prefix}:" for prefix in BATCHED_PREFIXES))


def make_batched_env(name: str, env_num: int, /, **kwargs: Any) -> VmasVectorEnv | JaxMarlVectorEnv:
    """Build ``env_num`` worlds from a name such as ``"vmas:balance"`` or ``"jaxmarl:smax/3m"``."""
    if not is_batched_name(name):
        raise BadValueError(
            f"{name!r} starts with neither 'vmas:' nor 'jaxmarl:'. For other names, use make_env."
        )
    prefix, _, rest = name.partition(":")
    return (VmasVectorEnv if prefix == "vmas" else JaxMarlVectorEnv)(
        rest, env_num, **{**published_scale(name), **kwargs}
    )
