"""Environments that go wrong. The tests copy this file into their working directory."""

import inspect
import os
import signal
import time
from pathlib import Path

from tianshou_marl.env.tasks import MemoryGame


class Watched(MemoryGame):
    """Calls ``midway`` in the sweep under ./runs, once its own run has been evaluated three times."""

    def reset(self, seed=None, options=None):
        for metrics in Path("runs").glob(f"fragile-{type(self).__name__}-*/*/*/metrics.jsonl"):
            if metrics.read_text().count('"test_return"') >= 3 and not Path("midway.jsonl").exists():
                Path("midway.jsonl").write_text(metrics.read_text())
                self.midway()
        return super().reset(seed, options)


class KilledOnce(Watched):
    def midway(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Slow(Watched):
    """From midway on, this process's steps are slow enough for a test to stop it."""

    delay = 0.0

    def midway(self):
        Slow.delay = 0.2

    def step(self, actions):
        time.sleep(Slow.delay)
        return super().step(actions)


def broken():
    if not Path("mended").exists():
        raise RuntimeError(f"no licence for {os.environ['TIANSHOU_MARL_CORES']} cores")
    return MemoryGame()


def crashing():
    if not Path("mended").exists():
        os._exit(7)
    return MemoryGame()


def telling():
    """Fails before any GPU is needed, and says which process runs the job, for which device."""
    (job,) = (each.frame.f_locals["job"] for each in inspect.stack(0) if each.function == "carry_out")
    raise RuntimeError(f"worker {os.getpid()} on {job.settings['device']}")
