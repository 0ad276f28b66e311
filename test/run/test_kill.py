"""Real processes and real signals. For the full test: ``KILLS=20 pytest test/run/test_kill.py``."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from test.run.teams import Drift, logged_returns, outcome, small, tensorboard_returns
from test.tiers import thorough
from tianshou_marl import resume, train
from tianshou_marl.run import Run, RunInUseError

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", "3"))
FORAGING = "lbforaging:Foraging-5x5-2p-1f-v3"


def complete(folder, algorithm, env, settings):
    if Run.exists(folder):
        return resume(folder, env=env, quiet=True)
    return train(algorithm, env, out=folder, **settings)


def doomed(seconds, *job):
    """The moment is in processor time, so that it falls within the run however busy the machine is."""
    signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    complete(*job)


def start(function, *arguments):
    """Forked, so that no time goes on imports, and in a process group of its own."""

    def alone():
        os.setpgid(0, 0)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=alone)
    process.start()
    return process


@pytest.mark.parametrize(
    ("algorithm", "env", "more"),
    [
        pytest.param("qmix", FORAGING, {"env_kwargs": {"max_episode_steps": 8}}, marks=thorough),
        ("mappo", Drift, {"workers": 1}),
    ],
)
def test_kill_9_at_random_moments(algorithm, env, more, trained):
    job = algorithm, env, small(algorithm, steps=400, evaluations=6, **more)
    complete("warm", algorithm, env, {**job[2], "steps": 60, "evaluations": 1})
    began = time.process_time()
    expected = outcome(complete("undisturbed", *job))
    duration, moments = time.process_time() - began, random.Random(0)
    job[2].update(checkpoint_seconds=duration / 20, checkpoint_share=0.5)
    kills = runs = 0
    while kills < KILLS:
        runs += 1
        for _ in range(min(KILLS - kills, 5)):
            process = start(doomed, moments.uniform(0.001, 0.7 * duration), f"run{runs}", *job)
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL)
            if process.exitcode == 0:
                break
            kills += 1
        run = complete(f"run{runs}", *job)
        assert outcome(run) == expected
        assert tensorboard_returns(run) == logged_returns(run)
        assert (run.path / "curve.png").exists()


def pausing():
    """An environment that leaves its process id in a file, and waits in training until that is removed."""

    def watch(env):
        if env.is_in_training and not Path("paused").exists():
            Path("paused").touch()
            Path("pid.new").write_text(str(os.getpid()))
            Path("pid.new").rename("pid")
            while Path("pid").exists():
                time.sleep(0.01)

    return Drift(watch=watch)


@pytest.fixture
def paused(trained):
    process = start(complete, "a", "vdn", pausing, small("vdn", workers=1))
    while not Path("pid").exists():
        assert process.is_alive()
        time.sleep(0.01)
    yield process
    process.kill()
    process.join()


def test_two_processes_cannot_share_a_run_and_a_kill_frees_it(paused):
    assert Run("a").locked
    with pytest.raises(RunInUseError):
        resume("a", env=Drift)
    worker = int(Path("pid").read_text())
    os.kill(worker, signal.SIGSTOP)
    try:
        paused.kill()
        paused.join()
        assert not Run("a").locked
    finally:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)


def test_sigterm_to_the_whole_job_saves(paused):
    os.killpg(paused.pid, signal.SIGTERM)
    Path("pid").unlink()
    paused.join()
    assert paused.exitcode == 143 and Run("a").weights("latest").env_step == 20
    whole = train("vdn", Drift, **small("vdn", workers=1))
    assert outcome(resume("a", env=Drift, quiet=True)) == outcome(whole)


def test_a_worker_that_dies_gives_an_error_and_the_run_can_go_on():
    def die(env):
        if env.is_in_training:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(RuntimeError, match=r"worker \d+ died"):
        train("vdn", lambda: Drift(watch=die), out="a", **small("vdn", workers=1, steps=40))
    assert resume("a", env=Drift, quiet=True).finished
