"""A run in memory: it advances by rounds, and all of it fits in a checkpoint."""

import copy
import math
import time
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from tianshou_marl._compat import RoundTrainer
from tianshou_marl.config import RunConfig, check_memory, derive_seed, episodes_to_test, starting_weights
from tianshou_marl.data import TeamReplayBuffer
from tianshou_marl.net import kernels
from tianshou_marl.policy import BasePolicy
from tianshou_marl.run import STOPPED, Row, Weights
from tianshou_marl.trainer._collection import Collection
from tianshou_marl.trainer._cores import cores_for
from tianshou_marl.trainer._learner import Learner
from tianshou_marl.trainer._pooling import PoolingWatch
from tianshou_marl.trainer._schedule import Schedule
from tianshou_marl.trainer._weights import design_of, start_from, tensors_of
from tianshou_marl.trainer.callbacks import Callback, Callbacks, RoundResult
from tianshou_marl.trainer.evaluation import Evaluations


@dataclass
class History:
    """What has happened so far, as plain data."""

    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    env_step: int = 0
    updates: int = 0
    rows: list[Row] = field(default_factory=list)
    #: The sum and the count of each value for the next training row.
    tally: dict[str, list[float]] = field(default_factory=dict)
    row_step: int = 0
    #: The rows of the latest and the best evaluation, and the weights of the best.
    tested: Row | None = None
    best: Row | None = None
    best_tensors: dict[str, Any] = field(default_factory=dict)
    #: An evaluation that has begun: its ``env_step``, its ``tensors``, and the ``rows`` that wait behind it.
    testing: dict[str, Any] | None = None
    #: The total of steps that a callback stopped the run short of. With a larger total it goes on.
    stopped_short_of: int = 0
    #: In a game, each learner's own ``updates``, and the evaluations that were its ``highest`` and ``best``.
    learners: dict[str, dict[str, Any]] = field(default_factory=dict)


