"""The critics that judge actions of any kind, which they take as an input."""

from itertools import cycle, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl.errors import check_choice, check_count
from tianshou_marl.net import kernels
from tianshou_marl.net._agent import AgentNet, TeamNet
from tianshou_marl.net._cores import CORES, Core
from tianshou_marl.net._recurrence import is_recurrent, zero_absent
from tianshou_marl.net.encoders import EncoderChoice, make_encoder, make_state_encoder, state_encoder_like
from tianshou_marl.net.kernels import is_stock, kernels_allowed, kernels_take
from tianshou_marl.spec import TeamSpec

_LAYER = (nn.Linear, nn.LayerNorm, nn.ReLU)
_EPSILON = 1e-5


class QCritic(nn.Module):
    """The team's Q of a joint action, from the global state and from what each agent has seen.

    Args:
        spec: the team.
        hidden_size: the width of each hidden layer, which has a layer norm and a ReLU.
        layers: the number of hidden layers.
        copies: how many estimates it makes. They share only the encoders and the memory.
        core: "gru" or "lstm" to read a memory of each agent's observations, or "mlp" for the present one.
        memory_size: the width of that memory.
        use_state: read the global state.
        use_obs: read the agents' observations.
        encoder: as in `AgentNet`, for the global state.
        obs_encoder: the same, for an agent's observation.
    """

    def __init__(
        self,
        spec: TeamSpec,
        hidden_size: int = 256,
        *,
        layers: int = 2,
        copies: int = 1,
        core: Core = "mlp",
        memory_size: int = 64,
        use_state: bool = True,
        use_obs: bool = True,
        encoder: EncoderChoice = None,
        obs_encoder: EncoderChoice = None,
    ) -> None:
        super().__init__()
        sizes = {"hidden_size": hidden_size, "layers": layers, "copies": copies, "memory_size": memory_size}
        for name, size in sizes.items():
            check_count(name, size, 1)
        check_choice("core", core, CORES)
        self.spec, self.recurrent = spec, use_obs and core != "mlp"
        self.encoder = make_state_encoder(spec, encoder) if use_state else None
        self.obs_encoder = make_encoder(spec.obs, obs_encoder) if use_obs and not self.recurrent else None
        #: An agent network whose outputs sum up each agent's history, if the critic has a memory.
        self.history = _history(spec, memory_size, core, obs_encoder) if self.recurrent else None
        state_size = self.encoder.output_size if self.encoder else 0
        view_size = self.obs_encoder.output_size if self.obs_encoder else memory_size * self.recurrent
        inputs = self._input_size(state_size, view_size + 1 + spec.actions.width)
        self.copies = nn.ModuleList(_normed_mlp(inputs, *[hidden_size] * layers) for _ in range(copies))

    @staticmethod
    def options_like(model: nn.Module) -> dict[str, Any]:
        """The arguments that give a critic memory if ``model`` has it, and scale its inputs as that does."""
        options = model.options if isinstance(model, AgentNet) else {}
        encoder = state_encoder_like(options.get("encoder"))
        core = options.get("core", "gru" if is_recurrent(model) else "mlp")
        return {"core": core, "encoder": encoder, "obs_encoder": encoder and "standardized"}

    def _input_size(self, shared: int, of_agent: int) -> int:
        return shared + self.spec.n_agents * of_agent

    def context(self, obs: Any, history: Tensor | None = None) -> Tensor:
        """All that it reads of K steps but the actions. ``history`` [K, N, M] is that network's output."""
        alive = obs["alive"]
        views = [alive.unsqueeze(-1).float()]
        if self.obs_encoder is not None:
            views.append(zero_absent(self.obs_encoder(obs["obs"]), alive))
        if history is not None:
            views.append(history)
        return self._joined(views, [] if self.encoder is None else [self.encoder(obs["global_state"])])

    def _joined(self, views: list[Tensor], shared: list[Tensor]) -> Tensor:
        return torch.cat([*shared, *(each.flatten(1) for each in views)], 1)

    def forward(self, context: Tensor, action: Tensor) -> Tensor:
        """Each copy's Q [copies, K] of joint actions [K, N, A], with a one-hot for each discrete part."""
        return self._estimates(context, action.flatten(1))

    def _estimates(self, context: Tensor, action: Tensor) -> Tensor:
        copies = self.copies
        held = _stock_parameters(copies) if kernels_allowed() and kernels_take((context, action)) else []
        if held and kernels_take(held) and kernels.critics_fit(context, action, len(copies), held):
            return kernels.Critics.apply(len(copies), _EPSILON, context, action, *held)
        inputs = torch.cat([context, action], 1)
        return torch.stack([copy(inputs).squeeze(-1) for copy in copies])


class AgentQCritic(QCritic):
    """Each agent's utility of its own action, for a mixer. It takes the arguments of `QCritic`.

    All agents share its weights, and it is told which one it judges.
    """

    def _input_size(self, shared: int, of_agent: int) -> int:
        return shared + of_agent + self.spec.n_agents

    def _joined(self, views: list[Tensor], shared: list[Tensor]) -> Tensor:
        steps, agents, _ = views[0].shape
        ids = torch.eye(agents, device=views[0].device).expand(steps, -1, -1)
        return torch.cat([*(each.unsqueeze(1).expand(-1, agents, -1) for each in shared), ids, *views], 2)

    def forward(self, context: Tensor, action: Tensor) -> Tensor:
        """Each copy's utilities [copies, K, N]."""
        return self._estimates(context.flatten(0, 1), action.flatten(0, 1)).unflatten(1, action.shape[:2])


def _history(spec: TeamSpec, size: int, core: Core, encoder: EncoderChoice) -> TeamNet:
    inputs: dict[str, Any] = {"encoder": encoder, "use_last_action": True, "use_agent_id": True}
    return TeamNet(spec, outputs=size, hidden_size=size, core=core, sharing="all", **inputs)


def _normed_mlp(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs, _EPSILON), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], 1))


def _stock_parameters(copies: nn.ModuleList) -> list[Any]:
    """All weights and biases in order, or none if any part has been changed."""
    held: list[Any] = []
    for copy in copies:
        layers: list[Any] = list(copy._modules.values())
        is_plain = is_stock(copy, nn.Sequential) and len(layers) % len(_LAYER) == 1
        if not (is_plain and all(map(is_stock, layers, cycle(_LAYER)))):
            return []
        if any(norm.eps != _EPSILON for norm in layers[1 :: len(_LAYER)]):
            return []
        for layer in layers:
            held += layer._parameters.values()
    return held
