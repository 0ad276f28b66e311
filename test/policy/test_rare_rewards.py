"""`rewarded_share` tops a batch up with rare rewards, and otherwise leaves it alone."""

import numpy as np
import pytest
import torch
from tianshou.data import ReplayBuffer, VectorReplayBuffer

from test.teams import Episode, filled, script
from tianshou_marl.data import TeamReplayBuffer
from tianshou_marl.policy import VDNPolicy

pytestmark = pytest.mark.compat


def share_with(last_reward, every, *, usual=0.0, length=20, episodes=200, buffer=None, envs=1):
    """The share of sampled sequences that end in ``last_reward``, as one episode in ``every`` does."""

    def make():
        return script(
            Episode([usual] * (length - 1) + [last_reward]), *[Episode([usual] * length)] * (every - 1)
        )

    class Counting(VDNPolicy):
        def learn(self, batch):
            return {"loss": float((batch.rew[batch.trained] == last_reward).sum())}

    torch.manual_seed(0)
    policy = Counting(make().team_spec, rewarded_share=0.5)
    buffer = filled(policy, make, episodes * length, ReplayBuffer(5000) if buffer is None else buffer, envs)
    return np.mean([policy.update(sample_size=10, buffer=buffer)["loss"] for _ in range(100)]) / 10


@pytest.mark.parametrize("kind", [VectorReplayBuffer, TeamReplayBuffer])
def test_a_rare_success_is_topped_up_and_rows_never_written_do_not_pass_for_one(kind):
    # 1 of 10 is expected and 4 are added, in place of 4 that were drawn evenly: 0.4 + 0.6 × 0.1.
    share = share_with(-0.5, 10, usual=-1.0, episodes=80, buffer=kind(5000, 2), envs=2)
    assert share == pytest.approx(0.46, abs=0.03)


def test_a_lone_success_is_not_learned_by_heart():
    assert share_with(1.0, 50, episodes=50) == pytest.approx(0.02, abs=0.02)


@pytest.mark.parametrize(
    ("reward", "every", "length"),
    [(1.0, 2, 20), (-1.0, 10, 20), (1.0, 3, 1)],
    ids=["enough", "penalty", "common"],
)
def test_nothing_else_is_favoured(reward, every, length):
    assert share_with(reward, every, length=length, episodes=60) == pytest.approx(1 / every, abs=0.05)
