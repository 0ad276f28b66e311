"""Each off-policy actor-critic's loss on one step, worked by hand, and where each term's gradient goes.

Two agents have a dial each, and played (0.2, 0.6) for a reward of 10. γ is 0.5. The actors now choose
(0.5, -0.25) there and (0.8, 0.6) at the next step, where their targets choose (-0.2, 0.7). The critics are

    Q₁ = 2 a - b + 1      Q₂ = a + 3 b + 2      and their targets      5 a + 5 b + 1      -a + b + 1
"""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tianshou.data import Batch, ReplayBuffer
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from test.teams import Episode, Scaled, Table, fill_by_hand, filled, mixed, processed, script, weights_of
from tianshou_marl.net import (
    AgentNet,
    AgentQCritic,
    CentralMixer,
    CriticNet,
    EntityQMixer,
    QCritic,
    QPLEXMixer,
)
from tianshou_marl.policy import FACMACPolicy, MADDPGPolicy, MASACPolicy, MATD3Policy

MEANS, TARGET_MEANS = np.arctanh([[[0.5, -0.25], [0.8, 0.6], [0, 0]], [[0, 0], [-0.2, 0.7], [0, 0]]])
CRITICS, TARGET_CRITICS = [[2.0, -1, 1], [1, 3, 2]], [[5.0, 5, 1], [-1, 1, 1]]
DEVIATION = 0.3


def dials(episode):
    return script(episode, actions=[Box(-1, 1, (1,))] * 2)


SPEC = dials(Episode([0])).team_spec


def without_layers(kind):
    class Linear(kind):
        """Each copy has a weight for each of the team's action's entries, and then a constant."""

        def __init__(self, weights, spec=SPEC):
            super().__init__(spec, use_obs=False)
            self.copies, self.weights = None, nn.Parameter(torch.tensor(weights))

        def forward(self, context, action):
            terms, constant = self.weights[:, None, :-1] * action.flatten(1), self.weights[:, -1:]
            return terms.sum(-1) + constant if kind is QCritic else terms + constant[..., None]

    return Linear


def actors(means):
    return Table(np.stack([means, np.full_like(means, math.log(DEVIATION))], -1))


PLAYER = MADDPGPolicy(SPEC, model=actors(np.arctanh([[0.2, 0.6]] * 3)))


def built(kind, episode=None, **options):
    """The policy, whose steps change nothing, and a batch of the first step."""
    copies = 2 if kind in (MASACPolicy, MATD3Policy) else 1
    critic = without_layers(AgentQCritic if kind is FACMACPolicy else QCritic)(TARGET_CRITICS[:copies])
    still = {"lr": 0, "max_grad_norm": None, "target_update_freq": 100, "discount_factor": 0.5}
    own = {"alpha": 0.5, "alpha_lr": 0} if kind is MASACPolicy else {"output_penalty": 0}
    policy = kind(SPEC, model=actors(TARGET_MEANS), critic=critic, **still | own | options)
    policy.model.table.data, critic.weights.data = actors(MEANS).table.data, torch.tensor(CRITICS[:copies])
    with PLAYER.greedy():
        buffer = filled(PLAYER, lambda: dials(episode or Episode([10, 4])), 2)
    return policy, lambda row=0: processed(policy, buffer, [row])


def near(*values):
    return pytest.approx(values[0] if len(values) == 1 else list(values), rel=1e-4, abs=1e-5)


def actor_gradients(policy):
    """Of the first step's means. No other step's may have any."""
    gradient = policy.model.table.grad
    assert not gradient[1:].any()
    return gradient[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("teammates", "value"), [("stored", (1 - 0.6 + 1) + (0.4 + 0.25 + 1)), ("current", 1 + 0.25 + 1)]
)
def test_maddpg(teammates, value):
    policy, batch = built(MADDPGPolicy, teammates=teammates)
    metrics, error = policy.learn(batch()), 0.8 - (10 + 0.5 * 3.5)
    assert [metrics[name] for name in ("q_mean", "loss_critic", "loss_actor")] == near(0.8, error**2, -value)
    assert actor_gradients(policy) == near(-2 * (1 - 0.5**2), 1 - 0.25**2)
    assert policy.critic.weights.grad[0].tolist() == near(2 * error * 0.2, 2 * error * 0.6, 2 * error)


