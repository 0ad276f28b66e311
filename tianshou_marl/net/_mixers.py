"""Networks that turn the agents' utilities and the global state into the team's Q."""

from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl._checks import check_count
from tianshou_marl.net._encoders import EncoderChoice, make_encoder
from tianshou_marl.net._layers import mlp
from tianshou_marl.net._paths import is_stock, kernels_allowed, kernels_take
from tianshou_marl.spec import TeamSpec


class StateNet(nn.Module):
    """A network that reads the global state through an encoder of ``state_size`` outputs."""

    def __init__(self, spec: TeamSpec, *, encoder: EncoderChoice = None) -> None:
        super().__init__()
        self.spec, self.n_agents = spec, spec.n_agents
        self.encoder = make_encoder(spec.state, encoder)
        self.state_size: int = self.encoder.output_size


class Mixer(StateNet):
    """The base of mixers: it encodes the state and checks shapes, so a subclass writes only `mix`."""

    def mix(self, q_BN: Tensor, state_BS: Tensor) -> Tensor:
        """The team's Q [B], from the chosen actions' utilities and the encoded state."""
        raise NotImplementedError(f"{type(self).__name__} must define mix(q_BN, state_BS).")

    def forward(self, utilities: Tensor, global_state: Any) -> Tensor:
        """Mix ``utilities`` [..., N] into [...], given a ``global_state`` with the same leading axes."""
        state = self.encoder(global_state)
        leading = state.shape[:-1]
        if utilities.shape != (*leading, self.n_agents):
            raise ValueError(
                f"{type(self).__name__} needs utilities of shape {[*leading, self.n_agents]} for this state, "
                f"one for each agent, and got {list(utilities.shape)}."
            )
        mixed = self.mix(utilities.reshape(-1, self.n_agents), state.reshape(-1, self.state_size))
        if mixed.shape != (leading.numel(),):
            raise ValueError(
                f"{type(self).__name__}.mix must return shape [{leading.numel()}], one value for each row, "
                f"and returned {list(mixed.shape)}. Sum over the agents and squeeze any axis of 1."
            )
        return mixed.reshape(leading)


class QMixer(Mixer):
    """QMIX's mixer: a two-layer network whose non-negative weights come from the state.

    Args:
        spec: the team.
        embed_size: the width of the mixing layer.
        hypernet_size: the width of the networks that produce its weights.
        encoder: as in `AgentNet`, for the global state.
    """

    def __init__(
        self, spec: TeamSpec, *, embed_size: int = 32, hypernet_size: int = 64, encoder: EncoderChoice = None
    ) -> None:
        super().__init__(spec, encoder=encoder)
        check_count("embed_size", embed_size, 1)
        check_count("hypernet_size", hypernet_size, 1)
        self.w1 = mlp(self.state_size, hypernet_size, self.n_agents * embed_size)
        self.b1 = nn.Linear(self.state_size, embed_size)
        self.w2 = mlp(self.state_size, hypernet_size, embed_size)
        self.b2 = mlp(self.state_size, embed_size, 1)

    def mix(self, q_BN: Tensor, state_BS: Tensor) -> Tensor:
        if kernels_allowed() and kernels_take((q_BN, state_BS)) and (layers := self._stock_layers()):
            from tianshou_marl.net._fused._mixing import Mix, fits

            inputs = q_BN, state_BS, *(layer.weight for layer in layers), *(layer.bias for layer in layers)
            if kernels_take(inputs) and fits(*inputs):
                return Mix.apply(*inputs)

        w1_BNE = self.w1(state_BS).abs().unflatten(-1, (self.n_agents, -1))
        hidden_BE = nn.functional.elu((q_BN.unsqueeze(-1) * w1_BNE).sum(1) + self.b1(state_BS))
        return (hidden_BE * self.w2(state_BS).abs()).sum(-1) + self.b2(state_BS).squeeze(-1)

    def _stock_layers(self) -> list[Any]:
        """The linear layers in the kernel's order, or none if any part has been changed."""
        nets = self.w1, self.w2, self.b2
        if not all(is_stock(net, nn.Sequential) and len(net) == 3 for net in nets):
            return []
        first, middle, last = zip(*nets, strict=True)
        layers = [*first, self.b1, *last]
        stock = all(is_stock(each, nn.Linear) for each in layers) and all(
            is_stock(each, nn.ReLU) for each in middle
        )
        return layers if stock else []


class CentralMixer(Mixer):
    """Weighted QMIX's unrestricted mixer: three layers over the state and utilities, plus V(s)."""

    def __init__(self, spec: TeamSpec, *, hidden_size: int = 256, encoder: EncoderChoice = None) -> None:
        super().__init__(spec, encoder=encoder)
        check_count("hidden_size", hidden_size, 1)
        self.advantage = mlp(self.state_size + self.n_agents, *[hidden_size] * 3, 1)
        self.value = mlp(self.state_size, hidden_size, 1)

    def mix(self, q_BN: Tensor, state_BS: Tensor) -> Tensor:
        return (self.advantage(torch.cat([state_BS, q_BN], dim=-1)) + self.value(state_BS)).squeeze(-1)
