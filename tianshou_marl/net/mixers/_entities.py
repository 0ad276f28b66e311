"""The mixers' forms for any number of agents, which read each agent's features and a pooled state.

Each takes the arguments of the class that it stands in for, and ``feature_size``, the agents' hidden size.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl.errors import check_count
from tianshou_marl.net.encoders import EncoderChoice, UnitRows, reads_sets
from tianshou_marl.net.mixers._base import Mixer, StateNet
from tianshou_marl.net.mixers._central import CentralMixer
from tianshou_marl.net.mixers._layers import mlp
from tianshou_marl.net.mixers._qmix import QMixer
from tianshou_marl.net.mixers._qplex import Heads, QPLEXMixer
from tianshou_marl.net.mixers._qtran import AdditiveJointQNet, CounterfactualQNet, JointQNet
from tianshou_marl.spec import TeamSpec, length_of, plain_actions


class _EachAgent(nn.Module):
    """A two-layer network for each agent, over what all share [..., S] and what is its own [..., N, H]."""

    def __init__(self, shared: int, own: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.shared, self.own = nn.Linear(shared, hidden), nn.Linear(own, hidden, bias=False)
        self.head = nn.Linear(hidden, outputs)

    def forward(self, shared: Tensor, own: Tensor) -> Tensor:
        return self.head((self.shared(shared).unsqueeze(-2) + self.own(own)).relu())


def _sum_of_living(values_BNK: Tensor, alive_BN: Tensor) -> Tensor:
    return (values_BNK * alive_BN.unsqueeze(-1)).sum(1)


class EntityQMixer(Mixer):
    """QMIX's mixer for any number of agents: each one's weights come from its own features and the state.

    Args:
        spec: the team.
        feature_size: the agents' ``hidden_size``. `train` passes the model's; otherwise it is 64.
        embed_size: the width of the mixing layer.
        hypernet_size: the width of the networks that produce its weights.
        encoder: as in `AgentNet`, for the global state.
    """

    reads_agents = True

    def __init__(
        self,
        spec: TeamSpec,
        *,
        feature_size: int | None = None,
        embed_size: int = 32,
        hypernet_size: int = 64,
        encoder: EncoderChoice = "entities",
    ) -> None:
        super().__init__(spec, encoder=encoder, feature_size=feature_size)
        check_count("embed_size", embed_size, 1)
        check_count("hypernet_size", hypernet_size, 1)
        self.w1 = _EachAgent(self.state_size, self.feature_size, hypernet_size, embed_size)
        self.b1 = nn.Linear(self.state_size, embed_size)
        self.w2 = mlp(self.state_size, hypernet_size, embed_size)
        self.b2 = mlp(self.state_size, embed_size, 1)

    def mix(self, q_BN: Tensor, state_BS: Tensor, features_BNH: Tensor, alive_BN: Tensor) -> Tensor:  # type: ignore[override]
        w1_BNE = self.w1(state_BS, features_BNH.detach()).abs()
        hidden_BE = nn.functional.elu(((q_BN * alive_BN).unsqueeze(-1) * w1_BNE).sum(1) + self.b1(state_BS))
        return (hidden_BE * self.w2(state_BS).abs()).sum(-1) + self.b2(state_BS).squeeze(-1)


class EntityCentralMixer(Mixer):
    """Weighted QMIX's unrestricted mixer, over the sum of the agents' embedded features and utilities."""

    reads_agents = True

    def __init__(
        self,
        spec: TeamSpec,
        *,
        feature_size: int,
        hidden_size: int = 256,
        encoder: EncoderChoice = "entities",
    ) -> None:
        super().__init__(spec, encoder=encoder)
        self.feature_size = feature_size
        check_count("hidden_size", hidden_size, 1)
        self.agent = _EachAgent(self.state_size, feature_size + 1, hidden_size, hidden_size)
        self.advantage = mlp(self.state_size + hidden_size + 1, hidden_size, hidden_size, 1)
        self.value = mlp(self.state_size, hidden_size, 1)

    def mix(self, q_BN: Tensor, state_BS: Tensor, features_BNH: Tensor, alive_BN: Tensor) -> Tensor:  # type: ignore[override]
        q_BN1 = q_BN.unsqueeze(-1)
        agents_BNK = self.agent(state_BS, torch.cat([features_BNH.detach(), q_BN1], dim=-1))
        team_BK = _sum_of_living(torch.cat([agents_BNK, q_BN1], dim=-1), alive_BN)
        return (self.advantage(torch.cat([state_BS, team_BK], dim=-1)) + self.value(state_BS)).squeeze(-1)


class _Actions(nn.Module):
    """Every action of every agent as ``size`` numbers: which plain one it is, or how its target looks."""

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__()
        self.n_actions, self.plain = spec.n_actions, plain_actions(spec)
        self.targeted = [each for each in spec.obs_sets if each.first_action is not None]
        self.rows = nn.ModuleList(UnitRows(spec.obs, each) for each in self.targeted)
        self.size = length_of(self.plain) + sum(each.width + 1 for each in self.targeted)

    def forward(self, obs: Any, act_BNA: Tensor) -> Tensor:
        """[B, N, A, size + 1]. The last number grows with how many other agents have taken that action."""
        identity = torch.eye(self.n_actions, device=act_BNA.device)
        parts = [identity[:, span].expand(*act_BNA.shape, -1) for span in self.plain]
        for each, rows in zip(self.targeted, self.rows, strict=True):
            parts.append(
                nn.functional.pad(rows(obs), (0, 0, each.actions.start, self.n_actions - each.actions.stop))
            )
        others_BNA = act_BNA.sum(1, keepdim=True) - act_BNA
        return torch.cat([*parts, others_BNA.log1p().unsqueeze(-1)], dim=-1)


def _taken(actions_BNAK: Tensor, act_BNA: Tensor) -> Tensor:
    return (actions_BNAK * act_BNA.unsqueeze(-1)).sum(2)


class EntityQPLEXMixer(QPLEXMixer):
    """QPLEX's mixer. An agent's advantage is weighed by its own choice and by the sum of the team's."""

    reads_agents = True

    def __init__(
        self, spec: TeamSpec, *, feature_size: int, encoder: EncoderChoice = "entities", **kwargs: Any
    ) -> None:
        self.feature_size: int = feature_size
        super().__init__(spec, encoder=encoder, **kwargs)

    def _add_layers(self, heads: int, size: int, hidden: list[int]) -> None:
        self.actions = _Actions(self.spec)
        self.agent = _EachAgent(self.state_size, self.feature_size, size, size + 2)
        self.choice = mlp(self.feature_size + self.actions.size + 1, size, size)
        self.head_scales = Heads(heads, self.state_size, *hidden, 1)
        # One layer less, since what they read has been through two already.
        self.agent_gates = Heads(heads, size, *hidden[1:], 1)
        self.action_gates = Heads(heads, 3 * size, *hidden[1:], 1)

    def forward(  # type: ignore[override]
        self,
        q_BN: Tensor,
        best_BN: Tensor,
        act_BNA: Tensor,
        global_state: Any,
        features_BNH: Tensor,
        alive_BN: Tensor,
        obs: Any,
    ) -> Tensor:
        state_BS, features_BNH = self.encoder(global_state), features_BNH.detach()
        own = self.agent(state_BS, features_BNH)
        weight_BN, bias_BN, own_BNK = own[..., 0], own[..., 1], own[..., 2:]
        choice_BNK = self.choice(
            torch.cat([features_BNH, _taken(self.actions(obs, act_BNA), act_BNA)], dim=-1)
        )
        team_BNK = _sum_of_living(choice_BNK, alive_BN).unsqueeze(1).expand_as(choice_BNK)
        joint_BNK = torch.cat([own_BNK, choice_BNK, team_BNK], dim=-1)
        gates = (
            self.agent_gates(own_BNK.flatten(0, 1)).sigmoid()
            * self.action_gates(joint_BNK.flatten(0, 1)).sigmoid()
        )
        terms_BN = self._terms(q_BN, best_BN, state_BS, gates.view(-1, *q_BN.shape), weight_BN, bias_BN)
        return (terms_BN * alive_BN).sum(-1)


