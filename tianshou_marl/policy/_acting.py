"""What a policy carries from one step to the next: its networks' memories, and its generator."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tianshou_marl.net import Observation, as_tensors, zero_absent

Memory = dict[str, Tensor]


class Decision(NamedTuple):
    """One step's choices, the memory to carry on, and what the buffer should keep under ``policy``."""

    act: np.ndarray
    logits: Tensor
    memory: Memory
    extras: dict[str, Any]


def placed(obs: Observation, memory: Any, device: torch.device) -> tuple[Observation, Any]:
    """Both on the networks' device, in one transfer. The CPU reads arrays as they are."""
    if device.type == "cpu":
        return obs, memory
    moved = as_tensors({"obs": obs, "memory": {} if memory is None else memory}, device)
    return moved["obs"], moved["memory"]


def recall(memory: Any, key: str, obs: Observation) -> Tensor | None:
    """One network's memory, zeroed where an episode begins, since not every collector does that."""
    if memory is None or key not in memory:
        return None
    remembered, step = torch.as_tensor(memory[key]), obs["step"].reshape(-1, 1)
    if isinstance(step, np.ndarray) and step.all():
        return remembered
    goes_on = torch.as_tensor(step != 0)
    return zero_absent(remembered.to(goes_on.device), goes_on)


def own_generator() -> np.random.Generator:
    """Seeded by torch, like the weights, and then independent of whatever else draws numbers."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
