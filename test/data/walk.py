"""A small environment whose masks, rewards and episode lengths depend on the seed and on the actions."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tianshou_marl.env import TeamEnv

AGENTS = ("left", "right")


class Walk(ParallelEnv):
    def __init__(self, nested=False, length=None):
        self.metadata = {"name": "walk"}
        self.possible_agents, self.nested, self.length = list(AGENTS), nested, length
        self.rng = np.random.default_rng(0)
        self.episodes = 0

    def observation_space(self, agent):
        view = spaces.Box(-np.inf, np.inf, (3,), np.float32)
        image = spaces.Box(0, 255, (5, 5, 3), np.uint8)
        return spaces.Dict({"view": view, "image": image}) if self.nested else view

    def action_space(self, agent):
        return spaces.Discrete(4)

    def _observe(self):
        views, infos = {}, {}
        for agent in AGENTS:
            # Like lbforaging's, an observation depends on what came before the seed.
            view = np.array([self.rng.normal(), self.place, self.episodes % 3], np.float32)
            image = self.rng.integers(256, size=(5, 5, 3), dtype=np.uint8)
            views[agent] = {"view": view, "image": image} if self.nested else view
            infos[agent] = {"action_mask": np.arange(4) != self.rng.integers(4), "steps": self.steps}
        return views, infos

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.place, self.steps = list(AGENTS), 0, 0
        self.episodes += 1
        self.limit = self.length or self.rng.integers(1, 8)
        return self._observe()

    def step(self, actions):
        self.steps += 1
        self.place += sum(actions.values()) - 3
        terminated = not self.length and abs(self.place) > 3
        truncated = not terminated and self.steps == self.limit
        views, infos = self._observe()
        if terminated or truncated:
            self.agents = []
        rewards = {agent: action + self.rng.random() for agent, action in actions.items()}
        return views, rewards, dict.fromkeys(AGENTS, terminated), dict.fromkeys(AGENTS, truncated), infos


def make_walk(**kwargs):
    return TeamEnv(Walk(**kwargs), metrics="steps")
