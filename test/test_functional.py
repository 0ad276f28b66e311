import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tianshou_marl.functional import gae, lambda_returns, masked_argmax, masked_mean, n_step_returns

NAN = float("nan")
# One sequence is cut short, one terminates and has NaN as padding.
REWARD = torch.tensor([[1.0, 2, 4], [1, 2, NAN]])
DISCOUNT = torch.tensor([[0.5, 0.5, 0.5], [0.5, 0, NAN]])
NEXT_VALUE = torch.tensor([[10.0, 20, 40], [10, 20, NAN]])
VALID = torch.tensor([[True, True, True], [True, True, False]])


@pytest.mark.parametrize(
    ("n", "expected"),
    [(1, [[6, 12, 24], [6, 2, 0]]), (2, [[7, 14, 24], [2, 2, 0]]), (9, [[8, 14, 24], [2, 2, 0]])],
)
def test_n_step_by_hand(n, expected):
    assert n_step_returns(REWARD, DISCOUNT, NEXT_VALUE, VALID, n).tolist() == expected


def test_lambda_by_hand():
    # 2 + (20 + 24) / 4 = 13, 1 + (10 + 13) / 4 = 6.75, and 1 + (10 + 2) / 4 = 4.
    assert lambda_returns(REWARD, DISCOUNT, NEXT_VALUE, VALID, 0.5).tolist() == [[6.75, 13, 24], [4, 2, 0]]


def test_gae_by_hand():
    value = torch.tensor([[2.0, 10, 20], [2, 10, NAN]])
    # The errors are (4, 2, 4) and (4, -8).
    assert gae(REWARD, DISCOUNT, value, NEXT_VALUE, VALID, 0.5).tolist() == [[4.75, 3, 4], [2, -8, 0]]


@settings(max_examples=40)
@given(st.lists(st.integers(1, 19), min_size=1, max_size=4), st.floats(0, 1), st.integers(0, 99))
def test_the_returns_reduce_to_each_other(lengths, weight, seed):
    rng = np.random.default_rng(seed)
    reward, discount, value = torch.tensor(rng.random((3, len(lengths), max(lengths) + 1)))
    valid = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    reward, discount, now, later = reward[:, 1:], discount[:, 1:], value[:, :-1], value[:, 1:]
    close = torch.testing.assert_close
    close(
        lambda_returns(reward, discount, later, valid, 0), n_step_returns(reward, discount, later, valid, 1)
    )
    close(
        lambda_returns(reward, discount, later, valid, 1), n_step_returns(reward, discount, later, valid, 99)
    )
    close(
        gae(reward, discount, now, later, valid, weight) + now * valid,
        lambda_returns(reward, discount, later, valid, weight),
    )


def test_masked_reductions_ignore_what_is_masked():
    values, mask = torch.tensor([[-3e38, 5, -2e38], [1, NAN, 3]]), torch.tensor([[1, 0, 1], [1, 0, 1]]).bool()
    assert masked_argmax(values, mask).tolist() == [2, 2]
    assert masked_mean(values[1], mask[1]) == 2
    assert masked_mean(values, torch.tensor(False)) == 0
