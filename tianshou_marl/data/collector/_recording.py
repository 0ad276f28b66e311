"""The ways in which a collector stores steps."""

from typing import Any

import numpy as np

from tianshou_marl._compat import as_batch
from tianshou_marl.data._columns import flatten
from tianshou_marl.data.buffer import TeamReplayBuffer
from tianshou_marl.data.collector._acting import Choice
from tianshou_marl.net import to_array
from tianshou_marl.spec import Tree, map_leaves, stack
from tianshou_marl.vector import Outcome

# Enough steps to spread a write's fixed cost, and few enough to stay in the processor's cache.
_BLOCK_STEPS = 64
_BLOCK_BYTES = 1 << 20


class Recorder:
    """Stores nothing. Subclasses list in ``last_rows`` where each episode's last step went."""

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self.last_rows: list[int] = []

    def record(self, ids: np.ndarray, obs: Tree, choice: Choice, outcome: Outcome) -> None:
        pass

    def flush(self) -> None:
        pass


class RewardRecorder(Recorder):
    """Adds up each agent's own rewards, over all environments."""

    def __init__(self, n_agents: int) -> None:
        super().__init__(None)
        self.totals = np.zeros(n_agents)

    def record(self, ids: np.ndarray, obs: Tree, choice: Choice, outcome: Outcome) -> None:
        self.totals += outcome.info["rewards"].sum(0, np.float64)


class _StepRecorder(Recorder):
    """Adds each step to any Tianshou buffer."""

    def record(self, ids: np.ndarray, obs: Tree, choice: Choice, outcome: Outcome) -> None:
        extras = choice.extras if choice.memory is None else {**choice.extras, "hidden_state": choice.memory}
        done = outcome.terminated | outcome.truncated
        step = {"obs": obs, "act": choice.act, "policy": extras, "done": done, **outcome._asdict()}
        self.last_rows += self.buffer.add(as_batch(step), ids)[0][done].tolist()


class _BlockRecorder(Recorder):
    """Adds many steps at once to a ``TeamReplayBuffer``."""

    def __init__(self, buffer: TeamReplayBuffer) -> None:
        super().__init__(buffer)
        self._steps: list[Tree] = []

    def record(self, ids: np.ndarray, obs: Tree, choice: Choice, outcome: Outcome) -> None:
        if self._steps and (len(self._steps) == self._limit or len(ids) != len(self._ids)):
            self.flush()
        extras = dict(choice.extras)
        memory = extras.pop("memory_before", None)
        if not self._steps:
            size = sum(value.nbytes for value in flatten(obs).values())
            self._limit: int = min(_BLOCK_STEPS, 1 + _BLOCK_BYTES // size, self.buffer._ring_size)
            self._ids: np.ndarray = ids
            self._memory = None if memory is None else map_leaves(_copied, memory)
        step = {"obs": obs, "act": choice.act, "policy": map_leaves(_copied, extras), **outcome._asdict()}
        self._steps.append(step)

    def flush(self) -> None:
        if self._steps:
            steps, self._steps = stack(self._steps), []
            rows_TR = self.buffer._extend(self._ids, steps, self._memory)
            self.last_rows += rows_TR[steps["terminated"] | steps["truncated"]].tolist()


def _copied(value: Any) -> np.ndarray:
    return to_array(value).copy()


def recorder_for(buffer: Any) -> Recorder:
    if buffer is None:
        return Recorder(None)
    return _BlockRecorder(buffer) if type(buffer).add is TeamReplayBuffer.add else _StepRecorder(buffer)
