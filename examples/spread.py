"""QMIX or VDN on simple_spread, with stock Tianshou parts. Needs the `mpe` extra."""

import argparse

import torch
from mpe2 import simple_spread_v4
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils import TensorboardLogger
from torch.optim.lr_scheduler import LinearLR
from torch.utils.tensorboard import SummaryWriter

from tianshou_marl.env import TeamEnv
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import QMIXPolicy, VDNPolicy
from tianshou_marl.trainer import offpolicy_trainer

UPDATE_PER_STEP = 0.03
TEST_EPISODES = 100


def make():
    return TeamEnv(simple_spread_v4.parallel_env(), global_state="observations")


def main(algorithm="qmix", steps=300_000, seed=0, logdir="log/spread"):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = DummyVectorEnv([make] * 16), DummyVectorEnv([make] * 10)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    spec = make().team_spec
    policy = {"qmix": QMIXPolicy, "vdn": VDNPolicy}[algorithm](
        spec,
        model=AgentNet(spec, hidden_size=128, core="mlp", dueling=True, use_last_action=False),
        sequence_length=25,
        discount_factor=0.9,
        td_lambda=0.6,
        tau=0.05,
        reward_normalization=True,
        lr=2e-3,
        lr_scheduler=lambda optim: LinearLR(optim, 1.0, 0.01, round(steps * UPDATE_PER_STEP)),
    )
    epochs = max(1, steps // 60_000)
    return offpolicy_trainer(
        policy,
        Collector(policy, train_envs, VectorReplayBuffer(100_000, 16), exploration_noise=True),
        Collector(policy, test_envs),
        max_epoch=epochs,
        step_per_epoch=steps // epochs,
        step_per_collect=1200,
        update_per_step=UPDATE_PER_STEP,
        batch_size=32,
        episode_per_test=TEST_EPISODES,
        train_fn=lambda epoch, step: policy.set_eps(max(0.25, 1 - 0.75 * step / 30_000)),
        logger=TensorboardLogger(SummaryWriter(logdir), update_interval=10),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=["qmix", "vdn"], default="qmix")
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", default="log/spread")
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
