"""``cores`` changes where the work is done, and never the result."""

import multiprocessing
import os
import signal
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from test.run.teams import Drift, Noisy, outcome, small
from test.run.test_own_env import SavedSchool
from test.run.test_train import advanced, run_config
from test.tiers import represented, thorough
from tianshou_marl import resume, train
from tianshou_marl.policy import VDNPolicy
from tianshou_marl.run import Checkpoints
from tianshou_marl.trainer._cores import cores_for
from tianshou_marl.vector import can_fork

pytestmark = pytest.mark.filterwarnings("error:The environment did not repeat")


@pytest.mark.compat
@pytest.mark.parametrize(
    ("algorithm", "env", "more"),
    [
        ("qmix", "memory", {}),
        ("mappo", SavedSchool, {"step_per_collect": 34, "workers": 1}),
        pytest.param("iac", Drift, {}, marks=thorough),
        pytest.param(Noisy, Drift, {"lag": 2}, marks=pytest.mark.slow),
    ],
    ids=["qmix", "mappo", "iac", "own"],
)
def test_two_cores_give_the_rows_and_weights_of_one(algorithm, env, more):
    before = set(multiprocessing.active_children())
    one, two = (train(algorithm, env, **small(algorithm, cores=cores, **more)) for cores in (1, 2))
    assert outcome(one) == outcome(two)
    assert (times := [row["wall_time"] for row in two.rows]) == sorted(times)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.slow
def test_processes_that_cannot_be_forked_give_them_too():
    one, two = (train("qmix", lambda: Drift(), **small("qmix", cores=cores, threads=2)) for cores in (1, 2))
    assert outcome(one) == outcome(two)


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_the_weights_that_act_are_lag_rounds_old_and_epsilon_is_not(lag):
    acted = []

    class Marked(VDNPolicy):
        def learn(self, batch, **options):
            self.model.branches[0].head.bias.data += 1000
            return {"loss": 0.0}

        def act(self, obs, memory=None):
            acted.append((round(self.model.branches[0].head.bias[0].item() / 1000), self.eps))
            return super().act(obs, memory)

    schedule = {"warmup_steps": 0, "update_per_step": 0.05, "eps_steps": 100, "eps_end": 0}
    advanced(Marked, Drift, **small("vdn", steps=100, evaluations=1, lag=lag, **schedule))
    updates, eps = zip(*acted[::10], strict=True)
    assert list(updates) == [max(number - lag, 0) for number in range(5)]
    assert eps == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])


def test_a_lag_so_long_that_nothing_learned_would_ever_act_is_refused():
    assert run_config("vdn", "memory", **small("vdn", steps=100, lag=4)).settings.lag == 4
    with pytest.raises(ValueError, match="lag=5 counts rounds of 20 steps"):
        run_config("vdn", "memory", **small("vdn", steps=100, lag=5))


class Slow(SavedSchool):
    """Its second evaluation lasts until the run is gone, which its training then asks for."""

    def __init__(self, trainer):
        super().__init__()
        self.trainer = trainer

    def step(self, actions):
        if self.is_in_training and self.lessons == 65:
            os.kill(self.trainer, signal.SIGINT)
        if not self.is_in_training and self.lessons > 5 and os.getpid() != self.trainer:
            time.sleep(1000)
        return super().step(actions)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", represented(["qmix", "mappo"], "qmix"))
@pytest.mark.parametrize(("first", "then"), represented([(2, 1), (2, 2), (1, 2)], (2, 1), (1, 2)))
def test_the_learner_does_not_wait_for_an_evaluation_and_resume_may_change_the_cores(algorithm, first, then):
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, partial(Slow, os.getpid()), out="a", **small(algorithm, cores=first))
    state = Checkpoints(Path("a")).read()
    assert len(state["episodes"]["ahead"]) == 1 and state["history"]["env_step"] > 80
    assert (state["history"]["testing"] is not None) == (first == 2)
    run = resume("a", env=SavedSchool, cores=then, quiet=True)
    assert outcome(run) == outcome(train(algorithm, SavedSchool, **small(algorithm)))


