"""PettingZoo's parallel API."""

import copy
import pickle
from collections import defaultdict

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from pettingzoo import ParallelEnv

from test.env.worlds import Scripted, box, legal, vec
from test.tiers import thorough
from tianshou_marl.env import TeamEnv

T, F = True, False


def test_the_team_observation_by_hand():
    env = TeamEnv(Scripted({}, {"rewards": {"b": 2, "a": np.float32(0.5)}}))
    first, reset_info = env.reset()
    obs, reward, terminated, truncated, info = env.step([2, 1])
    assert {key: value.tolist() for key, value in obs.items()} == {
        "obs": [[1, 1], [1, 2]],
        "mask": [[T, T, T], [T, T, T]],
        "available": [[T, T, T], [T, T, T]],
        "alive": [T, T],
        "active": [T, T],
        "last_action": [2, 1],
        "global_state": [1, 1, 1, 2],
        "step": 1,
    }
    assert (first["last_action"].tolist(), first["step"]) == ([-1, -1], 0)
    assert env.observation_space.contains(first) and env.observation_space.contains(obs)
    assert (type(reward), reward, terminated, truncated) == (float, 2.5, F, F)
    assert env.env.received == [{"a": 2, "b": 1}]
    for each, rewards in ((reset_info, [0, 0]), (info, [0.5, 2])):
        assert each.keys() == {"rewards", "duration"}
        assert (each["rewards"].tolist(), each["rewards"].dtype) == (rewards, np.float32)
        assert (type(each["duration"]), each["duration"]) == (float, 1.0)


def test_arrays_are_fresh_even_if_the_environment_reuses_its_own():
    shared = {"a": vec(1, 1), "b": vec(2, 2)}
    env = TeamEnv(Scripted({"obs": shared}, {"obs": shared}))
    arrays = [*env.reset()[0].values(), *env.step([0, 0])[0].values(), *shared.values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_an_agent_dies_is_paid_and_returns_while_another_arrives_late():
    raw = Scripted(
        {"obs": {"b": vec(0, 2), "a": vec(0, 1)}},
        {"terminated": "a", "rewards": {"a": -5, "b": 1}},
        {"obs": {"c": vec(2, 3), "b": vec(2, 2)}},
        {"obs": {"c": vec(3, 3), "a": vec(3, 1), "b": vec(3, 2)}},
        agents="abc",
    )
    env = TeamEnv(raw)
    assert env.reset()[0]["alive"].tolist() == [T, T, F]
    obs, reward, terminated, _, _ = env.step([2, 1, 0])
    assert (reward, terminated) == (-4, F)
    assert obs["obs"].tolist() == [[0, 0], [1, 2], [0, 0]]
    assert obs["alive"].tolist() == obs["active"].tolist() == [F, T, F]
    assert obs["mask"].tolist() == obs["available"].tolist() == [[T, F, F], [T, T, T], [T, F, F]]
    obs = env.step([1, 2, 1])[0]
    assert (obs["alive"].tolist(), obs["last_action"].tolist()) == ([F, T, T], [2, 2, -1])
    assert env.step([0, 0, 1])[0]["obs"].tolist() == [[3, 1], [3, 2], [3, 3]]
    assert raw.received == [{"a": 2, "b": 1}, {"b": 2}, {"b": 0, "c": 1}]


@pytest.mark.parametrize(
    ("terminated", "truncated", "ending", "alive"),
    [
        ("ab", "", (T, F), [T, T]),
        ("", "ab", (F, T), [T, T]),
        ("a", "b", (F, T), [F, T]),
        ("ab", "ab", (T, F), [T, T]),
    ],
)
def test_endings_keep_the_last_reward_observation_and_mask(terminated, truncated, ending, alive):
    last = {
        "terminated": terminated,
        "truncated": truncated,
        "rewards": {"a": 3, "b": 4},
        "infos": {"b": {"action_mask": [0, 1, 1]}},
    }
    env = TeamEnv(Scripted({}, last))
    env.reset()
    obs, reward, *flags, _ = env.step([0, 0])
    assert (reward, tuple(flags), obs["alive"].tolist()) == (7, ending, alive)
    assert obs["obs"].tolist() == [[1, 1] if alive[0] else [0, 0], [1, 2]]
    assert (obs["mask"][1].tolist(), obs["active"][1]) == ([F, T, T], T)


def test_the_dead_are_not_revived_by_a_truncation_of_everyone():
    both = {"a": vec(9, 9), "b": vec(8, 8)}
    env = TeamEnv(Scripted({}, {"terminated": "a"}, {"obs": both, "truncated": "ab"}))
    env.reset()
    env.step([0, 0])
    obs, _, _, truncated, _ = env.step([0, 0])
    assert (truncated, obs["alive"].tolist()) == (T, [F, T])


def test_an_environment_that_never_shortens_its_list_of_agents():
    class Untidy(Scripted):
        def step(self, actions):
            result = super().step(actions)
            self.agents = list(self.possible_agents)
            return result

    env = TeamEnv(Untidy({}, {"terminated": "a"}, {"terminated": "ab"}))
    env.reset()
    assert env.step([1, 1])[0]["alive"].tolist() == [F, T]
    assert env.step([2, 2])[2] is True
    assert env.env.received[1] == {"a": 0, "b": 2}


def test_rllib_style_dicts_of_spaces_and_a_shared_end():
    class Rllib:
        possible_agents = (0, 1)
        observation_spaces = dict.fromkeys(possible_agents, box(1))
        action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(2))

        def reset(self, *, seed=None, options=None):
            return {0: [1], 1: [2]}, {}

        def step(self, actions):
            return {0: [3], 1: [4]}, {1: actions[1]}, {"__all__": False}, {"__all__": True}, {}

    env = TeamEnv(Rllib())
    env.reset()
    obs, *outcome, _ = env.step([0, 1])
    assert (env.team_spec.agents, env.team_spec.groups) == (("0", "1"), (0, 0))
    assert (obs["obs"].tolist(), outcome) == ([[3], [4]], [1, F, T])


