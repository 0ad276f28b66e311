"""The off-policy actor-critics on tasks with known answers, by `train`'s defaults with smaller networks."""

import pytest

from test.learning.units import Exit
from test.tiers import represented
from tianshou_marl import train

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::tianshou_marl.trainer.TrainingWarning")]


def earned(algorithm, task, folder, updates=200, **settings):
    sizes = {"model": {"hidden_size": 32}, "critic": {"hidden_size": 64, "memory_size": 16}, "batch_size": 64}
    brief = {"steps": 8 * updates, "lr": 5e-3, "evaluations": 1, "test_episodes": 100, "quiet": True}
    return train(algorithm, task, out=folder, **sizes | brief | settings).final_return


@pytest.mark.parametrize("algorithm", represented(["masac", "matd3"], "matd3"))
def test_dials_find_their_targets_within_unequal_bounds(algorithm, tmp_path):
    assert earned(algorithm, "quadratic", tmp_path) > 0.95  # Without looking, the most is 0.58.


@pytest.mark.parametrize("algorithm", ["maddpg", "facmac"])
def test_switches_and_a_dial(algorithm, tmp_path):
    assert earned(algorithm, "switch-dial", tmp_path) > 0.95  # A switch that is wrong for one cue costs 0.17.


def test_a_dial_is_set_from_memory(tmp_path):
    assert earned("masac", "recall-dial", tmp_path) > 0.95  # Without memory, the most is 0.79.


@pytest.mark.parametrize(("pay", "length"), represented([(-1, 1), (1, 10)], (-1, 1)))
def test_entropy_does_not_outweigh_a_tiny_pay_for_each_step(pay, length, tmp_path):
    units = {"factor": 1e-6, "pay": pay}
    found = earned("masac", Exit, tmp_path, env_kwargs=units, model={"hidden_size": 32, "core": "mlp"})
    assert Exit(**units).score(found) == pytest.approx(length)