@pytest.mark.slow
@pytest.mark.parametrize(("in_training", "name"), [(True, "collecting"), (False, "evaluating")])
def test_a_process_that_dies_is_named_and_the_run_can_go_on(in_training, name):
    def die(env):
        if env.is_in_training == in_training:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(RuntimeError, match=rf"{name} process \d+ died with exit code -9.*cores=1"):
        train("vdn", lambda: Drift(watch=die), out="a", **small("vdn", cores=2))
    assert outcome(resume("a", env=Drift, quiet=True)) == outcome(train("vdn", Drift, **small("vdn")))


@pytest.mark.slow
def test_a_process_that_gives_no_sign_of_life_is_reported(monkeypatch, recwarn):
    def freeze(env):
        if env.is_in_training and not Path("pid").exists():
            Path("pid").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)

    def show(message, *_, **__):
        if "no sign of life in its collect_round()" in str(message) and Path("pid").exists():
            os.kill(int(Path("pid").read_text()), signal.SIGCONT)

    monkeypatch.setenv("TIANSHOU_MARL_HANG_SECONDS", "0.2")
    monkeypatch.setattr("warnings.showwarning", show)
    assert train("vdn", lambda: Drift(watch=freeze), **small("vdn", cores=2, steps=40)).finished


def test_a_daemon_which_may_start_no_process_does_the_work_itself(trained):
    settings = {"out": "a", **small("vdn", cores=2, steps=40)}
    process = multiprocessing.get_context("fork").Process(
        target=train, args=("vdn", "memory"), kwargs=settings, daemon=True
    )
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "cores", "lag"),
    [
        ("qmix", "memory", {}, 8, 1),
        ("mappo", "memory", {"cores": 12}, 12, 1),
        ("iac", "memory", {}, 8, 0),
        ("qmix", "memory", {"preset": "pymarl"}, 8, 0),
        ("qmix", "memory", {"steps": 1000}, 1, 1),
        ("qmix", Drift, {}, 1, 1),
        (Noisy, "memory", {}, 1, 0),
    ],
)
def test_the_defaults(algorithm, env, settings, cores, lag, monkeypatch):
    monkeypatch.setenv("TIANSHOU_MARL_CORES", "16")
    config = run_config(algorithm, env, **settings)
    assert (cores_for(config).total, config.settings.lag) == (cores, lag)


@pytest.mark.parametrize(
    ("env", "device", "may_fork"),
    [("vmas:balance", "cpu", True), ("vmas:balance", "cuda", False), ("jaxmarl:smax/3m", "cpu", False)],
)
def test_resume_keeps_a_simulator_on_jax_or_a_gpu_in_one_process(env, device, may_fork, monkeypatch):
    """Unlike a new run, it decides before any environment has loaded them."""
    monkeypatch.setenv("TIANSHOU_MARL_CORES", "4")
    config = run_config("vdn", "memory")
    config.code, config._values["env_kwargs.device"] = replace(config.code, env=env), device
    assert cores_for(config)[:2] == (4, may_fork and can_fork())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "kwargs", "stepping"),
    [
        ("Foraging-5x5-2p-1f-v3", {"max_episode_steps": 3}, 2),
        pytest.param("mpe/simple_spread-v4", {"max_cycles": 3}, 2, marks=thorough),
        pytest.param("rware:rware-tiny-2ag-v2", {"max_steps": 3}, 2, marks=thorough),
        pytest.param("vmas:balance", {"max_steps": 3}, 1, marks=thorough),
    ],
)
def test_benchmarks_give_the_same_when_processes_share_their_steps(env, kwargs, stepping):
    settings = small("qmix", env_kwargs=kwargs, envs=8, steps=320, step_per_collect=40, evaluations=2)
    # Where another test has loaded JAX, nothing is forked.
    assert cores_for(run_config("qmix", env, cores=2, **settings)).stepping == (stepping if can_fork() else 1)
    one, two = (train("qmix", env, cores=cores, **settings) for cores in (1, 2))
    assert outcome(one) == outcome(two)
