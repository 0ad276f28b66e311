"""Starting a run, and continuing one."""

import importlib.util
import shlex
import sys
import time
import warnings
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from tianshou_marl.policy import DivergenceError
from tianshou_marl.run import Run
from tianshou_marl.run._checkpoints import Checkpoints, check_plain
from tianshou_marl.run._creation import check_vacant, fresh_folder
from tianshou_marl.run._files import replacing
from tianshou_marl.run._folder import CONFIG
from tianshou_marl.run._lock import locked
from tianshou_marl.run._yaml import to_yaml
from tianshou_marl.spec import TeamSpec
from tianshou_marl.trainer._alarms import Alarms
from tianshou_marl.trainer._code import ClassChoice, Code, Env
from tianshou_marl.trainer._progress import Progress
from tianshou_marl.trainer._recipe import Recipe, starting_weights, versions
from tianshou_marl.trainer._record import Record
from tianshou_marl.trainer._seeds import process_restored
from tianshou_marl.trainer._signals import StopRequests
from tianshou_marl.trainer._snapshots import start_from
from tianshou_marl.trainer._training import Training


def train(
    algorithm: ClassChoice | None = None,
    env: Env | None = None,
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a team, and keep the run in a folder from which it can be resumed exactly.

    Args:
        algorithm: a name such as ``"qmix"``, a policy class, or its ``"module:Class"``.
        env: a name or a function, as for ``make_env``; or a batched simulator's name.
        out: a new or empty folder; by default a fresh one under ``runs/``.
        config: a YAML file of settings. It may also name a built-in algorithm and environment.
        model_class: builds the agents' network from the spec and the ``model`` settings.
        mixer_class: likewise, the mixer.
        quiet: print nothing.
        **settings: those that ``tianshou-marl train ALGORITHM --help`` lists, such as ``steps``, ``seed``,
            ``lr``, ``policy={"td_lambda": 0.6}`` and ``env_kwargs={...}``. They override the file's.
    """
    started = time.monotonic()
    if out is not None:
        check_vacant(Path(out))
    with process_restored(), ExitStack() as cleanup:
        recipe = Recipe.for_new_run(Code(algorithm, env, model_class, mixer_class), config, settings)
        text = to_yaml(recipe.config())
        training = _prepare(recipe, cleanup, started)
        if source := recipe.settings.init_from:
            start_from(training.policy, starting_weights(source), source)
        check_plain(training.policy.state_dict(), type(training.policy).__name__)
        training.begin_episodes()

        names = recipe.code.names()
        seed = f"seed{recipe.settings.seed}"
        folder = fresh_folder(names["algorithm"], names["env"], seed) if out is None else Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        cleanup.enter_context(locked(folder))
        check_vacant(folder)
        stop = StopRequests()
        cleanup.enter_context(stop.deferred())
        record = Record(folder, training, Checkpoints(folder))
        record.save()
        _write_config(folder, text)
        if not quiet:
            print(f"Training {names['algorithm']} on {names['env']} in {folder}", flush=True)
        _carry_on(training, record, stop, quiet)
    return _concluded(folder, quiet)


def resume(
    folder: str | PathLike[str],
    *,
    steps: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    env: Env | None = None,
    algorithm: ClassChoice | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
    quiet: bool = False,
) -> Run:
    """Continue a run to the end that it would have reached undisturbed. A finished run is left as it is.

    Args:
        folder: the run.
        steps: a new and larger total, to extend the run.
        workers: replaces the run's setting, as does ``device``.
        env: needed if the run's is the user's own, since a folder alone never imports code. The same goes
            for ``algorithm``, ``model_class`` and ``mixer_class``.
        quiet: print nothing.
    """
    started, path = time.monotonic(), Run(folder).path
    if steps is None and Run(path).finished:
        return _concluded(path, quiet)
    with locked(path), process_restored(), ExitStack() as cleanup:
        run = Run(path)
        code = Code(algorithm, env, model_class, mixer_class).completed_by(run.config, path / CONFIG)
        _check_unchanged(run, code)
        checkpoints = Checkpoints(path)
        state = checkpoints.read()
        spec = TeamSpec.from_dict(state["spec"])
        recipe = Recipe.of_run(run, code, spec, steps=steps, workers=workers, device=device)
        if recipe.settings.steps < run.config["steps"]:
            raise ValueError(
                f"steps is the new total, and {recipe.settings.steps:,} is less than the run's "
                f"{run.config['steps']:,}. To go on for that many more, ask for their sum."
            )
        training = _prepare(recipe, cleanup, started)
        stop = StopRequests()
        cleanup.enter_context(stop.deferred())
        training.load_state_dict(state, stop.check)
        del state
        changes = {"steps": steps, "workers": workers, "device": device}
        changed = {key: getattr(recipe.settings, key) for key, value in changes.items() if value is not None}
        if changed:
            _write_config(path, to_yaml({**run.config, **changed}))
        if not quiet:
            print(f"Resuming {path} from step {training.history.env_step:,}", flush=True)
        _carry_on(training, Record(path, training, checkpoints), stop, quiet)
    return _concluded(path, quiet)


def _check_unchanged(run: Run, code: Code) -> None:
    for key, given in vars(code).items():
        # A function's name says little: a lambda has none, and a script's module is __main__.
        recorded = run.config.get(key)
        is_renamed = (
            isinstance(given, str) and given != recorded and not str(recorded).startswith("__main__:")
        )
        if is_renamed or (given is not None and recorded is None):
            raise ValueError(
                f"This run's {key} is {recorded!r}, not {given!r}. To use its weights with another, train a "
                "new run with init_from. If the code has only moved, edit the run's config."
            )
    if run.config.get("versions") != versions():
        warnings.warn(
            f"The run began with {run.config.get('versions')}, and goes on with {versions()}. Its numbers "
            "may differ from an undisturbed run's.",
            stacklevel=3,
        )


def _prepare(recipe: Recipe, cleanup: ExitStack, started: float) -> Training:
    if recipe.settings.wandb is not None and importlib.util.find_spec("wandb") is None:
        raise ImportError(
            "Logging to Weights & Biases needs wandb. Run `pip install 'tianshou-marl[wandb]'`."
        )
    torch.set_num_threads(recipe.settings.threads)
    return Training(recipe, cleanup, started)


def _write_config(folder: Path, text: bytes) -> None:
    with replacing(folder / CONFIG) as file:
        file.write(text)


def _carry_on(training: Training, record: Record, stop: StopRequests, quiet: bool) -> None:
    steps, history = training.recipe.settings.steps, training.history
    try:
        with closing(record), closing(Progress(history, steps, quiet)) as progress:
            record.open()
            _loop(training, record, stop, progress)
    except DivergenceError as error:
        record.draw()
        raise DivergenceError(
            f"Training diverged after step {history.env_step:,}. {error} The weights of the last and the "
            f"best evaluation are in {record.folder}; a new run can start from them with init_from."
        ) from error
    except (KeyboardInterrupt, SystemExit) as error:
        # Any other, such as a second Ctrl-C, may have come in the middle of a round.
        if error is stop.pending:
            record.save()
            record.write_weights()
            record.draw()
            if not quiet:
                command = shlex.join(
                    ["tianshou-marl", "resume", str(record.folder), *training.recipe.code.flags()]
                )
                print(f"Saved at step {history.env_step:,}. Continue with: {command}", file=sys.stderr)
        raise


def _loop(training: Training, record: Record, stop: StopRequests, progress: Progress) -> None:
    began_trained = training.recipe.settings.init_from is not None
    alarms = Alarms(str(record.folder), training.policy, training.buffer, began_trained)
    while not training.is_complete or training.is_evaluation_due:
        stop.check()
        evaluates = training.is_evaluation_due
        if evaluates:
            with stop.at_once():
                values = training.play()
            training.add_evaluation(values)
            record.write_weights()
        else:
            training.advance()
        if evaluates and training.is_complete:
            record.save()
            record.draw()
        else:
            record.save_if_due(evaluates)
        # Last, because the final evaluation's row is what marks a run as finished.
        record.write_rows()
        progress.show()
        if evaluates:
            with progress.making_room():
                alarms.check(training.history.rows)
    stop.check()


def _concluded(folder: Path, quiet: bool) -> Run:
    run = Run(folder)
    if not quiet:
        print(
            f"{folder} is finished: final return {run.final_return:.4g}, best {run.best_return:.4g}",
            flush=True,
        )
    return run
