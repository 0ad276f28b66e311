import math

import pytest
import torch

from tianshou_marl.policy._return_scale import ReturnScale


def observed(reward, discount, step, *agents):
    scale, given = (
        ReturnScale(*agents),
        [torch.tensor(each, dtype=torch.float32) for each in (reward, discount, step)],
    )
    for part in (slice(len(step) // 2), slice(len(step) // 2, None)):
        scale.observe(*(each[part] for each in given), torch.tensor(True))
    return scale, scale.rewards(*given[:2]).flatten().tolist()


def test_where_episodes_end_at_different_times_a_step_cost_becomes_a_prize_for_ending():
    # z is 0.5, 1, 1, 0.5, so the baseline is -1 / 0.75, and r - b z is -1/3, 1/3, 1/3, -1/3.
    scale, rewards = observed([-1, -1, -1, -1], [0.5, 0, 0, 0.5], [0, 1, 0, 0])
    assert rewards == pytest.approx([-1, 1, 1, -1])
    # Going on once and then ending is worth -1 + 0.5 * 1 in the new rewards, and -1 - 0.5 in the old.
    assert scale.restore(torch.tensor([-0.5, 1]), torch.tensor([0, 1])).tolist() == pytest.approx([-1.5, -1])


def test_where_all_end_on_one_step_the_median_is_taken_off():
    scale, rewards = observed([101, 105, 105, 101], [0.5, 0, 0.5, 0], [0, 1, 0, 1])
    assert rewards == pytest.approx([-1, 1, 1, -1])
    restored = scale.restore(torch.tensor([-1 + 0.5, 1]), torch.tensor([0, 1]))
    assert restored.tolist() == pytest.approx([101 + 0.5 * 105, 105])


def test_without_any_end_the_median_is_paid_for_ever():
    scale, rewards = observed([1, 5], [0.5, 0.5], [0, 1])
    assert rewards == pytest.approx([-1, 1])
    assert scale.restore(torch.tensor([2.0]), torch.tensor([7])).tolist() == pytest.approx([10])


@pytest.mark.parametrize(
    ("discount", "step", "expected"),
    [([0.5, 0.25], [0, 1], [-1, 1]), ([0.5, 0], [3, 0], [-1, 1])],
    ids=["steps of unequal duration", "an episode that outlasts the only end"],
)
def test_a_step_cost_is_kept_wherever_it_could_matter(discount, step, expected):
    assert observed([-1, -1], discount, step)[1] == pytest.approx(expected)


def test_a_sparse_reward_is_only_scaled():
    # The deviation of one 6 among six is the root of 5.
    rewards = observed([0, 0, 0, 0, 0, 6], [0.5, 0, 0.5, 0.5, 0.5, 0], [0, 1, 0, 1, 2, 3])[1]
    assert rewards == pytest.approx([0, 0, 0, 0, 0, 6 / math.sqrt(5)])


@pytest.mark.parametrize("steps", [100, 10_000])
@pytest.mark.parametrize("usual", [0, -7])
def test_a_very_rare_reward_is_about_four_units(steps, usual):
    # The squares about the mean sum to 36 (1 - 1 / steps), and only one reward is unusual.
    rewards = observed([usual] * (steps - 1) + [usual + 6], [0.5] * steps, range(steps))[1]
    assert rewards == pytest.approx([0] * (steps - 1) + [4 / math.sqrt(1 - 1 / steps)])


def test_steps_that_do_not_count_make_no_reward_look_common():
    scale, reward = ReturnScale(), torch.tensor([0.0] * 99 + [6] * 50)
    discount = torch.full_like(reward, 0.5)
    scale.observe(reward, discount, torch.arange(149), torch.arange(149) < 100)
    assert scale.rewards(reward, discount)[99].item() == pytest.approx(4 / math.sqrt(0.99))


def test_each_agent_has_its_own_units():
    _, rewards = observed([[1e6, -1e-6], [3e6, -3e-6]], [[0.5], [0.5]], [[0], [1]], 2)
    assert rewards == pytest.approx([-1, 1, 1, -1], abs=1e-5)


@pytest.mark.parametrize("reward", [0, 0.1, -1e9])
def test_constant_rewards_come_to_nothing(reward):
    assert observed([reward] * 3, [0.9] * 3, [0, 1, 2])[1] == pytest.approx([0] * 3, abs=1e-6)


def test_a_reward_that_is_not_finite_leaves_no_trace():
    scale, _ = observed([1, 5], [0.5, 0.5], [0, 1])
    before = scale.moments.clone()
    scale.observe(torch.tensor([math.nan]), torch.tensor([0.5]), torch.tensor([0]), torch.tensor([True]))
    assert torch.equal(scale.moments, before)