def test_maddpg_changes_one_agents_action_at_a_time():
    env, buffer = script(Episode([0]), agents=3, actions=[Box(-1, 1, (1,))] * 3), ReplayBuffer(1)
    obs = env.reset()[0]
    buffer.add(
        Batch(
            obs=obs,
            act=np.zeros((3, 1)),
            rew=0,
            terminated=True,
            truncated=False,
            obs_next=env.step(np.zeros((3, 1)))[0],
        )
    )
    critic, model = (
        without_layers(QCritic)([[1.0, 2, 4, 0]], env.team_spec),
        actors(np.arctanh([[0.5] * 3] * 2)),
    )
    policy = MADDPGPolicy(env.team_spec, model=model, critic=critic, output_penalty=0)
    assert policy.learn(processed(policy, buffer, [0]))["loss_actor"] == near(-(0.5 + 1 + 2))


def test_the_output_penalty_is_on_the_means_before_tanh():
    policy, batch = built(MADDPGPolicy, teammates="current", output_penalty=0.1)
    assert policy.learn(batch())["loss_actor"] == near(0.1 * (MEANS[0] ** 2).sum() - 2.25)


def test_a_termination_ends_the_return_and_n_steps_reach_it():
    policy, batch = built(MADDPGPolicy)
    assert policy.targets(batch(1)).item() == 4
    policy, batch = built(MADDPGPolicy, Episode([10, 4], truncated=True), estimation_step=2)
    assert policy.targets(batch()).item() == near(10 + 0.5 * 4 + 0.25 * 1)


@pytest.mark.parametrize(
    ("episode", "target"),
    [
        (Episode([10, 4], held=((1, 1),)), 10 + 0.5 * (-1 + 5 * 0.6 + 1)),
        (Episode([10, 4], deaths={1: 1}), 10 + 0.5 * (-1 + 1)),
        (Episode([10, 4], durations=[3, 1]), 10 + 0.5**3 * 3.5),
    ],
)
def test_holding_deaths_and_durations_in_the_target(episode, target):
    policy, batch = built(MADDPGPolicy, episode)
    assert policy.targets(batch()).item() == near(target)


def test_an_agent_that_holds_is_judged_by_what_it_held_and_learns_nothing():
    policy, batch = built(MADDPGPolicy, Episode([10, 4], held=((1, 1),)), teammates="current")
    second = batch(1)
    second.act[:, 1] = -0.9  # what it sent, and the environment ignored
    metrics = policy.learn(second)
    assert [metrics["q_mean"], metrics["loss_actor"]] == near(0.8, -(1.6 - 0.6 + 1))
    assert policy.model.table.grad[1, :, 0].tolist() == near(-2 * (1 - 0.8**2), 0)


def test_matd3_takes_the_lesser_critic_and_steps_its_actors_every_second_time():
    policy, batch = built(MATD3Policy, teammates="current", policy_noise=0)
    metrics, target = policy.learn(batch()), 10 + 0.5 * min(3.5, 1.9)
    assert metrics["loss_critic"] == near(((0.8 - target) ** 2 + (4 - target) ** 2) / 2)
    assert metrics["loss_actor"] == near(-min(2.25, 1.75))
    assert actor_gradients(policy) == near(-(1 - 0.5**2), -3 * (1 - 0.25**2))
    assert "loss_actor" not in policy.learn(batch()) and policy.model.table.grad is None
    assert "loss_actor" in policy.learn(batch())


def test_matd3s_noise_is_clipped_and_then_bounded():
    policy, batch = built(MATD3Policy, policy_noise=1e9, noise_clip=0.5)
    corners = [10 + 0.5 * min(5 * a + 5 * b + 1, b - a + 1) for a in (-0.7, 0.3) for b in (0.2, 1)]
    found = {round(policy.targets(batch()).item(), 4) for _ in range(30)}
    assert sorted(found) == near(*sorted(corners))


