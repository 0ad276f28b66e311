"""A policy's weights, out to a run folder and back in."""

import warnings
from typing import Any

import torch

from tianshou_marl._storage import plain
from tianshou_marl.config import FITS_ONE_SIZE
from tianshou_marl.errors import BadValueError
from tianshou_marl.net import AgentNet, MessageNet, fits_any_team
from tianshou_marl.policy import BasePolicy
from tianshou_marl.run import Weights
from tianshou_marl.spec import TeamSpec, unit_difference


def tensors_of(policy: BasePolicy) -> dict[str, torch.Tensor]:
    state = policy.state_dict()
    return {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in state.items()
        if isinstance(value, torch.Tensor)
    }


def design_of(policy: BasePolicy) -> dict[str, object] | None:
    """The arguments of an ``AgentNet`` or ``MessageNet`` that acts as the policy does, if there is one."""
    model: Any = policy.model
    if type(model) not in (AgentNet, MessageNet) or not policy.acts_by_model_alone():
        return None
    messages = {"message_size": model.message_size} if type(model) is MessageNet else {}
    try:
        return plain({**model.options, **messages}, "")
    except TypeError:  # an encoder of the user's own
        return None


def load_all(policy: BasePolicy, weights: Weights) -> None:
    if _shapes(weights.tensors) != _shapes(tensors_of(policy)):
        raise BadValueError(
            f"The weights do not fit the {type(policy).__name__} that the run's config describes. Has the "
            "config, or a class of your own, changed since?"
        )
    policy.load_state_dict(weights.tensors, strict=False)


def start_from(policy: BasePolicy, weights: Weights, source: str) -> None:
    """Take the agents' network, and each other one that fits."""
    has_sets = fits_any_team(policy.model)
    if has_sets and (difference := unit_difference(weights.spec, policy.spec)):
        raise BadValueError(
            f"The agents of {source} do not fit this environment: {difference}. Only the numbers of "
            "agents and units may differ. If a set or its actions grow with them, declare that in obs_sets."
        )
    own, fresh, taken = tensors_of(policy), [], {}
    is_resized = _sizes(weights.spec) != _sizes(policy.spec)
    for name, child in policy.named_children():
        offered = {key: value for key, value in weights.tensors.items() if key.startswith(f"{name}.")}
        if _shapes(offered) == _shapes(
            {key: value for key, value in own.items() if key.startswith(f"{name}.")}
        ):
            taken.update(offered)
        # An actor-critic's scales of reward and value are kept for each agent, and soon measured again.
        elif name != "target" and not (is_resized and not list(child.parameters())):
            fresh.append(name)
    if "model" in fresh:
        why = (
            "Agents that each have their own weights fit one size: use sharing 'all'."
            if has_sets
            else FITS_ONE_SIZE
        )
        raise BadValueError(
            f"The agents of {source} do not fit this run's. They need the same observations, actions and "
            f"model settings. {why if is_resized else ''}".rstrip()
        )
    if fresh:
        warnings.warn(
            f"{source} has no weights that fit {', '.join(fresh)}, which start afresh. To keep those of the "
            "same algorithm, give that run's preset, and the sizes and encoders in its config.",
            stacklevel=2,
        )
    policy.load_state_dict(taken, strict=False)
    policy.sync_weight()


def _sizes(spec: TeamSpec) -> tuple[object, ...]:
    return spec.action_counts, spec.obs


def _shapes(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in tensors.items()}
