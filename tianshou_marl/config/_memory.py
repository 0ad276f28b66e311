"""The memory that a run will need, worked out before any of it is taken."""

import math
import warnings
from collections.abc import Iterable

from torch import Tensor

from tianshou_marl._machine import memory_limit
from tianshou_marl.config._fitting import state_bytes
from tianshou_marl.config._run_config import RunConfig
from tianshou_marl.config._settings import RolloutSettings
from tianshou_marl.errors import TooLargeError
from tianshou_marl.policy import BasePolicy

_WORTH_SAYING = 4e9
# A recurrent layer keeps its gates for the backward pass, and gets a gradient for each.
_FLOATS_PER_UNIT = 12


def check_memory(config: RunConfig, policy: BasePolicy) -> None:
    """Refuse a run that cannot fit, and warn of a large one. A hollow ``policy`` will do."""
    parts, limit = memory_needed(config, policy), memory_limit()
    total = sum(parts.values())
    if total <= min(limit / 2, _WORTH_SAYING):
        return
    is_rollout = isinstance(config.learning, RolloutSettings)
    remedy = {
        "the networks": "Lower the networks' sizes, such as model.hidden_size",
        "an update": f"Lower {'step_per_collect' if is_rollout else 'batch_size or policy.sequence_length'}",
        "the buffer": "Lower step_per_collect" if is_rollout else "Lower the buffer size (buffer_size)",
        "the environments' steps": "Lower envs",
    }[max(parts, key=parts.__getitem__)] + ", or make the observations smaller."
    if config.reads_state and 3 * state_bytes(config.spec) > config.spec.observation_bytes:
        remedy += (
            f" The global state takes {state_bytes(config.spec):,} bytes a step: give the environment a "
            "smaller one, set env_kwargs.global_state to 'none', or use vdn or ippo, which do without it."
        )
    listed = ", ".join(f"{size / 1e9:,.1f} for {part}" for part, size in parts.items())
    message = f"This run needs about {total / 1e9:,.1f} GB of memory ({listed}), of {limit / 1e9:,.1f} GB."
    if total > limit:
        raise TooLargeError(f"{message} {remedy}")
    warnings.warn(f"{message} To need less: {remedy}", stacklevel=4)


def memory_needed(config: RunConfig, policy: BasePolicy) -> dict[str, int]:
    """In bytes. The estimates are low rather than high, so that no run is refused that would fit."""
    spec, settings, learning = config.spec, config.settings, config.learning
    state = state_bytes(spec)
    is_joined = state == spec.n_agents * sum(part.nbytes for part in spec.obs)  # which a buffer stores once
    read = spec.observation_bytes - (0 if config.reads_state else state)
    stored = spec.observation_bytes - (0 if config.reads_state and not is_joined else state)

    rows: float = settings.step_per_collect
    if not isinstance(learning, RolloutSettings):
        episode = settings.episode_steps or spec.max_episode_steps or math.inf
        rows = (settings.batch_size or 1) * (min(config.value("policy.sequence_length") or 1, episode) + 1)
    units = spec.n_agents * getattr(policy.model, "hidden_size", 0)
    trained = _bytes(each for each in policy.parameters() if each.requires_grad)
    held, is_here = _bytes([*policy.parameters(), *policy.buffers()]), settings.device == "cpu"
    return {
        # The weights, their best and their saved copy; the gradient, and the optimiser's state with its copy.
        "the networks": (2 + is_here) * held + (1 + 3 * is_here) * trained,
        "an update": int(rows) * (read + is_here * (read + 4 * _FLOATS_PER_UNIT * units)),
        "the buffer": 2 * learning.buffer_steps(settings) * stored,  # A checkpoint copies it.
        "the environments' steps": 4 * settings.envs * spec.observation_bytes,
    }


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(each.numel() * each.element_size() for each in tensors)
