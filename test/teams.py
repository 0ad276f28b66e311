"""Small real environments and models whose values can be worked out by hand."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from tianshou.data import Batch, Collector, ReplayBuffer
from tianshou.env import DummyVectorEnv
from torch import nn

from tianshou_marl import policy as policies
from tianshou_marl.env import TeamEnv
from tianshou_marl.net import Mixer

Q_LEARNERS = {
    "dqn": policies.DQNPolicy,
    "vdn": policies.VDNPolicy,
    "qmix": policies.QMIXPolicy,
    "qtran": policies.QTRANPolicy,
    "qtran-alt": partial(policies.QTRANPolicy, variant="alt"),
    "wqmix": policies.WQMIXPolicy,
    "wqmix-central": partial(policies.WQMIXPolicy, weighting="central"),
    "qplex": policies.QPLEXPolicy,
}
ACTOR_CRITICS = {
    "iac": policies.IACPolicy,
    "ippo": policies.IPPOPolicy,
    "mappo": policies.MAPPOPolicy,
    "happo": policies.HAPPOPolicy,
}
Q_CRITICS = {
    "masac": policies.MASACPolicy,
    "maddpg": policies.MADDPGPolicy,
    "matd3": policies.MATD3Policy,
    "facmac": policies.FACMACPolicy,
}
FROM_REPLAY = Q_LEARNERS | Q_CRITICS
ALGORITHMS = FROM_REPLAY | ACTOR_CRITICS
TAKE_ANY_ACTION = [name for name in ALGORITHMS if name not in Q_LEARNERS]


@dataclass
class Episode:
    """``masks`` and ``held`` are keyed by (step, agent), and ``deaths`` gives an agent's first dead step."""

    rewards: list
    truncated: bool = False
    masks: dict = field(default_factory=dict)
    held: tuple = ()
    deaths: dict = field(default_factory=dict)
    durations: list | None = None


class Script(ParallelEnv):
    """Plays its episodes in turn. Agents see (step, episode, noise), and the first one gets the reward.

    ``actions`` is every agent's number of actions, or each one's space. ``told`` is what they last did.
    """

    def __init__(self, *episodes, agents=2, actions=2):
        self.metadata = {"name": "script"}
        self.episodes, self.played, self.actions = episodes, -1, actions
        self.possible_agents = [f"agent_{i}" for i in range(agents)]
        self.state_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.rng = np.random.default_rng(0)
        self.t = 0

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def action_space(self, agent):
        if isinstance(self.actions, int):
            return spaces.Discrete(self.actions)
        return self.actions[self.possible_agents.index(agent)]

    def state(self):
        return np.array([self.t], np.float32)

    def reset(self, seed=None, options=None):
        # An episode that was never stepped is played again, however often a collector resets.
        self.played += self.t > 0 or self.played < 0
        self.number = self.played % len(self.episodes)
        self.episode, self.t, self.agents = self.episodes[self.number], 0, list(self.possible_agents)
        return self._observe()

    def _observe(self):
        obs, infos = {}, {}
        for agent in self.agents:
            key = (self.t, self.possible_agents.index(agent))
            obs[agent] = np.array([self.t, self.number, self.rng.normal()], np.float32)
            infos[agent] = {"active": key not in self.episode.held}
            mask = self.episode.masks.get(key, [1] * self.actions if isinstance(self.actions, int) else None)
            if mask is not None:
                infos[agent]["action_mask"] = np.array(mask, np.int8)
            if self.episode.durations and self.t:
                infos[agent]["duration"] = self.episode.durations[self.t - 1]
        return obs, infos

    def step(self, actions):
        episode, present, self.told = self.episode, self.agents, actions
        rewards = {agent: episode.rewards[self.t] * (agent == "agent_0") for agent in present}
        self.t += 1
        over = self.t == len(episode.rewards)
        obs, infos = self._observe()
        dead = {a: episode.deaths.get(self.possible_agents.index(a)) == self.t for a in present}
        terminated = {a: dead[a] or (over and not episode.truncated) for a in present}
        truncated = {a: over and not terminated[a] for a in present}
        self.agents = [a for a in present if not (terminated[a] or truncated[a])]
        return obs, rewards, terminated, truncated, infos


def script(*episodes, **sizes):
    return TeamEnv(Script(*episodes, **sizes))


def eventful(actions=3):
    """Three agents with everything that can happen: masks, a death, holding, durations and both endings."""
    masks = {(t, i): np.roll([0, 1, 1], t + i) for t in range(8) for i in (0, 2)}
    return script(
        Episode([1, 0, -1, 2, 0.5], masks=masks, deaths={2: 2}, held=((1, 1), (2, 1))),
        Episode([0, 1, 0.5], truncated=True, masks=masks, durations=[1, 3, 2]),
        Episode([0.5, 0, 0, 1, 0, -2, 1], truncated=True, masks=masks, held=((4, 1),), deaths={2: 6}),
        agents=3,
        actions=actions,
    )


def mixed():
    """`eventful` with dials: beside a switch, alone in the agent that holds, and with one bound or none."""
    dials = spaces.Box(np.float32([2, -30]), np.float32([3, 10]))
    open_ended = spaces.Box(np.float32([1, -np.inf]), np.float32(np.inf))
    switch = spaces.Discrete(3)
    return eventful(
        [spaces.Dict(dials=dials, switch=switch), spaces.Box(0, 1), spaces.Tuple([switch, open_ended])]
    )


WITH_EACH_KIND_OF_ACTION = [(name, eventful) for name in ALGORITHMS] + [
    (name, mixed) for name in TAKE_ANY_ACTION
]
ONE_OF_EACH_LEARNER = [("wqmix", eventful), ("masac", mixed), ("iac", eventful), ("mappo", mixed)]


class Table(nn.Module):
    """A model whose values are a trainable table [step][agent][action]; its features are the values."""

    recurrent = False

    def __init__(self, table):
        super().__init__()
        self.table = nn.Parameter(torch.tensor(table, dtype=torch.float32))
        self.hidden_size = self.table.shape[-1]

    def forward(self, obs, memory):
        values = self.table[obs["obs"][:, 0, 0].long()]
        return values, None, values


class Scaled(Mixer):
    """A trainable multiple of the sum."""

    def __init__(self, spec, scale):
        super().__init__(spec)
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def mix(self, q_BN, state_BS):
        return self.scale * q_BN.sum(-1)


def collector_for(policy, make, buffer=None, envs=1, kind=DummyVectorEnv):
    buffer = ReplayBuffer(200) if buffer is None else buffer
    collector = Collector(policy, kind([make] * envs), buffer, exploration_noise=True)
    collector.reset()
    return collector


def filled(policy, make, steps, buffer=None, envs=1):
    collector = collector_for(policy, make, buffer, envs)
    collector.collect(n_step=steps)
    return collector.buffer


def fill_by_hand(buffer, env, steps):
    obs, act = env.reset()[0], np.zeros(env.team_spec.n_agents, dtype=int)
    for _ in range(steps):
        obs_next, rew, terminated, truncated, _ = env.step(act)
        buffer.add(
            Batch(obs=obs, act=act, rew=rew, terminated=terminated, truncated=truncated, obs_next=obs_next)
        )
        obs = env.reset()[0] if terminated or truncated else obs_next


def processed(policy, buffer, indices):
    indices = np.asarray(indices)
    return policy.process_fn(buffer[indices], buffer, indices)


def weights_of(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
