"""Memory, and the share of a run that goes on evaluation."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box

from test.run.teams import Drift, Narrow, Noisy, small
from test.run.test_train import advanced, run_config
from test.tiers import represented
from tianshou_marl import train
from tianshou_marl.config import _memory
from tianshou_marl.config._components import ALGORITHMS, Components
from tianshou_marl.config._options import Options
from tianshou_marl.errors import TooLargeError


class Watched(Drift):
    def __init__(self, size=10):
        super().__init__()
        self.state_space = Box(0, 1, (size,), np.float32)

    def state(self):
        return np.ones(self.state_space.shape, np.float32)


@pytest.mark.parametrize("algorithm", represented(ALGORITHMS, "wqmix", "masac", "happo"))
def test_a_hollow_policy_needs_what_the_real_one_does(algorithm):
    config = run_config(algorithm, "predator-prey")
    hollow, real = config.build_policy(is_hollow=True), config.build_policy()
    assert all(each.is_meta for each in hollow.parameters())
    assert _memory.memory_needed(config, hollow) == _memory.memory_needed(config, real)


def test_the_buffers_estimate_is_near_its_size():
    training = advanced("qmix", partial(Watched, 500), **small("qmix", buffer_size=1000, steps=40))
    estimate = _memory.memory_needed(training.config, training.policy)["the buffer"] / 2
    assert 0.9 * training.buffer.nbytes < estimate < 1.1 * training.buffer.nbytes


@pytest.mark.parametrize(
    ("algorithm", "settings", "remedy"),
    [
        ("qmix", {"model": {"hidden_size": 10**6}}, "Lower the networks' sizes"),
        ("qmix", {"batch_size": 10**10}, "Lower batch_size"),
        ("mappo", {"step_per_collect": 10**11}, "Lower step_per_collect"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_built(algorithm, settings, remedy, tmp_path):
    with pytest.raises(TooLargeError, match=f"needs about .* GB.*{remedy}"):
        train(algorithm, "memory", out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_run_that_takes_over_half_of_the_memory_says_so(monkeypatch):
    settings = small("qmix", buffer_size=1000, steps=2, evaluations=1)
    monkeypatch.setattr(_memory, "memory_limit", lambda: 12e6)
    with pytest.warns(UserWarning, match="needs about.*buffer_size.*global_state"):
        advanced(
            "qmix", partial(Watched, 1000), **{**settings, "mixer": {"hypernet_size": 2, "embed_size": 2}}
        )


@pytest.mark.parametrize(
    ("algorithm", "settings", "is_stored"),
    [
        *((name, {}, name not in ("dqn", "vdn", "iac", "ippo")) for name in ALGORITHMS),
        ("ippo", {"critic": {"use_state": True}}, True),
        (Noisy, {}, True),
    ],
)
def test_the_state_is_stored_only_if_it_may_be_read(algorithm, settings, is_stored):
    training = advanced(algorithm, Watched, **small(algorithm, steps=40, evaluations=1, **settings))
    assert training.policy.updates > 0 and ("global_state" in training.buffer.obs) == is_stored


def test_a_model_of_the_users_own_may_read_the_state():
    assert Options(Components("vdn", "memory", Narrow)).reads_state({})


@pytest.mark.filterwarnings("error:The replay buffer is cut")
def test_a_buffer_that_is_cut_says_so_and_names_the_state():
    screen = partial(Watched, 50_000)
    assert run_config("vdn", screen).learning.buffer_size == 125_000
    assert run_config("qmix", screen, buffer_size=5).learning.buffer_size == 5
    with pytest.warns(UserWarning, match="cut to 9,997 steps.*global_state"):
        run_config("qmix", screen)


@pytest.mark.slow
@pytest.mark.parametrize("length", [5, 60, 10**9])
def test_default_evaluation_takes_about_a_fifth_of_the_steps(length):
    run = train("vdn", partial(Drift, length), steps=1600, update_per_step=0, quiet=True)
    tested = sum(row["test_episodes"] * row["test_length"] for row in run.evaluations)
    assert 0.14 < tested / (tested + 1600) < 0.22


def test_evaluation_that_is_asked_for_is_played():
    run = train("vdn", "memory", steps=60, evaluations=3, test_episodes=9, quiet=True)
    assert [row["test_episodes"] for row in run.evaluations] == [9] * 4
    assert run_config("vdn", "memory", steps=60, test_share=None).settings.evaluations == 20
