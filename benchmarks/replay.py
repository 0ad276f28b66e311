"""How update time and memory depend on what a ``TeamReplayBuffer`` holds."""

import statistics
import time
import tracemalloc
from functools import partial

import numpy as np
import torch
from tianshou.data import Batch

from tianshou_marl.data import TeamCollector, TeamReplayBuffer, TeamVectorEnv
from tianshou_marl.env import make_env
from tianshou_marl.policy import QMIXPolicy

SPREAD, FORAGING = "mpe/simple_spread-v4", "lbforaging:Foraging-8x8-2p-2f-coop-v3"
# Many sub-buffers let a million steps be added in seconds. 50 steps are whole episodes of both tasks.
RINGS, STEPS = 100, 50


def played(name: str) -> tuple[QMIXPolicy, list[Batch]]:
    """A team, and a batch for each of its first steps in every environment."""
    make = partial(make_env, name)
    policy, buffer = QMIXPolicy(make().team_spec), TeamReplayBuffer(RINGS * STEPS, RINGS)
    collector = TeamCollector(policy, TeamVectorEnv([make] * RINGS), buffer)
    collector.restart(0)
    collector.collect(n_step=RINGS * STEPS, random=True)
    return policy, [buffer[np.arange(RINGS) * STEPS + step] for step in range(STEPS)]


def fill(buffer: TeamReplayBuffer, batches: list[Batch]) -> TeamReplayBuffer:
    for step in range(buffer.maxsize // RINGS):
        buffer.add(batches[step % STEPS])
    return buffer


def update_ratio(policy: QMIXPolicy, batches: list[Batch], pairs: int = 60) -> float:
    small, large = (fill(TeamReplayBuffer(size, RINGS), batches) for size in (10_000, 1_000_000))

    def seconds(buffer: TeamReplayBuffer) -> float:
        start = time.perf_counter()
        policy.update(sample_size=32, buffer=buffer)
        return time.perf_counter() - start

    return statistics.median([seconds(large) / seconds(small) for _ in range(pairs + 5)][5:])


def memory_ratios(batches: list[Batch], size: int = 50_000) -> tuple[float, float]:
    """Memory when full over the raw data's, and memory after three more fills over that when full."""
    step = batches[0]
    raw = (step.obs.obs, step.obs.global_state, step.obs.mask, step.act, step.rew)
    tracemalloc.start()
    buffer, used = TeamReplayBuffer(size, RINGS), []
    for _ in range(4):
        fill(buffer, batches)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return used[0] / (size / RINGS * sum(value.nbytes for value in raw)), used[-1] / used[0]


def run() -> None:
    torch.set_num_threads(1)
    for name in (SPREAD, FORAGING):
        policy, batches = played(name)
        full, later = memory_ratios(batches)
        print(
            f"buffer memory on {name}: {full:.2f}x one copy of the observations, states, masks, actions "
            f"and rewards, and {later:.3f}x of that after three more fills"
        )
        print(
            f"update on {name}: {update_ratio(policy, batches):.2f}x as long with 1,000,000 steps as 10,000"
        )


if __name__ == "__main__":
    run()
