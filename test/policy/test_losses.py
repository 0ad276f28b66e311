"""Each Q-learner's loss on one step, worked by hand, and where each term's gradient goes.

The agents' utilities are (1, 3) and (2, 5). They play (0, 1), so that the chosen utilities are 1 and 5
and the best 3 and 5. The reward is 10, and at the next step the best utilities are 4 and 8. γ is 0.5.
"""

import copy

import pytest
import torch
from torch import nn

from test.teams import Episode, Scaled, Table, eventful, filled, processed, script, weights_of
from tianshou_marl.net import AgentNet, JointQNet, QMixer, QPLEXMixer
from tianshou_marl.policy import DQNPolicy, QMIXPolicy, QPLEXPolicy, QTRANPolicy, VDNPolicy, WQMIXPolicy

TABLE = [[[1, 3], [2, 5]], [[4, 0], [0, 8]], [[0, 0], [0, 0]]]
SPEC = script(Episode([0])).team_spec


def learn(kind, *, act=(0, 1), reward=10, row=0, episode=None, **options):
    policy = kind(SPEC, model=Table(TABLE), discount_factor=0.5, **options)
    buffer = filled(policy, lambda: script(episode or Episode([reward, 0])), 2)
    buffer.act[row] = act
    return policy.learn(processed(policy, buffer, [row]))


def constant(net, value):
    """Make the last layer give ``value`` whatever its input."""
    layer = net[-1] if isinstance(net, nn.Sequential) else net
    layer.weight.data.zero_()
    layer.bias.data[:] = torch.tensor(value)


def test_dqn():
    assert learn(DQNPolicy)["loss"] == ((1 - 12) ** 2 + (5 - 14) ** 2) / 2


def test_dqn_leaves_out_the_dead():
    assert learn(DQNPolicy, row=1, episode=Episode([0, 1], deaths={1: 1}))["loss"] == (4 - 1) ** 2


def test_vdn_and_its_metrics():
    metrics = learn(VDNPolicy)
    expected = {"loss": 100, "q_mean": 6, "td_error": 10, "q_max": 16, "grad_norm": 20 * 2**0.5}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_huber_and_value_penalty():
    assert learn(VDNPolicy, clip_loss_grad=True)["loss"] == 2 * 10 - 1
    assert learn(VDNPolicy, clip_loss_grad=True, reward=0.5)["loss"] == 0.5**2
    assert learn(VDNPolicy, value_penalty=0.5)["loss"] == 100 + 0.5 * 6


def test_the_gradient_is_clipped():
    policy = VDNPolicy(SPEC, model=Table(TABLE), max_grad_norm=0.5, optim=lambda p: torch.optim.SGD(p, lr=1))
    before = weights_of(policy.model)
    policy.update(sample_size=4, buffer=filled(policy, lambda: script(Episode([100, 100])), 2))
    assert (weights_of(policy.model) - before).norm().item() == pytest.approx(0.5)


def test_qmix():
    mixer = QMixer(SPEC, embed_size=1)
    for part, value in [(mixer.w1, [-2.0, 1.0]), (mixer.b1, [1.0]), (mixer.w2, [-0.5]), (mixer.b2, [3.0])]:
        constant(part, value)
    # (2 + 5 + 1) / 2 + 3 = 7 now, and (8 + 8 + 1) / 2 + 3 = 11.5 next.
    assert learn(QMIXPolicy, mixer=mixer)["loss"] == (7 - 15.75) ** 2


def test_qmix_bootstraps_with_the_target_mixer_at_the_next_state():
    class PlusState(Scaled):
        def mix(self, q_BN, state_BS):
            return super().mix(q_BN, state_BS) + 100 * state_BS[:, 0]

    policy = QMIXPolicy(SPEC, model=Table(TABLE), mixer=PlusState(SPEC, 1), discount_factor=0.5)
    policy.mixer.scale.data.fill_(3)
    buffer = filled(policy, lambda: script(Episode([10, 0])), 2)
    assert policy.targets(processed(policy, buffer, [0])).tolist() == [10 + (12 + 100) / 2]


