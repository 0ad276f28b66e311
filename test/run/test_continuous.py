"""Runs whose actions are continuous, or have many parts."""

import itertools
import signal

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from test.run.teams import Drift, outcome, small
from test.run.test_train import run_config
from tianshou_marl import evaluate, resume, train

SPACES = {
    "mixed": Dict(push=Box(0, 2, (1,)), gear=Discrete(2)),
    "factored": MultiDiscrete([300, 300]),
    "listed": MultiDiscrete([40, 40]),
    "two values": Box(0, 1, (2,)),
    "four choices": Discrete(4),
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


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["mlp", "entities"])
def test_other_bounds_are_refused_in_play_and_warned_of_in_a_new_run(encoder):
    sets = {"obs_sets": {"all": {"start": 0, "count": 1, "width": 1}}}
    settings = small("ippo", steps=20, evaluations=1, model={"encoder": encoder})
    run, change = (
        train("ippo", Steered, env_kwargs=sets, **settings),
        r"Box\(0.0, 3.0.*and was.*Box\(0.0, 2.0",
    )
    with pytest.raises(ValueError, match=change):
        evaluate(run, env=Steered, env_kwargs={"kind": "wider"})
    with pytest.warns(UserWarning, match=change):
        train("ippo", Steered, env_kwargs={"kind": "wider", **sets}, init_from=run.path, **settings)


@pytest.mark.slow
def test_means_and_deviations_do_not_become_as_many_logits():
    settings = small("ippo", steps=20, evaluations=1, model={"use_last_action": False})
    run = train("ippo", Steered, env_kwargs={"kind": "two values"}, **settings)
    with pytest.raises(ValueError, match="same observations, actions"):
        train("ippo", Steered, env_kwargs={"kind": "four choices"}, init_from=run.path, **settings)


@pytest.mark.parametrize("is_split", [False, True])
def test_a_long_list_of_combinations_is_remarked_on_until_it_is_split(is_split):
    config = run_config("mappo", Steered, env_kwargs={"kind": "listed", "split_actions": is_split})
    assert config.spec.n_actions == (80 if is_split else 1600)
    assert any("split_actions" in remark for remark in config.remarks) != is_split


def test_a_critic_with_memory_gets_the_batches_for_memory():
    agents, critics = (
        run_config("masac", "quadratic", **{net: {"core": "gru"}}) for net in ("model", "critic")
    )
    assert critics.value("batch_size") == agents.value("batch_size") == 16
