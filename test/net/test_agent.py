from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from test.teams import eventful
from tianshou_marl.net import AgentNet, Packing
from tianshou_marl.net._agent import unroll

SPEC = replace(eventful().team_spec, groups=(0, 1, 0))


def observation(rows):
    alive = torch.ones(rows, 3, dtype=torch.bool)
    return {"obs": torch.randn(rows, 3, 3), "last_action": torch.randint(-1, 3, (rows, 3)), "alive": alive}


def at(obs, rows):
    return {key: value[rows] for key, value in obs.items()}


class OwnModel(nn.Module):
    def forward(self, obs, memory):
        memory = obs["obs"] + (0 if memory is None else memory / 2)
        return memory, memory


@pytest.mark.parametrize("sharing", ["all", "group", "none"])
@pytest.mark.parametrize("core", ["gru", "lstm", "own"])
def test_unrolling_equals_stepping(core, sharing):
    net = OwnModel() if core == "own" else AgentNet(SPEC, 8, core=core, sharing=sharing)
    packing = Packing(np.array([2, 0, 5, 3]))
    obs = observation(len(packing))
    obs["alive"] = torch.rand(len(packing), 3) > 0.3
    whole = unroll(net, obs, None, packing)
    for sequence, length in enumerate(packing.lengths):
        memory = torch.zeros_like(whole.memory[:1])
        for row in packing.rows[sequence, :length]:
            values, memory, _ = unroll(net, at(obs, [row]), memory, None)
            torch.testing.assert_close(whole.values[row], values[0])
        torch.testing.assert_close(whole.memory[sequence], memory[0])


@pytest.mark.parametrize("core", ["gru", "lstm"])
def test_the_dead_have_no_utility_and_return_without_memory(core):
    net, obs = AgentNet(SPEC, core=core), observation(3)
    obs["alive"][1, 2] = False
    values = net(obs, None, Packing(np.array([3]))).values
    assert not values[1, 2].any()
    assert torch.isclose(values[2], net(at(obs, [2])).values[0], atol=1e-6).all(-1).tolist() == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("options", "same_as_first"),
    [
        ({"sharing": "all"}, [False, False]),
        ({"sharing": "all", "use_agent_id": False}, [True, True]),
        ({"sharing": "group", "use_agent_id": False}, [False, True]),
        ({"sharing": "none", "use_agent_id": False}, [False, False]),
    ],
)
def test_who_shares_weights(options, same_as_first):
    alike = {key: value[:, :1].repeat_interleave(3, dim=1) for key, value in observation(1).items()}
    values = AgentNet(SPEC, **options)(alike).values[0]
    assert torch.isclose(values[1:], values[0], atol=1e-6).all(-1).tolist() == same_as_first


@pytest.mark.parametrize("sharing", ["all", "group"])
def test_an_agent_sees_only_its_own_view_and_last_action(sharing):
    net, obs = AgentNet(SPEC, sharing=sharing), observation(1)
    obs["last_action"][:] = -1
    for key in ("obs", "last_action"):
        changed = {**obs, key: obs[key] + torch.tensor([0, 1, 0]).view(1, 3, *[1] * (key == "obs"))}
        assert (net(changed).values != net(obs).values)[0].any(-1).tolist() == [False, True, False]


def test_a_dueling_head_centres_each_row_on_its_own_value():
    net = AgentNet(SPEC, dueling=True)
    values, _, features = net(observation(4))
    torch.testing.assert_close(values.mean(-1, keepdim=True), net.branches[0].value_head(features))


def test_packing_round_trips_and_pads_with_zeros():
    packing = Packing(np.array([1, 3, 2]))
    padded = packing.pad(torch.arange(1, 7))
    assert padded.tolist() == [[3, 0, 0], [1, 4, 6], [2, 5, 0]]
    assert packing.pack(padded).tolist() == [1, 2, 3, 4, 5, 6]
