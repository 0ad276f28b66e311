"""Callbacks see the same run on any number of cores, and all that they do survives a resume."""

import random
from collections import deque
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from test.run.teams import Drift, contents, outcome, small
from test.run.test_own_env import SavedSchool
from test.run.test_train import run_config
from test.tiers import thorough
from tianshou_marl import evaluate, resume, train
from tianshou_marl.cli import main
from tianshou_marl.errors import RefusalError
from tianshou_marl.trainer import Callback
from tianshou_marl.trainer._state import RunState
from tianshou_marl.trainer.callbacks import build_callbacks

pytestmark = pytest.mark.filterwarnings("error:The environment did not repeat", "ignore:.*loses when")


class Wages(Drift):
    """Episodes last 2 and 4 steps in turn. Each step pays one agent ``wage``, and the other -3."""

    def __init__(self, wage=1.0):
        super().__init__()
        self.wage, self.episodes = wage, 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        self.paid, self.last = self.wage, 2 if self.episodes % 2 else 4
        return super().reset(seed, options)

    def step(self, actions):
        self.step_number += 1
        agents, over = self.agents, self.step_number == self.last
        self.agents = [] if over else agents
        ended, cut, infos = (dict.fromkeys(agents, value) for value in (over, False, {}))
        return self._observe(), {"left": self.paid, "right": -3.0}, ended, cut, infos


class Pause(Callback):
    required = False

    def __init__(self, step):
        self.step = step

    def on_round(self, run, result):
        if run.step == self.step:
            run.pause()

    def state_dict(self):
        return {}


def calling(hook, function):
    return type("Calling", (Callback,), {hook: lambda self, run, *more: function(run, *more)})()


def test_each_agent_has_its_own_return_in_the_log_and_in_an_evaluation(capsys):
    run = train("vdn", Wages, out="a", **small("vdn", steps=40, evaluations=1, test_episodes=4))
    for row in run.evaluations:  # Each of two environments plays one episode of each length.
        assert (row["test_agent_return/left"], row["test_agent_return/right"]) == (3, -9)
    result = evaluate(run, env=Wages, env_kwargs={"wage": 2}, episodes=3)
    assert result.agent_returns == pytest.approx({"left": 2 * 8 / 3, "right": -3 * 8 / 3})
    assert main(["eval", "a", "--env", f"{__name__}:Wages", "--env_kwargs.wage", "5", "--episodes", "4"]) == 0
    assert "each agent's own return: left 15, right -9" in capsys.readouterr().out


def test_the_hooks_come_in_order_and_what_they_log_lands_in_the_right_rows():
    calls = []

    class Watch(Callback):
        def on_start(self, run):
            calls.append("start")
            run.envs.set("wage", 13.0)

        def on_round(self, run, result):
            calls.append((run.step, run.updates, len(result.metrics)))
            assert (result.returns == 10 * result.lengths).all() and len(result.returns)
            run.log("stored", len(run.buffer))
            run.log("stored", 0)

        def on_evaluation(self, run, row):
            calls.append(run.step)
            assert run.rows[-1] == row and run.folder.name == "a"
            run.log("wage", run.envs.get("wage")[1])

    settings = small("vdn", steps=40, evaluations=1, warmup_steps=20, update_per_step=0.1)
    run = train("vdn", Wages, out="a", callbacks=[Watch()], **settings)
    assert calls == ["start", 0, (20, 0, 0), (40, 2, 2), 40]
    assert [row["stored"] for row in run.rows if "updates" in row] == [10, 20]
    # The evaluations' environments keep their own wage.
    assert [(row["wage"], row["test_return"] / row["test_length"]) for row in run.evaluations] == [
        (13, -2)
    ] * 2


class Shifted(SavedSchool):
    """Its ``state_dict`` knows nothing of the two things that `Meddler` changes."""

    bonus = shift = 0.0

    def push(self, by):
        self.shift += by + random.random()
        return self.shift

    def step(self, actions):
        views, rewards, *rest = super().step(actions)
        return views, {agent: each + self.bonus + self.shift for agent, each in rewards.items()}, *rest


class Unsaved(Shifted):
    state_dict = load_state_dict = property()


class Meddler(Callback):
    """Keeps every kind of state, draws from every generator, and changes all that a callback may."""

    def __init__(self):
        self.recent, self.rng = deque(maxlen=3), np.random.default_rng(0)

    def on_start(self, run):
        self.net = torch.nn.Linear(1, 1)
        self.optimizer = torch.optim.Adam(self.net.parameters(), 0.1)
        run.envs.call("push", 1)

    def on_round(self, run, result):
        self.recent.extend(result.returns)
        self.optimizer.zero_grad()
        self.net(torch.randn(1)).square().sum().backward()
        self.optimizer.step()
        run.envs.set("bonus", sum(self.recent) / 100 + self.net.bias.item() + self.rng.random())
        run.log("lessons", sum(run.envs.get("lessons")) + random.random() + len(run.rows))

    def on_evaluation(self, run, row):
        run.log("shift", sum(run.envs.call("push", by=row["test_return"] / 100)))
        run.policy.discount_factor *= 0.9
        run.policy.optim.param_groups[0]["lr"] /= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "more", "cores"),
    [
        ("vdn", Shifted, {"lag": 1}, 2),
        ("vdn", Unsaved, {"lag": 0}, 1),
        ("vdn", Unsaved, {"rebuild_envs": True}, 1),
        pytest.param("mappo", Shifted, {"lag": 2, "workers": 1}, 2, marks=thorough),
    ],
    ids=["saved", "replayed", "rebuilt", "workers"],
)
def test_all_that_a_callback_does_survives_resume_and_other_cores(algorithm, env, more, cores):
    settings = small(algorithm, lr_end_factor=1, restart_steps=100, **more)
    whole = train(algorithm, env, callbacks=[Meddler()], **settings)
    assert not train(
        algorithm, env, out="a", callbacks=[Meddler(), Pause(160)], cores=cores, **settings
    ).finished
    run = resume("a", env=env, callbacks=[Meddler()], cores=1, quiet=True)
    assert outcome(run) == outcome(whole)
    assert run.rows[-2]["lr"] == run.config["lr"] / 8


