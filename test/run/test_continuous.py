"""Runs whose actions are continuous, or have many parts."""

import itertools
import signal

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from test.run.teams import Drift, outcome, small
from tianshou_marl import evaluate, resume, train

SPACES = {
    "mixed": Dict(push=Box(0, 2, (1,)), gear=Discrete(2)),
    "factored": MultiDiscrete([300, 300]),
    "wider": Dict(push=Box(0, 3, (1,)), gear=Discrete(2)),
}


class Steered(Drift):
    """Every digit of every action so far shows in the position."""

    def __init__(self, kind="mixed", watch=None):
        super().__init__(watch=watch)
        self.kind = kind

    def action_space(self, agent):
        return SPACES[self.kind]

    def step(self, actions):
        def force(own):
            return float(own["push"][0] * own["gear"] if isinstance(own, dict) else np.mean(own) / 150)

        return super().step({agent: force(own) for agent, own in actions.items()})


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*repeat")
@pytest.mark.parametrize("kind", ["mixed", "factored"])
def test_resume_repeats_the_very_actions_of_the_episodes_under_way(kind):
    steps = itertools.count(1)

    def watch(env):
        if env.is_in_training and next(steps) == 31:
            signal.raise_signal(signal.SIGINT)

    settings = small("ippo", steps=80, evaluations=1, env_kwargs={"kind": kind})
    with pytest.raises(KeyboardInterrupt):
        train("ippo", lambda kind: Steered(kind, watch), out="stopped", **settings)
    run = resume("stopped", env=Steered, quiet=True)
    assert outcome(run) == outcome(train("ippo", Steered, **settings))
    with pytest.raises(ValueError, match="not the environment that the run was trained on"):
        evaluate(run, env=Steered, env_kwargs={"kind": "wider"})
