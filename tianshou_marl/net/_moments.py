"""The running mean and deviation that scale observations, rewards and value targets."""

import torch
from torch import Tensor, nn


class RunningMoments(nn.Module):
    """Moments along the first axis of all that `observe` has seen."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def observe(self, values: Tensor, counted: Tensor | None = None) -> None:
        offsets = values.detach().double() - self.mean
        if counted is not None:
            offsets = offsets * counted
        count = self.count + (len(values) if counted is None else counted.sum(0))
        total = count.clamp(min=1)
        moved = offsets.sum(0) / total
        spread = (self.count * self.variance + offsets.square().sum(0)) / total
        self._buffers.update(
            count=count, mean=self.mean + moved, variance=(spread - moved.square()).clamp(min=0)
        )

    @property
    def deviation(self) -> Tensor:
        """1 while all values have been equal, so that dividing by it is always safe."""
        deviation = self.variance.sqrt()
        return torch.where(deviation > 1e-6 * self.mean.abs(), deviation, 1.0).float()
