"""Gymnasium, with Tuple spaces or a single agent."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

from test.env.worlds import box, legal, vec
from tianshou_marl.env import TeamEnv, make_env

pytestmark = pytest.mark.compat

T, F = True, False
FORAGING = "lbforaging:Foraging-5x5-2p-1f-v3"


class Pair(gym.Env):
    """Two agents, with the (reward, terminated, truncated, info) of each step written out."""

    observation_space = spaces.Tuple([box(1), box(1)])
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])

    def __init__(self, *script):
        self.script = script

    def reset(self, seed=None, options=None):
        self.t = 0
        return (vec(0), vec(0)), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return (vec(self.t), vec(-self.t)), *self.script[self.t - 1]


@pytest.mark.parametrize(
    ("name", "length"), [(FORAGING, 50), ("rware:rware-tiny-2ag-v2", 500), ("CartPole-v1", 500)]
)
def test_real_environments_are_the_same_through_team_env(name, length):
    env, raw = (gym.make(name, disable_env_checker=True) for _ in range(2))
    env, rng = TeamEnv(env), np.random.default_rng(0)
    assert env.team_spec.max_episode_steps == length
    obs, view = env.reset(seed=1)[0], raw.reset(seed=1)[0]
    total = 0
    for _ in range(520):
        assert_array_equal(obs["obs"], np.atleast_2d(view))
        action = legal(obs, rng)
        view, rewards, *raw_ending, _ = raw.step(action.squeeze())
        obs, reward, *ending, _ = env.step(action)
        assert (reward, ending) == (pytest.approx(np.sum(rewards)), raw_ending)
        total += reward
        if any(ending):
            assert_array_equal(obs["obs"], np.atleast_2d(view))
            obs, view = env.reset()[0], raw.reset()[0]
    assert total > 0 or "rware" in name


@pytest.mark.parametrize(
    ("name", "limit"), [(FORAGING, {"max_episode_steps": 3}), ("rware:rware-tiny-2ag-v2", {"max_steps": 3})]
)
def test_names_declare_the_time_limit_a_truncation(name, limit):
    env = make_env(name, **limit)
    env.reset(seed=0)
    steps = [env.step([0, 0]) for _ in range(3)]
    assert [step[2:4] for step in steps] == [(F, F), (F, F), (F, T)]
    assert steps[-1][0]["alive"].all() and steps[-1][0]["obs"].any()


def test_the_last_food_eaten_on_the_last_step_is_a_real_end():
    env = make_env(FORAGING, max_episode_steps=1)
    env.reset(seed=0)
    world = env.env.unwrapped
    world.field[:] = 0
    world.field[2, 2] = 1
    world.players[0].position, world.players[1].position = (2, 1), (0, 0)
    world._gen_valid_moves()
    _, reward, terminated, truncated, _ = env.step([5, 0])
    assert reward > 0 and (terminated, truncated) == (T, F)


def test_a_stalled_warehouse_on_the_last_step_is_a_real_end():
    env = make_env("rware:rware-tiny-2ag-v2", max_steps=1, max_inactivity_steps=1)
    env.reset(seed=0)
    assert env.step([0, 0])[2:4] == (T, F)


def test_foraging_by_name_repeats_a_seed_whatever_came_before():
    env = make_env(FORAGING)
    assert_array_equal(env.reset(seed=np.int64(4))[0]["obs"], env.reset(seed=4)[0]["obs"])


@pytest.mark.parametrize(
    "info",
    [
        {"action_mask": ([0, 1], [1, 1, 0]), "active": [True, False], "duration": 2},
        {"agent_0": {"action_mask": [0, 1]}, 1: {"action_mask": [1, 1, 0], "active": 0}, "duration": 2},
        [{"action_mask": [0, 1], "duration": 2}, {"action_mask": [1, 1, 0], "active": np.False_}],
    ],
)
def test_masks_holding_and_duration_in_the_info(info):
    env = TeamEnv(Pair(([1, 2], F, F, info)))
    assert env.reset()[0]["mask"].tolist() == [[T, T, F], [T, T, T]]
    obs, _, _, _, info = env.step([0, 1])
    assert obs["available"].tolist() == [[F, T, F], [T, T, F]]
    assert (obs["mask"][1].tolist(), obs["active"].tolist(), info["duration"]) == ([F, T, F], [T, F], 2)


@pytest.mark.parametrize("team_reward", ["sum", "mean"])
def test_one_reward_for_the_team_is_not_multiplied(team_reward):
    env = TeamEnv(Pair((3, F, F, {})), team_reward=team_reward)
    env.reset()
    _, reward, _, _, info = env.step([0, 0])
    assert (reward, info["rewards"].tolist()) == (3, [1.5, 1.5])


def test_agents_that_end_one_by_one():
    env = TeamEnv(Pair((np.ones(2), [T, F], F, {}), (np.ones(2), [T, F], T, {})))
    env.reset()
    obs, _, *ending, _ = env.step([0, 0])
    assert (ending, obs["alive"].tolist(), obs["obs"].tolist()) == ([F, F], [F, T], [[0], [-1]])
    obs, _, *ending, _ = env.step([0, 0])
    assert (ending, obs["alive"].tolist(), obs["obs"].tolist()) == ([F, T], [F, T], [[0], [-2]])


def test_a_tuple_observation_alone_is_one_agent():
    env = make_env("Blackjack-v1")
    assert env.team_spec.n_agents == 1
    assert env.reset(seed=0)[0]["obs"].sum(1).tolist() == [3]


def test_a_single_agents_mask_in_its_info_or_from_action_masks():
    name = next(key for key in gym.registry if key.startswith("Taxi"))
    assert_array_equal(
        make_env(name).reset(seed=0)[0]["mask"][0], gym.make(name).reset(seed=0)[1]["action_mask"]
    )
    raw = gym.make("CartPole-v1")
    raw.unwrapped.action_masks = lambda: [False, True]
    assert TeamEnv(raw).reset(seed=0)[0]["mask"].tolist() == [[F, T]]
