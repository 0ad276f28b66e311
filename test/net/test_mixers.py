import pytest
import torch
from torch import nn

from test.teams import eventful, weights_of
from tianshou_marl.net import AdditiveJointQNet, CentralMixer, CounterfactualQNet, Mixer, QMixer
from tianshou_marl.testing import check_mixer

SPEC = eventful().team_spec


def test_qmix_is_monotonic_and_the_check_leaves_it_unchanged():
    mixer = QMixer(SPEC)
    before = weights_of(mixer)
    check_mixer(mixer)
    assert torch.equal(weights_of(mixer), before)


def test_the_central_mixer_is_unrestricted():
    check_mixer(CentralMixer(SPEC), monotonic=False)
    with pytest.raises(AssertionError, match="not monotonic"):
        check_mixer(CentralMixer(SPEC))


class Weighted(Mixer):
    def __init__(self, formula):
        super().__init__(SPEC)
        self.weight, self.formula = nn.Parameter(torch.ones(3)), formula

    def mix(self, q_BN, state_BS):
        return self.formula(q_BN, self.weight)


@pytest.mark.parametrize(
    ("formula", "complaint"),
    [
        (lambda q, w: (q * w.abs()).sum(-1, keepdim=True), r"must return shape \[257\]"),
        (lambda q, w: (q * w.abs()).sum(-1).squeeze(), r"must return shape \[1\]"),
        (lambda q, w: q.T @ w, "fails on utilities"),
        (lambda q, w: (q * w.abs()).sum(-1).log(), "NaN"),
        (lambda q, w: (q.softmax(0) * w.abs()).sum(-1), "other rows"),
        (lambda q, w: (q * w.abs())[:, :2].sum(-1), "to agent_2"),
        (lambda q, w: q.sum(-1), "to weight"),
        (lambda q, w: (q * w).square().sum(-1), "not monotonic at its present weights"),
        (lambda q, w: (q * w).sum(-1), "not monotonic once its weights have moved"),
    ],
)
def test_check_mixer_names_the_fault(formula, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_mixer(Weighted(formula))


def test_a_mixer_takes_any_leading_axes_and_refuses_a_wrong_team():
    mixer, q, state = QMixer(SPEC), torch.randn(4, 5, 3), torch.randn(4, 5, 1)
    torch.testing.assert_close(mixer(q, state)[2], mixer(q[2], state[2]))
    with pytest.raises(ValueError, match="one for each agent"):
        mixer(q[..., :2], state)


def test_an_additive_joint_q_adds_the_terms_of_the_living_agents_own_actions():
    net, features = AdditiveJointQNet(SPEC, feature_size=1), torch.tensor([[[1.0], [10.0], [100.0]]])
    with torch.no_grad():
        net.own.weight.copy_(torch.tensor([[1.0], [2.0], [3.0]]))
        net.own.bias.zero_()
        net.head[-1].weight.zero_()
        net.head[-1].bias.fill_(0.5)
    act, alive = torch.eye(3)[None, [2, 1, 0]], torch.tensor([[True, True, False]])
    assert net(features, act, alive, torch.ones(1, 1)).tolist() == [3 * 1 + 2 * 10 + 0.5]


def test_a_counterfactual_head_ignores_its_own_agents_action_only():
    net, features, alive = CounterfactualQNet(SPEC), torch.randn(1, 3, 64), torch.ones(1, 3, dtype=torch.bool)
    first, second = (
        net(features, torch.eye(3)[None, act], alive, torch.ones(1, 1))[0] for act in ([0, 1, 2], [1, 1, 2])
    )
    assert torch.isclose(first, second).all(-1).tolist() == [True, False, False]
