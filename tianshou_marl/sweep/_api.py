"""Training every combination of algorithms, environments, seeds and settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tianshou_marl.errors import counted
from tianshou_marl.run import Run
from tianshou_marl.sweep._executor import Executor
from tianshou_marl.sweep._job import Job
from tianshou_marl.sweep._plan import check_environments, is_done, plan


@dataclass(frozen=True)
class SweptRun:
    """One run of a sweep. ``settings`` are those asked for, and ``error`` is None if it is finished."""

    folder: Path
    algorithm: str
    env: str
    settings: dict[str, Any]
    error: str | None


def sweep(
    algorithms: Iterable[str],
    environments: Iterable[str],
    *,
    out: str | PathLike[str],
    seeds: Iterable[int] = (0, 1, 2),
    vary: Mapping[str, Iterable[Any]] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    jobs: int | None = None,
    ray: bool | str = False,
    retries: int = 2,
    quiet: bool = False,
    **settings: Any,
) -> list[SweptRun]:
    """Train every combination in other processes. Called again, it finishes what is unfinished.

    A run that fails stops no other and raises nothing: look at each result's ``error``.

    Args:
        algorithms: names, such as ``"qmix"`` or ``"module:Class"``.
        environments: names, such as ``"memory"`` or ``"module:function"``.
        out: the folder for all the runs.
        seeds: each combination is trained once for each.
        vary: the values to try for some settings, as in ``{"lr": [1e-3, 3e-4]}``. For a class they are
            names, or None for the usual one, as in ``{"mixer_class": [None, "mine:Mixer"]}``.
        variants: settings by the name that reports will show, as in ``{"small": {"model.hidden_size": 32}}``.
            Each algorithm is trained in each variant, but one that names an ``algorithm`` stands alone.
        jobs: how many runs go at once; by default as many as the cores allow.
        ray: True, or an address, to run on a Ray cluster.
        retries: how often a run whose process died is continued in a new one.
        quiet: print nothing.
        **settings: those of ``train``, for every run.
    """
    with Executor(jobs, ray, retries, quiet) as executor:
        planned = plan(Path(out), algorithms, environments, seeds, vary or {}, settings, variants or {})
        check_environments(planned)
        return finish(planned, Path(out), executor)


def finish(planned: list[Job], out: Path, executor: Executor) -> list[SweptRun]:
    to_do = [job for job in planned if not is_done(job)]
    errors: dict[str, str | None] = {}

    def short(folder: str) -> Path:
        return out / Path(folder).relative_to(out.absolute())

    finished = len(planned) - len(to_do)
    executor.say(f"{counted(len(planned), 'run')} in {out}: {finished} finished before, {len(to_do)} to do")
    for job, error in executor.run(to_do):
        errors[job.folder] = error
        result = f"failed: {error}" if error else f"final return {Run(job.folder).final_return:.4g}"
        executor.say(f"[{len(errors)}/{len(to_do)}] {short(job.folder)} {result}")
    return [
        SweptRun(
            short(job.folder), job.code["algorithm"], job.code["env"], job.settings, errors.get(job.folder)
        )
        for job in planned
    ]
