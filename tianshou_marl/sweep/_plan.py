"""Which runs a sweep consists of, and which of them are still to do."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tianshou_marl._storage import file_name, plain
from tianshou_marl.config import Components, Options, is_game_key, read_teams, settings_over, teams_over
from tianshou_marl.env import is_benchmark_name, make_env
from tianshou_marl.errors import BadTypeError, BadValueError, ExistingFileError
from tianshou_marl.run import CONFIG, Run, flatten, read_config, read_request, write_request
from tianshou_marl.sweep._job import ADJUSTABLE, Job
from tianshou_marl.trainer.callbacks import build_callbacks, check_given

_AXES = {"algorithm": "algorithms", "env": "environments", "seed": "seeds"}
_CLASSES = [field.name for field in fields(Components) if field.name.endswith("_class")]


class _Variant(NamedTuple):
    """An algorithm, with all its settings by dotted key. Only a named one has a label."""

    algorithm: str
    name: str | None
    label: str | None
    settings: dict[str, Any]


def plan(
    out: Path,
    algorithms: Any,
    environments: Any,
    seeds: Any,
    vary: Mapping[str, Any],
    settings: Mapping[str, Any],
    variants: Mapping[str, Any] | None = None,
) -> list[Job]:
    """Every combination, with its settings checked. Seeds change slowest, so that a failure shows early."""
    if out.is_file() or (Run.exists(out) and (out / "checkpoints").is_dir()):
        raise ExistingFileError(
            f"A sweep's out is a folder for all its runs, and {out} is a file or one run."
        )
    vary = {key: listed(f"vary[{key!r}]", values) for key, values in flatten(vary).items()}
    chosen = list(_variants(algorithms, variants or {}, flatten(settings)))
    for key in (*vary, *(key for variant in chosen for key in variant.settings)):
        if key in _AXES:
            raise BadValueError(f"A sweep takes a list of {_AXES[key]}, not the setting {key}.")
        if key in vary and any(key in variant.settings for variant in chosen):
            raise BadValueError(f"{key} is both set and varied. Give it once.")

    requests_under = cache(_requests_under)
    jobs: dict[str, Job] = {}
    for seed, env, variant, values in product(
        listed("seeds", seeds), listed("environments", environments), chosen, product(*vary.values())
    ):
        varied = dict(zip(vary, values, strict=True))
        try:
            code, checked = _checked(variant.algorithm, env, {**variant.settings, **varied, "seed": seed})
        except BadValueError as error:
            if variant.name == variant.label or sum(each.name == variant.name for each in chosen) == 1:
                raise
            raise BadValueError(
                f"{error} The variant {variant.name!r} is for every algorithm, {variant.algorithm} among "
                "them. To keep it to one, give it algorithm=NAME."
            ) from error
        shown = {key: checked.get(key, varied[key]) for key in sorted(vary)}
        shown |= {key: code.get(key) for key in vary if key in (*_CLASSES, "callbacks")}
        words = [code["algorithm"], variant.name, *(f"{key}={_text(value)}" for key, value in shown.items())]
        task = out.absolute() / file_name(code["env"])
        folder = task / file_name(",".join(filter(None, words))) / f"seed-{checked['seed']}"
        job = Job(str(folder), str(Path.cwd()), code, checked, label=variant.label)
        job = _joined(job, requests_under(task), vary)
        jobs[job.folder] = job
    return list(jobs.values())


def check_environments(jobs: Iterable[Job]) -> None:
    """A mistyped name would otherwise start a process for each of its runs, only to fail there."""
    for name in dict.fromkeys(job.code["env"] for job in jobs):
        if ":" not in name and not is_benchmark_name(name):
            make_env(name).close()


def _variants(algorithms: Any, variants: Any, shared: dict[str, Any]) -> Iterator[_Variant]:
    if not (isinstance(variants, Mapping) and all(isinstance(own, Mapping) for own in variants.values())):
        raise BadTypeError(
            f"variants must give settings by name, as in {{'slow': {{'lr': 1e-4}}}}, not {variants!r:.80}."
        )
    for name in variants:
        if not (isinstance(name, str) and name.strip()):
            raise BadValueError(f"A variant's name must be some text, not {name!r}.")
    named = {name: {**shared, **flatten(own)} for name, own in variants.items()}
    alone = {name: named.pop(name) for name, own in variants.items() if "algorithm" in own}
    algorithms = listed("algorithms", algorithms, may_be_empty=bool(variants))
    if named and not algorithms:
        raise BadValueError(
            f"The variant {next(iter(named))!r} names no algorithm, and the sweep lists none. Give it one, "
            "as in algorithm=qmix."
        )
    for algorithm in algorithms:
        if not named:
            yield _Variant(algorithm, None, None, shared)
        for name, settings in named.items():
            yield _Variant(algorithm, name, f"{algorithm} {name}", settings)
    for name, settings in alone.items():
        yield _Variant(settings.pop("algorithm"), name, name, settings)


def _checked(algorithm: Any, env: Any, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names of one run's code, and its settings in their own types, with those of a ``config`` file."""
    config = settings.pop("config", None)
    from_file = {} if config is None else read_config(config)
    classes = {key: settings.pop(key, None) for key in _CLASSES}
    own = {key: _name(key, name) for key, name in classes.items() if not _is_none(name)}
    callbacks = _callbacks(settings.pop("callbacks", None))
    check_given(build_callbacks(callbacks), from_file, config)
    code = Components(_name("algorithms", algorithm), _name("environments", env), **own)
    code = code.completed_by(from_file, config)
    options = _options(code, (code.policy_class(), *code.network_classes().values()))
    usual = {key: value for key, value in settings.items() if not is_game_key(key)}
    checked = options.check(settings_over(from_file, options.check(usual), config))
    checked |= _game_settings(from_file, settings, config)
    return code.names() | ({"callbacks": callbacks} if callbacks else {}), checked


