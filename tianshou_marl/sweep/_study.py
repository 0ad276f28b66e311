"""A search's trials: proposed in batches, scored at a few steps, pruned, and kept in one file.

A batch goes from one of those steps to the next together. So nothing depends on which run ends first, and
a search gives the same trials on any number of cores, however often it is interrupted.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from tianshou_marl._storage import Format, replacing
from tianshou_marl.errors import BadStateError, BadValueError, counted, did_you_mean
from tianshou_marl.run import Run, RunInUseError
from tianshou_marl.sweep._executor import Executor
from tianshou_marl.sweep._job import Job
from tianshou_marl.sweep._plan import is_done
from tianshou_marl.sweep._space import Observation, Point, Space

_STUDY = Format("the record of a search", {"kind": "search"}, remedy=" Choose another out.")
_STATES = ("running", "complete", "pruned", "failed")
# One evaluation is noisy, so a score is the mean of the curve over the last fifth of the steps so far.
_WINDOW = np.linspace(0.8, 1, 9)


@dataclass
class Record:
    """One trial. ``scores`` has an entry for each stage that it has reached, with a value per environment."""

    point: Point
    state: str = "running"
    scores: list[list[float]] = field(default_factory=list)
    error: str | None = None


@dataclass
class Study:
    """``jobs_of`` plans a trial's runs from its number and settings. ``stages`` are steps, up to the last.

    ``identity`` is all that the trials' scores depend on. It is stored only to be compared.
    """

    file: Path
    identity: dict[str, Any]
    space: Space
    stages: list[int]
    metric: str
    jobs_of: Callable[[int, dict[str, Any]], list[Job]]
    records: list[Record] = field(default_factory=list)
    _planned: dict[int, list[Job]] = field(default_factory=dict)

    def load(self) -> None:
        if not self.file.exists():
            return
        try:
            data = json.loads(self.file.read_bytes())
        except (ValueError, RecursionError) as error:
            raise _STUDY.refusal(self.file, error) from None
        data = _STUDY.upgrade(data, self.file)
        try:
            before, records = dict(data["identity"]), [Record(**each) for each in data["trials"]]
            if not any(each.scores for each in records):
                return  # Nothing has been learned, so a command that failed may be corrected.
            now = json.loads(json.dumps(self.identity))
            changed = [key for key in sorted(before.keys() | now.keys()) if before.get(key) != now.get(key)]
            if not (changed or all(map(self._is_sound, records))):
                raise ValueError("a trial does not fit its ranges, stages or environments")
        except (KeyError, TypeError, ValueError) as error:
            raise _STUDY.refusal(self.file, error) from None
        for key in changed:
            raise BadValueError(
                f"The search in {self.file.parent} was begun with {key} = {before.get(key)!r:.200}, and this "
                f"one has {now.get(key)!r:.200}. Choose another out."
            )
        self.records = records

    def _is_sound(self, record: Record) -> bool:
        tasks, stages = len(self.identity["environments"]), len(record.scores)
        return (
            self.space.holds(record.point)
            and record.state in _STATES
            and (stages == len(self.stages) if record.state == "complete" else stages < len(self.stages))
            and all(len(each) == tasks and all(map(math.isfinite, each)) for each in record.scores)
        )

    def _save(self) -> None:
        content = {"identity": self.identity, "trials": [asdict(each) for each in self.records]}
        with replacing(self.file) as file:
            file.write(json.dumps(_STUDY.stamp(content), indent=1).encode())

    def scores(self, stage: int) -> dict[int, float]:
        """By trial. With several environments, each counts from 0 for its worst trial to 1 for its best."""
        raw = {
            number: each.scores[stage] for number, each in enumerate(self.records) if stage < len(each.scores)
        }
        table = np.array(list(raw.values()))
        if raw and table.shape[1] > 1:
            spread = np.ptp(table, axis=0)
            table = (table - table.min(0)) / np.where(spread > 0, spread, 1)
        return {number: float(row.mean()) for number, row in zip(raw, table, strict=True)}

    def optimise(self, trials: int, batch: int, executor: Executor) -> None:
        while True:
            running = [number for number, each in enumerate(self.records) if each.state == "running"]
            if running:
                self._advance(running, executor)
            elif (count := min(batch, trials - len(self.records))) > 0:
                self.records += map(Record, self.space.propose(count, self._observations(), max(batch, 5)))
            else:
                return
            self._save()

    def _observations(self) -> list[Observation]:
        by_step = {step: self.scores(stage) for stage, step in enumerate(self.stages)}
        return [
            Observation(
                each.point,
                {step: scores[number] for step, scores in by_step.items() if number in scores},
                each.state == "complete",
            )
            for number, each in enumerate(self.records)
        ]

    def runs_of(self, number: int) -> list[Job]:
        """A trial that repeats an earlier one's settings has its runs too."""
        point = self.records[number].point
        first = next(index for index, each in enumerate(self.records) if each.point == point)
        if first not in self._planned:
            self._planned[first] = self.jobs_of(first, self.space.settings(point))
        return self._planned[first]

    def _advance(self, running: list[int], executor: Executor) -> None:
        """Take these trials to their next stage, and prune those that are below the median there."""
        stage = len(self.records[running[0]].scores)
        step, is_last = self.stages[stage], stage == len(self.stages) - 1
        runs = {number: self.runs_of(number) for number in running}
        to_do = {
            job.folder: replace(job, pause_at=None if is_last else step)
            for jobs in runs.values()
            for job in jobs
            if not (is_done(job) or _has_reached(job, step))
        }
        trials, left = counted(len(running), "trial"), counted(len(to_do), "run")
        executor.say(f"Taking {trials} to step {step:,}, with {left} to do")
        errors = {job.folder: error for job, error in executor.run(list(to_do.values())) if error}
        for error in errors.values():
            if error.startswith(RunInUseError.__name__):  # A killed search's worker is still saving it.
                raise RunInUseError(error.partition(": ")[2])
        for number, jobs in runs.items():
            record = self.records[number]
            record.error = next((errors[job.folder] for job in jobs if job.folder in errors), None)
            if record.error:
                record.state, record.scores = "failed", []
            else:
                record.scores.append(self._score(jobs, step))
        if not any(each.scores for each in self.records):
            raise BadStateError(f"Every trial has failed, the last with {record.error}")
        scores = self.scores(stage)
        for number in running:
            record = self.records[number]
            if not record.error and (is_last or scores[number] < median(scores.values())):
                record.state = "complete" if is_last else "pruned"
            result = record.error or f"score {scores[number]:.4g}"
            executor.say(
                f"  trial {number} ({describe(self.space.settings(record.point))}) {record.state}: {result}"
            )

    def _score(self, jobs: Sequence[Job], step: int) -> list[float]:
        by_env: dict[str, list[float]] = {}
        for job in jobs:
            rows = Run(job.folder).evaluations
            curve = [(row["env_step"], row[self.metric]) for row in rows if self.metric in row]
            if not curve:
                known = sorted({key for row in rows for key in row if key.startswith("test_")})
                hint = did_you_mean(self.metric, known) or f" It has {known}."
                raise BadValueError(f"{job.folder} has no evaluation of {self.metric!r}.{hint}")
            steps, values = zip(*curve, strict=True)
            by_env.setdefault(job.code["env"], []).append(np.interp(_WINDOW * step, steps, values).mean())
        return [fmean(values) for values in by_env.values()]


def _has_reached(job: Job, step: int) -> bool:
    return Run.exists(job.folder) and any(row["env_step"] >= step for row in Run(job.folder).evaluations)


def describe(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())
