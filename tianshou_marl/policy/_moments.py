"""The running mean and deviation that scale rewards and value targets."""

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
        values = values.detach().double()
        weights = torch.ones_like(values) if counted is None else counted.double()
        total = (self.count + weights.sum(0)).clamp(min=1)
        mean = self.mean + (weights * (values - self.mean)).sum(0) / total
        earlier = self.count * (self.variance + (self.mean - mean).square())
        self.variance = (earlier + (weights * (values - mean).square()).sum(0)) / total
        self.count, self.mean = self.count + weights.sum(0), mean

    @property
    def deviation(self) -> Tensor:
        """1 while all values have been equal, so that dividing by it is always safe."""
        deviation = self.variance.sqrt()
        return torch.where(deviation > 1e-6 * self.mean.abs(), deviation, 1.0).float()
