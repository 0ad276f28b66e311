"""The installed Tianshou's trainer, one collect and its updates at a time.

Left to itself it resets the environments when it starts, rounds each collect's updates without carrying
the remainder, and cannot pause. Here an epoch is one round, whose sizes are set just before it.
"""

import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import tianshou.trainer as stock
from tianshou.utils import LazyLogger, MovAvg
from tqdm import tqdm

from tianshou_marl._compat._policy import told_of_training
from tianshou_marl._compat._trainer import NAMES_IN_2
from tianshou_marl._compat._version import GENERATION


class _UpdateLog(LazyLogger):
    def __init__(self) -> None:
        super().__init__()
        self.updates: list[Mapping[str, float]] = []

    def log_update_data(self, data: dict[str, Any], step: int) -> None:
        self.updates.append(data if GENERATION == 0 else data["metrics"])


if GENERATION >= 2:

    class _SilentOffPolicyTrainer(stock.OffPolicyTrainer):
        """The stock one draws a bar for 20 or more updates, whatever ``show_progress`` says."""

        def _pbar(self, *args: Any, **options: Any) -> tqdm:
            return tqdm(*args, **{**options, "disable": True})


class RoundTrainer:
    """``repeat`` is an on-policy learner's passes over each rollout, and None for an off-policy one."""

    def __init__(self, policy: Any, collector: Any, batch_size: int | None, repeat: int | None) -> None:
        self._policy, self._collector = policy, collector
        self._log, self._on_policy = _UpdateLog(), repeat is not None
        arguments = {
            "train_collector": collector,
            "test_collector": None,
            "max_epoch": sys.maxsize,
            "step_per_epoch": 1,
            "step_per_collect": 1,
            "episode_per_test": 1,
            "batch_size": batch_size,
            "logger": self._log,
            "verbose": False,
            "show_progress": False,
            "test_in_train": False,
            **({"repeat_per_collect": repeat} if self._on_policy else {}),
        }
        if GENERATION < 2:
            kind = stock.OnpolicyTrainer if self._on_policy else stock.OffpolicyTrainer
            self._trainer = kind(policy, **arguments)
            # Tianshou 0.5 logs only moving averages, whose past a checkpoint does not hold.
            self._trainer.stat = defaultdict(lambda: MovAvg(1))
        else:
            renamed = {NAMES_IN_2.get(name, name): value for name, value in arguments.items()}
            if self._on_policy:
                self._trainer = stock.OnPolicyTrainer(policy, stock.OnPolicyTrainerParams(**renamed))
            else:
                self._trainer = _SilentOffPolicyTrainer(policy, stock.OffPolicyTrainerParams(**renamed))

    def collect(self, steps: int) -> None:
        """A round without updates. The policy is told, as by the trainer, that it is not being tested."""
        with told_of_training(self._policy):
            self._collector.collect(n_step=steps)

    def run(self, steps: int, updates: int) -> list[Mapping[str, float]]:
        """Collect, update, and give each update's metrics. An on-policy learner always updates once."""
        sizes = {
            "step_per_collect": steps,
            **({} if self._on_policy else {"update_per_step": updates / steps}),
        }
        self._log.updates = []
        if GENERATION < 2:
            vars(self._trainer).update(sizes)
            next(self._trainer)
        else:
            vars(self._trainer.params).update({NAMES_IN_2[name]: size for name, size in sizes.items()})
            self._trainer.execute_epoch()
        return self._log.updates
