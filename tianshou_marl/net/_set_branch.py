"""An agent that reads sets of units, and scores each action that targets a unit from that unit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tianshou_marl.net._heads import encode_action
from tianshou_marl.net._packing import Packing
from tianshou_marl.net._recurrence import AgentOutput, Observation
from tianshou_marl.net.encoders import UNIT_SIZE, SetEncoder
from tianshou_marl.spec import TeamSpec, length_of, plain_actions


class SetBranch(nn.Module):
    """The weights that some agents share. None of them depends on a number of agents, units or targets.

    The ``trunk`` is an ordinary branch over the encoded view. It gives the values of the actions that target
    nothing and, for each targeted set, a query and an offset. A targeted action's value is the product of
    that query with its unit's embedding, plus the offset.

    Args:
        trunk: builds that branch from its numbers of inputs and outputs.
        scores_actions: False gives one value for each agent instead, as a critic does.
    """

    def __init__(
        self,
        spec: TeamSpec,
        encoder: SetEncoder,
        trunk: Callable[[int, int], nn.Module],
        scores_actions: bool,
        dueling: bool,
        use_last_action: bool,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.actions, self.plain = spec.actions, plain_actions(spec)
        self.targeted = {i: each for i, each in enumerate(self.encoder.sets) if each.first_action is not None}
        self.scores_actions, self.dueling, self.use_last_action = scores_actions, dueling, use_last_action
        inputs = self.encoder.output_size
        if use_last_action:
            inputs += length_of(self.plain) + len(self.targeted) * (UNIT_SIZE + 1)
        width, deviations = self.actions.width, self.actions.n_continuous
        self.untargeted = self.plain + [slice(width, width + deviations)] * bool(deviations)
        self.output_sizes = [span.stop - span.start for span in self.untargeted]
        self.output_sizes += [UNIT_SIZE, 1] * len(self.targeted) + [1] * dueling
        self.trunk = trunk(inputs, sum(self.output_sizes) if scores_actions else 1)

    @property
    def core(self) -> Any:
        return self.trunk.core

    def forward(
        self, obs: Observation, memory: Tensor | None, packing: Packing | None, members: Any = None
    ) -> AgentOutput:
        view, units = self.encoder.with_units(obs["obs"])
        if self.use_last_action:
            view = torch.cat([view, *self._last_action(obs["last_action"], units)], dim=-1)
        output = self.trunk({**obs, "obs": view}, memory, packing)
        return output._replace(values=self._scores(output.values, units)) if self.scores_actions else output

    def _last_action(self, last_action: Tensor, units: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        """A one-hot of the plain actions and, for each set, whether it was targeted and that embedding."""
        chosen = encode_action(self.actions, last_action)
        parts = [chosen[..., span] for span in self.plain]
        for i, each in self.targeted.items():
            target = chosen[..., each.actions].unsqueeze(-1)
            parts += [target.sum(-2), (target * units[i][0]).sum(-2)]
        return parts

    def _scores(self, outputs: Tensor, units: list[tuple[Tensor, Tensor]]) -> Tensor:
        parts = iter(outputs.split(self.output_sizes, dim=-1))
        blocks = [(span.start, next(parts)) for span in self.untargeted]
        counted = [torch.ones_like(values) for _, values in blocks]
        for i, each in self.targeted.items():
            (embedded, present), query, offset = units[i], next(parts) * UNIT_SIZE**-0.5, next(parts)
            blocks.append((each.actions.start, (embedded * query.unsqueeze(-2)).sum(-1) + offset))
            counted.append(present.squeeze(-1))
        order = sorted(range(len(blocks)), key=lambda i: blocks[i][0])
        values = torch.cat([blocks[i][1] for i in order], dim=-1)
        if not self.dueling:
            return values
        # Absent units stay out of the mean, or room for more of them would change every value.
        weights = torch.cat([counted[i] for i in order], dim=-1)
        mean = (values * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp(min=1)
        return values + (next(parts) - mean)

    def step_arrays(self, *arrays: Any) -> None:
        """There is no path on bare arrays. The trunk still takes its kernel."""
