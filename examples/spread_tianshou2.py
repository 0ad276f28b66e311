"""QMIX on simple_spread through Tianshou 2's own trainer. Needs the `mpe` extra."""

import argparse

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams

from tianshou_marl.env import make_env
from tianshou_marl.policy import QMIXPolicy


def make():
    return make_env("mpe/simple_spread-v4", global_state="observations")


def main(steps=300_000):
    torch.set_num_threads(1)
    policy = QMIXPolicy(
        make().team_spec, discount_factor=0.9, td_lambda=0.6, tau=0.05, reward_normalization=True
    )
    buffer, epochs = VectorReplayBuffer(100_000, 16), max(1, steps // 30_000)
    params = OffPolicyTrainerParams(
        training_collector=Collector(policy, DummyVectorEnv([make] * 16), buffer, exploration_noise=True),
        test_collector=Collector(policy, DummyVectorEnv([make] * 8)),
        max_epochs=epochs,
        epoch_num_steps=steps // epochs,
        collection_step_num_env_steps=1200,
        update_step_num_gradient_steps_per_sample=0.02,
        batch_size=32,
        test_step_num_episodes=32,
        training_fn=lambda epoch, step: policy.set_eps(max(0.25, 1 - 0.75 * step / 30_000)),
    )
    return policy.run_training(params)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300_000)
    print("Best test return:", main(parser.parse_args().steps).best_reward)
