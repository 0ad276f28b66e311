"""From a team's observation and memory to its decision, on any device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_marl._compat import HostPolicy
from tianshou_marl.net import (
    ActionHead,
    AgentOutput,
    Observation,
    Packing,
    as_tensors,
    step_arrays,
    to_array,
    unroll,
    zero_absent,
)
from tianshou_marl.policy._validation import check_observation, check_outputs
from tianshou_marl.spec import ActionSpec, TeamSpec, map_leaves

Memory = dict[str, Tensor]


class Decision(NamedTuple):
    """One step's choices, the memory to carry on, and what the buffer should keep under ``policy``."""

    act: np.ndarray
    logits: Tensor
    memory: Memory
    extras: dict[str, Any]


class Acting(HostPolicy):
    """The part of `BasePolicy` that runs its networks. It knows nothing of hooks, exploring or learning."""

    spec: TeamSpec
    model: nn.Module
    _greedy: bool
    _checked_shapes: Any = None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _checked(self, obs: Any) -> dict[str, Any]:
        """A team observation as plain dicts. It is checked only if its shapes change, as that is slow."""
        obs = obs if type(obs) is dict else map_leaves(lambda leaf: leaf, obs)
        shapes = type(obs) is dict and {key: getattr(value, "shape", None) for key, value in obs.items()}
        if shapes != self._checked_shapes or isinstance(obs["obs"], dict):
            # Agents act without the global state, so they can be evaluated where only that differs.
            check_observation(obs, self.spec, ignored="global_state" if self._greedy else None)
            self._checked_shapes = shapes
        return obs

    def _placed(self, obs: Observation, memory: Any) -> tuple[Observation, Any]:
        """Both on the networks' device, in one transfer. The CPU reads arrays as they are."""
        device = self.device
        if device.type == "cpu":
            return obs, memory
        placed = as_tensors({"obs": obs, "memory": {} if memory is None else memory}, device)
        return placed["obs"], placed["memory"]

    def _recall(self, memory: Any, key: str, obs: Observation) -> Tensor | None:
        """One network's memory, zeroed where an episode begins, since not every collector does that."""
        if memory is None or key not in memory:
            return None
        remembered, step = torch.as_tensor(memory[key]), obs["step"].reshape(-1, 1)
        if isinstance(step, np.ndarray) and step.all():
            return remembered
        goes_on = torch.as_tensor(step != 0)
        return zero_absent(remembered.to(goes_on.device), goes_on)

    def _step(self, net: nn.Module, obs: Observation, memory: Tensor | None) -> AgentOutput:
        """One step of a network, on arrays or tensors. The network takes its fast path if it has one."""
        if output := step_arrays(net, obs, memory):
            return output
        device = self.device
        return self._unroll(net, as_tensors(obs, device), None if memory is None else memory.to(device), None)

    def _unroll(
        self, net: nn.Module, obs: Observation, memory: Tensor | None, packing: Packing | None
    ) -> AgentOutput:
        output = unroll(net, obs, memory, packing)
        if net is self.model:
            check_outputs(net, output.values, self.spec)
        return output

    def _decide(self, obs: Observation, memory: Any) -> Decision:
        seen, memory = self._placed(obs, memory)
        utilities, carried, _ = self._step(self.model, seen, self._recall(memory, "h", seen))
        act = self._choose(utilities.detach().cpu(), to_array(obs["mask"]))
        return Decision(act, utilities, {} if carried is None else {"h": carried}, {})

    def _choose(self, outputs: Tensor, mask: np.ndarray) -> np.ndarray:
        """The action for the model's ``outputs``, which are on the host. By default it is the greedy one."""
        if self.spec.actions.is_index:
            return ActionSpec.best(to_array(outputs), mask)
        return ActionHead(self.spec.actions, outputs, torch.from_numpy(mask)).mode().numpy()


def own_generator() -> np.random.Generator:
    """Seeded by torch, like the weights, and then independent of whatever else draws numbers."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