def _game_settings(from_file: Mapping[str, Any], given: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Those for several teams or self-play. Only the run can check them, since it has the environment."""
    teams = teams_over(read_teams(from_file), read_teams(given), source)
    found = {
        key: value
        for key, value in (*flatten(from_file).items(), *given.items())
        if is_game_key(key) and not key.startswith("teams")
    }
    found |= {f"teams.{name}.{key}": value for name, entry in teams.items() for key, value in entry.items()}
    return {key: plain(value, key) for key, value in found.items()}


@lru_cache(64)
def _options(code: Components, classes: tuple[type, ...]) -> Options:
    """They are slow to build. The classes are in the key, since a name may mean a new one after a reload."""
    return Options(code)


def _callbacks(value: Any) -> list[str]:
    if _is_none(value):
        return []
    names = value.split(",") if isinstance(value, str) else listed("callbacks", value, may_be_empty=True)
    return [_name("callbacks", name) for name in names]


def _is_none(value: Any) -> bool:
    return str(value).lower() in ("none", "null")


def _requests_under(task: Path) -> dict[Path, dict[str, Any]]:
    """What was asked of each run on an environment that an earlier call began."""
    requests = {}
    for folder in filter(Run.exists, sorted(task.glob("*/seed-*"))):
        with suppress(ValueError, OSError):  # Its own worker reports the damage.
            requests[folder] = read_request(folder)
    return requests


def _joined(job: Job, requests: Mapping[Path, Mapping[str, Any]], varied: Iterable[str]) -> Job:
    """A job in its place among the earlier seeds of its experiment.

    They lie in another folder if a setting that was fixed is now varied. And they may have other defaults
    than a new run would get, since some follow the steps. A new seed takes theirs, to be pooled with them.
    """

    def fixed(request: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in request.items() if key not in free}

    free, own = {*ADJUSTABLE, "seed"} - {*varied}, Path(job.folder)
    if Run.exists(own):
        return job
    alike = [folder for folder, request in requests.items() if fixed(request) == fixed(job.request)]
    for folder in sorted(alike, key=lambda folder: folder.parent != own.parent):
        with suppress(ValueError, OSError):
            steps = Run(folder).config["steps"]
            wanted = job.settings.get("steps", steps)
            if steps == wanted or (steps < wanted and ",steps=" not in folder.parent.name):
                return replace(job, folder=str(folder.with_name(own.name)), like=str(folder / CONFIG))
    return job


def listed(name: str, values: Any, *, may_be_empty: bool = False) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise BadTypeError(f"{name} must be a list, such as [{values!r:.80}].")
    if not ((found := list(values)) or may_be_empty):
        raise BadValueError(f"{name} is empty, so there is nothing to train.")
    return found


def _name(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise BadTypeError(
            f"{key} takes names, since other processes do the training. Put {value!r:.80} into a module, "
            "and give 'module:name'."
        )
    return value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def is_done(job: Job) -> bool:
    """Refuses a run that was begun with other settings, which would otherwise pass for this one."""
    if not Run.exists(job.folder):
        return False
    if not job.request_file.is_file():
        raise BadValueError(f"{job.folder} holds a run that no sweep began. Move it, or choose another out.")
    before, now = read_request(job.folder), job.request
    for key in sorted((before.keys() | now.keys()) - {*ADJUSTABLE}):
        if (key in before, before.get(key)) != (key in now, now.get(key)):
            raise BadValueError(
                f"{job.folder} was begun with {key} = {before.get(key, 'its default')}, and this sweep has "
                f"{now.get(key, 'its default')}. Choose another out, or vary {key}."
            )
    try:
        run = Run(job.folder)
        finished = run.finished
    except (ValueError, OSError):
        return False  # Its worker reports the damage, and the other runs go on.
    steps = job.settings.get("steps", run.config["steps"])
    if steps < run.config["steps"]:
        raise BadValueError(
            f"{job.folder} is a run of {run.config['steps']:,} steps, and cannot become one of {steps:,}. "
            "Choose another out."
        )
    return finished and steps == run.config["steps"]


def record_request(job: Job) -> None:
    if not Run.exists(job.folder):
        write_request(job.folder, job.request)