@pytest.mark.parametrize(
    ("weighting", "act", "reward", "weight"),
    [
        ("optimistic", (0, 1), 10, 1),
        ("optimistic", (0, 1), -10, 0.25),
        ("central", (0, 1), 10, 1),  # the target of 17 beats Q*'s 14 for the greedy action
        ("central", (0, 1), 5, 0.25),  # 12 does not, although QMIX's 6 is too low
        ("central", (1, 1), -10, 1),  # the greedy action itself
    ],
)
def test_weighted_qmix(weighting, act, reward, weight):
    # Q*'s own agents disagree about the best actions, and must be asked about those of the actors.
    central = Table([[[9, 2], [9, 5]], [[3, 50], [50, 4]], [[0, 0], [0, 0]]])
    networks = {"mixer": Scaled(SPEC, 1), "central_model": central, "central_mixer": Scaled(SPEC, 2)}
    metrics = learn(WQMIXPolicy, act=act, reward=reward, weighting=weighting, alpha=0.25, **networks)
    target, (q_total, q_star) = reward + 14 / 2, {(0, 1): (6, 28), (1, 1): (8, 14)}[act]
    assert metrics["loss"] == weight * (q_total - target) ** 2 + (q_star - target) ** 2
    assert metrics["down_weighted"] == (weight != 1)


def test_weighted_qmix_with_alpha_one_fits_as_qmix_does():
    spec = eventful().team_spec
    model, mixer = AgentNet(spec), QMixer(spec)
    model_copy, mixer_copy, central_model, central_mixer = map(copy.deepcopy, (model, mixer, model, mixer))
    options = {"max_grad_norm": None, "optim": lambda p: torch.optim.SGD(p, lr=0.01)}
    qmix = QMIXPolicy(spec, model=model, mixer=mixer, **options)
    weighted = WQMIXPolicy(
        spec,
        alpha=1,
        model=model_copy,
        mixer=mixer_copy,
        central_model=central_model,
        central_mixer=central_mixer,
        **options,
    )
    batch = processed(qmix, filled(qmix, eventful, 15), [0, 6, 9])
    assert weighted.learn(batch)["loss_qmix"] == pytest.approx(qmix.learn(batch)["loss"])
    torch.testing.assert_close(weights_of(model_copy), weights_of(model))
    torch.testing.assert_close(weights_of(mixer_copy), weights_of(mixer))


@pytest.mark.parametrize("margin", [0, 1])
def test_qplex(margin):
    mixer = QPLEXMixer(SPEC, heads=2, min_weight=0.5, margin=margin)
    constant(mixer.weight, [-1.5, 0.5])
    constant(mixer.bias, [1.0, 2.0])
    for heads, value in [(mixer.head_scales, -6), (mixer.agent_gates, 0), (mixer.action_gates, 0)]:
        heads.weights[-1].data.zero_()
        heads.biases[-1].data.fill_(value)
    error = 2 - 3 * margin - 19.5
    # λ = 2 · 6 / 4 = 3. Now: (2 + 5 + 3) + (3 - 1) · 2 · (1 - 3) = 2. Next: 8 + 8 + 3 = 19.
    model = Table(TABLE)
    policy = QPLEXPolicy(SPEC, model=model, mixer=mixer, discount_factor=0.5, max_grad_norm=None)
    buffer = filled(policy, lambda: script(Episode([10, 0])), 2)
    buffer.act[0] = (0, 1)
    assert policy.learn(processed(policy, buffer, [0]))["loss"] == pytest.approx(error**2)
    # The advantage passes no gradient, so the agents get only 2 · error · w at their own actions.
    assert model.table.grad[0].tolist() == [[4 * error, 0], [0, 2 * error]]


class PayoffTable(nn.Module):
    """A joint Q of [[20, 9], [0, 7]] at every step, whole or as each agent's counterfactuals."""

    def __init__(self, counterfactual):
        super().__init__()
        self.payoff, self.counterfactual = nn.Parameter(torch.tensor([[20.0, 9], [0, 7]])), counterfactual

    def forward(self, features, act, alive, state):
        rows, columns = act[:, 1] @ self.payoff.T, act[:, 0] @ self.payoff
        return torch.stack([rows, columns], dim=1) if self.counterfactual else (rows * act[:, 0]).sum(-1)


