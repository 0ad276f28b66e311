"""The plain PyTorch time loop: the reference, and the path for models of one's own."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_marl.errors import BadTypeError
from tianshou_marl.net._packing import Packing
from tianshou_marl.net._transfer import constant
from tianshou_marl.spec import map_leaves

Observation = Mapping[str, Any]

_CONTRACT = (
    "A team's model has forward(obs, memory), where obs is the team observation as a dict of tensors, and "
    "returns (values, memory): one tensor [batch, agents, ...] each, or None for no memory. A model for "
    "one agent's observation, in Tianshou's style, sets per_agent = True."
)


class AgentOutput(NamedTuple):
    """What an agent network returns.

    Attributes:
        values: each agent's utilities or logits, of shape [R, N, A].
        memory: the memory after each sequence's last step, of shape [B, N, M], or None if there is none.
        features: the inputs of the network's output layer, which some mixers read.
    """

    values: Tensor
    memory: Tensor | None = None
    features: Tensor | None = None


def scan(
    step: Callable[[slice, Tensor | None], tuple[tuple[Tensor, ...], Tensor | None]],
    memory: Tensor | None,
    packing: Packing | None,
) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """Run ``step(rows, memory)`` over time; join its outputs and return each sequence's last memory."""
    if packing is None:
        return step(slice(None), memory)
    if memory is not None:
        memory = memory[constant(packing.order, memory.device)]
    outputs, finished = [], []
    for rows in packing.blocks():
        running = rows.stop - rows.start
        if memory is not None and running < len(memory):
            finished.append(memory[running:])
            memory = memory[:running]
        output, memory = step(rows, memory)
        outputs.append(output)
    joined = tuple(torch.cat(parts) for parts in zip(*outputs, strict=True))
    if memory is None:
        return joined, None
    memory = torch.cat([memory, *reversed(finished)])
    never_ran = memory.new_zeros((len(packing.order) - len(memory), *memory.shape[1:]))
    rank = constant(np.argsort(packing.order), memory.device)
    return joined, torch.cat([memory, never_ran])[rank]


def zero_absent(values: Tensor, alive: Tensor) -> Tensor:
    """Zero the entries of [R, N, ...] that belong to agents who are not in the game."""
    return torch.where(alive.reshape(alive.shape + (1,) * (values.ndim - 2)), values, 0)


def is_per_agent(model: nn.Module) -> bool:
    """Whether ``forward`` takes single agents' observations, as that of Tianshou's own networks does."""
    return bool(getattr(model, "per_agent", type(model).forward.__module__.startswith("tianshou.")))


def is_recurrent(net: nn.Module) -> bool:
    """A team's model is taken to have memory unless it sets ``recurrent = False``."""
    return bool(getattr(net, "recurrent", not is_per_agent(net)))


def _run_per_agent(model: nn.Module, obs: Observation) -> AgentOutput:
    alive, name = obs["alive"], type(model).__name__
    if isinstance(obs["obs"], Mapping):
        raise BadTypeError(f"{name} takes one array, and these agents see several. Use an AgentNet.")
    result = model(obs["obs"].flatten(0, 1).float())
    values, state = result if isinstance(result, tuple) else (result, None)
    if state is not None:
        raise BadTypeError(f"{name} has a memory in Tianshou's form. Use an AgentNet, which has its own.")
    return AgentOutput(zero_absent(values.unflatten(0, alive.shape), alive))


def unroll_stepwise(
    model: nn.Module, obs: Observation, memory: Tensor | None, packing: Packing | None
) -> AgentOutput:
    """Unroll a model whose ``forward(obs, memory)`` takes one step."""
    if is_per_agent(model):
        return _run_per_agent(model, obs)

    def step(rows: slice, memory: Tensor | None) -> tuple[tuple[Tensor, ...], Tensor | None]:
        now = map_leaves(lambda leaf: leaf[rows], obs)
        alive = now["alive"]
        try:
            result = model(now, memory)
        except TypeError as error:
            raise BadTypeError(f"{type(model).__name__} failed: {error}. {_CONTRACT}") from error
        if not isinstance(result, tuple) or not all(
            part is None or (isinstance(part, Tensor) and part.shape[:2] == alive.shape) for part in result
        ):
            raise BadTypeError(f"{type(model).__name__} returned something else than it must. {_CONTRACT}")
        values, memory, features = AgentOutput(*result)
        outputs = tuple(zero_absent(part, alive) for part in (values, features) if part is not None)
        return outputs, None if memory is None else zero_absent(memory, alive)

    (values, *features), memory = scan(step, memory, packing)
    return AgentOutput(values, memory, *features)