def test_facmac():
    policy, batch = built(FACMACPolicy, mixer=Scaled(SPEC, 2))
    policy.mixer.scale.data.fill_(3)
    # The utilities are 2 a + 1 and -b + 1, and their targets 5 a + 1 and 5 b + 1.
    metrics, error = policy.learn(batch()), 3 * (1.4 + 0.4) - (10 + 0.5 * 2 * (0 + 4.5))
    assert [metrics["loss_critic"], metrics["loss_actor"]] == near(error**2, -3 * (2 + 1.25))
    assert actor_gradients(policy) == near(-6 * (1 - 0.5**2), 3 * (1 - 0.25**2))
    assert policy.mixer.scale.grad.item() == near(2 * error * 1.8)


def test_facmac_mixes_nothing_of_the_dead():
    policy, batch = built(FACMACPolicy, Episode([10, 4], deaths={1: 1}), mixer=Scaled(SPEC, 2))
    assert policy.targets(batch()).item() == near(10)


def drawn(rng, means):
    """The action that this generator gives, and each agent's log-probability by PyTorch's own formula."""
    action = (means + DEVIATION * torch.from_numpy(rng.standard_normal(2, np.float32))).tanh()
    return action, TransformedDistribution(Normal(means, DEVIATION), TanhTransform()).log_prob(action)


def least(critics, action):
    return (torch.tensor(critics) @ torch.cat([action, torch.ones(1)])).min()


@pytest.mark.parametrize("entropy", [-1, 0.25])
def test_masac(entropy):
    policy, batch = built(MASACPolicy, continuous_entropy=entropy)
    rng, means = copy.deepcopy(policy._rng), torch.tensor(MEANS, dtype=torch.float32, requires_grad=True)
    later, log_prob = drawn(rng, means[1])
    target = 10 + 0.5 * (least(TARGET_CRITICS, later) - 0.5 * (log_prob + entropy).sum()).item()
    action, log_prob = drawn(rng, means[0])
    actor_loss = 0.5 * (log_prob + entropy).sum() - least(CRITICS, action)
    actor_loss.backward()

    metrics = policy.learn(batch())
    assert metrics["loss_critic"] == near(((0.8 - target) ** 2 + (4 - target) ** 2) / 2)
    assert [metrics["loss_actor"], metrics["entropy_continuous"]] == near(
        actor_loss.item(), -log_prob.sum().item()
    )
    assert actor_gradients(policy) == near(*means.grad[0].tolist())
    assert policy.critic.weights.grad[:, 2].tolist() == near(0.8 - target, 4 - target)
    assert policy.temperature.log_alpha.grad.tolist() == near(-(log_prob + entropy).sum().item(), 0)
    assert set(policy.target) == {"critic"}


def test_masac_pays_no_entropy_to_the_dead():
    policy, batch = built(MASACPolicy, Episode([10, 4], deaths={1: 1}))
    later, log_prob = drawn(copy.deepcopy(policy._rng), torch.tensor(MEANS[1], dtype=torch.float32))
    value = least(TARGET_CRITICS, later * torch.tensor([1, 0])) - 0.5 * (log_prob[0] - 1)
    assert policy.targets(batch()).item() == near(10 + 0.5 * value.item())


def test_masac_measures_discrete_entropy_within_the_mask():
    env, buffer = (
        script(Episode([0, 0], masks={(0, 0): [1, 0, 1], (0, 1): [1, 0, 0]}), actions=3),
        ReplayBuffer(4),
    )
    fill_by_hand(buffer, env, 2)
    model = Table([[[0, 50, math.log(3)], [1, 2, 3]]] * 3)
    critic = without_layers(QCritic)([[0.0] * 6 + [7]], env.team_spec)
    policy = MASACPolicy(env.team_spec, model=model, critic=critic, alpha=0.5, discrete_entropy=0.4)
    metrics, entropy = policy.learn(processed(policy, buffer, [0])), math.log(4) - 0.75 * math.log(3)
    surplus = entropy - 0.4 * math.log(2)
    assert [metrics["entropy_discrete"], metrics["loss_actor"]] == near(entropy, -7 - 0.5 * surplus)
    assert policy.temperature.log_alpha.grad.tolist() == near(0, surplus)
    assert policy.temperature.log_alpha[1].exp() < 0.5


