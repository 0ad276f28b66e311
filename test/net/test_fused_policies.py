"""Whole policies act and learn the same on the fused path as on the plain one."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from test.net.test_fused import CORES, observation, team
from test.teams import ACTOR_CRITICS, ALGORITHMS, eventful, filled, weights_of
from test.tiers import represented
from tianshou_marl.net import AgentNet, reference_path
from tianshou_marl.net._agent import step_arrays
from tianshou_marl.policy import DivergenceError, QMIXPolicy, VDNPolicy
from tianshou_marl.policy.optim._groups import ParameterGroup, descend


def sgd(parameters):
    """Unlike Adam's, its steps are in proportion to the gradient."""
    return torch.optim.SGD(parameters, lr=0.05)


@pytest.mark.compat
@pytest.mark.parametrize(
    "name", represented(ALGORITHMS, "qmix", "wqmix", "qplex", "qtran", "masac", "facmac", "happo")
)
def test_every_algorithm_takes_the_same_steps(name):
    chunks = {} if name in ACTOR_CRITICS else {"sequence_length": 3, "burn_in": 2}
    policy = ALGORITHMS[name](eventful().team_spec, optim=sgd, **chunks)
    buffer, before = filled(policy, eventful, 30), weights_of(policy)

    def learned(path):
        learner = copy.deepcopy(policy)
        with path:
            metrics = [dict(learner.update(sample_size=8, buffer=buffer)) for _ in range(2)]
        return metrics[-1], weights_of(learner) - before

    (metrics, step), (expected_metrics, expected_step) = learned(nullcontext()), learned(reference_path())
    assert metrics == pytest.approx(expected_metrics, rel=1e-3, abs=1e-5)
    assert 0 < (step - expected_step).norm() < 1e-3 * expected_step.norm()
    assert torch.equal(step, learned(nullcontext())[1])


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("key", ["obs", "global_state"])
def test_nan_in_the_buffer_trips_the_guard(core, key):
    spec = eventful().team_spec
    policy = QMIXPolicy(spec, model=AgentNet(spec, core=core))
    buffer, before = filled(policy, eventful, 10), weights_of(policy)
    buffer.obs[key][1, 0] = np.nan
    with pytest.raises(DivergenceError):
        policy.update(sample_size=0, buffer=buffer)
    assert torch.equal(weights_of(policy), before)


@pytest.mark.parametrize("limit", [None, 0.1, 100.0])
def test_clipping_is_torchs(limit):
    ours, inputs = nn.Linear(3, 2), torch.randn(5, 3)
    theirs = copy.deepcopy(ours)
    group = ParameterGroup(ours.parameters())
    group.optimizer = sgd(ours.parameters())
    norm = descend(ours(inputs).square().sum(), [group], limit, alone=False)
    theirs(inputs).square().sum().backward()
    assert norm == pytest.approx(float(nn.utils.clip_grad_norm_(theirs.parameters(), limit or np.inf)))
    sgd(theirs.parameters()).step()
    torch.testing.assert_close(weights_of(ours), weights_of(theirs))


def arrays(spec, teams):
    obs = {key: value.numpy() for key, value in observation(spec, teams).items()}
    mask = np.random.rand(teams, spec.n_agents, spec.n_actions) < 0.6
    mask[..., -1] |= ~mask.any(-1)
    return {**obs, "mask": mask, "step": np.random.randint(3, size=teams)}


def assert_acts_as_the_reference(policy, obs, memory):
    act, carried, _ = policy.act(obs, memory)
    with reference_path():
        expected_act, expected_carried, _ = policy.act(obs, memory)
    np.testing.assert_array_equal(act, expected_act)
    torch.testing.assert_close(carried, expected_carried)
    return carried


@settings(max_examples=30)
@given(
    core=st.sampled_from(CORES),
    sharing=st.sampled_from(["all", "group", "none"]),
    flags=st.fixed_dictionaries(dict.fromkeys(["dueling", "use_last_action", "use_agent_id"], st.booleans())),
    size=st.sampled_from([16, 64, 5]),
    teams=st.sampled_from([1, 8, 40]),
)
def test_acting_on_arrays_agrees(core, sharing, flags, size, teams):
    torch.manual_seed(teams)
    np.random.seed(teams)
    spec, memory = team(), None
    policy = VDNPolicy(spec, model=AgentNet(spec, size, core=core, sharing=sharing, **flags))
    for _ in range(3):
        memory = assert_acts_as_the_reference(policy, arrays(spec, teams), memory)

    obs = arrays(spec, teams)
    with torch.no_grad():
        output = step_arrays(policy.model, obs, None)
    assert (output is None) == (size == 5)
    if output is not None:
        with reference_path():
            expected = policy.model({key: torch.from_numpy(value) for key, value in obs.items()}).values
        torch.testing.assert_close(output.values, expected)


def test_acting_follows_every_change_of_the_weights():
    policy, obs = VDNPolicy(team()), arrays(team(), 8)
    core = policy.model.branches[0].core
    changes = [
        lambda: core.weight_ih.data.mul_(2),
        lambda: setattr(core.weight_ih, "data", torch.randn(192, 64)),
        lambda: setattr(core, "weight_ih", nn.Parameter(torch.randn(64, 192).T)),
        lambda: policy.model.load_state_dict(AgentNet(team()).state_dict(), assign=True),
        policy.share_memory,
        lambda: core.bias_ih.data.add_(1),
        lambda: core.register_forward_hook(lambda module, inputs, output: -output),
    ]
    assert_acts_as_the_reference(policy, obs, None)
    for change in changes:
        change()
        assert_acts_as_the_reference(policy, obs, None)


def test_acting_takes_any_array_layout_and_changes_none():
    policy, obs = VDNPolicy(team()), arrays(team(), 8)
    memory = {"h": torch.randn(3, 8, 64).transpose(0, 1)}
    expected, before = policy.act(obs, memory)[1]["h"], memory["h"].clone()
    odd = {key: np.asfortranarray(value) for key, value in obs.items()}
    odd.update(obs=odd["obs"].astype(np.float64), last_action=odd["last_action"].astype(np.int8))
    for value in odd.values():
        value.flags.writeable = False
    assert torch.equal(policy.act(odd, memory)[1]["h"], expected)
    assert torch.equal(memory["h"], before)