class Constant(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = nn.Parameter(torch.tensor(float(value)))

    def forward(self, state):
        return self.value.expand(len(state))


@pytest.mark.parametrize(
    ("variant", "v", "episode", "nopt", "gap"),
    [
        ("base", 1, None, (6 - 9 + 1) ** 2, 0),
        ("base", 5, None, 0, (6 - 9 + 5) ** 2),
        # Agent 0: min(1 - 9, 3 - 7) + 5 + 1. Agent 1: min(2 - 20, 5 - 9) + 1 + 1.
        ("alt", 1, None, (2**2 + 16**2) / 2, 0),
        ("alt", 5, None, (2**2 + 12**2) / 2, (6 - 9 + 5) ** 2),
        ("alt", 1, Episode([10, 0], masks={(0, 1): [0, 1]}), (2**2 + 2**2) / 2, 0),
    ],
)
def test_qtran(variant, v, episode, nopt, gap):
    networks = {"joint": PayoffTable(variant == "alt"), "state_value": Constant(v)}
    weights = {"weight_opt": 2, "weight_nopt": 3, "weight_gap": 0.5}
    metrics = learn(QTRANPolicy, episode=episode, variant=variant, **weights, **networks)
    td, opt = (9 - (10 + 9 / 2)) ** 2, (8 - 7 + v) ** 2
    assert [metrics[f"loss_{name}"] for name in ("td", "opt", "nopt", "gap")] == [td, opt, nopt, gap]
    assert metrics["loss"] == td + 2 * opt + 3 * nopt + gap / 2


@pytest.mark.parametrize(
    ("variant", "act", "nopt", "gap"),
    [
        # The best utilities add up to 8 and their joint Q is 7, so V is -1.
        ("base", (0, 1), (6 - 9 - 1) ** 2, 0),
        ("base", (1, 0), 0, (5 - 0 - 1) ** 2),
        ("base", (1, 1), 0, 0),
        # Agent 0: min(1 - 9, 3 - 7) + 5 - 1. Agent 1: min(2 - 20, 5 - 9) + 1 - 1.
        ("alt", (0, 1), (4**2 + 18**2) / 2, 0),
    ],
)
def test_qtran_with_the_exact_value(variant, act, nopt, gap):
    metrics = learn(
        QTRANPolicy, act=act, variant=variant, joint=PayoffTable(variant == "alt"), exact_value=True
    )
    assert [metrics[f"loss_{name}"] for name in ("opt", "nopt", "gap")] == [0, nopt, gap]


def test_the_exact_value_moves_only_the_differences_between_an_agents_utilities():
    model = Table(TABLE)
    policy = QTRANPolicy(
        SPEC, model=model, joint=PayoffTable(False), exact_value=True, weight_nopt=1, max_grad_norm=None
    )
    buffer = filled(policy, lambda: script(Episode([10, 0])), 2)
    buffer.act[0] = (0, 1)
    policy.learn(processed(policy, buffer, [0]))
    # The gap is -4. Agent 1 took its best action, so the gap does not depend on it.
    assert model.table.grad[0].tolist() == [[-8, 8], [0, 0]]


def test_the_exact_value_leaves_no_gap_at_the_best_action_while_the_inputs_scale_is_moving():
    joint = JointQNet(SPEC, feature_size=64, encoder="standardized")
    policy = QTRANPolicy(SPEC, model=AgentNet(SPEC), joint=joint, exact_value=True)
    buffer = filled(policy, lambda: script(Episode([10, 0, 3])), 3)
    metrics = policy.learn(processed(policy, buffer, [0]))
    assert metrics["loss_nopt"] + metrics["loss_gap"] == pytest.approx(0, abs=1e-12)


def test_a_state_value_that_is_given_is_used_even_with_exact_value():
    metrics = learn(QTRANPolicy, joint=PayoffTable(False), state_value=Constant(5), exact_value=True)
    assert metrics["loss_opt"] == (8 - 7 + 5) ** 2


def reached(kind, term, **options):
    """The parts of a policy that one logged term's gradient reaches."""

    class OneTerm(kind):
        def loss(self, steps, act, target):
            whole = super().loss(steps, act, target)
            return whole._replace(loss=whole.logged[term])

    policy = OneTerm(eventful().team_spec, **options)
    if kind is QTRANPolicy:
        constant(policy.state_value.head, [-5.0])  # so that the constraint is violated
    policy.set_eps(1)
    policy.update(sample_size=8, buffer=filled(policy, eventful, 15))
    names = [name for name, p in policy.named_parameters() if p.grad is not None and p.grad.any()]
    return {
        "q head" if name.startswith("model.") and ".head." in name else name.split(".")[0] for name in names
    }


@pytest.mark.parametrize("variant", ["base", "alt"])
def test_qtran_gradients(variant):
    assert reached(QTRANPolicy, "loss_td", variant=variant) == {"model", "joint"}
    assert reached(QTRANPolicy, "loss_opt", variant=variant) == {"model", "q head", "state_value"}
    assert reached(QTRANPolicy, "loss_nopt", variant=variant) == {"model", "q head", "state_value"}


@pytest.mark.parametrize("weighting", ["optimistic", "central"])
def test_weighted_qmix_gradients(weighting):
    assert reached(WQMIXPolicy, "loss_qmix", weighting=weighting) == {"model", "q head", "mixer"}
    assert reached(WQMIXPolicy, "loss_central", weighting=weighting) == {"central_model", "central_mixer"}


def test_q_star_has_agents_of_its_own_of_the_same_design():
    policy = WQMIXPolicy(SPEC, model=AgentNet(SPEC, core="lstm", dueling=True))
    assert policy.central_model.options == policy.model.options
    assert not torch.equal(weights_of(policy.central_model), weights_of(policy.model))
