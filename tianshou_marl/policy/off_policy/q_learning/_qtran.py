"""QTRAN, in its base and its counterfactual form."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from tianshou_marl.errors import BadTypeError, BadValueError, check_choice, check_number
from tianshou_marl.net import (
    AdditiveJointQNet,
    AgentNet,
    CounterfactualQNet,
    JointQNet,
    StateValueNet,
    network_for,
    reads_agents,
)
from tianshou_marl.net.encoders import state_encoder_like
from tianshou_marl.policy._validation import check_spec
from tianshou_marl.policy.off_policy._learner import Loss
from tianshou_marl.policy.off_policy._steps import Steps
from tianshou_marl.policy.off_policy.q_learning._qlearner import QLearner
from tianshou_marl.spec import TeamSpec


class QTRANPolicy(QLearner):
    """An unrestricted joint Q, and utilities fitted to share its best action.

    Further arguments are `QLearner`'s.

    Args:
        spec: the team, from ``TeamEnv.team_spec``.
        variant: "base", or "alt" for a counterfactual joint Q and a tighter constraint.
        weight_opt: the weight of the loss at the greedy joint action.
        weight_nopt: the weight of the loss at other actions: by default 0.1 for base, and 1 for alt.
        weight_gap: the weight of a loss that the paper lacks, on the summed utilities of an action that are
            above its joint Q. Without it, nothing keeps a bad action's utility away from the best one's.
        additive: use an `AdditiveJointQNet` where the default joint Q would be a `JointQNet`.
        exact_value: unless ``state_value`` is given, do not learn V, but take the greedy action's joint Q
            less its summed utilities. The utilities then need only fit the differences between actions.
        model: the agents' network, with ``hidden_size`` features; by default ``AgentNet(spec)``.
        joint: the joint Q; by default a `JointQNet` for base, and a `CounterfactualQNet` for alt.
        state_value: V(s); by default ``StateValueNet(spec)``.
    """

    joint: nn.Module
    state_value: nn.Module

    def __init__(
        self,
        spec: TeamSpec,
        *,
        variant: Literal["base", "alt"] = "base",
        weight_opt: float = 1.0,
        weight_nopt: float | None = None,
        weight_gap: float = 0.0,
        additive: bool = False,
        exact_value: bool = False,
        model: nn.Module | None = None,
        joint: nn.Module | None = None,
        state_value: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        check_spec(spec)
        if spec.n_agents < 2:
            raise BadValueError(
                "QTRAN factorises over two or more agents, and this team has one. Use DQNPolicy."
            )
        check_choice("variant", variant, ("base", "alt"))
        if weight_nopt is None:
            weight_nopt = 0.1 if variant == "base" else 1.0
        check_number("weight_opt", weight_opt)
        check_number("weight_nopt", weight_nopt)
        check_number("weight_gap", weight_gap)
        model = AgentNet(spec) if model is None else model
        encoder = state_encoder_like(model.options["encoder"] if isinstance(model, AgentNet) else None)
        if joint is None:
            width = getattr(model, "hidden_size", None)
            if width is None:
                raise BadTypeError(
                    "QTRAN reads the agents' features. Give the model their width as hidden_size."
                )
            base = AdditiveJointQNet if additive else JointQNet
            kind = base if variant == "base" else CounterfactualQNet
            joint = network_for(model, kind, spec, feature_size=width, encoder=encoder)
        networks = {
            "joint": joint,
            "state_value": StateValueNet(spec, encoder=encoder) if state_value is None else state_value,
        }
        super().__init__(spec, model=model, networks=networks, **kwargs)
        self.variant, self.exact_value = variant, exact_value and state_value is None
        self.weight_opt, self.weight_nopt, self.weight_gap = weight_opt, weight_nopt, weight_gap

    def _joint(self, nets: Any, steps: Steps, act: Tensor) -> tuple[Tensor, Tensor]:
        """The joint network's output, and its estimates of this action's Q: [K, 1], or [K, N] for alt."""
        views = (steps["obs"],) if reads_agents(nets.joint) else ()
        output = nets.joint(
            steps.features(nets.model), steps.one_hot(act), steps["alive"], steps["global_state"], *views
        )
        if self.variant == "base":
            return output, output.unsqueeze(-1)
        return output, output.gather(-1, act.unsqueeze(-1)).squeeze(-1)

    def _over_heads(self, values: Tensor, steps: Steps) -> Tensor:
        """The mean over the estimates, leaving out the heads of dead agents."""
        if self.variant == "base":
            return values.squeeze(-1)
        return torch.where(steps["alive"], values, 0).sum(-1) / steps["alive"].sum(-1).clamp(min=1)

    def value(self, nets: Any, steps: Steps, act: Tensor) -> Tensor:
        return self._over_heads(self._joint(nets, steps, act)[1], steps)

    def loss(self, steps: Steps, act: Tensor, target: Tensor) -> Loss:
        greedy = steps.greedy(self.model)
        with torch.no_grad():  # First, since a pass with gradients goes on to move the scale of its inputs.
            greedy_estimates = self._joint(self, steps, greedy)[1]
        output, estimates = self._joint(self, steps, act)
        td = self._over_heads(self.td_loss(estimates, target.unsqueeze(-1).expand_as(estimates)), steps)

        best_K1 = steps.chosen(self.model, greedy).sum(-1, keepdim=True)
        if self.exact_value:
            v = greedy_estimates - best_K1
        else:
            v = self.state_value(steps["global_state"]).unsqueeze(-1)
        opt = self._over_heads((best_K1 - greedy_estimates + v).square(), steps)

        chosen_KN = steps.chosen(self.model, act)
        total_K1 = chosen_KN.sum(-1, keepdim=True)
        gap = total_K1 - estimates.detach() + v
        if self.variant == "base":
            slack = gap.clamp(max=0)
        else:
            gap_KNA = torch.where(steps["mask"], steps.utilities(self.model) - output.detach(), torch.inf)
            slack = gap_KNA.min(-1).values + total_K1 - chosen_KN + v
        nopt, above = (self._over_heads(each.square(), steps) for each in (slack, gap.clamp(min=0)))

        total = td + self.weight_opt * opt + self.weight_nopt * nopt + self.weight_gap * above
        logged = {"loss_td": td, "loss_opt": opt, "loss_nopt": nopt, "loss_gap": above}
        return Loss(total, self._over_heads(estimates, steps), logged, others=(v,))
