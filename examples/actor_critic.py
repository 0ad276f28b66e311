"""IAC, IPPO or MAPPO on simple_spread, with stock Tianshou parts. Needs the `mpe` extra."""

import argparse

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils import TensorboardLogger
from torch.utils.tensorboard import SummaryWriter

from tianshou_marl.env import make_env
from tianshou_marl.policy import IACPolicy, IPPOPolicy, MAPPOPolicy
from tianshou_marl.trainer import onpolicy_trainer

TEST_EPISODES = 100
# The class, its own settings, the steps in a rollout, and the passes over each.
ALGORITHMS = {
    "iac": (IACPolicy, {"lr": 1e-3, "value_normalization": True}, 160, 1),
    "ippo": (IPPOPolicy, {"lr": 1e-3}, 800, 4),
    "mappo": (MAPPOPolicy, {"lr": 1e-3}, 800, 4),
}


def make():
    return make_env("mpe/simple_spread-v4", global_state="observations")


def main(algorithm="mappo", steps=200_000, seed=0, logdir="log/actor_critic"):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = DummyVectorEnv([make] * 32), DummyVectorEnv([make] * 20)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    policy_class, settings, rollout, passes = ALGORITHMS[algorithm]
    policy = policy_class(
        make().team_spec, discount_factor=0.9, gae_lambda=0.8, deterministic_eval=True, **settings
    )
    epochs = max(1, steps // 40_000)
    return onpolicy_trainer(
        policy,
        Collector(policy, train_envs, VectorReplayBuffer(rollout, 32)),
        Collector(policy, test_envs),
        max_epoch=epochs,
        step_per_epoch=steps // epochs,
        step_per_collect=rollout,
        repeat_per_collect=passes,
        batch_size=32 if algorithm == "iac" else 16,
        episode_per_test=TEST_EPISODES,
        logger=TensorboardLogger(SummaryWriter(logdir), update_interval=10),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="mappo")
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", default="log/actor_critic")
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
