"""The networks that run once per agent: utilities or action logits, and values."""

import copy
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_marl.errors import check_choice, check_count
from tianshou_marl.net._branch import Branch, Embedding
from tianshou_marl.net._cores import CORES, Core
from tianshou_marl.net._packing import Packing
from tianshou_marl.net._recurrence import AgentOutput, Observation, is_recurrent, unroll_stepwise
from tianshou_marl.net._set_branch import SetBranch
from tianshou_marl.net._transfer import constant, of_agents
from tianshou_marl.net.encoders import (
    EncoderChoice,
    make_encoder,
    make_set_encoder,
    make_state_encoder,
    reads_sets,
    state_encoder_like,
)
from tianshou_marl.net.kernels import is_stock, kernels_allowed, kernels_take
from tianshou_marl.spec import TeamSpec, map_leaves

Sharing = Literal["all", "group", "none"]


class TeamNet(nn.Module):
    """Runs each agent through the branch of weights that it shares."""

    def __init__(
        self,
        spec: TeamSpec,
        *,
        outputs: int,
        hidden_size: int,
        core: Core,
        sharing: Sharing,
        encoder: EncoderChoice,
        use_last_action: bool,
        use_agent_id: bool,
        use_state: bool = False,
        state_encoder: EncoderChoice = None,
        dueling: bool = False,
    ) -> None:
        super().__init__()
        owners = {"all": [0] * spec.n_agents, "group": spec.groups, "none": range(spec.n_agents)}
        check_choice("sharing", sharing, owners)
        check_choice("core", core, CORES)
        check_count("hidden_size", hidden_size, 1)
        self.spec, self.hidden_size, self.recurrent = spec, hidden_size, core != "mlp"
        owner = np.array(owners[sharing])
        self.slots: list[list[int]] = [np.flatnonzero(owner == key).tolist() for key in np.unique(owner)]

        def branch(members: int, encoder: EncoderChoice, state_encoder: EncoderChoice) -> nn.Module:
            view: Any = make_set_encoder(spec) if reads_sets(encoder) else make_encoder(spec.obs, encoder)
            state_embedding = None
            if use_state:
                state = make_state_encoder(spec, state_encoder)
                state_embedding = nn.Sequential(state, nn.Linear(state.output_size, hidden_size, bias=False))

            def trunk(inputs: int, outputs: int) -> Branch:
                embedding = Embedding(inputs, 0, 0, hidden_size)
                return Branch(nn.Identity(), state_embedding, embedding, core, outputs, False)

            if reads_sets(encoder):
                return SetBranch(spec, view, trunk, isinstance(self, AgentNet), dueling, use_last_action)
            actions = spec.n_actions if use_last_action else 0
            looked_up = actions if spec.actions.is_index else 0
            ids = members if use_agent_id and members > 1 else 0
            embedding = Embedding(view.output_size + actions - looked_up, looked_up, ids, hidden_size)
            made = Branch(view, state_embedding, embedding, core, outputs, dueling)
            if actions > looked_up:
                made.encodes = spec.actions
            return made

        # The first branch trains the caller's own encoder modules; the others train copies.
        encoders = [(encoder, state_encoder)]
        encoders += [copy.deepcopy(encoders[0]) for _ in self.slots[1:]]
        self.branches = nn.ModuleList(
            branch(len(slots), *pair) for slots, pair in zip(self.slots, encoders, strict=True)
        )

    def forward(
        self, obs: Observation, memory: Tensor | None = None, packing: Packing | None = None
    ) -> AgentOutput:
        """Take one step for each of B teams or, given a ``packing``, unroll B sequences.

        ``obs`` is the team observation as tensors, and ``memory`` [B, N, M] is None at the start.
        """
        if len(self.branches) == 1:
            return self.branches[0](obs, memory, packing)
        outputs = [
            branch(_own_view(obs, slots), None if memory is None else of_agents(memory, slots), packing)
            for branch, slots in zip(self.branches, self.slots, strict=True)
        ]
        return self._joined(outputs)

    def _joined(self, outputs: list[Any]) -> AgentOutput:
        """The branches' outputs as one, with the agents in their slots' order."""
        order = constant(np.argsort(np.concatenate(self.slots)), outputs[0].values.device)
        parts: Any = (
            each[0] if each[0] is None else torch.cat(each, 1) for each in zip(*outputs, strict=True)
        )
        return AgentOutput._make(each if each is None else each.index_select(1, order) for each in parts)

    def branch_of(self, slot: int) -> tuple[nn.Module, slice]:
        """The weights that serve one agent, and that agent's place among those who share them."""
        for branch, slots in zip(self.branches, self.slots, strict=True):
            if slot in slots:
                return branch, slice(slots.index(slot), slots.index(slot) + 1)
        raise IndexError(f"A team of {self.spec.n_agents} has no slot {slot}.")