class RunState:
    """``cleanup`` closes the environments. ``started`` is when the clock began, by ``time.monotonic``."""

    def __init__(
        self, config: RunConfig, cleanup: ExitStack, started: float, callbacks: Sequence[Callback] = ()
    ) -> None:
        self.config, self.history, self._started = config, History(), started
        self._settings = settings = config.settings
        self._schedule, self._cleanup, self.cores = Schedule(settings), cleanup, cores_for(config)
        self._build()
        self.callbacks = Callbacks(callbacks, self)

    def _build(self) -> None:
        config, settings = self.config, self._settings
        self.policy = checked_policy(config)
        size, seed = config.learning.buffer_steps(settings), derive_seed(settings.seed, "buffer")
        self.buffer = TeamReplayBuffer(size, settings.envs, seed=seed, global_state=config.reads_state)
        self.learners = {"": Learner(config, self.policy, self.buffer)}
        self._pooling = PoolingWatch(self.buffer, config.spec, lambda: self._collection.open_questions())
        #: Signs of trouble that only this kind of run can see.
        self.alarms = [self._pooling.alarm]
        self.should_keep_rising = True

    def load_starting_weights(self) -> None:
        for learner in self.learners.values():
            if source := learner.settings.init_from:
                start_from(learner.policy, starting_weights(source), source)

    def _open_environments(self) -> None:
        keep = self._cleanup.enter_context
        if self.cores.apart and self._settings.device == "cpu" and kernels.kernels_allowed():
            _ = kernels.step_agents  # Loaded before the forks, which would each load or compile it.
        self._collection: Collection = keep(
            closing(Collection(self.config, self.policy, self.buffer, self.cores))
        )
        self.evaluations = keep(closing(self._new_evaluations()))
        self._cleanup.callback(kernels.set_threads, kernels.set_threads(1))
        self._trainer = self._new_trainer()
        self.callbacks.on_start(self._collection.change)

    def _new_evaluations(self) -> Evaluations:
        return Evaluations(self.config.environments, self._settings, self.policy, self.cores.apart)

    def _new_trainer(self) -> RoundTrainer:
        if (repeat := self.config.learning.repeat_per_collect) is not None:
            self._collection.after_collect = self._pooling.note
        return RoundTrainer(self.policy, self._collection, self._settings.batch_size, repeat)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_complete(self) -> bool:
        return max(self.history.env_step, self.history.stopped_short_of) >= self._settings.steps

    def stop(self) -> None:
        if not self.is_complete:
            self.history.stopped_short_of = self._settings.steps

    @property
    def is_finished(self) -> bool:
        return self.is_complete and not self.is_evaluation_due and self.history.testing is None

    def begin_episodes(self) -> None:
        self._open_environments()
        self._collection.begin()

    def rate_groups(self) -> list[dict[str, Any]]:
        return [group for learner in self.learners.values() for group in learner.rate_groups()]

    def advance(self) -> None:
        """Collect up to the next update or evaluation, and make the updates that are due."""
        history, schedule = self.history, self._schedule
        step = history.env_step
        end = self._collection.round_end()
        kernels.set_threads(self.cores.total - self._collection.needs_a_core)
        for learner in self.learners.values():
            learner.follow_schedules(step)
        reported = self._play_round(step, end)
        self._count((name, [value]) for metrics in reported for name, value in metrics.items())
        history.env_step = end
        ended = self._collection.latest
        self._count([("train_length", ended.lengths.tolist())])
        result = RoundResult(ended.returns, ended.lengths, reported)
        self.callbacks.on_round(result, lambda name, value: self._count([(name, [value])]))
        if self.is_complete or (
            schedule.learns_between(step, end) and end >= schedule.row_after(history.row_step)
        ):
            self._add_training_row()

    def _play_round(self, step: int, end: int) -> list[Mapping[str, float]]:
        """Gives each update's metrics."""
        updates = self.learners[""].updates_due(
            step, end, self.history.updates, len(self.buffer) + end - step
        )
        reported = self._trainer.run(end - step, updates) if updates else []
        if not updates:
            self._trainer.collect(end - step)
        self.history.updates += updates
        self._count([("train_return", self._collection.latest.returns.tolist())])
        return reported

    def _rates(self) -> dict[str, float]:
        return self.learners[""].rates()

    def _count(self, named: Iterable[tuple[str, list[float]]]) -> None:
        for name, values in named:
            total, count = self.history.tally.get(name, (0.0, 0))
            self.history.tally[name] = [total + float(sum(values)), count + len(values)]

    def _add_training_row(self) -> None:
        history = self.history
        values = {"updates": history.updates, **self._rates()}
        means = {name: total / count for name, (total, count) in history.tally.items() if count}
        rows = history.rows if history.testing is None else history.testing["rows"]
        rows.append(_row(history.env_step, self.seconds, {**values, **means}))
        history.tally, history.row_step = {}, history.env_step

    @property
    def is_evaluation_due(self) -> bool:
        last = self.history.testing or self.history.tested
        if last is None:
            return True
        step, last_step = self.history.env_step, int(last["env_step"])
        return step >= self._schedule.evaluation_after(last_step) or (self.is_complete and step > last_step)

    def start_evaluation(self) -> None:
        history, settings = self.history, self._settings
        episodes = episodes_to_test(settings, self.config.spec, (history.tested or {}).get("test_length"))
        self.evaluations.start(episodes, derive_seed(settings.seed, "testing", history.env_step))
        history.testing = {"env_step": history.env_step, "tensors": tensors_of(self.policy), "rows": []}

    def finish_evaluation(self) -> dict[str, Weights]:
        """Put its row where it began, and give the weights as they were then."""
        history, values = self.history, self.evaluations.finish()
        assert history.testing is not None
        step, tensors, later = (history.testing[key] for key in ("env_step", "tensors", "rows"))
        history.tested = _row(step, later[0]["wall_time"] if later else self.seconds, values)
        history.rows += [history.tested, *later]
        history.testing = None
        self._keep_if_best(history.tested, tensors)
        self.callbacks.on_evaluation(history.tested)
        if self.is_complete and step == history.env_step < self._settings.steps:
            history.tested[STOPPED] = history.stopped_short_of
        return self._weights(step, tensors)

    def _keep_if_best(self, row: Row, tensors: dict[str, Any]) -> None:
        if self.history.best is None or row["test_return"] >= self.history.best["test_return"]:
            self.history.best, self.history.best_tensors = row, tensors

    def weights(self) -> dict[str, Weights]:
        """The latest and, once there has been an evaluation, the best."""
        return self._weights(self.history.env_step, tensors_of(self.policy))

    def _weights(self, step: int, tensors: dict[str, Any]) -> dict[str, Weights]:
        history, tested = self.history, self.history.tested
        score = tested["test_return"] if tested and tested["env_step"] == step else None
        found = {"latest": self._as_weights(tensors, step, score)}
        if best := history.best:
            found["best"] = self._as_weights(history.best_tensors, int(best["env_step"]), best["test_return"])
        return found

    def _as_weights(self, tensors: dict[str, Any], step: int, score: float | None) -> Weights:
        return Weights(tensors, self.config.spec, design_of(self.policy), step, score)

    def state_dict(self) -> dict[str, Any]:
        """A copy, which the run does not change as it goes on."""
        history = self.history
        testing = history.testing and {**history.testing, "rows": list(history.testing["rows"])}
        copies = {"rows": list(history.rows), "tally": dict(history.tally), "testing": testing}
        copies["learners"] = copy.deepcopy(history.learners)
        return {
            "spec": self.config.spec.to_dict(),
            "seconds": self.seconds,
            "history": {**vars(history), **copies},
            "policy": copy.deepcopy(self.policy.state_dict()),
            "buffer": self.buffer.state_dict(),
            "episodes": self._collection.state_dict(),
            "evaluations": self.evaluations.state_dict(),
            "callbacks": self.callbacks.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A finished run needs no environments."""
        self.history = History(**state["history"])
        self._started -= state["seconds"]
        self.policy.load_state_dict(state["policy"])
        if self.is_finished:
            return
        self._open_environments()
        if self.callbacks:  # Their on_start may have changed it.
            self.policy.load_state_dict(state["policy"])
        self.callbacks.load_state_dict(state.get("callbacks", {}))
        self.buffer.load_state_dict(state.pop("buffer"))
        has_repeated = self._collection.load_state_dict(state["episodes"], self.history.env_step)
        if "evaluations" in state:
            has_repeated &= self.evaluations.load_state_dict(state["evaluations"])
        if not has_repeated:
            warnings.warn(
                "The environment did not repeat its episodes under the same seeds and actions, so the run "
                "goes on from new episodes and will differ from an undisturbed one. If it has a curriculum, "
                "give it state_dict() and load_state_dict(state), or that may begin again.",
                stacklevel=2,
            )


def checked_policy(config: RunConfig) -> BasePolicy:
    """Refused if it cannot fit. A user's own constructor runs only once, as it may do more than build."""
    if not config.code.has_own_classes:
        check_memory(config, config.build_policy(is_hollow=True))
    policy = config.build_policy()
    if config.code.has_own_classes:
        check_memory(config, policy)
    return policy


def _row(step: int, seconds: float, values: Mapping[str, float]) -> Row:
    row = {"env_step": step, "wall_time": round(seconds, 3)}
    return row | {name: value for name, value in values.items() if name not in row and math.isfinite(value)}
