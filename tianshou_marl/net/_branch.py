"""One set of weights, as the agents that share it run it: by kernel where they can, or by PyTorch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_marl.net import kernels
from tianshou_marl.net._cores import CORES, Core, MLPCore
from tianshou_marl.net._heads import encode_action
from tianshou_marl.net._packing import Packing
from tianshou_marl.net._recurrence import AgentOutput, Observation, zero_absent
from tianshou_marl.net.encoders import (
    FlatEncoder,
    StandardizedEncoder,
)
from tianshou_marl.net.kernels import is_stock, kernels_allowed, kernels_take
from tianshou_marl.spec import ActionSpec


class Embedding(nn.Module):
    """One linear layer over the encoded view, last action and agent id; the one-hots are look-ups."""

    def __init__(self, inputs: int, actions: int, agents: int, size: int) -> None:
        super().__init__()
        bound = (inputs + actions + agents) ** -0.5

        def weights(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        self.weight, self.bias = weights(size, inputs), weights(size)
        self.last_action = weights(actions, size) if actions else None
        self.agent_id = weights(agents, size) if agents else None

    def forward(self, view: Tensor, last_action: Tensor, members: slice) -> Tensor:
        embedded = nn.functional.linear(view, self.weight, self.bias)
        if self.last_action is not None:
            none_then_actions = nn.functional.pad(self.last_action, (0, 0, 1, 0))
            embedded = embedded + nn.functional.embedding(last_action.long() + 1, none_then_actions)
        return embedded if self.agent_id is None else embedded + self.agent_id[members]


class Branch(nn.Module):
    """The weights that some agents share."""

    #: Set if a last action is more than an index. It then joins the view, and nothing is looked up.
    encodes: ActionSpec | None = None

    def __init__(
        self,
        encoder: nn.Module,
        state_embedding: nn.Module | None,
        embedding: Embedding,
        core: Core,
        outputs: int,
        dueling: bool,
    ) -> None:
        super().__init__()
        size = len(embedding.bias)
        self.encoder, self.state_embedding, self.embedding = encoder, state_embedding, embedding
        self.core = CORES[core](size)
        self.head = nn.Linear(size, outputs)
        self.value_head = nn.Linear(size, 1) if dueling else None

    def forward(
        self,
        obs: Observation,
        memory: Tensor | None,
        packing: Packing | None,
        members: slice = slice(None),
    ) -> AgentOutput:
        view, last_action = self.encoder(obs["obs"]), obs["last_action"]
        if self.encodes is not None:
            view = torch.cat([view, encode_action(self.encodes, last_action)], dim=-1)
        if last_action.ndim > 2:  # The kernels want an index for each agent, even to ignore it.
            last_action = obs["alive"]
        shared = None if self.state_embedding is None else self.state_embedding(obs["global_state"])
        if kernels_allowed() and self._is_stock() and kernels_take((view, shared, memory, self.head.weight)):
            given = view, shared, last_action, obs["alive"], memory, packing
            weights, value_head = self._kernel_weights(members)
            if output := kernels.unroll_agents(weights, value_head, *given):
                return output

        embedded = self.embedding(view, last_action, members)
        if shared is not None:
            embedded = embedded + shared.unsqueeze(1)
        features, memory = self.core.unroll(embedded.relu(), obs["alive"], memory, packing)
        values = self.head(features)
        if self.value_head is not None:
            values = self.value_head(features) + values - values.mean(-1, keepdim=True)
        return AgentOutput(zero_absent(values, obs["alive"]), memory, features)

    def _is_stock(self) -> bool:
        layers = self._modules  # faster than attributes, which matters when acting
        return (
            is_stock(layers["embedding"], Embedding)
            and is_stock(layers["core"], *CORES.values())
            and is_stock(layers["head"], nn.Linear)
            and (layers.get("value_head") is None or is_stock(layers["value_head"], nn.Linear))
        )

    def _kernel_weights(self, members: slice) -> tuple[list[Any], list[Tensor]]:
        """The parameters in the kernels' order, with None for any that is absent, and the value head's."""
        embedding, core, value_head = self.embedding, self.core, self.value_head
        ids: Any = embedding.agent_id
        if ids is not None and members != slice(None):
            ids = ids[members]
        weights = [embedding.weight, embedding.bias, embedding.last_action, ids]
        if isinstance(core, MLPCore):
            weights += [core.weight, core.bias, None, None]
        else:
            weights += [core.weight_ih, core.bias_ih, core.weight_hh, core.bias_hh]
        weights += [self.head.weight, self.head.bias]
        return weights, [] if value_head is None else [value_head.weight, value_head.bias]

    def step_arrays(self, view: Any, last_action: Any, alive: Any, memory: Any) -> AgentOutput | None:
        encoder: Any = self._modules["encoder"]
        is_plain = is_stock(encoder, FlatEncoder, StandardizedEncoder) and encoder.field.kind != "image"
        if not (is_plain and is_stock(self, Branch) and self._is_stock()):
            return None
        if (standardizer := encoder._modules.get("standardizer")) is not None:
            if not kernels_take([standardizer._buffers["scale"]]):
                return None
            view = standardizer.on_array(view.reshape(*view.shape[:2], -1).astype(np.float32, copy=False))
        if view is None:
            return None
        if self.encodes is not None:
            encoded = encode_action(self.encodes, torch.as_tensor(last_action)).numpy()
            view = np.concatenate([view.reshape(*alive.shape, -1), encoded], -1)
        return kernels.step_agents(self, view, alive if last_action.ndim > 2 else last_action, alive, memory)
