"""Rewards that should not be added up, and the scale of named benchmarks."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from test.env.test_agents import Still
from test.env.worlds import Scripted, box
from test.tiers import represented
from tianshou_marl import evaluate, train
from tianshou_marl._storage import read_yaml, to_yaml
from tianshou_marl.env.tasks import TASKS
from tianshou_marl.net import reference_path
from tianshou_marl.testing import check_env

BRIEF = {"steps": 60, "envs": 2, "evaluations": 1, "test_episodes": 2, "quiet": True}
X, Y = np.random.default_rng(0).normal(size=(2, 40))
HIT, ONES = 1.0 * (X > 0.5), np.ones(40)


def paying(*columns):
    agents = [f"unit_{i}" for i in range(len(columns))]
    script = [{"rewards": dict(zip(agents, row, strict=True))} for row in zip(*columns, strict=True)]
    return Scripted({}, *script[:-1], {**script[-1], "truncated": agents}, agents=agents)


def kinds(env, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [finding.kind for finding in check_env(env, **options)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ((X, -X), ["sides"]),
        ((HIT, HIT, -HIT), ["sides"]),
        ((10 * HIT, -10 * HIT - np.abs(Y)), ["sides"]),
        ((X, Y, -X - Y), ["sides"]),
        ((HIT - 0.1, -HIT - 0.1), ["sides"]),
        ((HIT + 5, HIT + 5, 5 - HIT), ["sides"]),
        ((X, X, X), ["shared-reward"]),
        ((20 * HIT, 20 * HIT), ["shared-reward"]),
        ((X, Y), []),
        ((ONES, ONES), []),
        ((HIT / 2, HIT / 2), []),
        ((HIT, 1 - HIT), []),
        ((HIT, -ONES), []),
        ((HIT - 0.1, (Y > 0.5) - 0.1), []),
        ((1.1 * HIT - 0.1, 1 - 1.1 * HIT), []),
    ],
    ids=[
        *("zero sum", "two against one", "tag", "free for all", "a step cost for both", "a wage for all"),
        *("copies", "sparse copies", "each their own", "a constant", "halves", "one prize"),
        *("one bears the cost", "own prizes with a step cost", "turns with a step cost"),
    ],
)
def test_what_the_rewards_show(columns, expected):
    assert kinds(paying(*columns), episodes=1) == expected


def test_the_dead_need_not_be_paid_alike():
    script = [{"rewards": {"b": x, "c": x}} for x in X]
    raw = Scripted({}, {"terminated": "a"}, *script, {"truncated": "bc"}, agents="abc")
    assert kinds(raw, episodes=1) == ["shared-reward"]


def test_an_explicit_choice_is_not_questioned():
    assert kinds(paying(X, -X), team_reward="mean") == ["sides"]
    assert kinds(paying(X, -X), learners="unit") == kinds(paying(X, -X), team_reward=min) == []
    assert kinds(paying(X, X), team_reward="sum") == kinds(paying(X, X), team_reward="mean") == []


def one_number_for_the_team():
    pairs = spaces.Tuple([box(1)] * 2), spaces.Tuple([spaces.Discrete(2)] * 2)
    return gym.wrappers.TimeLimit(Still(*pairs, script=[(x, False, False, {}) for x in X]), 40)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        *((name, []) for name in TASKS if name != "rock-paper-scissors"),
        (one_number_for_the_team, []),
        ("mpe/simple_spread-v4", []),
        ("mpe/simple_speaker_listener-v4", []),
        ("mpe/simple_tag-v4", ["sides"]),
        ("mpe/simple_adversary-v3", ["sides"]),
        pytest.param("classic/tictactoe-v3", ["sides"], marks=pytest.mark.slow),
    ],
)
def test_real_games(env, expected):
    episodes = 2 if env == "predator-prey" else 8
    assert [kind for kind in kinds(env, episodes=episodes) if kind in ("sides", "shared-reward")] == expected


@pytest.mark.parametrize("algorithm", represented(["vdn", "ippo"], "ippo"))
@pytest.mark.parametrize(
    ("env", "env_kwargs", "expected"),
    [
        (partial(paying, X, -X), {}, ["`learners`"]),
        (partial(paying, X, X), {}, ['team_reward="mean"']),
        (partial(paying, X, X), {"team_reward": "sum"}, []),
        (one_number_for_the_team, {}, []),
    ],
)
def test_a_run_warns_once(algorithm, env, env_kwargs, expected, tmp_path):
    with warnings.catch_warnings(record=True) as caught, reference_path():
        warnings.simplefilter("always")
        train(algorithm, env, out=tmp_path / "run", env_kwargs=env_kwargs, **{**BRIEF, "evaluations": 2})
    remedies = ("`learners`", 'team_reward="mean"')
    assert [remedy for each in caught for remedy in remedies if remedy in str(each.message)] == expected


@pytest.mark.slow
def test_a_new_run_records_the_published_scale_and_an_old_one_keeps_its_sum(tmp_path):
    with reference_path():
        run = train("vdn", "vmas:balance", out=tmp_path / "run", env_kwargs={"max_steps": 5}, **BRIEF)
        assert run.config["env_kwargs"] == {"team_reward": "mean", "max_steps": 5}
        mean = evaluate(run.path, episodes=2).mean
        config = run.path / "config.yaml"
        config.write_bytes(to_yaml({**read_yaml(config), "env_kwargs": {"max_steps": 5}}))
        assert evaluate(run.path, episodes=2).mean == pytest.approx(3 * mean, rel=1e-4) and mean != 0
