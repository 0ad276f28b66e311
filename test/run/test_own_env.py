"""The user's environment is measured, kept for the whole run, and brought back by resume."""

import os
import signal
from collections import deque
from functools import partial

import numpy as np
import pytest
import torch

from test.run.teams import Drift, outcome, small
from test.run.test_train import run_config
from tianshou_marl import evaluate, resume, train
from tianshou_marl.trainer._journal import packed, unpacked

pytestmark = pytest.mark.filterwarnings("error:The environment did not repeat")


class School(Drift):
    """Pays more for every step that it has ever taken. ``log`` gets each call, with the copy."""

    def __init__(self, log=None, stop_at=None):
        super().__init__()
        self.log, self.stop_at, self.lessons = [] if log is None else log, stop_at, 0

    def reset(self, seed=None, options=None):
        self.log.append((self, "reset" if seed is None else "seeded reset"))
        return super().reset(seed, options)

    def step(self, actions):
        self.log.append((self, "step"))
        self.lessons += 1
        if self.is_in_training and self.lessons == self.stop_at:
            os.kill(os.getpid(), signal.SIGINT)
        views, rewards, *rest = super().step(actions)
        return views, {agent: each + self.lessons / 100 for agent, each in rewards.items()}, *rest


class SavedSchool(School):
    def state_dict(self):
        return {"lessons": np.int64(self.lessons), "position": np.array(self.position)}

    def load_state_dict(self, state):
        self.lessons, self.position = int(state["lessons"]), float(state["position"])


def calls_by_copy(log):
    return [[call for env, call in log if env is copy] for copy in dict.fromkeys(env for env, _ in log)]


@pytest.mark.compat
def test_no_copy_is_rebuilt_or_reset_twice_in_a_row_and_each_begins_with_a_seed():
    log, settings = [], small("vdn", test_episodes=3)
    del settings["episode_steps"]
    train("vdn", partial(School, log), **settings)
    measured, *played = copies = calls_by_copy(log)
    assert len(played) == 4 and len(measured) - measured.count("step") == 10
    assert [calls.count("step") for calls in played].count(120) == 2
    for calls in copies:
        assert calls[0] == "seeded reset" and "reset seeded" not in " ".join(calls)
        assert "reset reset" not in " ".join(calls)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "repeated"), [(School, 90), (SavedSchool, 40)])
def test_resume_brings_a_curriculum_back_in_training_and_evaluation(env, repeated):
    """Its own state_dict is taken after 50 steps, which are ten of the longest episodes."""
    whole, log = train("qmix", env, **small("qmix")), []
    with pytest.raises(KeyboardInterrupt):
        train("qmix", partial(env, stop_at=85), out="a", **small("qmix"))
    assert outcome(resume("a", env=partial(env, log), quiet=True)) == outcome(whole)
    in_training = [copy for copy, call in log if call == "step" and copy.is_in_training]
    assert len(in_training) == 2 * (repeated + 30) and in_training[-1].lessons == 120


def test_a_state_that_no_checkpoint_can_hold_is_done_without():
    class Opaque(SavedSchool):
        def state_dict(self):
            return {"rng": self.rng}

    with pytest.warns(UserWarning, match="holds a Generator"):
        assert outcome(train("vdn", Opaque, **small("vdn"))) == outcome(train("vdn", School, **small("vdn")))


def test_a_state_survives_a_checkpoint_with_its_types():
    state = {
        1: deque([0.5], 3),
        (2, "a"): {4},
        "mt": np.random.RandomState(0).get_state(),
        "x": np.float32(2),
    }
    torch.save(packed({**state, "none": np.zeros((0, 2)), "huge": 2**100}), "state.pt")
    back = unpacked(torch.load("state.pt", weights_only=True))
    assert back.pop("none").shape == (0, 2) and back.pop("huge") == 2**100 and repr(back) == repr(state)


def test_only_a_named_benchmark_is_rebuilt():
    rebuilt = {
        env: run_config("vdn", env).settings.rebuild_envs
        for env in ("memory", "CartPole-v1", "Foraging-5x5-2p-1f-v3", "test.run.teams:Drift")
    }
    assert list(rebuilt.values()) == [True, True, True, False]


@pytest.mark.parametrize(
    ("length", "measured", "discount"), [(8, 8, 0.9), (90, 90, 0.97), (10**9, None, 0.99)]
)
def test_without_a_time_limit_the_defaults_follow_the_measured_length(length, measured, discount):
    config = run_config("vdn", partial(Drift, length), steps=4000)
    assert (config.settings.episode_steps, config.value("policy.discount_factor")) == (measured, discount)
    assert f"γ is {discount}" in config.remarks[0]


def test_a_stated_length_is_not_measured_and_a_measured_one_is_said(capsys):
    log = []
    assert run_config("vdn", partial(School, log), episode_steps=300).value("policy.discount_factor") == 0.99
    assert not log
    train("vdn", Drift, steps=20)
    assert "random episodes lasted up to 5 steps" in capsys.readouterr().out


def test_evaluate_uses_the_runs_workers():
    def env():
        def note_process(env):
            with open("pids", "a") as file:
                print(os.getpid(), file=file)

        return Drift(watch=note_process)

    def processes(**changes):
        os.remove("pids")
        evaluate(run, env=env, episodes=4, **changes)
        with open("pids") as file:
            return set(map(int, file))

    run = train("vdn", env, **small("vdn", steps=20, evaluations=1, workers=2))
    assert len(processes() - {os.getpid()}) == 2 and processes(workers=0) == {os.getpid()}
