"""Collection speed, acting and storing included, as a share of the bare environments' own."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
import pettingzoo
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

from tianshou_marl.data import TeamCollector, TeamReplayBuffer, TeamVectorEnv
from tianshou_marl.env import make_env
from tianshou_marl.policy import QMIXPolicy

ENVS, STEPS_PER_COLLECT = 8, 200
SPREAD, FORAGING, PURSUIT = "mpe/simple_spread-v4", "Foraging-8x8-2p-2f-coop-v3", "sisl/pursuit-v6"

Work = Callable[[], object]


def bare_spread() -> Work:
    import mpe2  # noqa: F401 (registers its names)

    envs = [pettingzoo.make("parallel", SPREAD) for _ in range(ENVS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    rng = np.random.default_rng(0)

    def work() -> None:
        for actions in rng.integers(5, size=(STEPS_PER_COLLECT // ENVS, ENVS, 3)).tolist():
            for env, action in zip(envs, actions, strict=True):
                env.step(dict(zip(env.agents, action, strict=True)))
                env.state()
                if not env.agents:
                    env.reset()

    return work


def bare_foraging() -> Work:
    envs = [gym.make(f"lbforaging:{FORAGING}", disable_env_checker=True).unwrapped for _ in range(ENVS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    rng = np.random.default_rng(0)

    def work() -> None:
        for actions in rng.integers(6, size=(STEPS_PER_COLLECT // ENVS, ENVS, 2)).tolist():
            for env, action in zip(envs, actions, strict=True):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()

    return work


def collecting(name: str, collector_class=TeamCollector, buffer_class=TeamReplayBuffer, workers=0) -> Work:
    """A recurrent QMIX team. At ε = 1 the network runs, and yet play is as random as the bare loop's."""
    make = partial(make_env, name)
    policy = QMIXPolicy(make().team_spec)
    policy.set_eps(1.0)
    is_stock = collector_class is Collector
    envs = DummyVectorEnv([make] * ENVS) if is_stock else TeamVectorEnv([make] * ENVS, workers)
    envs.seed(0)
    collector = collector_class(policy, envs, buffer_class(20_000, ENVS), exploration_noise=True)
    collector.reset()
    return lambda: collector.collect(n_step=STEPS_PER_COLLECT)


def speed_ratio(work: Work, reference: Work, pairs: int) -> float:
    """How fast ``work`` is beside ``reference``: the median over turns, after two to warm up."""

    def seconds(each: Work) -> float:
        start = time.perf_counter()
        # Two collects span a whole episode, so that every turn includes the resets.
        each()
        each()
        return time.perf_counter() - start

    return statistics.median([seconds(reference) / seconds(work) for _ in range(pairs + 2)][2:])


def run() -> None:
    torch.set_num_threads(1)
    for name, bare in ((SPREAD, bare_spread()), (FORAGING, bare_foraging())):
        ours = speed_ratio(collecting(name), bare, 21)
        stock = speed_ratio(collecting(name, Collector, VectorReplayBuffer), bare, 7)
        print(
            f"collection on {name}: {ours:.0%} of the bare environments' steps/s (stock parts: {stock:.0%})"
        )
    gain = speed_ratio(collecting(PURSUIT, workers=2), collecting(PURSUIT), 5)
    print(f"collection on {PURSUIT}: two workers are {gain:.2f}x as fast as one process")


if __name__ == "__main__":
    run()
