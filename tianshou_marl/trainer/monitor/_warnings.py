"""Signs that a run will not learn, each with what to change."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tianshou_marl.data import TeamReplayBuffer
from tianshou_marl.data.sequences import TeamRows
from tianshou_marl.net import as_tensors, to_array
from tianshou_marl.policy import BasePolicy
from tianshou_marl.run import Row

_ROWS_WITHOUT_REWARD = 10
# An untrained network's values, which are near 0 but not at it, must not count as too large.
_Q_SLACK = 1.0
_WINDOW, _STANDARD_ERRORS = 3, 4


class TrainingWarning(UserWarning):
    """A run shows a sign that it is not learning. It goes on all the same."""


class Diagnostics:
    """Each warns once."""

    def __init__(
        self,
        name: str,
        policy: BasePolicy,
        buffer: TeamReplayBuffer,
        *more: Callable[[Sequence[Row]], str | None],
    ) -> None:
        self._name, self._policy, self._buffer = name, policy, buffer
        self._waiting: list[Callable[[Sequence[Row]], str | None]] = [*more, no_reward, self._impossible_q]

    def check(self, rows: Sequence[Row]) -> None:
        for alarm in list(self._waiting):
            if message := alarm(rows):
                self._waiting.remove(alarm)
                step = int(rows[-1]["env_step"])
                warnings.warn(f"{self._name}, step {step:,}: {message}", TrainingWarning, stacklevel=2)

    def _impossible_q(self, rows: Sequence[Row]) -> str | None:
        policy: Any = self._policy
        q_means = [row["q_mean"] for row in rows if "q_mean" in row]
        if not (hasattr(policy, "scaled_rewards") and q_means and len(self._buffer)):
            return None
        store = TeamRows(self._buffer)
        stored = store.nth(np.arange(len(self._buffer)))
        discount = policy.discount_factor ** store.durations(stored) * np.ones(len(stored))
        # A subclass may learn from other rewards than the stored ones.
        added, paid = max(row.get("shaping_max", 0) for row in rows), self._buffer.rew[stored]
        goes_on = discount * ~self._buffer.terminated[stored]
        steps = np.array([np.concatenate([paid - added, paid + added]), np.tile(goes_on, 2)], np.float32)
        rewards = to_array(policy.scaled_rewards(*as_tensors(steps, policy.device)))
        return impossible_q(q_means[-1], rewards, discount.max())


def no_reward(rows: Sequence[Row]) -> str | None:
    """Only evaluations end episodes in an environment without a limit, so their returns count too."""
    returns = [row[key] for row in rows for key in ("train_return", "test_return") if key in row]
    if sum("updates" in row for row in rows) < _ROWS_WITHOUT_REWARD or any(
        row.get("test_return_std") or row.get("shaping_max") for row in rows
    ):
        return None
    if not all(math.isclose(each, returns[0]) for each in returns):
        return None
    found = "No reward has been seen yet" if returns[0] == 0 else f"Every episode has earned {returns[0]:.4g}"
    return (
        f"{found}, so there is nothing to learn from. Check that the environment pays when it should, with "
        "tianshou_marl.testing.check_env. If success is only rare, explore for longer (raise eps_steps and "
        "eps_end, or an actor-critic's policy.ent_coef), reward partial progress, or start from an easier "
        "task's run with init_from."
    )


def impossible_q(q_mean: float, rewards: np.ndarray, discount: float) -> str | None:
    """Targets bootstrap through time limits, so only the discount bounds a return."""
    if discount >= 1:
        return None
    low, high = (float(each) / (1 - discount) for each in (min(rewards.min(), 0), max(rewards.max(), 0)))
    if low - _Q_SLACK <= q_mean <= high + _Q_SLACK:
        return None
    return (
        f"The mean Q is {q_mean:.4g}, but the stored rewards allow only {low:.4g} to {high:.4g}, so the "
        "targets are feeding on their own errors. Lower policy.discount_factor or lr, update the target more "
        "slowly (lower policy.tau, or raise policy.target_update_freq), or raise policy.td_lambda."
    )


def collapse(rows: Sequence[Row], began_trained: bool = False) -> str | None:
    """The latest evaluations have lost over half of what the best had gained, and not by chance.

    The gain is over the untrained team or, in a run that ``began_trained``, over the worst evaluations.
    """
    tests = [row for row in rows if "test_return" in row]
    if len(tests) <= 2 * _WINDOW:
        return None
    returns = np.array([row["test_return"] for row in tests])
    means = np.convolve(returns[1:], np.ones(_WINDOW) / _WINDOW, "valid")
    best, now = max(means.max(), returns[0] if began_trained else -math.inf), means[-1]
    gained = best - (means.min() if began_trained else returns[0])
    variance = max(row["test_return_std"] ** 2 / row["test_episodes"] for row in tests[1:])
    by_chance = _STANDARD_ERRORS * math.sqrt(2 * variance / _WINDOW)
    if gained <= by_chance or best - now <= max(gained / 2, by_chance):
        return None
    return (
        f"The return has fallen from {best:.4g} to {now:.4g}, as means of {_WINDOW} evaluations. The best "
        "weights are kept in best.safetensors, and a new run can start from them with init_from. Lower lr, "
        "or raise batch_size and a Q-learner's buffer_size."
    )
