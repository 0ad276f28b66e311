"""Collection from batched simulators, acting and storing included, as a share of the simulator's own speed.

The bare loops do what any learner needs of a simulator: they step it with legal random actions, and begin
new episodes where the old ones have ended.
"""

import numpy as np
import torch

from benchmarks.collection import Work, speed_ratio
from tianshou_marl.data import TeamCollector, TeamReplayBuffer, make_batched_env
from tianshou_marl.policy import QMIXPolicy

WORLDS, STEPS_PER_COLLECT = 256, 25
SMAX, BALANCE = "jaxmarl:smax/2s3z", "vmas:balance"


def bare_smax(**kwargs) -> Work:
    """All the worlds in one compiled call, which draws the actions and resets by itself."""
    import jax

    env = make_batched_env(SMAX, 1, **kwargs).env

    def step(key, state):
        key, for_step, *for_agents = jax.random.split(key, 2 + env.num_agents)
        masks = env.get_avail_actions(state)
        actions = {
            agent: jax.random.categorical(own, jax.numpy.log(masks[agent]))
            for agent, own in zip(env.agents, for_agents, strict=True)
        }
        observations, state, *outcome = env.step(for_step, state, actions)
        return (key, state), (observations, outcome)

    keys = jax.random.split(jax.random.PRNGKey(0), WORLDS)
    worlds, step_all = (keys, jax.vmap(env.reset)(keys)[1]), jax.jit(jax.vmap(step))

    def work() -> None:
        nonlocal worlds
        for _ in range(STEPS_PER_COLLECT):
            worlds, _ = jax.block_until_ready(step_all(*worlds))

    return work


def bare_balance() -> Work:
    import vmas

    env = vmas.make_env("balance", WORLDS, continuous_actions=False, max_steps=100, seed=0)
    rng = np.random.default_rng(0)

    def work() -> None:
        for actions in rng.integers(9, size=(STEPS_PER_COLLECT, env.n_agents, WORLDS)):
            ended = env.step(list(torch.from_numpy(actions)))[2].nonzero().flatten().tolist()
            for world in ended:
                env.reset_at(world, return_observations=world == ended[-1])

    return work


def collecting(name: str) -> Work:
    """A recurrent QMIX team. At ε = 1 the network runs, and yet play is as random as the bare loop's."""
    envs = make_batched_env(name, WORLDS)
    envs.seed(0)
    policy = QMIXPolicy(envs.team_spec)
    policy.set_eps(1.0)
    collector = TeamCollector(policy, envs, TeamReplayBuffer(200 * WORLDS, WORLDS), exploration_noise=True)
    collector.reset()
    return lambda: collector.collect(n_step=STEPS_PER_COLLECT * WORLDS)


def run() -> None:
    torch.set_num_threads(1)
    for name, bare in ((SMAX, bare_smax), (BALANCE, bare_balance)):
        share = speed_ratio(collecting(name), bare(), 9)
        print(f"collection on {name}, {WORLDS} worlds: {share:.0%} of the bare simulator's steps/s")


if __name__ == "__main__":
    run()
