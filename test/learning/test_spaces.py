"""Teams learn from unequal spaces, images, entity sets, and turns with masks.

Run with ``-s`` to see the returns that docs/evidence.md quotes.
"""

import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from tianshou.data import Batch

from test.tiers import on_seeds
from tianshou_marl.data import TeamCollector, TeamReplayBuffer, TeamVectorEnv
from tianshou_marl.env import TeamEnv, make_env
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import DQNPolicy, QMIXPolicy
from tianshou_marl.trainer import offpolicy_trainer

pytestmark = [pytest.mark.slow, on_seeds(3)]

DIRECTIONS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Rounds(pettingzoo.ParallelEnv):
    """In each of five rounds, two agents each get a puzzle and earn 0.1 for naming its direction."""

    possible_agents = ("agent_0", "agent_1")
    actions = Discrete(4)

    def __init__(self):
        self.metadata = {"name": type(self).__name__}
        self.rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return self.views

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.rounds = list(self.possible_agents), 0
        return self.deal(), {agent: {} for agent in self.agents}

    def deal(self):
        puzzles = {agent: self.puzzle() for agent in self.agents}
        self.answers = {agent: (DIRECTIONS @ offset).argmax() for agent, (_, offset) in puzzles.items()}
        return {agent: view for agent, (view, _) in puzzles.items()}

    def step(self, actions):
        agents, self.rounds = self.agents, self.rounds + 1
        rewards = {agent: 0.1 * (actions[agent] == self.answers[agent]) for agent in agents}
        obs, over = self.deal(), self.rounds == 5
        self.agents = [] if over else agents
        return (
            obs,
            rewards,
            dict.fromkeys(agents, over),
            dict.fromkeys(agents, False),
            {a: {} for a in agents},
        )


class RedFromGreen(Rounds):
    """Which way is the red square from the green one, in a noisy picture?"""

    views = Box(0, 255, (12, 12, 3), np.uint8)

    def puzzle(self):
        picture = self.rng.integers(64, size=self.views.shape, dtype=np.uint8)
        offset = DIRECTIONS[self.rng.integers(4)] * self.rng.integers(2, 5)
        green = self.rng.integers(np.maximum(-offset, 0), 11 - np.maximum(offset, 0))
        for channel, (row, column) in enumerate([green + offset, green]):
            picture[row : row + 2, column : column + 2, channel] = 255
        return picture, offset


class NearestUnit(Rounds):
    """Which way is the nearest of two to six units, listed in random rows among masked decoys?"""

    views = Dict({"units": Box(-1, 1, (8, 2)), "units_mask": MultiBinary(8)})

    def puzzle(self):
        units = self.rng.uniform(-1, 1, (8, 2)).astype(np.float32)
        present = self.rng.permutation(8) < self.rng.integers(2, 7)
        nearest = min(units[present], key=np.linalg.norm)
        return {"units": units, "units_mask": present.astype(np.int8)}, nearest


def vector_env(make, seed):
    envs = TeamVectorEnv([make] * 8)
    envs.seed(seed)
    return envs


def mean_return(policy, make, eps, episodes):
    """Over episodes that training never saw."""
    policy.set_eps(eps)
    collector = TeamCollector(policy, vector_env(make, 10_000), exploration_noise=True)
    return collector.collect(n_episode=episodes, reset_before_collect=True).returns.mean()


def learn(algorithm, make, seed, *, steps, updates, batch_size=32, episodes=100, **settings):
    """The policy as training leaves it, the mean return of random play, and that of its greedy play."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    spec = make().team_spec
    policy = algorithm(
        spec,
        model=AgentNet(spec, core="mlp", dueling=True),
        tau=0.1,
        reward_normalization=True,
        lr_scheduler=lambda optim: torch.optim.lr_scheduler.LinearLR(optim, 1.0, 0.1, updates),
        **settings,
    )
    buffer = TeamReplayBuffer(2 * steps, 8)
    offpolicy_trainer(
        policy,
        TeamCollector(policy, vector_env(make, 100 * seed), buffer, exploration_noise=True),
        None,
        max_epoch=1,
        step_per_epoch=steps,
        step_per_collect=200,
        episode_per_test=0,
        batch_size=batch_size,
        update_per_step=updates / steps,
        train_fn=lambda epoch, step: policy.set_eps(max(0.25, 1 - 2 * step / steps)),
        verbose=False,
        show_progress=False,
    )
    random, learned = (mean_return(policy, make, eps, episodes) for eps in (1, 0))
    print(f"seed {seed}: random play {random:.2f}, learned {learned:.2f}")
    return policy, random, learned


@pytest.mark.thorough
def test_unequal_spaces(seed):
    policy, random, learned = learn(
        QMIXPolicy,
        lambda: make_env("mpe/simple_speaker_listener-v4"),
        seed,
        steps=6000,
        updates=300,
        batch_size=16,
        sequence_length=25,
        td_lambda=0.6,
        discount_factor=0.8,
        lr=4e-3,
    )
    assert policy.spec.action_counts == (3, 5)
    assert random < -65
    assert learned > -45


def test_images(seed):
    policy, random, learned = learn(
        QMIXPolicy,
        lambda: TeamEnv(RedFromGreen()),
        seed,
        steps=3000,
        updates=250,
        discount_factor=0.5,
        lr=2e-3,
    )
    assert [(field.kind, field.dtype) for field in policy.spec.obs + policy.spec.state] == [
        ("image", "uint8")
    ] * 2
    assert random == pytest.approx(0.25, abs=0.05)
    assert learned > 0.7


def test_entities(seed):
    policy, random, learned = learn(
        QMIXPolicy,
        lambda: TeamEnv(NearestUnit()),
        seed,
        steps=4000,
        updates=400,
        batch_size=64,
        discount_factor=0.5,
        lr=2e-3,
    )
    assert random == pytest.approx(0.25, abs=0.05)
    assert learned > 0.7

    env = TeamEnv(NearestUnit())
    obs = Batch([env.reset(seed=episode)[0] for episode in range(16)])
    utilities = policy(Batch(obs=obs, info={})).logits
    obs.obs = obs.obs[:, :, [5, 2, 7, 0, 3, 6, 1, 4]]
    torch.testing.assert_close(policy(Batch(obs=obs, info={})).logits, utilities)


def test_turns_and_masks(seed):
    """The learner moves second, so that a loss reaches it on the opponent's turn."""
    _, random, learned = learn(
        DQNPolicy,
        lambda: TeamEnv(pettingzoo.make("aec", "classic/tictactoe-v3"), learners=["player_2"]),
        seed,
        steps=4000,
        updates=400,
        episodes=300,
        lr=2e-3,
    )
    assert random < 0
    assert learned > 0.3
