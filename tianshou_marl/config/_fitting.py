"""Defaults that give way in a run that is very short, or whose episodes or observations are very large."""

import warnings
from collections.abc import Mapping
from typing import Any

from tianshou_marl.config._settings import Settings
from tianshou_marl.spec import TeamSpec, leaves_of

_BUFFER_BYTES = 2_000_000_000
# A round that is collected ahead is held twice more, and copied between processes.
_LAGGED_ROUND_BYTES = 100_000_000
_TEST_SHARE, _FEWEST_EPISODES, _SHORTEST_TEST_LIMIT = 0.2, 4, 100
_MANY_COMBINATIONS = 1_000


def state_bytes(spec: TeamSpec) -> int:
    return sum(part.nbytes for part in spec.state)


def _step_bytes(spec: TeamSpec, with_state: bool) -> int:
    return spec.observation_bytes - (0 if with_state else state_bytes(spec))


def ceilings(values: Mapping[str, Any], spec: TeamSpec, with_state: bool) -> dict[str, int]:
    """What some defaults may be at most."""
    steps, evaluations = max(values["steps"], 1), max(values["evaluations"], 1)
    is_bulky = values["step_per_collect"] * spec.observation_bytes > _LAGGED_ROUND_BYTES
    return {
        "envs": max(steps // evaluations, 1),
        "warmup_steps": steps // 10,
        "buffer_size": max(_BUFFER_BYTES // _step_bytes(spec, with_state), 1),
        **({"lag": 0} if is_bulky else {}),
    }


def _test_steps(steps: int, share: float) -> float:
    return steps * share / max(1 - share, 1e-6)


def evaluation_defaults(
    values: Mapping[str, Any], given: Mapping[str, Any], spec: TeamSpec
) -> dict[str, Any]:
    """Fewer evaluations and, without a time limit, shorter episodes. `episodes_to_test` does the rest."""
    share = given.get("test_share", None if "test_episodes" in given else _TEST_SHARE)
    budget = _test_steps(values["steps"], share or _TEST_SHARE)
    length = values["episode_steps"] or spec.max_episode_steps
    evaluations = values["evaluations"]
    if share and "evaluations" not in given:
        affordable = int(budget / (_FEWEST_EPISODES * (length or _SHORTEST_TEST_LIMIT))) - 1
        evaluations = min(evaluations, max(affordable, 1))
    defaults = {"test_share": share, "evaluations": evaluations}
    if spec.max_episode_steps is None and given.get("test_share", True):
        episodes = (1 if length else _FEWEST_EPISODES) if share else values["test_episodes"]
        # Trained agents may last much longer than random ones.
        limit = max(budget / max((evaluations + 1) * episodes, 1), _SHORTEST_TEST_LIMIT, 4 * (length or 0))
        defaults["test_time_limit"] = min(values["test_time_limit"], int(limit))
    return defaults


def episodes_to_test(settings: Settings, spec: TeamSpec, last_length: float | None) -> int:
    """As many as ``test_share`` allows, if they are as long as the last evaluation's."""
    if settings.test_share is None:
        return settings.test_episodes
    length = last_length or settings.episode_steps or spec.max_episode_steps or settings.test_time_limit
    affordable = _test_steps(settings.steps, settings.test_share) / (settings.evaluations + 1) / length
    return min(max(int(affordable), 1), settings.test_episodes)


def remarks(
    values: Mapping[str, Any], given: Mapping[str, Any], spec: TeamSpec, was_measured: bool
) -> list[str]:
    said = []
    if was_measured:
        length = values["episode_steps"]
        found = f"random episodes lasted up to {length:,} steps" if length else "no random episode ended"
        discount = values.get("policy.discount_factor")
        chosen = "" if discount is None else f"the discount factor γ is {discount:g}, "
        said.append(
            f"The environment states no time limit, and {found}. So {chosen}evaluation cuts episodes at "
            f"{values['test_time_limit']:,} steps, and other defaults follow that length. If trained agents "
            "play longer or shorter, set episode_steps."
        )
    if "evaluations" not in given and values["evaluations"] < Settings.evaluations:
        said.append(f"To keep evaluation a small share of this run, evaluations is {values['evaluations']}.")
    for agent, space, own in zip(spec.agents, spec.action_spaces, spec.actions.agents, strict=False):
        choices = [count for _, part in leaves_of(space) for count in part.counts if count > 1]
        if len(own.counts) == 1 < len(choices) and own.width > _MANY_COMBINATIONS:
            said.append(
                f"The action of {agent!r} has {own.width:,} combinations, and a network output for each is "
                "slow. To give an actor-critic a head for each part, set env_kwargs.split_actions to true."
            )
            break
    return said


def warn_if_buffer_was_cut(values: Mapping[str, Any], spec: TeamSpec, with_state: bool) -> None:
    if values.get("buffer_size") != ceilings(values, spec, with_state)["buffer_size"]:
        return
    step, state = _step_bytes(spec, with_state), state_bytes(spec)
    cause = (
        f"The global state takes {state:,} of them. To do without it, set env_kwargs.global_state to "
        "'observations' or 'none'. For a larger buffer, set buffer_size."
        if with_state and state > 0.55 * step
        else "Make the observations smaller, or set buffer_size."
    )
    warnings.warn(
        f"The replay buffer is cut to {values['buffer_size']:,} steps, to stay within "
        f"{_BUFFER_BYTES / 1e9:g} GB at {step:,} bytes a step. {cause}",
        stacklevel=4,
    )
