"""Small environments whose every step is written out, and ways to play them."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def box(*shape, dtype=np.float32, low=-100, high=100):
    return spaces.Box(low, high, shape, dtype)


def vec(*values):
    return np.array(values, np.float32)


def legal(obs, rng):
    """A uniformly random action within each agent's mask."""
    return ((1 + rng.random(obs["mask"].shape)) * obs["mask"]).argmax(-1)


class Scripted(ParallelEnv):
    """Plays back ``script``, whose first entry is the reset, and keeps the actions that it received.

    An entry may have ``obs``, ``rewards`` and ``infos`` (dicts by agent), and ``terminated`` and
    ``truncated`` (strings of one-letter agents). Without ``obs``, agent i of those playing sees
    ``[step, i + 1]``.
    """

    metadata: ClassVar = {"name": "scripted"}

    def __init__(self, *script, agents="ab", views=None, moves=None):
        self.script, self.possible_agents = script, list(agents)
        self.views, self.moves = views or box(2), moves or spaces.Discrete(3)

    def observation_space(self, agent):
        return self.views[agent] if isinstance(self.views, dict) else self.views

    def action_space(self, agent):
        return self.moves[agent] if isinstance(self.moves, dict) else self.moves

    def reset(self, seed=None, options=None):
        self.t, self.received, self.agents = -1, [], list(self.possible_agents)
        observations, _, _, _, infos = self._advance()
        return observations, infos

    def step(self, actions):
        self.received.append(actions)
        return self._advance()

    def _advance(self):
        self.t += 1
        entry = self.script[self.t]
        default = {a: vec(self.t, self.possible_agents.index(a) + 1) for a in self.agents}
        observations = entry.get("obs", default)
        ends = [
            {a: a in list(entry.get(end, "")) for a in observations} for end in ("terminated", "truncated")
        ]
        self.agents = [
            a for a in self.possible_agents if a in observations and not (ends[0][a] or ends[1][a])
        ]
        return observations, entry.get("rewards", {}), *ends, entry.get("infos", {})


def showing(space, value, **kwargs):
    """A lone agent that sees ``value`` at the reset and the first step."""
    return Scripted({"obs": {"a": value}}, {"obs": {"a": value}}, agents="a", views={"a": space}, **kwargs)
