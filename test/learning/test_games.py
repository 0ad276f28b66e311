"""Tasks with known answers, which tell the algorithms apart. Default networks, on every seed."""

import itertools

import numpy as np
import pytest
import torch

from test.teams import ACTOR_CRITICS, ALGORITHMS
from test.tiers import on_seeds, thorough
from tianshou_marl.data import TeamCollector, TeamReplayBuffer, TeamVectorEnv
from tianshou_marl.env import make_env
from tianshou_marl.env.tasks import NON_MONOTONIC_PAYOFF
from tianshou_marl.net import AgentNet

pytestmark = pytest.mark.slow
five_seeds = on_seeds(5)


def collector(policy, task, seed, size=None):
    envs = TeamVectorEnv([lambda: make_env(task)] * 20, workers=0)
    envs.seed(100 * seed)
    result = TeamCollector(
        policy, envs, size and TeamReplayBuffer(size, 20, seed=seed), exploration_noise=True
    )
    result.reset()
    return result


def trained_on_uniform_play(name, task, seed, updates, core="gru", steps=4000, **options):
    torch.manual_seed(seed)
    spec = make_env(task).team_spec
    policy = ALGORITHMS[name](spec, model=AgentNet(spec, core=core), **options)
    policy.set_eps(1)
    uniform = collector(policy, task, seed, steps)
    uniform.collect(n_step=steps)
    for _ in range(updates):
        policy.update(sample_size=64, buffer=uniform.buffer)
    return policy


def settling(updates):
    return {"lr_scheduler": lambda optim: torch.optim.lr_scheduler.LinearLR(optim, 1, 0.02, updates)}


def greedy_return(policy, task, episodes=20):
    with policy.greedy():
        return collector(policy, task, seed=99).collect(n_episode=episodes).returns.mean()


def table(policy, obs, state=None):
    counts = policy.spec.action_counts
    return policy.joint_q(obs, list(itertools.product(*map(range, counts))), state).reshape(counts).numpy()


@five_seeds
@pytest.mark.parametrize(
    ("name", "earns", "start", "risky"),
    [
        ("qmix", 8, [[6.93, 6.93], [7.92, 7.92]], [[0, 1], [1, 8]]),
        ("vdn", 7, [[6.93, 6.93], [6.435, 6.435]], [[-1.5, 2.5], [2.5, 6.5]]),
    ],
)
def test_two_step_game(name, earns, start, risky, seed):
    policy = trained_on_uniform_play(
        name, "two-step", seed, 400, steps=10_000, target_update_freq=25, lr=5e-3, **settling(400)
    )
    assert greedy_return(policy, "two-step") == earns
    env = make_env("two-step")
    for first_action, second_table in enumerate([np.full((2, 2), 7), risky]):
        obs = env.reset()[0]
        memory = policy.act({key: np.asarray(value)[None] for key, value in obs.items()})[1]
        np.testing.assert_allclose(table(policy, obs), start, atol=0.4)
        np.testing.assert_allclose(
            table(policy, env.step([first_action, 0])[0], memory), second_table, atol=0.4
        )


@five_seeds
@pytest.mark.parametrize(("core", "solved"), [("gru", True), ("mlp", False)])
def test_memory_game_needs_memory(core, solved, seed):
    policy = trained_on_uniform_play("vdn", "memory", seed, 120, core, td_lambda=0.8, lr=5e-3, tau=0.1)
    earned = greedy_return(policy, "memory", 200)
    assert earned == 2 if solved else earned < 0.9  # chance earns 2/3


@five_seeds
@pytest.mark.parametrize(
    ("name", "updates"),
    [
        ("qtran", 700),
        pytest.param("qtran-alt", 400, marks=thorough),
        ("wqmix", 300),
        pytest.param("wqmix-central", 300, marks=thorough),
        ("qplex", 400),
        pytest.param("vdn", 150, marks=thorough),
    ],
)
def test_non_monotonic_game(name, updates, seed):
    # At a constant rate, all of Q* swings up and down by more than the tolerance.
    options = settling(updates) if name.startswith("wqmix") else {}
    policy = trained_on_uniform_play(name, "matrix", seed, updates, **options)
    assert greedy_return(policy, "matrix") == (0 if name == "vdn" else 8)
    obs = make_env("matrix").reset()[0]
    if name.startswith("qtran"):
        np.testing.assert_allclose(table(policy, obs), NON_MONOTONIC_PAYOFF, atol=1)
    if name.startswith("wqmix"):
        assert policy.q_star(obs, [[0, 0], [0, 1], [1, 1]]).tolist() == pytest.approx([8, -12, 0], abs=1)


@five_seeds
def test_qtran_with_the_exact_value_solves_the_non_monotonic_game(seed):
    policy = trained_on_uniform_play("qtran", "matrix", seed, 400, exact_value=True)
    assert greedy_return(policy, "matrix") == 8


@five_seeds
def test_qmix_misses_the_best_of_the_harder_game(seed):
    assert greedy_return(trained_on_uniform_play("qmix", "matrix-hard", seed, 300), "matrix-hard") < 8


@on_seeds(3)
@pytest.mark.parametrize("name", ACTOR_CRITICS)
def test_actor_critics_solve_the_memory_game_from_rollouts_that_begin_mid_episode(name, seed):
    torch.manual_seed(seed)
    # Nothing clips IAC's steps, so large ones fix it on one answer before it has learned to remember.
    lr, updates, passes = (6e-4, 160, 1) if name == "iac" else (2e-3, 60, 2)
    policy = ALGORITHMS[name](make_env("memory").team_spec, lr=lr)
    rollouts = collector(policy, "memory", seed, 240)
    for _ in range(updates):
        rollouts.collect(n_step=240)
        policy.update(0, rollouts.buffer, repeat=passes)
        rollouts.reset_buffer(keep_statistics=True)
    assert greedy_return(policy, "memory", 200) == 2
