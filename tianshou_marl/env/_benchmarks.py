"""The packages that can be named before a colon, and what each leaves unsaid about its episodes."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym

from tianshou_marl.env.adapters import SeededAtLaunch
from tianshou_marl.errors import BadValueError, MissingPackageError

Built = tuple[Any, dict[str, Any]]
"""An environment, and the ``TeamEnv`` options that it needs."""

_INSTALL = {
    "mpe2": "'tianshou-marl[mpe]'",
    "lbforaging": "'tianshou-marl[lbforaging]'",
    "rware": "'tianshou-marl[rware]'",
    "vmas": "'tianshou-marl[vmas]'",
    "jaxmarl": "'tianshou-marl[jaxmarl]'",
    "gymnasium_robotics": "'tianshou-marl[mamujoco]'",
    # The project called smac on PyPI is an unrelated one.
    "smac.env": "git+https://github.com/oxwhirl/smac.git",
    "smaclite": "git+https://github.com/uoe-agents/smaclite.git",
}
_SMACLITE_TIME_LIMIT = 150
#: For benchmarks whose published returns are sums, even where the agents are paid alike.
SUMMED = {"team_reward": "sum"}
#: For those that pay each agent what they publish as the team's return.
AVERAGED = {"team_reward": "mean"}
# Each robot's ways to be shared among agents. The last two take any "{agents}x{segments each}".
_ROBOTS = {
    "Ant": ("2x4", "2x4d", "4x2"),
    "HalfCheetah": ("2x3", "6x1"),
    "Hopper": ("3x1",),
    "Humanoid": ("9|8",),
    "HumanoidStandup": ("9|8",),
    "InvertedDoublePendulum": (),
    "InvertedPendulum": (),
    "Pusher": ("3p",),
    "Reacher": ("2x1",),
    "Swimmer": ("2x1",),
    "Walker2d": ("2x3",),
    "ManySegmentAnt": ("2x3",),
    "ManySegmentSwimmer": ("10x2",),
}
# These pay every agent the whole team's reward, and their libraries report it once.
_PAY_ALL_ALIKE = {
    "jaxmarl": (
        *("smax", "HeuristicEnemySMAX", "LearnedPolicyEnemySMAX", "hanabi", "overcooked", "overcooked_v2"),
        *("switch_riddle", "ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3"),
    ),
    "vmas": (
        *("balance", "ball_passage", "ball_trajectory", "buzz_wire", "dropout", "joint_passage"),
        *("joint_passage_size", "reverse_transport", "transport", "wheel"),
    ),
}


def published_scale(name: Any) -> dict[str, str]:
    """The ``team_reward`` of a named benchmark on which a sum would be N times the published return."""
    package, _, task = str(name).partition(":")
    return {"team_reward": "mean"} if task.partition("/")[0] in _PAY_ALL_ALIKE.get(package, ()) else {}


def pettingzoo_options(name: str) -> dict[str, Any]:
    """The ``TeamEnv`` options that an id of PettingZoo's registry needs."""
    if name.startswith("sisl/multiwalker"):  # Its state() fails once a walker has fallen.
        return {**AVERAGED, "global_state": "observations"}
    return SUMMED if name.startswith("mpe/") else {}


def require(module: str, name: str) -> ModuleType:
    """Import the supported package that the environment ``name`` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(
            f"{name!r} needs {module}, which could not be imported ({error}). "
            f"Run `pip install {_INSTALL[module]}`{', on Python 3.11 or newer' * (module == 'mpe2')}."
        ) from error


def unknown_name(name: str, known: Iterable[str], prefix: str = "") -> ValueError:
    names = list(known)
    # A name given without its namespace is nearest to the full one.
    by_spelling = {**{full.rpartition("/")[2]: full for full in names}, **{full: full for full in names}}
    nearest = get_close_matches(name, by_spelling, n=1)
    hint = (
        f"Did you mean {prefix + by_spelling[nearest[0]]!r}?"
        if nearest
        else "Names look like 'predator-prey', 'mpe/simple_spread-v4', 'rware:rware-tiny-2ag-v2' or "
        "'my_module:make_fn'."
    )
    return BadValueError(f"There is no environment called {prefix + name!r}. {hint}")


def _make(package: str, env_id: str, kwargs: dict[str, Any]) -> gym.Env:
    require(package, env_id)
    if env_id not in gym.registry:
        own = [key for key, spec in gym.registry.items() if str(spec.entry_point).startswith(package)]
        raise unknown_name(env_id, own, f"{package}:")
    spec = gym.registry[env_id]
    # gym.make would keep max_episode_steps for itself, and its checker objects to a list of rewards.
    return gym.make(replace(spec, kwargs={**spec.kwargs, **kwargs}), disable_env_checker=True)


class _RepeatableForaging(gym.Wrapper):
    """lbforaging places players clear of where they last stood, so that a seed alone does not repeat."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            for player in self.unwrapped.players:  # type: ignore[attr-defined]
                player.position = None
        return self.env.reset(seed=seed, options=options)


