"""n-step DQN on CartPole, with an ordinary Tianshou model and no TeamEnv."""

import argparse

import gymnasium as gym
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net

from tianshou_marl.policy import DQNPolicy
from tianshou_marl.trainer import offpolicy_trainer


def make():
    return gym.make("CartPole-v1")


def main(steps=100_000, seed=0):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = DummyVectorEnv([make] * 16), DummyVectorEnv([make] * 10)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    model = Net(state_shape=4, action_shape=2, hidden_sizes=[128, 128])
    optim = torch.optim.Adam(model.parameters(), lr=1e-3)
    policy = DQNPolicy(model, optim, discount_factor=0.99, estimation_step=5, target_update_freq=50)
    return offpolicy_trainer(
        policy,
        Collector(policy, train_envs, VectorReplayBuffer(20_000, 16), exploration_noise=True),
        Collector(policy, test_envs),
        max_epoch=max(1, steps // 2560),
        step_per_epoch=min(steps, 2560),
        step_per_collect=128,
        update_per_step=0.0625,
        batch_size=128,
        episode_per_test=10,
        train_fn=lambda epoch, step: policy.set_eps(max(0.05, 1 - step / 5000)),
        stop_fn=lambda reward: reward >= make().spec.reward_threshold,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