@pytest.mark.slow
def test_a_change_outlives_the_environments_that_are_rebuilt():
    def on_round(run, result):
        if run.step == 20:
            run.envs.set("wage", 3.0)

    settings = small("vdn", rebuild_envs=True, evaluations=1)
    run = train("vdn", Wages, callbacks=[calling("on_round", on_round)], **settings)
    assert run.rows[1]["train_return"] < 0 and {row["train_return"] for row in run.rows[4:-1]} == {0}


class StopAt100(Callback):
    def on_round(self, run, result):
        if run.step == 100:
            run.stop()


@pytest.mark.slow
def test_a_stopped_run_is_evaluated_and_finished_and_can_be_mended_and_extended():
    run = train("vdn", "memory", out="a", callbacks=[f"{__name__}:StopAt100"], **small("vdn"))
    assert run.finished and [row["env_step"] for row in run.evaluations] == [0, 80, 100]
    before, files = outcome(run), contents(run.path)
    assert contents(resume("a", quiet=True).path) == files
    (run.path / "metrics.jsonl").unlink()
    assert outcome(resume("a", quiet=True)) == before
    assert outcome(resume("a", steps=240, quiet=True)) == before
    with pytest.raises(RefusalError, match="uses the callback StopAt100"):
        resume("a", steps=260)
    with pytest.raises(RefusalError, match="uses the callback StopAt100"):
        train(config="a/config.yaml")
    assert main(["resume", "a", "--steps", "260", "--callbacks", f"{__name__}:StopAt100", "--quiet"]) == 0
    assert run.rows[-1]["env_step"] == 260


class Scripted(Wages):
    """One-episode evaluations earn these in turn."""

    def reset(self, seed=None, options=None):
        result = super().reset(seed, options)
        self.paid, self.last = 3 + [0, 2, 1, 3, 3, 2, 9][(self.episodes - 1) % 7], 1
        return result


@pytest.mark.parametrize(
    ("flags", "returns"),
    [("--patience 2", [0, 2, 1, 3, 3, 2]), ("--target_return 3 --cores 2", [0, 2, 1, 3])],
)
def test_early_stopping(flags, returns, capsys):
    sizes = "--steps 120 --evaluations 6 --envs 2 --step_per_collect 20 --test_episodes 1 --episode_steps 1"
    assert main(f"train vdn {__name__}:Scripted --out a --warmup_steps 110 {sizes} {flags}".split()) == 0
    assert f"finished early, at step {20 * (len(returns) - 1)}:" in capsys.readouterr().out
    assert [row["test_return"] for row in resume("a", quiet=True).evaluations] == returns


@pytest.fixture(scope="module")
def config():
    return run_config("vdn", Wages, **small("vdn"))


class Holder(Callback):
    def __init__(self, thing):
        self.thing = thing


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (Callback(), "must be a list"),
        ([print], "subclass of Callback"),
        ([Holder], "from its name alone"),
        ([Holder(object())], r"Holder\.thing holds a object"),
        ([calling("on_start", lambda run: run.envs.set("wages", 1))], "no attribute 'wages'"),
        ([calling("on_start", lambda run: run.envs.set("wage", print))], "checkpoint cannot hold"),
        ([calling("on_start", lambda run: run.stop())], "neither log nor stop"),
        ([calling("on_round", lambda run, _: run.log("test_return", 1))], "run's own names"),
        ([calling("on_round", lambda run, _: run.log("loss", 1))], "run's own names"),
        ([calling("on_evaluation", lambda run, _: run.log("test_return", 1))], "run's own names"),
        ([calling("on_evaluation", lambda run, _: run.log("a", [1, 2]))], "one number"),
        (
            [calling("on_evaluation", lambda run, _: setattr(run.policy.model, "hidden_size", 1))],
            "register_buffer",
        ),
    ],
)
def test_refusals(callbacks, message, config):
    with pytest.raises(RefusalError, match=message), ExitStack() as cleanup:
        training = RunState(config, cleanup, 0.0, build_callbacks(callbacks))
        training.begin_episodes()
        training.start_evaluation()
        training.finish_evaluation()
        for _ in range(3):
            training.advance()


@pytest.mark.slow
def test_a_batched_simulator_is_changed_as_one_environment():
    pytest.importorskip("vmas")

    class Heavier(Callback):
        def on_evaluation(self, run, row):
            run.envs.set("scenario.shaping_factor", 10 * run.step)

    settings = small("vdn", env_kwargs={"max_steps": 7})
    whole = train("vdn", "vmas:balance", callbacks=[Heavier()], **settings)
    assert outcome(whole) != outcome(train("vdn", "vmas:balance", **settings))
    train("vdn", "vmas:balance", out="a", callbacks=[Heavier(), Pause(100)], **settings)
    assert outcome(resume("a", callbacks=[Heavier()], quiet=True)) == outcome(whole)
