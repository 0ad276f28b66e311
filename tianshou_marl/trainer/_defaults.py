"""The defaults in ``defaults.yaml``, fitted to an environment and to what the user has set."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tianshou_marl.run._keys import flatten
from tianshou_marl.run._yaml import read_yaml
from tianshou_marl.spec import TeamSpec

_BUFFER_BYTES = 2_000_000_000
# Setting one of these withdraws the defaults that a constructor would refuse beside it.
_WITHDRAWS = {
    "policy.estimation_step": ("policy.td_lambda",),
    "policy.td_lambda": ("policy.estimation_step",),
    "policy.target_update_freq": ("policy.tau",),
    "policy.tau": ("policy.target_update_freq",),
}


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "tianshou_marl"


def tuned_defaults(policy_class: type, spec: TeamSpec | None) -> dict[str, Any]:
    """By dotted key."""
    by_class = read_yaml(Path(__file__).with_name("defaults.yaml"))
    length = (spec and spec.max_episode_steps) or math.inf
    defaults = {}
    for base in filter(is_ours, reversed(policy_class.__mro__)):
        defaults.update(flatten(by_class.get(base.__name__, {})))
    for key, value in defaults.items():
        if isinstance(value, dict) and (table := value.get("by_episode_length")):
            defaults[key] = table[min((limit for limit in table if limit >= length), default=max(table))]
    return defaults


def withdrawn_by(given: Mapping[str, Any]) -> set[str]:
    keys = {other for key, value in given.items() if value is not None for other in _WITHDRAWS.get(key, ())}
    if given.get("policy.use_target_network") is False:
        keys |= {"policy.tau", "policy.target_update_freq"}
    return keys


def ceilings(values: Mapping[str, Any], spec: TeamSpec) -> dict[str, int]:
    """What a default may be at most, in a run that is very short or whose observations are very large."""
    steps, evaluations = max(values["steps"], 1), max(values["evaluations"], 1)
    return {
        "envs": max(steps // evaluations, 1),
        "warmup_steps": steps // 10,
        "buffer_size": max(_BUFFER_BYTES // spec.observation_bytes, 1),
    }