class EntityJointQNet(StateNet):
    """QTRAN's joint Q [B], from the state and the sum of the agents' embedded choices."""

    reads_agents = True

    def __init__(
        self, spec: TeamSpec, *, feature_size: int, hidden_size: int = 64, encoder: EncoderChoice = "entities"
    ) -> None:
        super().__init__(spec, encoder=encoder)
        self.actions = _Actions(spec)
        self.choice = mlp(feature_size + self.actions.size + 1, hidden_size, hidden_size)
        self.head = mlp(self.state_size + hidden_size, hidden_size, hidden_size, 1)

    def forward(
        self, features_BNH: Tensor, act_BNA: Tensor, alive_BN: Tensor, global_state: Any, obs: Any
    ) -> Tensor:
        choices_BNK = self.choice(
            torch.cat([features_BNH, _taken(self.actions(obs, act_BNA), act_BNA)], dim=-1)
        )
        team_BK = _sum_of_living(choices_BNK, alive_BN)
        return self.head(torch.cat([self.encoder(global_state), team_BK], dim=-1)).squeeze(-1)


class EntityCounterfactualQNet(StateNet):
    """QTRAN's joint Q [B, N, A] of each action of each agent, with the others' actions as given."""

    reads_agents = True

    def __init__(
        self, spec: TeamSpec, *, feature_size: int, hidden_size: int = 64, encoder: EncoderChoice = "entities"
    ) -> None:
        super().__init__(spec, encoder=encoder)
        self.actions = _Actions(spec)
        self.choice = mlp(feature_size + self.actions.size, hidden_size, hidden_size)
        self.agent = _EachAgent(self.state_size, feature_size + hidden_size, hidden_size, hidden_size)
        self.head = _EachAgent(hidden_size, self.actions.size + 1, hidden_size, 1)

    def forward(
        self, features_BNH: Tensor, act_BNA: Tensor, alive_BN: Tensor, global_state: Any, obs: Any
    ) -> Tensor:
        actions_BNAK = self.actions(obs, act_BNA)
        # How many share another agent's choice would give away this agent's own.
        choices_BNK = self.choice(torch.cat([features_BNH, _taken(actions_BNAK[..., :-1], act_BNA)], dim=-1))
        others_BNK = _sum_of_living(choices_BNK, alive_BN).unsqueeze(1) - choices_BNK * alive_BN.unsqueeze(-1)
        own_BNK = self.agent(self.encoder(global_state), torch.cat([features_BNH, others_BNK], dim=-1))
        return self.head(own_BNK, actions_BNAK).squeeze(-1)


