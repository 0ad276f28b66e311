"""Searching for good settings with Optuna, and confirming the best on seeds that had no part in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tianshou_marl._storage import replacing, to_yaml
from tianshou_marl.config import Settings
from tianshou_marl.errors import BadStateError, BadValueError, check_count, check_number
from tianshou_marl.run import flatten, locked, nest
from tianshou_marl.sweep._api import SweptRun, finish
from tianshou_marl.sweep._executor import Executor
from tianshou_marl.sweep._job import HARDWARE, Job
from tianshou_marl.sweep._plan import check_environments, listed, plan
from tianshou_marl.sweep._space import Space
from tianshou_marl.sweep._study import Study, describe

if TYPE_CHECKING:
    from tianshou_marl.report import Estimate


@dataclass(frozen=True)
class SearchTrial:
    """One set of settings that a search tried.

    Attributes:
        number: its place in the search, from 0.
        settings: its value of each setting that was searched.
        state: ``"complete"``, ``"pruned"`` or ``"failed"``.
        score: its last score, if it is complete. The best of many is too high, so do not report it.
        error: what went wrong, if it failed.
        folders: its runs.
    """

    number: int
    settings: dict[str, Any]
    state: str
    score: float | None
    error: str | None
    folders: tuple[Path, ...]


@dataclass(frozen=True)
class SearchResult:
    """What a search found.

    Attributes:
        best: the complete trial with the highest score.
        trials: all of them, in order.
        confirmation: the runs of the best settings and of the defaults, on the fresh seeds.
        improvement: the probability that such a run of the best beats one of the defaults. It is None
            without a confirmation, or if one of those runs failed.
    """

    best: SearchTrial
    trials: list[SearchTrial]
    confirmation: list[SweptRun]
    improvement: "Estimate | None"


def search(
    algorithm: str,
    environments: Iterable[str],
    *,
    out: str | PathLike[str],
    ranges: Mapping[str, Any] | None = None,
    choices: Mapping[str, Any] | None = None,
    trials: int = 24,
    batch: int = 8,
    prune_at: Iterable[float] = (0.25, 0.5),
    seeds: Iterable[int] = (100,),
    confirm_seeds: Iterable[int] = (0, 1, 2, 3, 4),
    metric: str = "test_return",
    jobs: int | None = None,
    ray: bool | str = False,
    retries: int = 2,
    quiet: bool = False,
    **settings: Any,
) -> SearchResult:
    """Search for an algorithm's best settings. Called again, it goes on, also to more ``trials``.

    The best settings are written to ``best.yaml`` in ``out``, for the ``config`` of `train` or `sweep`.

    Args:
        algorithm: a name, such as ``"qmix"`` or ``"module:Class"``.
        environments: names. A trial is trained on each, and they weigh the same in its score.
        out: the folder for the search and all its runs.
        ranges: the ends for some numbers, as in ``{"lr": (1e-4, 1e-2, "log"), "policy.tau": (0.01, 0.5)}``.
        choices: the values for other settings or for classes, as in ``{"model.core": ["gru", "mlp"]}``.
        trials: how many sets of settings to try in all.
        batch: how many are proposed and trained together. With many cores, raise it to keep them busy.
        prune_at: the shares of ``steps`` at which a trial below the median is dropped. It may be empty.
        seeds: each trial is trained once for each.
        confirm_seeds: other seeds, on which the best settings and the defaults are then trained. It may
            be empty.
        metric: the column of the evaluation rows to maximise.
        jobs: how many runs go at once, which never changes the result; by default as the cores allow.
        ray: True, or an address, to run on a Ray cluster.
        retries: how often a run whose process died is continued in a new one.
        quiet: print nothing.
        **settings: those of ``train``, for every run.
    """
    check_count("trials", trials, 1)
    check_count("batch", batch, 1)
    folder, environments = Path(out), list(dict.fromkeys(listed("environments", environments)))
    seeds, fresh = listed("seeds", seeds), listed("confirm_seeds", confirm_seeds, may_be_empty=True)
    shares = listed("prune_at", prune_at, may_be_empty=True)
    for share in shares:
        check_number("Each of prune_at", share, 0, 0.99, above_low=True)
    for key in flatten({**(ranges or {}), **(choices or {})}).keys() & {
        "algorithm",
        "steps",
        *flatten(settings),
    }:
        raise BadValueError(f"{key} is the same for every trial, and cannot also be searched.")

    def planned(place: Path, seeds: list[int], variants: Mapping[str, Any]) -> list[Job]:
        return plan(place, [algorithm], environments, seeds, {}, settings, variants)

    usual = planned(folder, seeds, {})
    check_environments(usual)
    tuned_on = sorted({job.settings["seed"] for job in usual})
    for job in planned(folder, fresh, {}) if fresh else ():
        if job.settings["seed"] in tuned_on:
            raise BadValueError(
                f"Seed {job.settings['seed']} is among both seeds and confirm_seeds. The winner was chosen "
                "for doing well on it, so confirm it on others."
            )
    space = Space(
        ranges or {}, choices or {}, lambda own: planned(folder, seeds[:1], {"check": own})[0].request
    )
    steps = usual[0].settings.get("steps", Settings.steps)
    stages = sorted({steps, *(max(round(share * steps), 1) for share in shares)})
    identity = {
        key: value for key, value in usual[0].request.items() if key not in ("env", "seed", *HARDWARE)
    }
    identity |= {
        "environments": environments,
        "seeds": tuned_on,
        "metric": metric,
        "prune_at": sorted(shares),
    }
    study = Study(
        folder / "search.json",
        {**identity, "ranges": space.ranges, "choices": space.choices},
        space,
        stages,
        metric,
        lambda number, own: planned(folder / "trials" / str(number), seeds, {f"trial-{number}": own}),
    )
    executor = Executor(jobs, ray, retries, quiet)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder), executor:
        study.load()
        study.optimise(trials, batch, executor)
        tried = _trials_of(study, folder)
        best = _best_of(tried)
        executor.say(f"The best is trial {best.number}: {describe(best.settings)}")
        _write_settings(study.runs_of(best.number)[0], folder / "best.yaml")
        if not fresh:
            return SearchResult(best, tried, [], None)
        name, place = f"best-{best.number}", folder / "confirmation"
        runs = finish(planned(place, fresh, {"defaults": {}, name: best.settings}), place, executor)
    return SearchResult(best, tried, runs, _improvement(runs, metric, f"{algorithm} {name}", executor))


def _trials_of(study: Study, out: Path) -> list[SearchTrial]:
    scores = study.scores(len(study.stages) - 1)
    return [
        SearchTrial(
            number,
            study.space.settings(record.point),
            record.state,
            scores.get(number),
            record.error,
            tuple(out / Path(job.folder).relative_to(out.absolute()) for job in study.runs_of(number)),
        )
        for number, record in enumerate(study.records)
    ]


def _best_of(trials: list[SearchTrial]) -> SearchTrial:
    scores = {trial.number: trial.score for trial in trials if trial.score is not None}
    if not scores:
        error = next((trial.error for trial in trials if trial.error), None)
        raise BadStateError(f"No trial got to its end. Ask for more trials. The first failure was {error}")
    return trials[max(scores, key=scores.__getitem__)]


def _write_settings(job: Job, file: Path) -> None:
    request = {key: value for key, value in job.request.items() if key not in ("env", "seed", "label")}
    with replacing(file) as stream:
        stream.write(to_yaml(nest(request)))


def _improvement(runs: list[SweptRun], metric: str, label: str, executor: Executor) -> "Estimate | None":
    from tianshou_marl.report import aggregate, compare  # Here, so that workers need not load SciPy.

    if any(run.error for run in runs):
        return None
    folders = [run.folder for run in runs]
    for result in compare(folders, metric=metric):
        executor.say(f"{result.task}: {result.label} has an IQM of {_text(result.iqm)}")
    # Settings among env_kwargs make another task of it, on which the two cannot be compared.
    found = sorted(aggregate(folders, metric=metric), key=lambda each: each.label != label)
    if len(found) != 2:
        return None
    improvement = found[0].improvement_over(found[1])
    executor.say(f"On fresh seeds, the best beats the defaults with a probability of {_text(improvement)}.")
    return improvement


def _text(estimate: "Estimate") -> str:
    value, low, high = estimate
    return f"{value:.4g}" + ("" if low is None else f" ({low:.4g} to {high:.4g})")