def _own_view(obs: Observation, slots: list[int]) -> dict[str, Any]:
    view = map_leaves(
        lambda leaf: of_agents(leaf, slots), {key: obs[key] for key in ("obs", "last_action", "alive")}
    )
    return {**view, "global_state": obs.get("global_state")}


class AgentNet(TeamNet):
    """Each agent's utilities, or action logits, from its own history.

    For continuous actions it gives their means, then any logits, and then their log-deviations.

    Args:
        spec: the team.
        hidden_size: the width of the embedding and of the core.
        core: "gru", "lstm", or "mlp" for no memory.
        dueling: add a state value to advantages that are centred on their mean.
        sharing: one set of weights for "all", for each "group" of like agents, or for "none".
        encoder: "mlp", "standardized", "pairwise", "cnn", "attention", a module, or a dict of these by
            field; None picks by space. "entities" reads sets of units, and fits a team of any size.
        use_last_action: see the agent's previous action.
        use_agent_id: see which of the agents that share the weights this is. "entities" never does.
    """

    def __init__(
        self,
        spec: TeamSpec,
        hidden_size: int = 64,
        *,
        core: Core = "gru",
        dueling: bool = False,
        sharing: Sharing = "all",
        encoder: EncoderChoice = None,
        use_last_action: bool = True,
        use_agent_id: bool = True,
    ) -> None:
        options: dict[str, Any] = {
            "hidden_size": hidden_size,
            "core": core,
            "dueling": dueling,
            "sharing": sharing,
            "encoder": encoder,
            "use_last_action": use_last_action,
            "use_agent_id": use_agent_id,
        }
        super().__init__(spec, outputs=spec.actions.width + spec.actions.n_continuous, **options)
        if spec.actions.n_continuous:  # Agents begin in the middle of their bounds, whatever they see.
            for branch in self.branches:
                trunk: Any = getattr(branch, "trunk", branch)
                for parameter in trunk.head.parameters():
                    parameter.detach().mul_(0.01)
        #: The arguments that build another network of this design.
        self.options = options


class CriticNet(TeamNet):
    """Each agent's value [R, N, 1]. Its other arguments are those of `AgentNet`.

    Args:
        use_state: see the global state beside the agent's own observation.
        state_encoder: as ``encoder``, for the global state; by default standardised if ``encoder`` is.
    """

    def __init__(
        self,
        spec: TeamSpec,
        hidden_size: int = 64,
        *,
        core: Core = "gru",
        sharing: Sharing = "all",
        encoder: EncoderChoice = None,
        use_last_action: bool = True,
        use_agent_id: bool = True,
        use_state: bool = False,
        state_encoder: EncoderChoice = None,
    ) -> None:
        super().__init__(
            spec,
            outputs=1,
            hidden_size=hidden_size,
            core=core,
            sharing=sharing,
            encoder=encoder,
            use_last_action=use_last_action,
            use_agent_id=use_agent_id,
            use_state=use_state,
            state_encoder=state_encoder_like(encoder) if state_encoder is None else state_encoder,
        )

    @classmethod
    def like(
        cls, model: nn.Module, spec: TeamSpec, *, use_state: bool = False, **changes: Any
    ) -> "CriticNet":
        """A critic with the width, core, sharing and encoder of ``model``, if that is an `AgentNet`."""
        options = copy.deepcopy(model.options) if isinstance(model, AgentNet) else {}
        options.pop("dueling", None)
        return cls(spec, use_state=use_state, **{**options, **changes})


def unroll(net: nn.Module, obs: Observation, memory: Tensor | None, packing: Packing | None) -> AgentOutput:
    """Run one of our networks, or a model of the user's own that takes a step at a time."""
    if isinstance(net, TeamNet) or getattr(net, "takes_packing", False):
        return net(obs, memory, packing)
    return unroll_stepwise(net, obs, memory, packing if is_recurrent(net) else None)


def step_arrays(net: nn.Module, obs: Observation, memory: Tensor | None) -> AgentOutput | None:
    """One step without PyTorch's overhead, or None if ``net`` or the arguments need it: then use `unroll`."""
    arrays = [obs["obs"], obs["last_action"], obs["alive"]]
    is_plain = all(type(each) is np.ndarray for each in arrays) and kernels_take([memory])
    if torch.is_grad_enabled() or not (is_plain and kernels_allowed() and is_stock(net, AgentNet)):
        return None
    arrays.append(None if memory is None else memory.numpy(force=True))
    team: Any = net
    branches = team._modules["branches"]
    if len(branches) == 1:
        return next(iter(branches)).step_arrays(*arrays)
    outputs = [
        branch.step_arrays(*(None if each is None else each[:, slots] for each in arrays))
        for branch, slots in zip(branches, team.slots, strict=True)
    ]
    return team._joined(outputs) if all(outputs) else None


def sibling(net: nn.Module) -> nn.Module:
    """A network of the same design that shares no weights; freshly initialised if it is an `AgentNet`."""
    if type(net) is AgentNet:
        return AgentNet(net.spec, **copy.deepcopy(net.options))
    return copy.deepcopy(net)
