"""The settings in ``presets/``, fitted to an environment, to the run's length and to what the user has set.

A preset has settings by policy class. A class takes those of its bases, and its own come last. Beside
plain values there are:

- ``by_episode_length``, ``by_agents`` and ``by_steps``: tables, whose first entry that is at least the time
  limit, the team's size or the run's steps applies. ``episode_steps`` stands in for the limit, and
  episodes that do not end get the last entry.
- ``with_continuous``: further settings, for a team with any continuous action. They come after all classes'
  plain ones.
- ``with_memory``: further settings, which come after those, for a model whose core is not "mlp".
- ``with_sets``: further settings, for the networks that are to read sets of units.
- ``episodes``: that many times the time limit; and ``per_episode``: that much divided by it.
"""

import math
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tianshou_marl._storage import read_yaml
from tianshou_marl.errors import BadValueError
from tianshou_marl.run import flatten
from tianshou_marl.spec import TeamSpec

_UNSTATED_EPISODE = 100
# Setting one of these withdraws the defaults that a constructor would refuse beside it.
_WITHDRAWS = {
    "policy.estimation_step": ("policy.td_lambda",),
    "policy.td_lambda": ("policy.estimation_step",),
    "policy.target_update_freq": ("policy.tau",),
    "policy.tau": ("policy.target_update_freq",),
    "policy.reward_normalization": ("policy.return_normalization",),
}


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "tianshou_marl"


@cache
def _read(name: str) -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("presets") / f"{name}.yaml")


def preset_settings(
    name: str,
    policy_class: type,
    spec: TeamSpec | None,
    steps: int,
    with_sets: Collection[str] = (),
    core: str | None = None,
) -> dict[str, Any]:
    """By dotted key. ``core`` is the networks', if that is not left to the preset."""
    by_class = _read(name)
    limit, agents = (None, 1) if spec is None else (spec.max_episode_steps, spec.n_agents)
    sizes = {"by_episode_length": limit or math.inf, "by_agents": agents, "by_steps": steps}
    settings, for_continuous, for_memory, for_sets = {}, {}, {}, {}
    for base in filter(is_ours, reversed(policy_class.__mro__)):
        own = _fitted(by_class.get(base.__name__, {}), sizes, limit or _UNSTATED_EPISODE)
        for_continuous.update(flatten(own.pop("with_continuous", {})))
        for_memory.update(flatten(own.pop("with_memory", {})))
        for_sets.update(
            flatten({net: each for net, each in own.pop("with_sets", {}).items() if net in with_sets})
        )
        settings.update(flatten(own))
    if not settings:
        raise BadValueError(
            f"The preset {name!r} has settings for subclasses of {' and '.join(by_class)}, and "
            f"{policy_class.__name__} is none. Choose another preset, or leave it out."
        )
    if spec is not None and spec.actions.n_continuous:
        settings.update(for_continuous)
    if (core or settings.get("model.core")) != "mlp":
        settings.update(for_memory)
    return {**settings, **for_sets}


def _fitted(value: Any, sizes: Mapping[str, float], episode: int) -> Any:
    if not isinstance(value, dict):
        return value
    if "episodes" in value:
        return value["episodes"] * episode
    if "per_episode" in value:
        return value["per_episode"] / episode
    for rule in value.keys() & sizes.keys():
        return _fitted(
            value[rule][min(bound for bound in value[rule] if bound >= sizes[rule])], sizes, episode
        )
    return {key: _fitted(each, sizes, episode) for key, each in value.items()}


def without_withdrawn(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What is left of a preset, or of a file's settings, beside those that are ``given``."""
    gone = {other for key, value in given.items() if value is not None for other in _WITHDRAWS.get(key, ())}
    if given.get("policy.use_target_network") is False:
        gone |= {"policy.tau", "policy.target_update_freq"}
    if "optim" in preset and given.get("optim", preset["optim"]) != preset["optim"]:
        gone |= {key for key in preset if key.startswith("optim_kwargs.")}
    return {key: value for key, value in preset.items() if key not in gone}