@pytest.mark.parametrize("kind", [CentralMixer, EntityQMixer])
def test_facmac_trains_other_mixers(kind):
    spec = mixed().team_spec
    policy = FACMACPolicy(spec, mixer=kind(spec), critic=AgentQCritic(spec, 16))
    before = [weights_of(net) for net in (policy.model, policy.critic, policy.mixer)]
    policy.update(4, filled(policy, mixed, 8))
    assert not any(map(torch.equal, before, map(weights_of, (policy.model, policy.critic, policy.mixer))))


def test_networks_that_cannot_serve_are_refused():
    spec = script(Episode([0])).team_spec
    with pytest.raises(TypeError, match="CentralMixer"):
        FACMACPolicy(spec, mixer=QPLEXMixer(spec))
    with pytest.raises(TypeError, match="AgentQCritic or"):
        FACMACPolicy(spec, critic=QCritic(spec))
    with pytest.raises(TypeError, match="QCritic or"):
        MASACPolicy(spec, critic=CriticNet(spec))


@pytest.mark.parametrize("kind", [MASACPolicy, FACMACPolicy])
def test_the_rewards_units_change_nothing_that_is_learned(kind):
    def learned(factor):
        torch.manual_seed(0)
        model, optim = AgentNet(spec, 16, core="mlp"), lambda weights: torch.optim.SGD(weights, 0.01)
        policy = kind(spec, model=model, optim=optim, return_normalization=True)
        buffer, before = filled(policy, mixed, 15), weights_of(policy)
        buffer.rew[:] *= factor
        for _ in range(2):
            policy.update(16, buffer)
        return weights_of(policy) - before

    spec = mixed().team_spec
    usual = learned(1)
    assert 0 <= (learned(1e5) - usual).norm() < 1e-3 * usual.norm()


def test_the_output_penalty_spares_an_agent_that_holds_its_choice():
    env, buffer = script(Episode([0, 0], held=((0, 1),))), ReplayBuffer(4)
    fill_by_hand(buffer, env, 2)
    critic = without_layers(QCritic)([[0.0] * 5], env.team_spec)
    policy = MADDPGPolicy(
        env.team_spec, model=Table([[[1, 2], [3, 4]]] * 3), critic=critic, output_penalty=0.1
    )
    assert policy.learn(processed(policy, buffer, [0]))["loss_actor"] == near(0.1 * (1 + 4))
    assert not policy.model.table.grad[:, 1].any()


def test_an_actors_rate_that_a_ready_optimiser_would_ignore_is_refused():
    model, critic = AgentNet(SPEC, 4), QCritic(SPEC, 4)
    optim = torch.optim.SGD([*model.parameters(), *critic.parameters()], 0.1)
    with pytest.raises(ValueError, match="actor_lr"):
        MADDPGPolicy(SPEC, model=model, critic=critic, optim=optim, actor_lr=0.5)
    policy = MADDPGPolicy(SPEC, optim=lambda weights: torch.optim.SGD(weights, 0.1), actor_lr=0.5)
    assert [each.param_groups[0]["lr"] for each in policy.optimizers] == [0.1, 0.5]


@pytest.mark.parametrize("core", ["mlp", "gru"])
def test_an_encoder_that_the_actors_share_with_the_critic_learns_only_from_its_loss(core):
    def gradient(alpha):
        torch.manual_seed(0)
        shared = nn.Linear(3, 4)
        model, critic = AgentNet(SPEC, 4, core=core, encoder=shared), QCritic(SPEC, 4, obs_encoder=shared)
        policy = MASACPolicy(SPEC, model=model, critic=critic, alpha=alpha, max_grad_norm=None)
        policy.learn(processed(policy, buffer, [0]))
        return shared.weight.grad

    with PLAYER.greedy():
        buffer = filled(PLAYER, lambda: dials(Episode([10])), 1)
    torch.testing.assert_close(gradient(0.1), gradient(1e3))
