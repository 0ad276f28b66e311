"""A run's environments, whether each is its own object or all are worlds of one simulator."""

import os
import signal
from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_marl.config._components import Env
from tianshou_marl.config._seeds import derive_seed, episode_seeds
from tianshou_marl.config._settings import Settings
from tianshou_marl.data import TeamVectorEnv, is_batched_name, make_batched_env
from tianshou_marl.env import TeamOptions, is_benchmark_name, make_env, open_questions, split_options
from tianshou_marl.errors import BadValueError
from tianshou_marl.spec import GameSpec, TeamSpec, action_difference
from tianshou_marl.vector import SharedVectorEnv, seed_globals

_MEASURED_EPISODES = 10
# The fewest are enough to reach the last entry of every table of defaults.
_FEWEST_MEASURED, _MOST_MEASURED = 260, 5_000

FITS_ONE_SIZE = (
    "A flat network has weights for each agent, unit and action, so it fits one size of team. For agents "
    "that fit any, train with model.encoder set to 'entities'."
)
_KEEPS_ITS_SIZE = (
    "Give the run's own environment. Agents that read sets of units can go on at another size in a new run, "
    "with init_from."
)


@dataclass(frozen=True)
class EnvFactory:
    env: Env
    kwargs: dict[str, Any]

    def probe(self, given: Mapping[str, Any]) -> tuple[TeamSpec, dict[str, Any]]:
        """The team and, if it states no time limit, the ``episode_steps`` of a copy that is then closed."""
        seed = derive_seed(max(given.get("seed", 0), 0), "measuring")
        seed_globals(seed)
        with closing(self.vector(1)) as envs:
            spec = spec_of(envs)
            if spec.max_episode_steps is not None or "episode_steps" in given:
                return spec, {}
            most = min(max(given.get("steps", Settings.steps) // 10, _FEWEST_MEASURED), _MOST_MEASURED)
            return spec, {"episode_steps": _longest_episode(envs, seed, most)}

    def vector(self, count: int, workers: int = 0, time_limit: int | None = None) -> Any:
        """``time_limit`` applies only to an environment that states none."""
        if is_batched_name(self.env):
            envs = make_batched_env(str(self.env), count, **self.kwargs)
            if time_limit is None or envs.team_spec.max_episode_steps is not None:
                return envs
            return make_batched_env(str(self.env), count, **{**self.kwargs, "time_limit": time_limit})
        return TeamVectorEnv([partial(self._build, time_limit, os.getpid())] * count, workers)

    @property
    def is_worth_sharing(self) -> bool:
        """Whether it is slow beside a message, and gives the same steps in whichever process it is.

        These packages draw only from each environment's own generator.
        """
        families = ("mpe/", "Foraging", "lbforaging:", "rware")
        return is_benchmark_name(self.env) and str(self.env).startswith(families)

    def shared_vector(self, count: int, processes: int) -> SharedVectorEnv:
        return SharedVectorEnv(
            [partial(self._build, None, os.getpid())] * count, processes - 1, context="fork"
        )

    def open_questions(self, envs: Any) -> frozenset[str]:
        """What the user's options leave unsettled about pooling the rewards of ``envs``."""
        if is_batched_name(self.env):
            return open_questions(TeamOptions(**split_options(self.kwargs)[0]))
        return envs.get_env_attr("_open_questions", 0)[0]

    def _build(self, time_limit: int | None, trainer_pid: int) -> gym.Env:
        is_in_worker = os.getpid() != trainer_pid
        if is_in_worker:
            # A scheduler signals every process of a job, and the trainer needs this one to finish its round.
            signal.signal(signal.SIGTERM, lambda *_: None)
        env = self._make(time_limit)
        return _SeedsItsProcess(env) if is_in_worker else env

    def _make(self, time_limit: int | None) -> gym.Env:
        team = make_env(self.env, **deepcopy(self.kwargs))
        is_unlimited = time_limit is not None and team.team_spec.max_episode_steps is None
        return gym.wrappers.TimeLimit(team, time_limit or 0) if is_unlimited else team


def _longest_episode(envs: Any, seed: int, most_steps: int) -> int | None:
    """Of a few with random actions. None if none ends."""
    lengths: list[int] = []
    rng, length, actions = np.random.default_rng(seed), 0, spec_of(envs).actions
    obs, _ = envs.reset(seed=episode_seeds(seed, 1, training=False)[0])
    for _ in range(most_steps):
        if lengths and not length:
            obs, _ = envs.reset()
        obs, _, terminated, truncated, _ = envs.step(actions.random(rng, obs.mask))
        length += 1
        if terminated[0] or truncated[0]:
            lengths, length = [*lengths, length], 0
            if len(lengths) == _MEASURED_EPISODES:
                break
    return max(*lengths, length) if lengths else None


class _SeedsItsProcess(gym.Wrapper):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            seed_globals(seed)
        return self.env.reset(seed=seed, options=options)


def spec_of(envs: Any) -> TeamSpec:
    return envs.get_env_attr("team_spec", 0)[0]


def check_same_team(
    envs: Any, trained: TeamSpec | GameSpec, *, learns: bool = True, remedy: str = _KEEPS_ITS_SIZE
) -> None:
    """Only learning reads the global state, so a team that just plays may meet another."""
    found: Any = spec_of(envs)
    if isinstance(trained, GameSpec):
        for name, team in trained.teams.items():
            _check_same(found.teams[name], team, learns, remedy)
    else:
        _check_same(found, trained, learns, remedy)


def _check_same(found: TeamSpec, trained: TeamSpec, learns: bool, remedy: str) -> None:
    for name in ("agents", "action_counts", "obs", *(["state"] if learns else []), "groups"):
        if getattr(found, name) != getattr(trained, name):
            raise BadValueError(
                f"This is not the environment that the run was trained on: its {name} are "
                f"{getattr(found, name)}, and were {getattr(trained, name)}. {remedy}"
            )
    check_same_actions(found, trained)


def check_same_actions(found: TeamSpec, trained: TeamSpec) -> None:
    if difference := action_difference(trained, found):
        raise BadValueError(
            f"This is not the environment that the run was trained on: {difference}. Give the agents the "
            "actions that they learned, or train them on these with init_from."
        )
