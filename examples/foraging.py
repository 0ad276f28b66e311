"""QMIX on cooperative level-based foraging, with stock Tianshou parts. Needs the `lbforaging` extra."""

import argparse

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils import TensorboardLogger
from torch.optim.lr_scheduler import LinearLR
from torch.utils.tensorboard import SummaryWriter

from tianshou_marl.env import make_env
from tianshou_marl.net import AgentNet, QMixer
from tianshou_marl.policy import MuonAdam, QMIXPolicy
from tianshou_marl.trainer import offpolicy_trainer

UPDATE_PER_STEP = 0.02
TEST_EPISODES = 100


def make():
    # By this name, the time limit that lbforaging reports as a termination becomes a truncation.
    return make_env("lbforaging:Foraging-8x8-2p-2f-coop-v3")


def main(steps=288_000, seed=0, logdir="log/foraging"):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = DummyVectorEnv([make] * 32), DummyVectorEnv([make] * 20)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    spec = make().team_spec
    policy = QMIXPolicy(
        spec,
        model=AgentNet(spec, dueling=True, use_last_action=False, encoder="pairwise"),
        mixer=QMixer(spec, encoder="standardized"),
        discount_factor=0.9,
        td_lambda=0.6,
        tau=0.2,
        reward_normalization=True,
        optim=lambda parameters: MuonAdam(parameters, lr=4e-3, weight_decay=0.25),
        lr_scheduler=lambda optim: LinearLR(optim, 1.0, 0.01, round(steps * UPDATE_PER_STEP)),
    )
    epochs = max(1, steps // 48_000)
    return offpolicy_trainer(
        policy,
        Collector(policy, train_envs, VectorReplayBuffer(125_000, 32), exploration_noise=True),
        Collector(policy, test_envs),
        max_epoch=epochs,
        step_per_epoch=steps // epochs,
        step_per_collect=800,
        update_per_step=UPDATE_PER_STEP,
        batch_size=16,
        episode_per_test=TEST_EPISODES,
        train_fn=lambda epoch, step: policy.set_eps(max(0.1, 1 - 0.9 * step / 60_000)),
        logger=TensorboardLogger(SummaryWriter(logdir), update_interval=10),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=288_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", default="log/foraging")
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