def test_junk_keys_defaultdicts_and_missing_possible_agents():
    class Bare(Scripted):
        def __init__(self, *script):
            super().__init__(*script)
            del self.possible_agents

        def reset(self, seed=None, options=None):
            self.possible_agents = ["a", "b"]
            result = super().reset()
            del self.possible_agents
            return result

        def step(self, actions):
            views = {"b": vec(4, 4), "common": "text", "a": vec(3, 3)}
            infos = {"a": None, "b": {7: [[1], []], "items": np.nan, "active": "yes"}, "common": 3}
            return views, defaultdict(int, b=2, common=50), {}, {}, infos

    env = TeamEnv(Bare({}))
    env.reset()
    obs, reward, _, _, info = env.step([0, 0])
    assert (obs["obs"].tolist(), obs["active"].tolist(), reward) == ([[3, 3], [4, 4]], [T, T], 2)
    assert info.keys() == {"rewards", "duration"}


@pytest.mark.parametrize("place", ["declared", "undeclared", "info", "tianshou"])
def test_masks_wherever_they_are_kept_with_a_start(place):
    mask, flags = np.array([0, 1, 1], np.int8), spaces.MultiBinary(3)
    space, view, info = {
        "declared": (spaces.Dict(observation=box(2), action_mask=flags), {"action_mask": mask}, {}),
        "undeclared": (box(2), {"action_mask": mask}, {}),
        "info": (spaces.Dict(observation=box(2)), {}, {"action_mask": mask}),
        "tianshou": (spaces.Dict(observation=box(2), mask=flags), {"mask": mask}, {}),
    }[place]
    entry = {"obs": {"a": {"observation": vec(5, 6), **view}}, "infos": {"a": info}}
    env = TeamEnv(Scripted(entry, entry, agents="a", views=space, moves=spaces.Discrete(3, start=-1)))
    obs, _ = env.reset()
    assert (obs["obs"].tolist(), obs["mask"].tolist()) == ([[5, 6]], [[F, T, T]])
    assert env.step([2])[0]["last_action"].tolist() == [2]
    assert env.env.received == [{"a": 1}]


def test_a_waiting_agent_with_an_empty_mask_is_warned_of_once():
    waiting = {"infos": {"b": {"action_mask": [0, 0, 0]}}}
    env = TeamEnv(Scripted({}, waiting, waiting))
    env.reset()
    with pytest.warns(UserWarning, match="'b' at step 1: action_mask allows no action") as caught:
        env.step([0, 2])
        obs = env.step([0, 2])[0]
    assert len(caught) == 1
    assert (obs["alive"][1], obs["active"][1], obs["mask"][1].tolist()) == (T, F, [F, F, T])