_FOR_ANY_TEAM: dict[type, type] = {
    QMixer: EntityQMixer,
    CentralMixer: EntityCentralMixer,
    QPLEXMixer: EntityQPLEXMixer,
    AdditiveJointQNet: EntityJointQNet,
    JointQNet: EntityJointQNet,
    CounterfactualQNet: EntityCounterfactualQNet,
}


def options_of(model: Any) -> dict[str, Any]:
    """An `AgentNet`'s arguments. A model of the user's own may have none, or something else by that name."""
    options = getattr(model, "options", None)
    return options if isinstance(options, dict) else {}


def fits_any_team(model: Any) -> bool:
    return reads_sets(options_of(model).get("encoder"))


def network_for(model: Any, kind: type, spec: TeamSpec, **options: Any) -> nn.Module:
    """``kind(spec, **options)``, or its form for any team if the ``model`` reads sets and it may too."""
    if fits_any_team(model) and kind in _FOR_ANY_TEAM and options.get("encoder") in (None, "entities"):
        kind = _FOR_ANY_TEAM[kind]
        options = {**options, "encoder": "entities", "feature_size": model.hidden_size}
    elif options.get("feature_size", 0) is None and getattr(kind, "reads_agents", False):
        options = {**options, "feature_size": getattr(model, "hidden_size", None)}
    return kind(spec, **options)
