"""Whether a policy can use its device, and whether observations and networks belong to its team."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl.errors import BadTypeError, BadValueError
from tianshou_marl.spec import Field, TeamSpec, map_leaves

_KEYS = frozenset({"obs", "mask", "alive", "last_action", "step"})


def check_spec(spec: object) -> None:
    if not isinstance(spec, TeamSpec):
        raise BadTypeError(
            f"A policy's first argument is a TeamSpec, not a {type(spec).__name__}. "
            "Pass TeamEnv(env).team_spec."
        )


def usable_device(device: str | torch.device) -> torch.device:
    device = torch.device(device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise BadValueError(
            "device is 'cuda', but this PyTorch sees no GPU. Install a CUDA build, or use 'cpu'."
        )
    return device


def check_network(name: str, net: object, spec: TeamSpec) -> None:
    if not isinstance(net, nn.Module):
        raise BadTypeError(
            f"{name} must be a torch module, not {net!r}. Pass an instance built from the spec."
        )
    built_for = getattr(net, "spec", spec)
    if isinstance(built_for, TeamSpec) and _shapes(built_for) != _shapes(spec):
        raise BadValueError(f"The {name} was built for another environment. Build it from the policy's spec.")


def check_outputs(model: nn.Module, values: Tensor, spec: TeamSpec) -> None:
    width, deviations = spec.actions.width, spec.actions.n_continuous
    if values.shape[2:] not in ((width,), (width + deviations,)):
        raise BadValueError(
            f"{type(model).__name__} gives values of shape {list(values.shape)}. It must give "
            f"[batch, agents, {width}], with one value for each action or continuous dimension."
        )


def check_observation(obs: Any, spec: TeamSpec, ignored: str | None = None) -> None:
    """``obs`` is what should be a team observation, with one leading axis."""
    if not isinstance(obs, Mapping) or not obs.keys() >= _KEYS:
        found = f"has the keys {list(obs)}" if isinstance(obs, Mapping) else "is a bare array"
        raise BadTypeError(
            f"This is not a team observation: it {found}. Wrap each environment before it goes into the "
            "vector environment: tianshou_marl.env.TeamEnv(env)."
        )
    for key, expected in _shapes(spec).items():
        found = _shape_of(obs[key]) if key in obs else expected
        if found != expected and key != ignored:
            raise BadValueError(
                f"This policy was built for another environment: it expects {key!r} of shape {expected}, "
                f"and got {found}. Build it from the team_spec of the environment that it runs in."
            )


def has_other_state(obs: Mapping[str, Any], spec: TeamSpec) -> bool:
    return "global_state" in obs and _shape_of(obs["global_state"]) != _shapes(spec)["global_state"]


def _shape_of(value: Any) -> Any:
    return map_leaves(lambda leaf: tuple(leaf.shape[1:]), value)


def _shapes(spec: TeamSpec) -> dict[str, Any]:
    def of(fields: tuple[Field, ...], *agents: int) -> Any:
        by_name = {field.name: (*agents, *field.shape) for field in fields}
        return by_name if len(fields) > 1 else by_name[fields[0].name]

    return {
        "mask": (spec.n_agents, spec.n_actions),
        "obs": of(spec.obs, spec.n_agents),
        "global_state": of(spec.state),
    }