class WithState(Scripted):
    def state(self):
        return {"clock": np.float64(self.t), "map": np.full((4, 4, 3), 200, np.uint8)}


def test_the_global_state_is_the_environments_own_unless_told_otherwise():
    states = {}
    for choice in ("auto", "observations", "none"):
        env = TeamEnv(WithState({}, {}), global_state=choice)
        env.reset()
        obs = env.step([0, 0])[0]
        assert env.observation_space.contains(obs)
        states[choice] = obs["global_state"]
    assert states["auto"]["vector"].tolist() == [1]
    assert_array_equal(states["auto"]["image_map"], np.full((4, 4, 3), 200, np.uint8), strict=True)
    assert (states["observations"].tolist(), states["none"].tolist()) == ([1, 1, 1, 2], [0])


def test_wrapping_costs_no_reset_and_ignores_a_state_space_without_a_state():
    raw = Scripted({})
    raw.state_space = box(7)
    assert TeamEnv(raw).team_spec.state[0].shape == (4,)
    assert not hasattr(raw, "t")


def test_a_copy_carries_on_alone():
    env = TeamEnv(WithState({}, {}, {}))
    env.reset()
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert twin.step([0, 0])[0]["global_state"]["vector"].tolist() == [1]
    assert env.env.t == 0


def replay(make, steps, seed=3):
    """Give TeamEnv and the raw environment one seed and the same actions, and compare every step."""
    env, raw, rng = TeamEnv(make()), make(), np.random.default_rng(0)
    agents = env.team_spec.agents
    obs, views = env.reset(seed=seed)[0], raw.reset(seed=seed)[0]
    fewest_alive = len(agents)
    for _ in range(steps):
        action = legal(obs, rng)
        views, rewards, terminations, truncations, _ = raw.step(
            {a: action[agents.index(a)] for a in raw.agents}
        )
        obs, reward, terminated, truncated, _ = env.step(action)
        assert reward == pytest.approx(sum(rewards.values()))
        assert (terminated or truncated) == (not raw.agents)
        assert obs["alive"].tolist() == [a in (raw.agents or views) for a in agents]
        for i in np.flatnonzero(obs["alive"]):
            view = views[agents[i]].astype(obs["obs"].dtype)
            assert_array_equal(obs["obs"][i][: len(view)], view)
            assert not obs["obs"][i][len(view) :].any()
        assert not obs["obs"][~obs["alive"]].any()
        assert_array_equal(obs["global_state"], raw.state().astype(obs["global_state"].dtype))
        fewest_alive = min(fewest_alive, obs["alive"].sum())
        if not raw.agents:
            assert truncated == any(truncations[a] and not terminations[a] for a in views)
            return ("truncated" if truncated else "terminated"), fewest_alive
    return "unfinished", fewest_alive


@pytest.mark.parametrize("name", ["simple_spread_v4", "simple_speaker_listener_v4", "simple_tag_v4"])
def test_mpe_is_the_same_through_team_env(name):
    import importlib

    assert replay(importlib.import_module(f"mpe2.{name}").parallel_env, 25)[0] == "truncated"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*render method")
@pytest.mark.parametrize(
    ("name", "kwargs", "outcome"),
    [
        ("sisl/pursuit-v6", {"max_cycles": 10}, ("truncated", 8)),
        pytest.param("butterfly/cooperative_pong-v6", {}, ("terminated", 2), marks=thorough),
        pytest.param(
            "butterfly/knights_archers_zombies-v11",
            {"spawn_delay": 2, "max_zombies": 40},
            None,
            marks=thorough,
        ),
    ],
)
def test_heavy_environments_are_the_same_through_team_env(name, kwargs, outcome):
    import pettingzoo

    result = replay(lambda: pettingzoo.make("parallel", name, **kwargs), 900)
    if outcome is None:
        assert result[0] == "terminated" and result[1] < 4, "some agents should die before the end"
    else:
        assert result == outcome


def test_an_environment_with_neither_metadata_nor_a_state():
    class Bare(ParallelEnv):
        possible_agents = agents = ("only",)

        def observation_space(self, agent):
            return spaces.Discrete(2)

        action_space = observation_space

        def reset(self, seed=None, options=None):
            return {"only": 1}, {"only": {}}

    assert TeamEnv(Bare()).reset()[0]["global_state"].tolist() == [0, 1]
