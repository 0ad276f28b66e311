"""With train's defaults, the units of the reward do not matter, and its sign still does."""

import pytest

from test.learning.units import Exit, Naming
from test.teams import Q_CRITICS
from test.tiers import represented
from tianshou_marl import load_policy, train
from tianshou_marl.config._components import ALGORITHMS
from tianshou_marl.env import TeamEnv

pytestmark = pytest.mark.filterwarnings("error::tianshou_marl.trainer.TrainingWarning")
# The critics of actions take many more updates. test_critics.py has them, with smaller networks.
QUICK = [name for name in ALGORITHMS if name not in Q_CRITICS]


def trained(algorithm, task, folder, steps, **units):
    return train(
        algorithm,
        task,
        out=folder,
        steps=steps,
        env_kwargs=units,
        evaluations=1,
        test_episodes=20,
        quiet=True,
    )


def score(algorithm, task, folder, **units):
    steps = 10_000 if algorithm == "qtran" else 6000  # It is the slowest to learn, in any units.
    return task(**units).score(trained(algorithm, task, folder, steps, **units).final_return)


TRUNCATED = Naming, {}, {"factor": 1e-6, "offset": -30}
TERMINATED = Naming, {"terminates": True}, {"terminates": True, "factor": 1e6, "offset": 100}
ENDED_BY_CHOICE = Exit, {}, {"factor": 1e6}
# How an episode ends is the learner's business, so one algorithm for each kind of return covers it.
CASES = [(name, *TRUNCATED) for name in QUICK] + [
    (name, *case) for name in ("dqn", "qmix", "iac", "mappo") for case in (TERMINATED, ENDED_BY_CHOICE)
]


@pytest.mark.parametrize(
    ("algorithm", "task", "usual", "other"),
    represented(CASES, ("qmix", *TRUNCATED), ("mappo", *TERMINATED), ("dqn", *ENDED_BY_CHOICE)),
)
def test_the_first_updates_are_the_same_in_any_units(algorithm, task, usual, other, tmp_path):
    first, second = (
        [row["loss"] for row in trained(algorithm, task, tmp_path / name, 200, **units).rows if "loss" in row]
        for name, units in (("usual", usual), ("other", other))
    )
    assert first and second == pytest.approx(first, rel=2e-3, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", represented(QUICK, "dqn"))
def test_a_step_cost_teaches_ending_early(algorithm, tmp_path):
    assert score(algorithm, Exit, tmp_path, factor=1e-6) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", represented(["qmix", "mappo"], "mappo"))
def test_a_pay_for_each_step_teaches_staying(algorithm, tmp_path):
    assert score(algorithm, Exit, tmp_path, pay=1) == 10


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", represented(["vdn", "qmix", "mappo"], "qmix"))
@pytest.mark.parametrize("units", represented([{"offset": -3}, {"length": 1, "factor": 1e6}], {"offset": -3}))
def test_the_colours_are_learned(algorithm, units, tmp_path):
    assert score(algorithm, Naming, tmp_path, **units) > 0.95


@pytest.mark.slow
def test_joint_q_is_in_the_rewards_own_units(tmp_path):
    run = trained("vdn", Naming, tmp_path, 6000, length=1, terminates=True, factor=10, offset=50)
    env = TeamEnv(Naming(length=1))
    obs, _ = env.reset(seed=0)
    right = obs["obs"].argmax(-1)
    q = load_policy(run, weights="latest").joint_q(obs, [right, (right + 1) % 3])
    assert q.tolist() == pytest.approx([510, 500], abs=1)