def _all_food_is_eaten(env: Any) -> bool:
    return not env.unwrapped.field.any()


def _lbforaging(env_id: str, kwargs: dict[str, Any]) -> Built:
    env: Any = _make("lbforaging", env_id, kwargs).unwrapped
    ending = {"time_limit": env._max_episode_steps, "is_terminal": _all_food_is_eaten}
    return _RepeatableForaging(env), {**ending, **SUMMED}


def _warehouse_has_stalled(env: Any) -> bool:
    limit = env.unwrapped.max_inactivity_steps
    return bool(limit) and env.unwrapped._cur_inactive_steps >= limit


def _rware(env_id: str, kwargs: dict[str, Any]) -> Built:
    env: Any = _make("rware", env_id, kwargs)
    ending = {"time_limit": env.unwrapped.max_steps or None, "is_terminal": _warehouse_has_stalled}
    return env, {**ending, **SUMMED}


def _smac(map_name: str, kwargs: dict[str, Any]) -> Built:
    build = partial(require("smac.env", f"smac:{map_name}").StarCraft2Env, map_name=map_name, **kwargs)
    return SeededAtLaunch(build) if kwargs.get("seed") is None else build(), {}


def _smaclite(name: str, kwargs: dict[str, Any]) -> Built:
    env_id = name if name.startswith("smaclite/") else f"smaclite/{name.removesuffix('-v0')}-v0"
    return _make("smaclite", env_id, kwargs), {"time_limit": _SMACLITE_TIME_LIMIT}


def _mamujoco(name: str, kwargs: dict[str, Any]) -> Built:
    """``"HalfCheetah-2x3"`` is two agents with three joints each, and ``"HalfCheetah"`` one with all six."""
    robot, dash, split = name.partition("-")
    if robot in _ROBOTS and robot.startswith("ManySegment"):
        is_known = bool(re.fullmatch(r"[1-9]\d*x[1-9]\d*", split))
    else:
        is_known = robot in _ROBOTS and (
            not dash or split in _ROBOTS[robot] or "agent_factorization" in kwargs
        )
    if not is_known:
        names = [f"{each}-{split}".strip("-") for each, splits in _ROBOTS.items() for split in splits or [""]]
        raise unknown_name(name, names, "mamujoco:")
    require("gymnasium_robotics", f"mamujoco:{name}")
    import mujoco
    from gymnasium_robotics import mamujoco_v1

    if kwargs.get("render_mode") and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")  # Gymnasium would pick GLFW, which needs a screen.
    # MuJoCo would print its remarks on a model for every copy, and log them in the working directory.
    handler, remarks = mujoco.get_mju_user_warning(), list[str]()
    mujoco.set_mju_user_warning(remarks.append)
    try:
        env = mamujoco_v1.parallel_env(robot, split or None, **kwargs)
    finally:
        mujoco.set_mju_user_warning(handler)
    for remark in remarks:
        if "deprecated" not in remark:  # Those concern Gymnasium's own model files.
            warnings.warn(remark, stacklevel=1)
    # It declares none of these itself.
    body = env.single_agent_env
    env.state_space, env.render_mode = body.observation_space, body.render_mode
    env.max_episode_steps = body.get_wrapper_attr("_max_episode_steps")
    env.metadata = {**env.metadata, "render_fps": body.metadata["render_fps"]}
    return env, AVERAGED


BENCHMARKS: dict[str, Callable[[str, dict[str, Any]], Built]] = {
    "lbforaging": _lbforaging,
    "mamujoco": _mamujoco,
    "rware": _rware,
    "smac": _smac,
    "smaclite": _smaclite,
}
