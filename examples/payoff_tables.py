"""What each Q-learner makes of a matrix game under uniform play: the learned tables, side by side."""

import argparse
import itertools
from functools import partial

import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

from tianshou_marl.env import make_env
from tianshou_marl.policy import QMIXPolicy, QPLEXPolicy, QTRANPolicy, VDNPolicy, WQMIXPolicy

ALGORITHMS = {
    "VDN": VDNPolicy,
    "QMIX": QMIXPolicy,
    "QTRAN": QTRANPolicy,
    "QTRAN-alt": partial(QTRANPolicy, variant="alt"),
    "OW-QMIX": WQMIXPolicy,
    "CW-QMIX": partial(WQMIXPolicy, weighting="central"),
    "QPLEX": QPLEXPolicy,
}


def column(title, table, footer=""):
    rows = [" ".join(f"{value:5.1f}" for value in row) for row in table]
    return [line.center(len(rows[0])) for line in (title, *rows, footer)]


def main(game="matrix", updates=1000, seed=0):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    env = make_env(game)
    spec, obs, payoff = env.team_spec, env.reset()[0], env.env.payoff

    explorer, buffer = VDNPolicy(spec), VectorReplayBuffer(2000, 20)
    explorer.set_eps(1.0)
    collector = Collector(
        explorer, DummyVectorEnv([lambda: make_env(game)] * 20), buffer, exploration_noise=True
    )
    collector.reset()
    collector.collect(n_step=min(2000, 20 * updates))

    columns, earned = [column("payoff", payoff)], {}
    for name, algorithm in ALGORITHMS.items():
        policy = algorithm(spec)
        for _ in range(updates):
            policy.update(sample_size=64, buffer=buffer)
        joint_actions = list(itertools.product(*map(range, spec.action_counts)))
        earned[name] = payoff[tuple(policy.compute_action(obs))]
        columns.append(
            column(name, policy.joint_q(obs, joint_actions).view(payoff.shape), f"earns {earned[name]:g}")
        )
    for start in (0, 4):
        print(
            "\n".join("  |  ".join(line) for line in zip(*columns[start : start + 4], strict=True)),
            end="\n\n",
        )
    return earned


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", choices=["matrix", "matrix-hard"], default="matrix")
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
