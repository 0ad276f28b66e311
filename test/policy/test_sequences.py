"""Which steps are trained, with what memory and with what weight."""

import numpy as np
import pytest
import torch
from tianshou.data import PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer

from test.teams import Episode, Table, collector_for, eventful, fill_by_hand, filled, processed, script
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import VDNPolicy

pytestmark = pytest.mark.compat


class Watched(VDNPolicy):
    """Keeps the utilities that it acted on and those that it trained, and each processed batch."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.acted, self.batches = [], []

    def forward(self, batch, state=None, **kwargs):
        result = super().forward(batch, state)
        self.acted.append(result.logits[0])
        return result

    def process_fn(self, batch, buffer, indices):
        self.batches.append(super().process_fn(batch, buffer, indices))
        return self.batches[-1]

    def loss(self, steps, act, target):
        self.trained = steps.utilities(self.model).detach()
        return super().loss(steps, act, target)


@pytest.mark.parametrize("core", ["gru", "lstm", "mlp"])
@pytest.mark.parametrize("chunks", [{"sequence_length": 8}, {"sequence_length": 2, "burn_in": 8}])
def test_training_sees_the_utilities_that_acting_saw(core, chunks):
    spec = eventful().team_spec
    policy = Watched(spec, model=AgentNet(spec, core=core, dueling=True), **chunks)
    policy.set_eps(0.5)
    batch = processed(policy, filled(policy, eventful, 22), np.arange(22))
    policy.learn(batch)
    torch.testing.assert_close(policy.trained, torch.stack(policy.acted)[batch.index[batch.trained]])


def test_burn_in_warms_the_target_networks_memory_too():
    spec = eventful().team_spec
    whole, chunked = VDNPolicy(spec), VDNPolicy(spec, sequence_length=2, burn_in=8)
    chunked.load_state_dict(whole.state_dict())
    buffer = filled(whole, eventful, 15)
    torch.testing.assert_close(
        chunked.targets(processed(chunked, buffer, [12])), whole.targets(processed(whole, buffer, [12]))[4:6]
    )


def test_only_trained_steps_get_a_gradient():
    def make():
        return script(Episode([1.0] * 12), Episode([1.0]))

    policy = VDNPolicy(make().team_spec, sequence_length=3, burn_in=2, estimation_step=3)
    batch = processed(policy, filled(policy, make, 13), [7, 12])
    trained, warm = batch.obs.obs.requires_grad_(), batch.burn_in.obs.obs.requires_grad_()
    policy.learn(batch)
    assert batch.burn_in.obs.step.tolist() == [4, 5]
    assert batch.obs.step.tolist() == [6, 0, 7, 1, 8, 9, 10, 11]
    assert trained.grad.flatten(1).any(1).tolist() == [True, True, True, False, True, False, False, False]
    assert warm.grad is None


def uneven():
    return script(Episode([0.0]), Episode([0.0] * 3), Episode([0.0] * 20))


@pytest.mark.parametrize("prioritised", [False, True])
def test_every_stored_step_carries_the_same_weight(prioritised):
    policy = Watched(uneven().team_spec, model=Table(np.zeros((21, 2, 2))), sequence_length=8)
    # The buffer has wrapped, so its oldest episode has lost its start.
    buffer = filled(
        policy, uneven, 60, PrioritizedReplayBuffer(50, 0.6, 1.0) if prioritised else ReplayBuffer(50)
    )
    policy.post_process_fn = lambda *args: None
    for _ in range(30):
        policy.update(sample_size=512, buffer=buffer)
    weight = sum(np.bincount(batch.index, batch.weight, minlength=50) for batch in policy.batches)
    np.testing.assert_allclose(weight / weight.mean(), 1, atol=0.2)


def test_even_sampling_needs_no_weights():
    policy = Watched(uneven().team_spec, sequence_length=32)
    policy.update(sample_size=600, buffer=filled(policy, uneven, 48))
    (batch,) = policy.batches
    assert np.bincount(batch.packing.lengths - 1)[[1, 3, 20]] == pytest.approx([200] * 3, abs=40)
    torch.testing.assert_close(batch.weight, torch.tensor(batch.trained / batch.trained.sum()).float())


def test_chunk_borders_move_between_updates():
    policy = Watched(uneven().team_spec, sequence_length=4)
    buffer = filled(policy, uneven, 24)
    for _ in range(8):
        policy.update(sample_size=64, buffer=buffer)
    assert {int(step) for batch in policy.batches for step in batch.obs.step[:64]} == set(range(20))


def test_sub_buffers_are_sampled_independently_and_by_the_users_seed():
    def positions(seed):
        torch.manual_seed(seed)
        policy = Watched(uneven().team_spec, model=Table(np.zeros((21, 2, 2))))
        policy.update(
            sample_size=32, buffer=filled(policy, uneven, 1600, VectorReplayBuffer(1600, 8), envs=8)
        )
        return policy.batches[0].index[:32] % 200

    first = positions(0)
    assert len(set(first)) > 24
    assert set(positions(1)) != set(first)


def test_long_episodes_train_in_bounded_sequences():
    def make():
        return script(Episode([0.0] * 3600), agents=1)

    policy = Watched(make().team_spec, sequence_length=20, burn_in=5, estimation_step=3)
    buffer = ReplayBuffer(4000)
    fill_by_hand(buffer, make(), 3600)
    policy.update(sample_size=8, buffer=buffer)
    (batch,) = policy.batches
    assert len(batch.obs.obs) <= 8 * (20 + 3)
    assert len(batch.burn_in.obs.obs) <= 8 * 5
    assert batch.obs.step.max() > 1000


def test_combined_replay_adds_the_newest_transitions():
    policy = Watched(uneven().team_spec, model=Table(np.zeros((21, 2, 2))), combined_replay=3)
    policy.update(sample_size=4, buffer=filled(policy, uneven, 22, VectorReplayBuffer(20, 2), envs=2))
    assert policy.batches[0].index[4:7].tolist() == [0, 10, 9]


def test_importance_weights_enter_the_loss_and_priorities_go_to_all_rows():
    def make():
        return script(Episode([1, 3]), Episode([2]))

    policy = VDNPolicy(make().team_spec, model=Table(np.zeros((3, 2, 2))), sequence_length=4)
    collector = collector_for(policy, make, PrioritizedReplayBuffer(8, alpha=1.0, beta=1.0))
    collector.collect(n_step=3)
    buffer, indices = collector.buffer, np.array([1, 2])
    buffer.update_weight(np.arange(3), np.array([1.0, 1.0, 4.0]))
    batch = processed(policy, buffer, indices)
    assert policy.learn(batch)["loss"] == pytest.approx((1 * (1 + 9) / 2 + 0.25 * 4) / 2)
    policy.post_process_fn(batch, buffer, indices)
    assert buffer.weight[np.arange(3)] == pytest.approx([0.9 * 3 + 0.1 * 2] * 2 + [2])
