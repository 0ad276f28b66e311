"""QTRAN's networks: the joint Q, its counterfactual form, and the state value."""

from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl.net.encoders import EncoderChoice
from tianshou_marl.net.mixers._base import StateNet
from tianshou_marl.net.mixers._layers import mlp
from tianshou_marl.spec import TeamSpec

# Times PyTorch's first weights, this gives He's, with which a signal keeps its size through a ReLU.
_RELU_GAIN = 6**0.5
# The deviation of the first weights on the one-hot action, which would be lost among the wider features.
_ACTION_WEIGHT = 0.5


class JointQNet(StateNet):
    """QTRAN's joint Q-function, which reads the state and the sum of the agents' embedded choices.

    It returns one value for each row. ``feature_size`` must be the agents' ``hidden_size``.
    """

    def __init__(
        self, spec: TeamSpec, *, feature_size: int = 64, hidden_size: int = 64, encoder: EncoderChoice = None
    ) -> None:
        super().__init__(spec, encoder=encoder)
        width = feature_size + spec.n_actions
        self.choice = mlp(width, width, width)
        inputs, outputs = self._head_sizes(feature_size)
        self.head = mlp(self.state_size + width + inputs, hidden_size, hidden_size, outputs)
        # As PyTorch starts them, five layers pass on so little of an action that its effect is slow to learn.
        weights = [each for each in (*self.choice.parameters(), *self.head.parameters()) if each.ndim == 2]
        with torch.no_grad():
            for weight in weights[:-1]:
                weight.mul_(_RELU_GAIN)
            weights[0][:, feature_size:].normal_(std=_ACTION_WEIGHT)

    def _head_sizes(self, feature_size: int) -> tuple[int, int]:
        """What the head reads beside the state and the choices, and what it gives."""
        return 0, 1

    def _choices(self, features_BNH: Tensor, act_BNA: Tensor, alive_BN: Tensor) -> Tensor:
        return self.choice(torch.cat([features_BNH, act_BNA], dim=-1)) * alive_BN.unsqueeze(-1)

    def forward(self, features_BNH: Tensor, act_BNA: Tensor, alive_BN: Tensor, global_state: Any) -> Tensor:
        summed = self._choices(features_BNH, act_BNA, alive_BN).sum(1)
        return self.head(torch.cat([self.encoder(global_state), summed], dim=-1)).squeeze(-1)


class AdditiveJointQNet(JointQNet):
    """A `JointQNet` plus a term for each agent's own action, which is learned sooner than their interplay."""

    def __init__(self, spec: TeamSpec, *, feature_size: int = 64, **kwargs: Any) -> None:
        super().__init__(spec, feature_size=feature_size, **kwargs)
        self.own = nn.Linear(feature_size, spec.n_actions)

    def forward(self, features_BNH: Tensor, act_BNA: Tensor, alive_BN: Tensor, global_state: Any) -> Tensor:
        own_BN = (self.own(features_BNH) * act_BNA).sum(-1) * alive_BN
        return own_BN.sum(-1) + super().forward(features_BNH, act_BNA, alive_BN, global_state)


class CounterfactualQNet(JointQNet):
    """The joint Q-function of QTRAN's "alt" variant.

    It returns [B, N, A]: the team's value of each action of each agent, with the others' actions fixed.
    """

    def _head_sizes(self, feature_size: int) -> tuple[int, int]:
        return feature_size + self.n_agents, self.spec.n_actions

    def forward(self, features_BNH: Tensor, act_BNA: Tensor, alive_BN: Tensor, global_state: Any) -> Tensor:
        identity_NN = torch.eye(self.n_agents, device=act_BNA.device)
        others_BNK = (1 - identity_NN) @ self._choices(features_BNH, act_BNA, alive_BN)
        state_BNS = self.encoder(global_state).unsqueeze(1).expand(-1, self.n_agents, -1)
        ids_BNN = identity_NN.expand(len(act_BNA), -1, -1)
        return self.head(torch.cat([state_BNS, others_BNK, features_BNH, ids_BNN], dim=-1))


class StateValueNet(StateNet):
    """A state value V(s), which maps a batch of global states to one number each."""

    def __init__(self, spec: TeamSpec, *, hidden_size: int = 64, encoder: EncoderChoice = None) -> None:
        super().__init__(spec, encoder=encoder)
        self.head = mlp(self.state_size, hidden_size, hidden_size, 1)

    def forward(self, global_state: Any) -> Tensor:
        return self.head(self.encoder(global_state)).squeeze(-1)
