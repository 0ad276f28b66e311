"""A team that reads sets of units trains at one size, and is evaluated, exported and continued at others."""

import warnings

import numpy as np
import pytest
import torch

from test.run.outsiders import WeightedSum
from test.run.teams import Narrow
from test.tiers import represented
from test.weakest import Weakest, weakest
from tianshou_marl import evaluate, load_policy, resume, train
from tianshou_marl.cli import main
from tianshou_marl.deploy import load_agents
from tianshou_marl.net import EntityQMixer, QMixer

pytestmark = pytest.mark.slow

ENV, LARGER = "test.weakest:weakest", {"agents": 4, "foes": 7}
QUICK = {"envs": 4, "evaluations": 1, "test_episodes": 4, "quiet": True}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return train(
        "qmix", ENV, out=tmp_path_factory.mktemp("small") / "run", steps=2000, update_per_step=0.1, **QUICK
    )


def test_what_is_learned_at_one_size_is_played_at_another(small, capsys):
    assert type(load_policy(small).mixer) is EntityQMixer
    # The best team earns 1, and a random one about 0.2 at the larger size.
    assert evaluate(small, env=ENV, env_kwargs=LARGER, episodes=30).mean > 0.9
    assert main(["eval", str(small.path), "--env", ENV, "--env_kwargs.foes", "5", "--episodes", "4"]) == 0
    assert float(capsys.readouterr().out.split()[2]) > 0.8


def test_it_is_exported_at_another_size(small):
    sizes = ["--env_kwargs.agents", "4", "--env_kwargs.foes", "7"]
    assert main(["export", str(small.path), "--env", ENV, *sizes, "--out", "four.safetensors"]) == 0
    agents, env = load_agents("four.safetensors"), weakest(**LARGER).env
    views, infos = env.reset(seed=0)
    acts = {name: agent.act(views[name], infos[name]["action_mask"]) for name, agent in agents.items()}
    assert acts == {name: 1 + answer for name, answer in env.answers.items()}


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_init_from_takes_every_weight_to_another_size(algorithm, small):
    first = small if algorithm == "qmix" else train(algorithm, ENV, out="first", steps=40, **QUICK)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*afresh")
        second = train(
            algorithm, ENV, env_kwargs=LARGER, init_from=str(first.path), steps=40, lr=0.0, **QUICK
        )
    before, after = (dict(load_policy(run).named_parameters()) for run in (first, second))
    assert all(torch.equal(after[key], each) for key, each in before.items() if not key.startswith("target"))


def test_other_units_are_refused_with_the_difference(small):
    with pytest.raises(
        ValueError, match=r"each set of units is \{'foes': 3, 'friends': 1\}, and was \{'foes': 2"
    ):
        evaluate(small, env=ENV, env_kwargs={"width": 3})


def test_a_flat_network_is_refused_at_another_size_and_keeps_its_flat_mixer():
    run = train("qmix", ENV, steps=40, model={"encoder": "pairwise"}, **QUICK)
    assert type(load_policy(run).mixer) is QMixer
    with pytest.raises(ValueError, match=r"fits one size of team.*'entities'"):
        evaluate(run, env=ENV, env_kwargs=LARGER)
    with pytest.raises(ValueError, match=r"fits one size of team.*'entities'"):
        train("qmix", ENV, env_kwargs=LARGER, init_from=str(run.path), steps=40, **QUICK)


def test_a_refusal_names_the_model_setting_that_differs(small):
    with pytest.raises(ValueError, match=r"model.hidden_size is 32, and was 64") as refusal:
        train("qmix", ENV, env_kwargs=LARGER, init_from=small.path, model={"hidden_size": 32}, **QUICK)
    assert "sharing" not in str(refusal.value)


class Named(Weakest):
    def __init__(self, names, foes=3):
        super().__init__(len(names), foes, "table", 2)
        self.possible_agents = list(names)

    def state(self):
        return np.zeros(self.state_space.shape, np.float32)


SETS = {"obs_sets": {"foes": {"first_action": 1}}, "team_reward": "sum"}


