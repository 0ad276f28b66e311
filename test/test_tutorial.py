"""Moving Tianshou's tic-tac-toe script over, one line at a time."""

import numpy as np
import pytest
import tianshou
import torch
from gymnasium.spaces import Discrete
from pettingzoo.classic import tictactoe_v3
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, PettingZooEnv
from tianshou.utils.net.common import Net, Recurrent

from examples import tic_tac_toe
from tianshou_marl.env import TeamEnv, make_env
from tianshou_marl.policy import DQNPolicy, IPPOPolicy, VDNPolicy, as_opponent
from tianshou_marl.trainer import offpolicy_trainer

pytestmark = pytest.mark.compat
VERSION = tianshou.__version__[0]


def game(**options):
    return TeamEnv(tictactoe_v3.env(), learners="player_2", **options)


def collector(policy, make=game):
    made = Collector(policy, DummyVectorEnv([make] * 2), VectorReplayBuffer(100, 2))
    made.reset()
    return made


def last_square_first():
    net = Net(state_shape=(3, 3, 2), action_shape=9)
    weight, bias = net.parameters()
    weight.data.zero_()
    bias.data = torch.arange(9.0)
    return net


def tianshous_dqn(net):
    if VERSION == "2":
        from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
        from tianshou.algorithm.optim import AdamOptimizerFactory

        policy = DiscreteQLearningPolicy(model=net, action_space=Discrete(9))
        return DQN(policy=policy, optim=AdamOptimizerFactory())
    from tianshou.policy import DQNPolicy

    return DQNPolicy(model=net, optim=torch.optim.Adam(net.parameters()), action_space=Discrete(9))


def manager(policies, env):
    if VERSION == "2":
        from tianshou.algorithm.multiagent.marl import MultiAgentOffPolicyAlgorithm

        return MultiAgentOffPolicyAlgorithm(algorithms=policies, env=env)
    from tianshou.policy import MultiAgentPolicyManager

    return MultiAgentPolicyManager(policies=policies, env=env)


@pytest.mark.parametrize(
    "build", [tianshous_dqn, DQNPolicy, lambda net: DQNPolicy(game().team_spec, model=net)]
)
def test_a_policy_plays_its_best_legal_move_as_it_was_when_it_was_frozen(build):
    net = last_square_first()
    env = game(others=as_opponent(build(net)))
    list(net.parameters())[1].data.neg_()
    assert np.flatnonzero(~env.reset(seed=0)[0]["mask"][0]).tolist() == [8]
    assert np.flatnonzero(~env.step([7])[0]["mask"][0]).tolist() == [6, 7, 8]


def test_a_team_of_ours_plays_in_its_own_places():
    policy = VDNPolicy(make_env("memory").team_spec)
    assert list(as_opponent(policy)) == list(policy.spec.agents)
    assert game(others=as_opponent(DQNPolicy(game().team_spec))).reset(seed=0)[0]["mask"].sum() == 8


@pytest.mark.parametrize("algorithm", [VDNPolicy, IPPOPolicy])
def test_a_net_gives_each_agent_the_values_of_its_own_observation(algorithm):
    spec = make_env("memory").team_spec
    net = Net(state_shape=spec.obs[0].shape, action_shape=spec.n_actions, hidden_sizes=[8])
    policy = algorithm(spec, model=net)
    data = collector(policy, lambda: make_env("memory"))
    data.collect(n_step=20)
    rows, before = data.buffer[np.arange(10)], next(net.parameters()).clone()
    alone = torch.stack([net(rows.obs.obs[:, slot])[0] for slot in range(spec.n_agents)], 1)
    forbidden = torch.as_tensor(~rows.obs.mask)
    found, alone = (each.masked_fill(forbidden, -1e9).softmax(-1) for each in (policy(rows).logits, alone))
    torch.testing.assert_close(found, alone)
    policy.update(8, data.buffer)
    assert not torch.equal(next(net.parameters()), before)


def a_column_of_rewards():
    policy = DQNPolicy(game().team_spec, model=last_square_first())
    offpolicy_trainer(
        policy, collector(policy), collector(policy), 1, 4, 4, 2, 2, reward_metric=lambda r: r[:, 1]
    )


def a_recurrent_net():
    net = Recurrent(layer_num=1, state_shape=make_env("memory").team_spec.obs[0].shape, action_shape=2)
    policy = VDNPolicy(make_env("memory").team_spec, model=net)
    collector(policy, lambda: make_env("memory")).collect(n_step=2)


def their_policy_on_our_environment():
    policy = tianshous_dqn(last_square_first())
    offpolicy_trainer(policy, Collector(policy, DummyVectorEnv([game])), None, 1, 4, 4, 2, 2)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        (lambda: TeamEnv(PettingZooEnv(tictactoe_v3.env())), "in place of PettingZooEnv"),
        (lambda: manager([tianshous_dqn(last_square_first())] * 2, game()), "no manager.*others"),
        (lambda: game(others=tianshous_dqn(last_square_first())), r"as_opponent\(policy\)"),
        (lambda: game(others=DQNPolicy(game().team_spec)), r"as_opponent\(policy\)"),
        (lambda: collector(DQNPolicy(last_square_first())).collect(n_step=2), "team_spec, .*model=net"),
        (their_policy_on_our_environment, "tianshou_marl.policy.DQNPolicy"),
        (a_column_of_rewards, "Leave reward_metric out"),
        (a_recurrent_net, "AgentNet"),
    ],
)
def test_a_line_that_must_change_says_how(line, remedy):
    with pytest.raises((TypeError, ValueError, AttributeError), match=remedy):
        line()


def test_the_example_runs(monkeypatch):
    monkeypatch.setattr(tic_tac_toe, "TEST_EPISODES", 10)
    assert [result["train_step"] for result in tic_tac_toe.main(steps=250)] == [250, 50]


@pytest.mark.thorough
@pytest.mark.slow
def test_the_example_beats_a_random_player():
    """A random second player earns -0.3."""
    assert tic_tac_toe.main()[0]["best_reward"] > 0.3
