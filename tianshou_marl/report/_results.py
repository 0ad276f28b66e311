"""The rows of the table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tianshou_marl.report._groups import Group
from tianshou_marl.report._statistics import Estimate, estimate


@dataclass(frozen=True)
class Result:
    """How one algorithm, with one set of settings, ended on one task.

    Attributes:
        task: the environment, with its arguments.
        label: the algorithm, with the settings that tell it from its other runs on the task.
        iqm: the interquartile mean of ``finals``.
        finals: each counted run's value at ``env_step``, by seed.
        env_step: the last step or, if no run has finished, the last that all have reached.
        wall_time: the median seconds that the counted runs took to get there.
        unfinished: the runs that have not finished. They are counted only if no run has.
    """

    task: str
    label: str
    iqm: Estimate
    finals: dict[int, float]
    env_step: int
    wall_time: float
    unfinished: tuple[Path, ...]


def result_of(group: Group) -> Result:
    values, times = zip(*map(group.at_end, group.counted), strict=True)
    return Result(
        task=group.task,
        label=group.label,
        iqm=estimate(values),
        finals={trial.config["seed"]: value for trial, value in zip(group.counted, values, strict=True)},
        env_step=int(group.end("env_step")),
        wall_time=float(np.median(times)),
        unfinished=tuple(trial.path for trial in group.trials if not trial.finished),
    )
