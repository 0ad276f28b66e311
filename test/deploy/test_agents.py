"""Exported agents do what the policy did."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from test.deploy.worlds import (
    Cranes,
    Crew,
    Relay,
    crew_log,
    flat,
    image_views,
    nested_views,
    numbers_in,
    plain_views,
    policy_log,
    relay_log,
    sharpened,
    table_views,
)
from tianshou_marl import policy as policies
from tianshou_marl.deploy import Agent, load_agents, save_agents
from tianshou_marl.env import TeamEnv
from tianshou_marl.net import AgentNet
from tianshou_marl.spec._team import Field, TeamSpec

SEEDS = range(3)
DESIGNS = {
    "gru-mlp-all": (plain_views, "QMIXPolicy", {}),
    "lstm-cnn-none": (image_views, "IACPolicy", {"core": "lstm", "sharing": "none"}),
    "mlp-attention-all": (table_views, "VDNPolicy", {"core": "mlp", "encoder": "attention", "dueling": True}),
    "gru-nested-group": (nested_views, "MAPPOPolicy", {"sharing": "group"}),
}


def build(views, algorithm="VDNPolicy", options=None, world=Crew):
    env = world(views())
    spec = TeamEnv(env).team_spec
    return env, getattr(policies, algorithm)(spec, model=sharpened(AgentNet(spec, 16, **(options or {}))))


def deployed(source, tmp_path, **options):
    return load_agents(save_agents(source, tmp_path / "agents.safetensors"), **options)


def logs(play, team, env, **options):
    return [play(team, env, seed, **options) for seed in SEEDS]


@pytest.mark.compat
@pytest.mark.parametrize("design", DESIGNS)
def test_agents_choose_the_policys_actions_over_whole_episodes(design, tmp_path):
    env, policy = build(*DESIGNS[design])
    assert logs(crew_log, deployed(policy, tmp_path), env) == logs(policy_log, policy, env)


def cranes(algorithm, **options):
    env, policy = build(plain_views, algorithm, options, Cranes)
    for branch in policy.model.branches:  # With continuous actions, a fresh last layer is all but zero.
        branch.head.weight.data.mul_(30)
    return env, policy


@pytest.mark.parametrize(("algorithm", "sharing"), [("MAPPOPolicy", "all"), ("MASACPolicy", "none")])
def test_agents_set_their_dials_as_the_policy_does(algorithm, sharing, tmp_path):
    env, policy = cranes(algorithm, sharing=sharing)
    expected = flat(logs(policy_log, policy, env))
    assert flat(logs(crew_log, deployed(policy, tmp_path), env)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("algorithm", ["DQN", "QTRAN", "WQMIX", "QPLEX", "IPPO"])
def test_every_other_algorithm_exports(algorithm, tmp_path):
    env, policy = build(plain_views, f"{algorithm}Policy", {"use_last_action": False, "use_agent_id": False})
    assert crew_log(deployed(policy, tmp_path), env, 0) == policy_log(policy, env, 0)


@pytest.mark.parametrize("learners", [None, ["player_0", "player_2"]])
def test_turns_with_and_without_an_opponent(learners, tmp_path):
    env = Relay()
    options = {"learners": learners}
    if learners:
        options["others"] = lambda agent, view, mask: int(np.argmax(mask))
    spec = TeamEnv(env, **options).team_spec
    policy = policies.VDNPolicy(spec, model=sharpened(AgentNet(spec, 16)))
    agents = deployed(policy, tmp_path)
    expected = logs(policy_log, policy, env, **options)
    assert logs(relay_log, agents, env) == expected
    for agent in agents.values():
        agent.watch = lambda observation: None
    assert logs(relay_log, agents, env) != expected


@pytest.mark.parametrize(
    ("call", "mistake"),
    [
        ("leave", lambda agent: None),
        ("leave", Agent.reset),
        ("reset", Agent.leave),
        ("hold", lambda agent, *seen, hold=Agent.hold: [hold(agent, *seen), hold(agent, *seen)][0]),
    ],
    ids=["keeps-memory-while-away", "forgets-last-action", "keeps-last-action", "holds-twice"],
)
def test_the_comparison_notices_a_memory_out_of_step(call, mistake, tmp_path, monkeypatch):
    env, policy = build(plain_views)
    agents = deployed(policy, tmp_path)
    monkeypatch.setattr(Agent, call, mistake)
    assert logs(crew_log, agents, env) != logs(policy_log, policy, env)


def own_encoder(width=5):
    return {"vector": nn.Sequential(nn.Linear(7, width), nn.BatchNorm1d(width), nn.Dropout(0.5))}


def test_an_encoder_of_ones_own_is_passed_again(tmp_path):
    env, policy = build(nested_views, options={"encoder": own_encoder(), "sharing": "none"})
    path, given = save_agents(policy, tmp_path / "agents.safetensors"), own_encoder()
    assert policy.model.training
    before = copy.deepcopy(given["vector"][0].weight)
    assert logs(crew_log, load_agents(path, encoder=given), env) == logs(policy_log, policy.eval(), env)
    assert torch.equal(given["vector"][0].weight, before)
    with pytest.raises(ValueError, match=r"Sequential.*load_agents\(path, encoder="):
        load_agents(path)
    with pytest.raises(ValueError, match="encoder of the same design"):
        load_agents(path, encoder=own_encoder(6))


def test_a_refused_observation_changes_nothing(tmp_path):
    _, policy = build(plain_views)
    disturbed = deployed(policy, tmp_path)["scout_0"]
    calm = load_agents(tmp_path / "agents.safetensors")["scout_0"]
    for view in np.random.uniform(-1, 1, (20, 4)):
        with pytest.raises(ValueError, match=r"scout_0.*shape \(3,\)"):
            disturbed.act(view[:3])
        with pytest.raises(ValueError, match="allows no action"):
            disturbed.act(view, [0, 0, 0, 0])
        with pytest.raises(ValueError, match="nan"):
            disturbed.hold(view * np.nan)
        assert disturbed.act(view) == calm.act(view)


def test_an_action_that_is_not_finite_changes_nothing():
    env, policy = cranes("MAPPOPolicy")
    name, view = next(iter(env.reset(seed=0)[0].items()))
    model, slot = policy.model, policy.spec.agents.index(name)
    disturbed, calm = Agent(model, slot), Agent(model, slot)
    damage = model.branches[0].head.register_forward_hook(lambda _, __, values: values * np.nan)
    with damage, pytest.raises(ValueError, match="not finite"):
        disturbed.act(view)
    assert numbers_in(disturbed.act(view)) == numbers_in(calm.act(view))


def test_a_spec_written_by_hand_speaks_in_arrays_and_indices(tmp_path):
    fields = (Field("vector", "vector", (2,)),)
    model = AgentNet(TeamSpec(("a", "b"), (2, 3), fields, fields, (0, 0)), 4)
    with torch.no_grad():
        model.branches[0].head.bias.copy_(torch.tensor([0.0, 10.0, 20.0]))
    agents = deployed(model, tmp_path)
    assert [agents["a"].act([0, 1]), agents["b"].act([0, 1]), agents["b"].act([0, 1], [1, 0, 0])] == [1, 2, 0]


def test_saving_and_loading_draw_no_random_numbers(tmp_path):
    _, policy = build(nested_views)
    before = torch.get_rng_state()
    deployed(policy, tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_loading_and_acting_import_no_training_or_environment_package(tmp_path):
    path = save_agents(build(image_views)[1], tmp_path / "agents.safetensors")
    script = (
        "import sys, numpy\n"
        "from tianshou_marl.deploy import load_agents\n"
        "load_agents(sys.argv[1])['scout_0'].act(numpy.zeros((5, 6, 3), 'uint8'))\n"
        "print(sorted({'tianshou', 'numba', 'pettingzoo', 'gymnasium', 'onnx'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "[]"
