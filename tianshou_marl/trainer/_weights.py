"""A policy's weights, out to a run folder and back in."""

import warnings
from typing import Any

import torch

from tianshou_marl._storage import plain
from tianshou_marl.config import FITS_ONE_SIZE
from tianshou_marl.env import kind_of
from tianshou_marl.errors import BadValueError
from tianshou_marl.net import AgentNet, MessageNet, fits_any_team, options_of
from tianshou_marl.policy import BasePolicy
from tianshou_marl.run import Weights
from tianshou_marl.spec import TeamSpec, action_difference, action_form, unit_difference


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


def start_from(policy: BasePolicy, weights: Weights, source: str, *, learns: bool = True) -> None:
    """Take the agents' network, and each other one that fits. Only a policy that ``learns`` needs those."""
    if fits_any_team(policy.model) and (difference := unit_difference(weights.spec, policy.spec)):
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
    design = options_of(policy.model)
    # Two values have as many outputs as four choices.
    if "model" in fresh or action_form(weights.spec) != action_form(policy.spec):
        raise BadValueError(
            f"The agents of {source} do not fit this run's. They need the same observations, actions and "
            f"model settings. {_misfit(weights.agent_net or {}, design, is_resized)}".rstrip()
        )
    before, now = (_owners(spec, design.get("sharing")) for spec in (weights.spec, policy.spec))
    if any(one != other and other in before for one, other in zip(before, now, strict=False)):
        raise BadValueError(
            f"The agents of {source} have their weights in the order {before}, and this environment lists "
            f"{now}. List them in the same order, so that each gets its own."
        )
    if difference := action_difference(weights.spec, policy.spec):
        warnings.warn(f"The agents of {source} start by acting differently: {difference}.", stacklevel=2)
    if fresh and learns:
        remedy = "To keep those of the same algorithm, give that run's preset, variant, sizes and encoders."
        if fresh == ["return_scale"]:
            remedy = "To keep the units of its values, give that run's policy.return_normalization."
        elif is_resized:
            remedy += " A state of the environment's own fits another size if it is declared in state_sets."
        warnings.warn(
            f"{source} has no weights that fit {', '.join(fresh)}, which start afresh. {remedy}", stacklevel=2
        )
    policy.load_state_dict(taken, strict=False)
    policy.sync_weight()


def _misfit(trained: dict[str, Any], design: dict[str, Any], is_resized: bool) -> str:
    """The likely reason why agents of one design cannot take the weights of another."""
    for name, value in design.items():
        if trained.get(name, value) != value:
            return f"Here model.{name} is {value!r}, and was {trained[name]!r}."
    if not is_resized:
        return ""
    if design.get("encoder") != "entities":
        return FITS_ONE_SIZE
    return "Agents that each have their own weights fit one size: train with model.sharing set to 'all'."


def _owners(spec: TeamSpec, sharing: str | None) -> list[str]:
    """Whom each set of an `AgentNet`'s weights is for, if it has several."""
    kinds = dict(zip(spec.groups, map(kind_of, spec.agents), strict=True))
    return {"none": list(spec.agents), "group": list(kinds.values())}.get(sharing or "", [])


def _sizes(spec: TeamSpec) -> tuple[object, ...]:
    return spec.action_counts, spec.obs


def _shapes(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in tensors.items()}