@pytest.mark.parametrize(("sharing", "more"), [("group", ["tank_1"]), ("none", [])])
def test_no_agent_is_given_the_weights_of_another_kind(sharing, more):
    names = {"names": ["scout_0", "tank_0"], **SETS}
    run = train("vdn", Named, env_kwargs=names, model={"sharing": sharing}, steps=40, **QUICK)
    assert load_policy(run, env=Named, env_kwargs={"names": ["scout_0", *more, "tank_0"], "foes": 4})
    with pytest.raises(ValueError, match=r"order.*\['scout(_0)?', 'tank(_0)?'\]"):
        load_policy(run, env=Named, env_kwargs={"names": ["tank_0", *more, "scout_0"]})


def test_a_mixer_of_one_size_is_only_missed_by_a_run_that_learns():
    run = train("qmix", Named, env_kwargs={"names": ["a", "b"], **SETS}, steps=40, **QUICK)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*afresh")
        evaluate(run, env=Named, env_kwargs={"foes": 5}, episodes=2)
    larger = {"names": ["a", "b"], "foes": 5, **SETS}
    with pytest.warns(UserWarning, match="mixer.*afresh.*state_sets"):
        train("qmix", Named, env_kwargs=larger, init_from=run.path, steps=40, **QUICK)


def test_a_game_changes_its_size_only_in_a_new_run():
    sides = {"names": ["red_0", "blue_0"], **SETS}
    run = train("vdn", Named, env_kwargs=sides, self_play=True, steps=40, **QUICK)
    for use in (load_policy, evaluate):
        with pytest.raises(ValueError, match="init_from") as refusal:
            use(run, env=Named, env_kwargs={"foes": 5})
        assert "flat" not in str(refusal.value)
    train(
        "vdn", Named, env_kwargs={**sides, "foes": 5}, self_play=True, init_from=run.path, steps=40, **QUICK
    )


class Configured(Narrow):
    def __init__(self, spec):
        super().__init__(spec)
        self.options = ("of", "its", "own")


def test_a_model_of_the_users_own_may_mean_something_else_by_options():
    first = train("qmix", "memory", model_class=Configured, steps=40, **QUICK)
    assert train("qmix", "memory", model_class=Configured, init_from=first.path, steps=40, **QUICK).rows


def undeclared():
    return weakest(obs_sets={}, state_sets={})


def test_a_run_from_before_its_environment_had_sets_goes_on_with_its_flat_network():
    run = train("qmix", undeclared, steps=40, **QUICK)
    assert run.config["model"]["encoder"] == "pairwise"
    assert resume(run, steps=80, env=weakest, quiet=True).rows[-1]["env_step"] == 80
    assert evaluate(run, env=weakest, episodes=4).returns == evaluate(run, env=undeclared, episodes=4).returns


@pytest.mark.parametrize("encoder", [{}, {"encoder": "entities"}])
def test_a_mixer_of_the_users_own_keeps_its_flat_state(encoder):
    run = train("qmix", ENV, mixer_class=WeightedSum, model=encoder, steps=40, **QUICK)
    assert run.config["model"]["encoder"] == encoder.get("encoder", "pairwise")
    assert load_policy(run, mixer_class=WeightedSum).mixer.state_size == 7


@pytest.mark.parametrize(
    "algorithm", represented(["dqn", "vdn", "wqmix", "qplex", "qtran", "iac", "ippo", "mappo"], "mappo")
)
def test_every_algorithm_learns_at_one_size_and_plays_at_another(algorithm):
    pace = {"step_per_collect": 60} if algorithm in ("iac", "ippo", "mappo") else {"update_per_step": 0.07}
    run = train(algorithm, ENV, steps=3000, model={"sharing": "all"}, **pace, **QUICK)
    assert evaluate(run, env=ENV, env_kwargs=LARGER, episodes=30).mean > 0.8


@pytest.mark.parametrize("algorithm", ["qmix", "mappo", "masac"])
def test_agents_play_where_only_the_global_state_has_changed(algorithm):
    run = train(algorithm, "memory", steps=20, **QUICK)
    assert evaluate(run, env_kwargs={"delay": 7}, episodes=2).metrics["length"] == 9
