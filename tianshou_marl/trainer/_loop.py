"""The loop of a run: rounds and evaluations in turn, until it ends or is stopped."""

import shlex
import sys
from contextlib import closing

from tianshou_marl.policy import DivergenceError
from tianshou_marl.trainer._signals import StopRequests
from tianshou_marl.trainer._state import RunState
from tianshou_marl.trainer.callbacks import names_of
from tianshou_marl.trainer.monitor import Diagnostics, Progress, RunWriter, collapse


def run_to_end(training: RunState, writer: RunWriter, stop: StopRequests, quiet: bool) -> None:
    steps, history = training.config.settings.steps, training.history
    training.callbacks.folder = writer.folder
    with closing(writer):
        try:
            with closing(Progress(history, steps, quiet)) as progress:
                writer.open()
                _loop(training, writer, stop, progress)
            if not training.is_finished:  # A callback has paused it.
                _save_and_say(training, writer, quiet)
        except DivergenceError as error:
            if history.testing is not None:
                _finish_evaluation(training, writer, stop)
                writer.write_rows()
            writer.draw()
            raise DivergenceError(
                f"Training diverged after step {history.env_step:,}. {error} The weights of the last and the "
                f"best evaluation are in {writer.folder}; a new run can start from them with init_from."
            ) from error
        except (KeyboardInterrupt, SystemExit) as error:
            # Any other, such as a second Ctrl-C, may have come in the middle of a round.
            if error is stop.pending and not training.is_finished:
                _save_and_say(training, writer, quiet)
            raise


def _save_and_say(training: RunState, writer: RunWriter, quiet: bool) -> None:
    writer.save()
    writer.write_weights(training.weights())
    writer.draw()
    if not quiet:
        flags = training.config.code.flags()
        flags += [word for name in names_of(training.callbacks.given) for word in ("--callbacks", name)]
        command = shlex.join(["tianshou-marl", "resume", str(writer.folder), *flags])
        print(f"Saved at step {training.history.env_step:,}. Continue with: {command}", file=sys.stderr)


def _finish_evaluation(training: RunState, writer: RunWriter, stop: StopRequests) -> None:
    with stop.at_once():
        training.evaluations.wait()
    writer.write_weights(training.finish_evaluation())


def _loop(training: RunState, writer: RunWriter, stop: StopRequests, progress: Progress) -> None:
    began_trained = training.config.settings.init_from is not None
    falling = [lambda rows: collapse(rows, began_trained)] if training.should_keep_rising else []
    diagnostics = Diagnostics(
        str(writer.folder), training.policy, training.buffer, *training.alarms, *falling
    )
    while not (training.is_finished or training.callbacks.has_paused):
        stop.check()
        is_due = training.is_evaluation_due
        # A callback must see each evaluation at the step where it began, however many cores there are.
        must_wait = is_due or training.is_complete or bool(training.callbacks)
        evaluates = training.history.testing is not None and (
            must_wait or not training.evaluations.is_under_way
        )
        if evaluates:
            _finish_evaluation(training, writer, stop)
        elif is_due:
            training.start_evaluation()
            continue
        else:
            training.advance()
        if training.is_finished:
            writer.save()
            writer.draw()
        else:
            writer.save_if_due(evaluates)
        # Last, because the final evaluation's row is what marks a run as finished.
        writer.write_rows()
        progress.show()
        if evaluates:
            with progress.making_room():
                diagnostics.check(training.history.rows)
    stop.check()
