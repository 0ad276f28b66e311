"""Environments that fail or hang, and run folders that are damaged."""

import ctypes
import gc
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from test.run.teams import Drift, contents, logged_returns, outcome, small, tensorboard_returns
from test.run.test_kill import start
from test.tiers import thorough
from tianshou_marl import resume, train
from tianshou_marl.cli import main
from tianshou_marl.run import Run
from tianshou_marl.sweep._job import Job, carry_out
from tianshou_marl.vector import watching

ERRORS = {"pipe": BrokenPipeError, "end": EOFError, "stop": StopIteration, "exit": SystemExit}


def failing(how):
    def give_way(env):
        raise ERRORS[how](0)

    return Drift(watch=give_way)


@pytest.mark.parametrize("where", ["--workers 0", "--workers 1", "--cores 2"])
@pytest.mark.parametrize("how", ERRORS)
def test_an_environments_error_keeps_its_traceback_and_fails_the_command(how, where, capsys):
    flags = f"--env_kwargs.how {how} {where} --steps 40 --episode_steps 5"
    assert main(f"train vdn test.run.test_failures:failing {flags}".split()) == 1
    said = capsys.readouterr().err
    assert "in give_way" in said and ERRORS[how].__name__ in said


def test_an_exit_fails_a_check_and_a_run_of_a_sweep(capsys, monkeypatch):
    name = "test.run.test_failures:failing"
    assert main(["check", name, "--env_kwargs.how", "exit"]) == 1 and "give_way" in capsys.readouterr().err
    monkeypatch.setenv("TIANSHOU_MARL_CORES", "1")
    job = Job("a", ".", {"algorithm": "vdn", "env": name}, {"env_kwargs.how": "exit"})
    job.request_file.touch()
    assert "sys.exit(0)" in carry_out(job) and "give_way" in job.error_file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("where", [{}, {"workers": 1}, {"cores": 2}], ids=str)
def test_a_hung_environment_is_reported_with_its_call(where, monkeypatch, recwarn):
    def wait_for_the_report(env):
        while env.is_in_training and not Path("reported").exists():
            time.sleep(0.01)

    def show(message, *_, **__):
        if "step() has not returned for" in str(message) and "in wait_for_the_report" in str(message):
            Path("reported").touch()

    monkeypatch.setenv("TIANSHOU_MARL_HANG_SECONDS", "0.2")
    monkeypatch.setattr("warnings.showwarning", show)
    settings = small("vdn", steps=20, evaluations=1, **where)
    assert train("vdn", lambda: Drift(watch=wait_for_the_report), **settings).finished


def test_no_garbage_is_collected_while_the_watchdog_walks_the_stack(monkeypatch):
    """A finalizer would let the watched thread run on, and free the frame that is being read."""
    monkeypatch.setenv("TIANSHOU_MARL_HANG_SECONDS", "0.01")
    collectors, usual = set(), gc.get_threshold()

    def deeply(depth):
        return deeply(depth - 1) if depth else time.sleep(0.01)

    gc.callbacks.append(lambda *_: collectors.add(sys._getframe(1).f_code.co_name))
    gc.set_threshold(1, 10**9)
    try:
        with watching():
            for _ in range(10):
                deeply(20)
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.pop()
    assert collectors and "_within_environment" not in collectors and gc.isenabled()


def test_the_watchdog_has_ended_when_its_block_has():
    """Otherwise it frees a run's tensors while Python exits, and a finished run ends as aborted."""
    before, is_reporting = set(threading.enumerate()), threading.Event()
    with watching(lambda: (is_reporting.set(), time.sleep(0.2))):
        (watchdog,) = set(threading.enumerate()) - before
        is_reporting.wait()
    assert not watchdog.is_alive()


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def sleep_in_python():
    time.sleep(1000)


def wait_in_compiled_code():
    """No signal ends the wait for a lock that this thread holds already."""
    libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(lock)
    libc.pthread_mutex_lock(lock)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hang", "number", "where"),
    [
        pytest.param(sleep_in_python, signal.SIGTERM, {}, marks=thorough),
        pytest.param(wait_in_compiled_code, signal.SIGINT, {}, marks=thorough),
        (wait_in_compiled_code, signal.SIGTERM, {"workers": 1, "cores": 2}),
        (wait_in_compiled_code, signal.SIGKILL, {"workers": 1, "cores": 2}),
    ],
)
def test_a_second_signal_ends_a_hung_run_and_its_processes(hang, number, where, trained):
    def watch(env):
        if env.is_in_training:
            Path("pids.new").write_text(f"{os.getpid()} {os.getppid() if where else ''}")
            Path("pids.new").rename("pids")
            hang()

    process = start(lambda: train("vdn", lambda: Drift(watch=watch), **small("vdn", **where)))
    try:
        while not Path("pids").exists():
            assert process.is_alive()
            time.sleep(0.01)
        os.kill(process.pid, number)
        time.sleep(1.5)
        if number != signal.SIGKILL:
            assert process.is_alive()
            os.kill(process.pid, number)
        process.join(60)
        assert process.exitcode == (-number if number == signal.SIGKILL else 128 + number)
        pids, deadline = Path("pids").read_text().split(), time.monotonic() + 30
        while any(map(is_running, pids)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        process.kill()


def zero_the_middle(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(40) + data[len(data) // 2 + 40 :])


def flip_the_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train("vdn", Drift, out=tmp_path_factory.mktemp("finished"), **small("vdn", checkpoint_share=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("metrics.jsonl", zero_the_middle),
        ("metrics.jsonl", lambda path: path.write_text(path.read_text().partition("\n")[2])),
        ("best.safetensors", flip_the_last_bit),
        ("latest.safetensors", Path.unlink),
        ("curve.png", zero_the_middle),
        ("tensorboard/*", zero_the_middle),
    ],
)
def test_resume_mends_a_finished_run_without_its_environment(finished, name, damage):
    folder = Path(shutil.copytree(finished, "a"))
    damage(*folder.glob(name))
    run = resume(folder, quiet=True)
    assert run.rows == finished.rows and outcome(run) == outcome(finished)
    assert (folder / "curve.png").read_bytes() == (finished.path / "curve.png").read_bytes()
    assert tensorboard_returns(run) == logged_returns(run)
    mended = contents(folder)
    resume(folder, quiet=True)
    assert contents(folder) == mended


def test_a_finished_run_without_its_last_checkpoint_is_left_alone_or_trained_to_the_same_end(finished):
    folder = Path(shutil.copytree(finished, "a"))
    (folder / "checkpoints/240.pt").unlink()
    before = contents(folder)
    assert resume(folder, quiet=True).finished and contents(folder) == before
    (folder / "best.safetensors").unlink()
    assert outcome(resume(folder, env=Drift, quiet=True)) == outcome(finished)
    shutil.rmtree(folder / "checkpoints")
    assert resume(folder, quiet=True).rows == Run(folder).rows
