"""IAC, IPPO or MAPPO on simple_spread, with stock Tianshou parts. Needs the `mpe` extra."""

import argparse

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils import TensorboardLogger
from torch.optim.lr_scheduler import LinearLR
from torch.utils.tensorboard import SummaryWriter

from tianshou_marl.env import make_env
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import IACPolicy, IPPOPolicy, MAPPOPolicy
from tianshou_marl.trainer import onpolicy_trainer

TEST_EPISODES = 100
# The class, its learning rate and entropy bonus, the steps in a rollout, the passes over each, and all steps.
ALGORITHMS = {
    "iac": (IACPolicy, 1.5e-3, 0.01, 160, 1, 480_000),
    "ippo": (IPPOPolicy, 2e-3, 0.02, 800, 6, 160_000),
    "mappo": (MAPPOPolicy, 2e-3, 0.02, 800, 6, 160_000),
}


def make():
    return make_env("mpe/simple_spread-v4", global_state="observations")


def main(algorithm="mappo", steps=None, seed=0, logdir="log/actor_critic"):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    train_envs, test_envs = DummyVectorEnv([make] * 32), DummyVectorEnv([make] * 20)
    train_envs.seed(1000 * seed)
    test_envs.seed(1000 * seed + 500)

    policy_class, lr, ent_coef, rollout, passes, usual_steps = ALGORITHMS[algorithm]
    spec, steps = make().team_spec, steps or usual_steps
    policy = policy_class(
        spec,
        model=AgentNet(spec, core="mlp", sharing="none", use_last_action=False),
        discount_factor=0.85,
        gae_lambda=0.5,
        ent_coef=ent_coef,
        value_normalization=True,
        deterministic_eval=True,
        lr=lr,
        lr_scheduler=lambda optim: LinearLR(optim, 1.0, 0.1, max(1, steps // rollout)),
    )
    epochs = max(1, steps // 160_000)
    return onpolicy_trainer(
        policy,
        Collector(policy, train_envs, VectorReplayBuffer(rollout, 32)),
        Collector(policy, test_envs),
        max_epoch=epochs,
        step_per_epoch=steps // epochs,
        step_per_collect=rollout,
        repeat_per_collect=passes,
        batch_size=400,
        episode_per_test=TEST_EPISODES,
        logger=TensorboardLogger(SummaryWriter(logdir), update_interval=10),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="mappo")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", default="log/actor_critic")
    print("Best test return:", main(**vars(parser.parse_args()))["best_result"])
