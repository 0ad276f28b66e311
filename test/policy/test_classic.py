"""DQNPolicy with an ordinary single-agent model, on environments without TeamEnv."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer
from tianshou.utils.net.common import Net, Recurrent
from torch import nn

from test.teams import collector_for, filled, processed, weights_of
from tianshou_marl.policy import DQNPolicy

pytestmark = pytest.mark.compat


def cartpole():
    return gym.make("CartPole-v1")


class Doubler(nn.Module):
    """Q is (x, 2x)."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([1.0, 2.0]))

    def forward(self, obs, state=None, info=None):
        return torch.as_tensor(obs, dtype=torch.float32) * self.scale, state


def policy_of(model, **options):
    return DQNPolicy(model, torch.optim.SGD(model.parameters(), 0.01), **options)


def test_n_step_targets_stop_at_ends_and_resets():
    buffer = ReplayBuffer(10)
    # (obs, reward, next obs, terminated, truncated); the environment is reset unseen before the last row.
    rows = [
        (1, 1, 2, 0, 0),
        (2, 2, 3, 1, 0),
        (4, 1, 6, 0, 0),
        (6, 2, 8, 0, 1),
        (1, 1, 10, 0, 0),
        (5, 3, 7, 0, 0),
    ]
    for obs, rew, obs_next, terminated, truncated in rows:
        ends = {"terminated": bool(terminated), "truncated": bool(truncated)}
        buffer.add(Batch(obs=[obs], act=0, rew=rew, obs_next=[obs_next], info={}, **ends))
    policy = policy_of(Doubler(), discount_factor=0.5, estimation_step=2)
    assert policy.targets(processed(policy, buffer, range(6)))[:, 0].tolist() == [2, 2, 6, 10, 11, 10]


def test_tianshous_masks_bind_acting_exploring_and_the_target():
    policy = policy_of(Doubler(), discount_factor=0.5)
    policy.set_eps(1)
    batch = Batch(obs=Batch(obs=np.ones((50, 1)), mask=np.tile([True, False], (50, 1))), info={})
    assert not policy.exploration_noise(policy(batch).act, batch).any()
    buffer = ReplayBuffer(4)
    buffer.add(
        Batch(obs=batch.obs[0], act=0, rew=0, obs_next=batch.obs[0], terminated=False, truncated=False)
    )
    assert policy.targets(processed(policy, buffer, [0])).tolist() == [[0.5]]


@pytest.mark.parametrize("use_target_network", [True, False])
def test_the_classic_form_learns_from_a_stock_collector(use_target_network):
    model = Net(state_shape=4, action_shape=2, hidden_sizes=[8])
    policy = policy_of(model, discount_factor=0.9, estimation_step=3, use_target_network=use_target_network)
    policy.set_eps(1)
    buffer, before = filled(policy, cartpole, 40, PrioritizedReplayBuffer(50, 0.6, 0.4)), weights_of(model)
    policy.update(16, buffer)
    assert policy.model is model
    assert (policy.target is not None) == use_target_network
    assert set(buffer.act[:40]) == {0, 1}
    assert not torch.equal(weights_of(model), before)
    assert policy.compute_action(buffer.obs[0]) in cartpole().action_space


def test_a_recurrent_model_on_stacked_frames():
    model = Recurrent(layer_num=1, state_shape=4, action_shape=2, hidden_layer_size=8)
    policy, before = policy_of(model, estimation_step=2), weights_of(model)
    collector = collector_for(policy, cartpole, ReplayBuffer(50, stack_num=3))
    collector.collect(n_step=30)
    policy.update(8, collector.buffer)
    assert not torch.equal(weights_of(model), before)


def test_a_model_that_does_not_fit_the_action_space():
    policy = policy_of(Net(state_shape=4, action_shape=3), action_space=cartpole().action_space)
    with pytest.raises(ValueError, match="one output for each action"):
        filled(policy, cartpole, 1)
