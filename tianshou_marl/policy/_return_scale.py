"""Values that do not depend on the units of the reward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_marl.net import to_host

# Rewards are float32, so a spread below this share of their size is rounding.
_ROUNDING = 1e-6
# The deviation of a rare reward is a tiny part of it, and networks are slow to grow values that large.
_MOST_UNITS = 4


class ReturnScale(nn.Module):
    """Lets networks learn (value - baseline) / unit, with one pair for the team or for each agent.

    For any constant baseline b, that is the value under the rewards (r - b (1 - discount)) / unit. The best
    policy is the same, because a terminal step, whose discount is 0, gives the whole baseline back. The
    baseline cancels the median reward on average, and the unit is the deviation of what is left. The mean
    would also move a sparse task's usual reward of 0, and leave the networks a large constant to learn.
    However rare the rewards that differ from the median, their typical size is at most 4 units.

    While all episodes have terminated on the same step, or none has, no action has changed how many rewards
    are paid. The baseline is then the median's own value over the steps left, which subtracts the median.
    """

    moments: Tensor
    extremes: Tensor

    def __init__(self, *agents: int) -> None:
        super().__init__()
        # The count; the means of r, z = 1 - discount and each batch's median r; the sums of the
        # centred products rr, rz and zz; and the count of rewards that were not that median.
        self.register_buffer("moments", torch.zeros(*agents, 8, dtype=torch.float64))
        # The largest of: a terminal step and minus it, another step, and its discount and minus that.
        self.register_buffer("extremes", torch.full((*agents, 5), -torch.inf, dtype=torch.float64))

    def _apply(self, fn: Any, recurse: bool = True) -> "ReturnScale":
        return self  # The statistics stay on the host in float64, wherever the policy moves.

    def observe(self, reward: Tensor, discount: Tensor, step: Tensor, counted: Tensor) -> None:
        """Take in the ``counted`` of these steps. All four are [R] or [R, N], or broadcast to that."""
        given = to_host({"r": reward.detach(), "discount": discount, "step": step, "counted": counted})
        r, discount_R, step_R, weight = np.array(
            np.broadcast_arrays(*(each.numpy() for each in given.values())), np.float64
        )
        if not np.isfinite(r.sum()):  # The update is about to be refused, and must leave no trace.
            return
        moments = self.moments.numpy().T
        count, mean_r, mean_z, usual = moments[:4].copy()
        added = weight.sum(0)
        total = np.maximum(count + added, 1)
        off_r, off_z = (r - mean_r) * weight, (1 - discount_R - mean_z) * weight
        moved_r, moved_z = off_r.sum(0) / total, off_z.sum(0) / total
        middle = np.array([np.maximum(added - 1, 0) // 2, added // 2], np.int64)
        median = np.take_along_axis(np.sort(np.where(weight > 0, r, r.max()), 0), middle, 0).mean(0)
        moments[:4] = (
            count + added,
            mean_r + moved_r,
            mean_z + moved_z,
            usual + (median - usual) * added / total,
        )
        moments[4] += (off_r * off_r).sum(0) - total * moved_r * moved_r
        moments[5] += (off_r * off_z).sum(0) - total * moved_r * moved_z
        moments[6] += (off_z * off_z).sum(0) - total * moved_z * moved_z
        moments[7] += ((r != median) * weight).sum(0)

        ends, goes_on = (weight > 0) & (discount_R == 0), (weight > 0) & (discount_R > 0)
        values = np.array([step_R, -step_R, step_R, discount_R, -discount_R])
        seen = np.where([ends, ends, goes_on, goes_on, goes_on], values, -np.inf).max(1)
        extremes = self.extremes.numpy().T
        np.maximum(extremes, seen, out=extremes)

    def note_early_end(self) -> None:
        """Say that some return ended where the episode did not, as an agent's own does when it dies."""
        self.extremes[..., 1] = 1  # as if on step -1

    def _terms(self) -> np.ndarray:
        """What is taken off each reward, the constant baseline, and the unit."""
        count, _, mean_z, usual, rr, rz, zz, unusual = self.moments.numpy().T
        last_end, minus_first_end, last_other, most, minus_least = self.extremes.numpy().T
        is_fixed = (last_end <= -minus_first_end) & (last_other < -minus_first_end) & (most <= -minus_least)
        baseline = np.where(is_fixed | (mean_z <= 0), 0, usual / np.maximum(mean_z, 1e-12))
        unit = np.sqrt(np.maximum(rr - 2 * baseline * rz + baseline**2 * zz, 0) / np.maximum(count, 1))
        unit = np.maximum(unit, np.sqrt(np.maximum(rr, 0) / np.where(unusual, unusual, np.inf)) / _MOST_UNITS)
        unit = np.where(unit > _ROUNDING * abs(usual), unit, abs(usual) + (usual == 0))
        return np.array([usual * is_fixed, baseline, unit])

    def rewards(self, reward: Tensor, discount: Tensor) -> Tensor:
        """The rewards whose values are the normalised ones."""
        shift, baseline, unit = torch.as_tensor(self._terms().astype(np.float32), device=reward.device)
        return (reward - shift - baseline * (1 - discount)) / unit

    def restore(self, value: Tensor, step: Tensor) -> Tensor:
        """The team's normalised values at these steps, in the reward's own units."""
        shift, baseline, unit = self._terms().tolist()
        last_end, _, _, discount, _ = self.extremes.tolist()
        left = (
            (last_end + 1 - step.float()).clamp(min=0) if last_end >= 0 else torch.full_like(value, torch.inf)
        )
        discount = max(discount, 0)
        paid = (1 - discount**left) / (1 - discount) if discount < 1 else left.nan_to_num(posinf=0)
        return value * unit + baseline + shift * paid
