"""Finding runs, and reading what a report needs from each."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tianshou_marl.errors import BadValueError, MissingFileError, did_you_mean
from tianshou_marl.report._statistics import Curve
from tianshou_marl.run import AGENT_RETURN, Row, Run, flatten, read_request, what_is

Axis = Literal["env_step", "wall_time"]

# A sweep's own files, which a shell's `seed-*` catches along with the runs.
_BESIDE_A_RUN = re.compile(r"seed-\d+\.(yaml|error\.txt)")


@dataclass(frozen=True)
class Trial:
    """What one run contributes. ``request`` is what a sweep asked of it, if one did."""

    path: Path
    config: dict[str, Any]
    request: dict[str, Any] | None
    finished: bool
    curves: dict[Axis, Curve]
    agent_returns: dict[str, Curve]

    @property
    def step(self) -> int:
        return int(self.curves["env_step"].x[-1])


def find_trials(folders: Iterable[Path], metric: str, left_out: list[str]) -> list[Trial]:
    """Adds a sentence to ``left_out`` for each run that cannot be used."""
    folders = [each for each in folders if not _BESIDE_A_RUN.fullmatch(each.name)]
    runs = {run.path.resolve(): run for folder in folders for run in _runs_under(folder, left_out)}
    if not runs:
        raise BadValueError("Name at least one run folder, or a folder of runs.")
    trials = []
    for run in runs.values():
        if trial := _trial(run, metric):
            trials.append(trial)
        else:
            left_out.append(f"{run.path} has no evaluation of {metric}.")
    if not trials:
        known = sorted({key for run in runs.values() for row in run.rows for key in row if "test_" in key})
        hint = did_you_mean(metric, known) or (f" They have {known}." if known else " Let them train first.")
        raise BadValueError(f"No run has an evaluation of {metric!r}.{hint}")
    return trials


def _runs_under(folder: Path, left_out: list[str]) -> list[Run]:
    if not folder.is_dir():
        raise MissingFileError(
            f"There is no folder {folder}. {what_is(folder)} A report takes run folders, or folders of runs."
        )
    runs, problems, visited = [], [], set()
    for parent, children, _ in os.walk(folder, followlinks=True):
        place = os.path.realpath(parent)
        children[:] = (
            [] if place in visited else sorted(name for name in children if not name.startswith("."))
        )
        if place not in visited and Run.exists(parent):
            try:
                run = Run(parent)
                _ = run.rows, flatten(run.config)  # Now, so that damage costs one run and not the report.
                runs.append(run)
                children.clear()
            except (ValueError, TypeError, OSError) as error:
                problems.append(str(error) if parent in str(error) else f"{parent}: {error}")
        visited.add(place)
    if not runs:
        raise BadValueError(
            problems[0]
            if problems
            else f"{folder} holds no run: no config.yaml is in or under it. {what_is(folder)}"
        )
    left_out += problems
    return runs


def _trial(run: Run, metric: str) -> Trial | None:
    finished = run.finished  # Asked first, since a run may finish while it is being read.
    by_step = {row["env_step"]: row for row in run.evaluations if metric in row}
    if not by_step:
        return None
    rows = [by_step[step] for step in sorted(by_step)]
    curves: dict[Axis, Curve] = {
        "env_step": _curve(rows, "env_step", metric),
        "wall_time": _curve(rows, "wall_time", metric),
    }
    agent_returns = {
        key.removeprefix(AGENT_RETURN): _curve(rows, "env_step", key)
        for key in rows[-1]
        if key.startswith(AGENT_RETURN)
    }
    return Trial(run.path, run.config, _request(run), finished, curves, agent_returns)


def _curve(rows: list[Row], axis: Axis, key: str) -> Curve:
    return Curve(*np.array([(row[axis], row[key]) for row in rows if key in row], float).T)


def _request(run: Run) -> dict[str, Any] | None:
    with suppress(ValueError, OSError):  # No sweep began it, and a file of that name is the user's own.
        request = read_request(run.path.resolve())
        if all(request.get(key) == run.config[key] for key in ("algorithm", "env", "seed")):
            return request
    return None
