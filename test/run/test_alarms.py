import warnings

import numpy as np
import pytest

from test.run.teams import small
from test.teams import Episode, Script
from tianshou_marl import train
from tianshou_marl.policy import VDNPolicy
from tianshou_marl.trainer import TrainingWarning
from tianshou_marl.trainer.monitor._warnings import collapse, impossible_q


def alarms(algorithm, env, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert train(algorithm, env, **small(algorithm, **settings)).finished
    return [str(each.message) for each in caught if each.category is TrainingWarning]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "cost", "complaint"),
    [("vdn", 0.0, "No reward has been seen"), ("ippo", -0.1, "has earned -0.3,")],
)
def test_returns_that_never_vary_warn_once(algorithm, cost, complaint):
    (message,) = alarms(algorithm, lambda: Script(Episode([cost] * 3)), steps=400, evaluations=4)
    assert complaint in message and "step 200" in message and "eps_steps" in message


def test_a_rare_reward_is_enough_for_silence():
    assert (
        alarms("vdn", lambda: Script(*[Episode([0.0] * 3)] * 20, Episode([1.0])), restart_steps=10**6) == []
    )


class Inflated(VDNPolicy):
    def bootstrap(self, nets, steps, act):
        return super().bootstrap(nets, steps, act) + 500


def test_targets_that_run_away_warn_once():
    (message,) = alarms(Inflated, "memory", lr=0.3, update_per_step=0.3)
    assert "the stored rewards allow only" in message and "discount_factor" in message


@pytest.mark.parametrize(("q", "is_impossible"), [(-11.5, True), (-10.5, False), (20.5, False), (21.5, True)])
def test_the_bounds_on_q(q, is_impossible):
    assert bool(impossible_q(q, np.array([-1, 0.5, 2]), 0.9)) == is_impossible
    assert impossible_q(q, np.array([-1, 0.5, 2]), 1) is None


@pytest.mark.parametrize(
    ("returns", "deviation", "has_collapsed"),
    [
        ([0, 10, 10, 10, 4, 4, 4], 1, True),
        ([0, 10, 10, 10, 6, 6, 6], 1, False),
        ([0, 10, 10, 10, 10, 10, 0], 1, False),
        ([0, 10, 10, 10, 4, 4, 4], 20, False),
        ([0, -1, -1, -1, -9, -9, -9], 1, False),
    ],
    ids=["most of the gain", "less than half", "one bad evaluation", "within the noise", "nothing gained"],
)
def test_what_counts_as_a_collapse(returns, deviation, has_collapsed):
    rows = [{"test_return": each, "test_return_std": deviation, "test_episodes": 25} for each in returns]
    assert ("from 10 to 4" in (collapse(rows) or "")) == has_collapsed == bool(collapse(rows))


def test_a_run_that_collapses_says_so():
    made = iter(range(10**6))

    def souring():  # With rebuild_envs, every evaluation makes its environment anew.
        return Script(Episode([float(5 < next(made) < 10)]), Episode([0.5]))

    settings = {"evaluations": 12, "test_episodes": 1, "restart_steps": 10**6, "envs": 1, "steps": 240}
    messages = alarms("vdn", souring, rebuild_envs=True, **settings)
    assert sum("The return has fallen" in each for each in messages) == 1


@pytest.mark.parametrize(("self_play", "count"), [(True, 0), (False, 1)])
def test_self_play_with_simultaneous_moves_may_lose_ground_to_fixed_opponents(self_play, count, monkeypatch):
    monkeypatch.setattr("tianshou_marl.trainer._loop.collapse", lambda *_: "The return has fallen")
    game = {"self_play": True} if self_play else {"teams": {"a": "agent_0", "b": "agent_1"}}
    assert sum("has fallen" in each for each in alarms("ippo", "rock-paper-scissors", **game)) == count


def test_losing_what_the_starting_weights_earned_is_a_collapse():
    rows = [{"test_return": each, "test_return_std": 1, "test_episodes": 25} for each in [10] + [4] * 6]
    assert "from 10 to 4" in collapse(rows, began_trained=True)
