"""Every example runs, briefly."""

import importlib
import math
from pathlib import Path

import pytest

from test.run.test_extending import EXAMPLES
from test.tiers import represented

LOGGED = {"steps": 1, "logdir": "log"}
BRIEFLY = [
    ("actor_critic", {"algorithm": "iac", **LOGGED}),
    ("actor_critic", {"algorithm": "ippo", **LOGGED}),
    ("actor_critic", {"algorithm": "mappo", **LOGGED}),
    ("foraging", LOGGED),
    ("masac", {"env": "quadratic", **LOGGED}),
    ("spread", {"algorithm": "qmix", **LOGGED}),
    ("spread", {"algorithm": "vdn", **LOGGED}),
    *(("predator_prey", {"algorithm": name, "steps": 128}) for name in ("dqn", "qtran", "wqmix", "qplex")),
]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: importlib.import_module(f"examples.{name}")


def test_no_example_is_left_out():
    tested = {name for name, _ in BRIEFLY} | {"cartpole", "own_mixer", "payoff_tables", "spread_tianshou2"}
    tested.add("tic_tac_toe")  # in test_tutorial.py
    tested.update(EXAMPLES)  # in run/test_extending.py
    tested.update(("simple_tag", "tic_tac_toe_self_play"))  # in games/test_examples.py
    assert {path.stem for path in (Path(__file__).parents[1] / "examples").glob("*.py")} == tested


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments"), represented(BRIEFLY, *dict(BRIEFLY).items()))
def test_it_trains(example, monkeypatch, name, arguments):
    monkeypatch.setattr(example(name), "TEST_EPISODES", 2)
    result = example(name).main(**arguments)
    assert result["train_step"] > 0
    assert math.isfinite(result["best_reward"])


@pytest.mark.slow
def test_tianshou_2s_own_trainer(example):
    assert example("spread_tianshou2").main(steps=1).train_step == 1200


def test_cartpole(example):
    assert example("cartpole").main(steps=128)["train_step"] == 128


def test_payoff_tables(example, capsys):
    earned = example("payoff_tables").main(updates=2)
    printed = capsys.readouterr().out
    assert all(name in printed for name in earned)
    assert "8.0 -12.0 -12.0" in printed


@pytest.mark.slow
def test_a_mixer_of_ones_own_finds_the_best_game(example, capsys):
    example("own_mixer").main()
    assert "risky game" in capsys.readouterr().out


@pytest.mark.thorough
@pytest.mark.slow
def test_dqn_solves_cartpole(example):
    assert example("cartpole").main()["best_reward"] >= 475
