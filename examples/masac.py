"""MASAC on a two-agent HalfCheetah, with stock Tianshou parts. Needs the `mamujoco` extra."""

import argparse

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils import TensorboardLogger
from torch.utils.tensorboard import SummaryWriter

from tianshou_marl.env import make_env
from tianshou_marl.net import AgentNet, QCritic
from tianshou_marl.policy import MASACPolicy, MuonAdam
from tianshou_marl.trainer import offpolicy_trainer

ENVS = 2  # With more, a robot that has fallen waits too many updates for its next episode.
RANDOM_STEPS = 4000
TEST_EPISODES = 4


def main(env="mamujoco:HalfCheetah-2x3", steps=100_000, seed=0, logdir="log/masac"):
    def make():
        return make_env(env)

    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = DummyVectorEnv([make] * ENVS), DummyVectorEnv([make] * 2)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    spec = make().team_spec
    policy = MASACPolicy(
        spec,
        model=AgentNet(spec, 128, core="mlp", sharing="none", encoder="standardized", use_last_action=False),
        critic=QCritic(spec, 128, copies=2, encoder="standardized", obs_encoder="standardized"),
        optim=lambda parameters: MuonAdam(parameters, lr=3e-3),
        estimation_step=3,
        tau=0.05,
        return_normalization=True,
        deterministic_eval=True,
    )
    epochs = max(1, steps // 20_000)
    return offpolicy_trainer(
        policy,
        Collector(policy, train_envs, VectorReplayBuffer(max(steps, 1000), ENVS), exploration_noise=True),
        Collector(policy, test_envs),
        max_epoch=epochs,
        step_per_epoch=steps // epochs,
        step_per_collect=64,
        update_per_step=0.125,
        batch_size=256,
        episode_per_test=TEST_EPISODES,
        train_fn=lambda epoch, step: policy.set_eps(float(step < RANDOM_STEPS)),
        logger=TensorboardLogger(SummaryWriter(logdir), update_interval=100),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="mamujoco:HalfCheetah-2x3")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", default="log/masac")
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
