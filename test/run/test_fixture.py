"""A run folder of format 1, which every later version must open. Never write it again."""

import shutil
from pathlib import Path

import pytest
from tianshou.data import Batch

from tianshou_marl import evaluate, load_policy, resume, train
from tianshou_marl.env import make_env
from tianshou_marl.run import Run

pytestmark = pytest.mark.compat

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-v1"
#: The first agent's, as the version that wrote the folder gave them.
UTILITIES = [-0.40745, 0.77224]


def test_it_reads_and_its_agents_are_unchanged():
    run = Run(FIXTURE)
    assert run.finished and run.config["algorithm"] == "qmix" and run.final_return == 1.25
    assert run.weights().agents().hidden_size == 12
    obs, _ = make_env("memory", **run.config["env_kwargs"]).reset(seed=0)
    utilities = load_policy(run)(Batch(obs=Batch([obs]))).logits[0, 0]
    assert utilities.tolist() == pytest.approx(UTILITIES, abs=1e-4)
    assert evaluate(run, episodes=2).env_step == 2400


@pytest.mark.filterwarnings("ignore:The run began with", "error:The environment did not repeat")
def test_it_can_be_extended():
    rows = Run(shutil.copytree(FIXTURE, "a")).rows
    run = resume("a", steps=2420, quiet=True)
    assert run.rows[: len(rows)] == rows and run.rows[-1]["env_step"] == 2420
    assert run.rows[-2]["updates"] == rows[-2]["updates"] + 2


def test_a_new_run_takes_its_mixer_and_says_how_to_keep_its_units():
    settings = {"env_kwargs": Run(FIXTURE).config["env_kwargs"], "mixer": {"encoder": None}, "evaluations": 1}
    with pytest.warns(UserWarning, match=r"fit return_scale, which.*policy.return_normalization"):
        train("qmix", "memory", init_from=FIXTURE, steps=40, envs=4, quiet=True, **settings)
