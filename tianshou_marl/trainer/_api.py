"""Starting a run, and continuing one."""

import importlib.util
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from tianshou_marl._storage import replacing, to_yaml
from tianshou_marl.config import (
    ClassChoice,
    Components,
    Env,
    GameConfig,
    config_for_new_run,
    config_of_run,
    output_options,
    versions,
)
from tianshou_marl.errors import BadValueError, MissingPackageError
from tianshou_marl.run import (
    CONFIG,
    STOPPED,
    Checkpoints,
    Run,
    check_plain,
    check_vacant,
    fresh_folder,
    is_final,
    locked,
    read_config,
)
from tianshou_marl.trainer._loop import run_to_end
from tianshou_marl.trainer._signals import StopRequests, exits_as_errors
from tianshou_marl.trainer._state import RunState
from tianshou_marl.trainer.callbacks import Callback, CallbackChoice, build_callbacks, check_given, names_of
from tianshou_marl.trainer.games import GameState
from tianshou_marl.trainer.monitor import RunWriter, has_ended, is_intact
from tianshou_marl.vector import process_restored, watching


def train(
    algorithm: ClassChoice | None = None,
    env: Env | None = None,
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
    callbacks: Sequence[CallbackChoice] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a team, and keep the run in a folder from which it can be resumed exactly.

    Args:
        algorithm: a name such as ``"qmix"``, a policy class, or its ``"module:Class"``.
        env: a name or a function, as for ``make_env``; or a batched simulator's name.
        out: a new or empty folder; by default a fresh one under ``runs/``.
        config: a YAML file of settings. It may also give ``out``, ``quiet``, and built-in names.
        model_class: builds the agents' network from the spec and the ``model`` settings.
        mixer_class: likewise, the mixer.
        callbacks: each is a `Callback`, or a subclass that needs no arguments, or its ``"module:Class"``.
        quiet: print nothing.
        **settings: those that ``tianshou-marl train ALGORITHM --help`` lists, such as ``steps``, ``seed``,
            ``lr``, ``policy={"td_lambda": 0.6}`` and ``env_kwargs={...}``. They override the file's.
            ``teams={"hunters": "adversary", "prey": "agent"}`` gives each side a policy of its own, and
            ``self_play=True`` lets one policy play every seat.
    """
    started = time.monotonic()
    out, quiet = output_options(config, out, quiet)
    if out is not None:
        check_vacant(Path(out))
    with _running() as (cleanup, stop):
        with stop.at_once():
            code = Components(algorithm, env, model_class, mixer_class)
            resolved = config_for_new_run(code, config, settings)
            built = build_callbacks(callbacks)
            if config is not None:
                check_given(built, read_config(config), config)
            text = to_yaml({**resolved.to_dict(), **_naming(built)})
            training = _prepare(resolved, cleanup, started, built)
            training.load_starting_weights()
            check_plain(training.policy.state_dict(), type(training.policy).__name__)
            training.begin_episodes()

        names = resolved.code.names()
        seed = f"seed{resolved.settings.seed}"
        folder = fresh_folder(names["algorithm"], names["env"], seed) if out is None else Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        cleanup.enter_context(locked(folder))
        check_vacant(folder)
        writer = RunWriter(folder, training, Checkpoints(folder))
        writer.save()
        _write_config(folder, text)
        if not quiet:
            print(f"Training {names['algorithm']} on {names['env']} in {folder}", flush=True)
            for remark in resolved.remarks:
                print(remark, flush=True)
        run_to_end(training, writer, stop, quiet)
    return _concluded(folder, quiet)


def resume(
    folder: str | PathLike[str],
    *,
    steps: int | None = None,
    workers: int | None = None,
    cores: int | None = None,
    device: str | None = None,
    env: Env | None = None,
    algorithm: ClassChoice | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
    callbacks: Sequence[CallbackChoice] | None = None,
    teams: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Run:
    """Continue a run to the end that it would have reached undisturbed.

    A finished run is left as it is, except that damaged files are written again from its checkpoint.

    Args:
        folder: the run.
        steps: a new and larger total, to extend the run, even if it was stopped early.
        workers: replaces the run's setting, as do ``cores`` and ``device``.
        env: needed if the run's is the user's own, since a folder alone never imports code. The same goes
            for ``algorithm``, ``model_class`` and ``mixer_class``.
        callbacks: the run's own again, which get their state from the checkpoint. Others may be added.
        teams: needed if a team has code of the user's own, and then as `train` was given it.
        quiet: print nothing.
    """
    started, path = time.monotonic(), Run(folder).path
    if steps is None and _needs_nothing(Run(path)):
        return _concluded(path, quiet)
    changes = {"steps": steps, "workers": workers, "cores": cores, "device": device}
    with locked(path), _running() as (cleanup, stop):
        run, checkpoints = Run(path), Checkpoints(path)
        state = checkpoints.read()
        built = build_callbacks(callbacks)
        if steps is None and is_final(state["history"]["tested"], run.config["steps"]):
            env = run.config["env"]  # Mending only names it, and builds none.
        code = Components(algorithm, env, model_class, mixer_class).completed_by(run.config, path / CONFIG)
        _check_unchanged(run, code)
        resolved = config_of_run(run, code, state["spec"], teams, **changes)
        if resolved.settings.steps < run.config["steps"]:
            raise BadValueError(
                f"steps is the new total, and {resolved.settings.steps:,} is less than the run's "
                f"{run.config['steps']:,}. To go on for that many more, ask for their sum."
            )
        goes_on = not is_final(state["history"]["tested"], resolved.settings.steps)
        if goes_on:
            check_given(built, run.config, path / CONFIG)
        if not quiet:  # Repeating the environments' steps can take a while.
            print(f"Resuming {path} from step {state['history']['env_step']:,}", flush=True)
        with stop.at_once():
            training = _prepare(resolved, cleanup, started, built)
            training.load_state_dict(state)
        del state
        changed = {
            key: getattr(resolved.settings, key) for key, value in changes.items() if value is not None
        }
        if goes_on and len(names_of(built)) > len(run.config.get("callbacks") or ()):
            changed.update(_naming(built))
        if changed:
            _write_config(path, to_yaml({**run.config, **changed}))
        run_to_end(training, RunWriter(path, training, checkpoints), stop, quiet)
    return _concluded(path, quiet)


@contextmanager
def _running() -> Iterator[tuple[ExitStack, StopRequests]]:
    """The environments are closed first, so that a second signal also ends one that hangs as it closes."""
    stop = StopRequests()
    with process_restored(), exits_as_errors(), stop.deferred(), watching(), ExitStack() as cleanup:
        yield cleanup, stop


def _needs_nothing(run: Run) -> bool:
    if not has_ended(run):
        return False
    try:
        state = Checkpoints(run.path).read()
    except BadValueError:  # Its checkpoints were deleted, so there is nothing to mend it from.
        return True
    return is_intact(run, state)


def _check_unchanged(run: Run, code: Components) -> None:
    for key, given in vars(code).items():
        # A function's name says little: a lambda has none, and a script's module is __main__.
        recorded = run.config.get(key)
        is_renamed = (
            isinstance(given, str) and given != recorded and not str(recorded).startswith("__main__:")
        )
        if is_renamed or (given is not None and recorded is None):
            raise BadValueError(
                f"This run's {key} is {recorded!r}, not {given!r}. To use its weights with another, train a "
                "new run with init_from. If the code has only moved, edit the run's config."
            )
    if run.config.get("versions") != versions():
        warnings.warn(
            f"The run began with {run.config.get('versions')}, and goes on with {versions()}. Its numbers "
            "may differ from an undisturbed run's.",
            stacklevel=3,
        )


def _naming(callbacks: list[Callback]) -> dict[str, list[str]]:
    return {"callbacks": names} if (names := names_of(callbacks)) else {}


def _prepare(resolved: Any, cleanup: ExitStack, started: float, callbacks: list[Callback]) -> RunState:
    if resolved.settings.wandb is not None and importlib.util.find_spec("wandb") is None:
        raise MissingPackageError(
            "Logging to Weights & Biases needs wandb. Run `pip install 'tianshou-marl[wandb]'`."
        )
    torch.set_num_threads(resolved.settings.threads)
    return (GameState if isinstance(resolved, GameConfig) else RunState)(
        resolved, cleanup, started, callbacks
    )


def _write_config(folder: Path, text: bytes) -> None:
    with replacing(folder / CONFIG) as file:
        file.write(text)


def _concluded(folder: Path, quiet: bool) -> Run:
    run = Run(folder)
    if not quiet and run.finished:
        last = run.evaluations[-1]
        early = f" early, at step {last['env_step']:,}" if STOPPED in last else ""
        # A game's best weights need not be those of its highest evaluation.
        is_game = run.config.get("teams") or run.config.get("self_play")
        best = run.weights().test_return if is_game else run.best_return
        returns = f"final return {run.final_return:.4g}, best {best:.4g}"
        print(f"{folder} is finished{early}: {returns}", flush=True)
    return run
