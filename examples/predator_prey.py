"""Any Q-learner on predator-prey, where a lone catch is punished, with the fast buffer and collector."""

import argparse

import torch

from tianshou_marl.data import TeamCollector, TeamReplayBuffer, TeamVectorEnv
from tianshou_marl.env import make_env
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import DQNPolicy, QMIXPolicy, QPLEXPolicy, QTRANPolicy, VDNPolicy, WQMIXPolicy
from tianshou_marl.trainer import offpolicy_trainer

TEST_EPISODES = 32
ALGORITHMS = {
    "dqn": DQNPolicy,
    "vdn": VDNPolicy,
    "qmix": QMIXPolicy,
    "qtran": QTRANPolicy,
    "wqmix": WQMIXPolicy,
    "qplex": QPLEXPolicy,
}


def make():
    return make_env("predator-prey")


def main(algorithm="wqmix", steps=150_000, seed=0):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = TeamVectorEnv([make] * 8, workers=0), TeamVectorEnv([make] * 8, workers=0)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    spec = make().team_spec
    policy = ALGORITHMS[algorithm](spec, model=AgentNet(spec, core="mlp"), lr=5e-4)
    epochs = max(1, steps // 25_000)
    return offpolicy_trainer(
        policy,
        TeamCollector(policy, train_envs, TeamReplayBuffer(steps, 8, seed=seed), exploration_noise=True),
        TeamCollector(policy, test_envs),
        max_epoch=epochs,
        step_per_epoch=steps // epochs,
        step_per_collect=64,
        update_per_step=1 / 64,
        batch_size=512,
        episode_per_test=TEST_EPISODES,
        train_fn=lambda epoch, step: policy.set_eps(max(0.05, 1 - 0.95 * step / 50_000)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="wqmix")
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--seed", type=int, default=0)
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
