"""What a collector asks of any synchronous vector environment. Ours are reached beneath their packing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tianshou.data import Batch
from tianshou.env import DummyVectorEnv

from tianshou_marl._compat import step_dummy
from tianshou_marl.errors import BadTypeError
from tianshou_marl.net import to_array
from tianshou_marl.spec import Tree, map_leaves, stack
from tianshou_marl.vector._batched import BatchedVectorEnv
from tianshou_marl.vector._vector_env import SharedVectorEnv, TeamVectorEnv


class Outcome(NamedTuple):
    obs_next: Tree
    rew: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: Tree


def stacked(values: Any) -> Tree:
    """Copy observations or infos, which come as a sequence of dicts or as a dict or ``Batch`` of arrays."""
    if isinstance(values, dict | Batch):
        return map_leaves(lambda value: to_array(value).copy(), values)
    if not isinstance(values[0], dict):
        raise BadTypeError(
            "TeamCollector needs team observations, which are dicts. "
            "Wrap the environment in tianshou_marl.env.TeamEnv."
        )
    return stack(values)


def reset_envs(env: Any, ids: np.ndarray, kwargs: dict[str, Any]) -> tuple[Tree, Tree]:
    if getattr(env.reset, "__func__", None) is BatchedVectorEnv.reset:
        return env._reset(ids, **kwargs)
    obs, info = env.reset(ids, **kwargs)
    return stacked(obs), stacked(info)


def reset_seeded(env: TeamVectorEnv, seeds: Sequence[int]) -> tuple[Tree, Tree]:
    """Give each of the first environments one reset, with its seed."""
    obs, info = zip(*env._run("reset", range(len(seeds)), [{"seed": seed} for seed in seeds]), strict=True)
    return stacked(obs), stacked(info)


def step_envs(env: Any, act: np.ndarray, ids: np.ndarray) -> Outcome:
    if getattr(env.step, "__func__", None) is BatchedVectorEnv.step:
        return Outcome(*env._step(act, ids))
    # These two are stepped beneath their step(), whose packing costs as much as a light environment.
    if type(env) in (TeamVectorEnv, SharedVectorEnv):
        results = env._run("step", ids.tolist(), list(act))
    elif type(env) is DummyVectorEnv:
        results = step_dummy(env, act, ids.tolist())
    else:
        obs, rew, terminated, truncated, info = env.step(act, ids)
        return Outcome(
            stacked(obs), np.array(rew), np.array(terminated, bool), np.array(truncated, bool), stacked(info)
        )
    obs, rew, terminated, truncated, infos = zip(*results, strict=True)
    info = stack(infos)
    info["env_id"] = ids
    return Outcome(stack(obs), np.array(rew), np.array(terminated, bool), np.array(truncated, bool), info)


def apply_to_envs(env: TeamVectorEnv, functions: Sequence[Callable[[Any], Any]]) -> list[Any]:
    """What each function makes of its environment, in the process that holds it."""
    return env._run("apply", range(env.env_num), functions)


def save_envs(env: TeamVectorEnv) -> list[Any]:
    """Each environment's own ``state_dict()``, or None for one that has none."""
    return env._broadcast("save", None)


def load_envs(env: TeamVectorEnv, states: Sequence[Any]) -> None:
    env._run("load", range(env.env_num), states)
