"""Continuous and mixed actions: what the environment is given, against values worked by hand."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import parallel_to_aec

from test.env.worlds import Scripted, box, vec
from tianshou_marl.env import TeamEnv, make_env
from tianshou_marl.spec import AgentCodec, TeamSpec
from tianshou_marl.testing import check_env

INF = np.inf
ARM = spaces.Box(vec(2, -30), vec(3, 10))
GRIPPER = spaces.Dict(force=box(1, low=0, high=8), tool=spaces.Discrete(3, start=1), on=spaces.MultiBinary(1))
MOVES = {"a": ARM, "b": GRIPPER, "c": spaces.MultiDiscrete([2, 2])}


def started(*script, moves=MOVES, **options):
    raw = Scripted(*(script or [{}, {}]), agents=list(moves), moves=moves)
    env = TeamEnv(raw, **options)
    return env, raw, env.reset(seed=0)[0]


def given(space, *rows):
    env, raw, _ = started(*[{}] * (len(rows) + 1), moves={"a": space})
    for row in rows:
        env.step([row])
    assert all(actions["a"] in space and actions["a"].dtype == space.dtype for actions in raw.received)
    return [actions["a"].tolist() for actions in raw.received]


def test_unlike_agents_share_columns_and_each_gets_its_own_action():
    env, raw, obs = started()
    assert (env.action_space.shape, env.action_space.dtype) == ((3, 4), np.float32)
    # Two values; a block for `on` and for c's four combinations; a block for `tool`.
    assert obs["mask"].tolist() == [
        [1, 1, 1, 0, 0, 0, 1, 0, 0],
        [1, 0, 1, 1, 0, 0, 1, 1, 1],
        [0, 0, 1, 1, 1, 1, 1, 0, 0],
    ]
    assert obs["last_action"].tolist() == [[0, 0, -1, -1]] * 3
    after, *_ = env.step([[0.5, -7, 0, 0], [-0.5, 0.9, 1, 2.7], [0.3, 0.3, 2, 0]])
    expected = {"a": [2.75, -30], "b": {"force": [2], "on": [1], "tool": 3}, "c": [1, 0]}
    np.testing.assert_equal(raw.received, [expected])
    assert after["last_action"].tolist() == [[0.5, -1, 0, 0], [-0.5, 0, 1, 2], [0, 0, 2, 0]]
    assert obs in env.observation_space and after in env.observation_space


def test_an_open_side_can_be_reached_and_a_closed_one_not_passed():
    space = spaces.Box(vec(1, -INF, -INF), vec(INF, 5, INF))
    near, far, back = given(space, [0, 0, 0], [1e4, -1e4, 1e4], [-1e4, 1e4, -1e4])
    assert near == pytest.approx([1 + np.log(2), 5 - np.log(2), 0])
    assert (far, back) == ([10_001, -9_995, 10_000], [1, 5, -10_000])


@pytest.mark.parametrize(
    ("space", "row", "expected"),
    [
        (box(2, low=-np.finfo("f").max, high=np.finfo("f").max), [3, -40], [3, -40]),
        (box(1, low=-INF, high=INF, dtype=np.float16), [1e9], [65_504]),
        (box(2, 1, low=0.1, high=0.7, dtype=np.float64), [9, -9], [[0.7], [0.1]]),
        (box(low=4, high=4), [0.3], 4),
        (box(2, low=0, high=10**6, dtype=np.int32), [0.5, -0.9999986], [750_000, 1]),
        (box(2, low=-(2**63), high=2**63 - 1, dtype=np.int64), [-2.6, 1e30], [-3, 2**63 - 1024]),
    ],
)
def test_any_box_gets_its_own_shape_and_dtype(space, row, expected):
    assert given(space, row) == [expected]


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="here a long double is a float64")
def test_a_box_of_long_doubles_is_refused_by_name():
    with pytest.raises(TypeError, match=r"agent 'a'.*dial.*Use float32 or float64"):
        started(moves={"a": spaces.Dict(dial=box(1, low=0, high=1, dtype=np.longdouble))})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([[0, 0, 0, 0], [np.nan, 0, 0, 0], [0, 0, 0, 0]], "'b' at step 0: the action is .nan.*not finite"),
        ([[INF, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], "'a' at step 0.*not finite"),
        ([[0, 0, 0, 0], [0, 0, 2, 0], [0, 0, 0, 0]], r"'b'.*illegal; its mask allows \[\[0, 1\], \[0, 1, 2"),
        ([[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, -0.5, 0]], "'c'.*illegal"),
        ([0, 0, 0], r"shape \(3, 4\)"),
        ([[0, 0], [0]], r"shape \(3, 4\)"),
    ],
)
def test_a_bad_action_reaches_nobody_and_changes_nothing(action, message):
    env, raw, _ = started()
    with pytest.raises(ValueError, match=message):
        env.step(action)
    assert not raw.received
    assert env.step(np.zeros((3, 4)))[0]["step"] == 1


@pytest.mark.parametrize(
    "mask",
    [
        {"tool": [0, 1, 1], "on": np.int8([1])},
        {"force": None, "tool": [0, 1, 1], "on": [0, 1]},
        ([0, 1], [0, 1, 1]),
        np.int8([0, 1, 0, 1, 1]),
    ],
)
def test_a_mask_covers_the_discrete_parts(mask):
    _, _, obs = started({"infos": {"a": {"action_mask": [0, 0]}, "b": {"action_mask": mask}}})
    assert obs["mask"][:2].tolist() == [[1, 1, 1, 0, 0, 0, 1, 0, 0], [1, 0, 0, 1, 0, 0, 0, 1, 1]]


@pytest.mark.parametrize("mask", [{"tool": [1, 1, 1]}, [1, 1, 1], {"tool": [1, 1], "on": None}])
def test_a_mask_that_does_not_fit_names_the_agent(mask):
    with pytest.raises(ValueError, match="Agent 'b' at step 0: action_mask has"):
        started({"infos": {"b": {"action_mask": mask}}})


def test_a_holder_repeats_its_values_and_the_dead_have_no_choice():
    waiting = {"infos": {"b": {"active": False, "duration": 2.5}}, "terminated": "a"}
    env, raw, _ = started({}, waiting, {})
    obs, *_, info = env.step([[1, 1, 0, 0], [0.5, 0, 1, 2], [0, 0, 3, 0]])
    assert obs["mask"][:2].tolist() == [[0, 0, 1, 0, 0, 0, 1, 0, 0], [0, 0, 0, 1, 0, 0, 0, 0, 1]]
    assert obs["available"][1].tolist() == [1, 0, 1, 1, 0, 0, 1, 1, 1] and info["duration"] == 2.5
    obs, *_ = env.step([[-1, -1, 0, 0], [-1, 0, 1, 2], [0, 0, 0, 0]])
    np.testing.assert_equal(raw.received[1], {"b": {"force": [6], "on": [1], "tool": 3}, "c": [0, 0]})
    assert obs["last_action"][:2].tolist() == [[1, 1, 0, 0], [0.5, 0, 1, 2]]


def test_choices_are_kept_apart_only_when_there_are_too_many_to_list():
    assert started(moves={"a": spaces.MultiDiscrete([256, 256])})[0].action_space == spaces.MultiDiscrete(
        [65_536]
    )
    moves = {"a": spaces.MultiDiscrete([10] * 5, start=[1] * 5), "b": spaces.Discrete(12)}
    env, raw, obs = started(moves=moves)
    assert env.action_space == spaces.MultiDiscrete([[10] * 5, [12, 1, 1, 1, 1]]) and obs["mask"].shape == (
        2,
        52,
    )
    assert env.step([[9, 0, 1, 2, 3], [11, 0, 0, 0, 0]])[0] in env.observation_space
    np.testing.assert_equal(raw.received, [{"a": [10, 1, 2, 3, 4], "b": 11}])


def test_split_actions_keeps_fewer_choices_apart_for_learners_and_opponents():
    moves, masks = {"a": spaces.MultiDiscrete([2, 3]), "b": spaces.MultiDiscrete([2, 3])}, []
    script = [{"infos": {agent: {"action_mask": ([0, 1], [1, 0, 1])} for agent in moves}}] * 2

    def other(agent, view, mask):
        masks.append(mask.tolist())
        return [1, 0]

    env, raw, obs = started(*script, moves=moves, learners="a", others=other, split_actions=True)
    env.step([[1, 2]])
    assert obs["mask"].tolist() == masks == [[0, 1, 1, 0, 1]]
    np.testing.assert_equal(raw.received, [{"a": [1, 2], "b": [1, 0]}])
    stored = TeamSpec.from_dict(json.loads(json.dumps(env.team_spec.to_dict())))
    assert AgentCodec(stored, 0).action([1, 2]).tolist() == [1, 2]


@pytest.mark.parametrize(("high", "size", "outputs"), [(999, 1, 1000), (999, 3, 3), (255, 3, 768)])
def test_whole_numbers_are_quantities_if_they_are_wide_and_too_many_to_list(high, size, outputs):
    env = started(moves={"a": spaces.Box(0, high, (size,), np.int32)})[0]
    assert env.team_spec.action_counts == (outputs,)


def test_random_actions_are_even_and_so_are_the_space_s_own_samples():
    env, _, obs = started({"infos": {"b": {"action_mask": {"tool": [1, 0, 1], "on": None}}}})
    actions = env.team_spec.actions
    drawn = actions.random(np.random.default_rng(0), obs["mask"][None].repeat(4000, 0))
    assert np.bincount(drawn[:, 1, 3].astype(int)) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03)
    assert np.quantile(drawn[:, 0, 1], [0, 0.25, 1]) == pytest.approx([-1, -0.5, 1], abs=0.05)
    assert not drawn[:, 2, :2].any()
    env.action_space.seed(0)
    sampled = actions.clip(np.array([env.action_space.sample() for _ in range(1000)]))
    assert np.unique(sampled[:, 1, 3], return_counts=True)[1] == pytest.approx([333] * 3, abs=50)


def test_a_stored_spec_gives_an_agent_the_same_actions():
    env, raw, _ = started(moves={**MOVES, "d": spaces.Box(vec(1, -INF), vec(INF, INF))})
    spec = TeamSpec.from_dict(json.loads(json.dumps(env.team_spec.to_dict(), allow_nan=False)))
    assert spec == env.team_spec and spec.actions == env.team_spec.actions
    act = spec.actions.random(np.random.default_rng(0), spec.actions.own)
    env.step(act)
    own = {name: AgentCodec(spec, slot).action(act[slot]) for slot, name in enumerate(spec.agents)}
    np.testing.assert_equal(own, raw.received[0])
    with pytest.raises(ValueError, match=r"'a'.*not finite"):
        AgentCodec(spec, 0).action(act[0] * np.nan)


@pytest.mark.parametrize(
    "damage",
    [{"low": [2.0]}, {"low": [4.0, 0.0]}, {"high": [3.0, np.nan]}, {"dtype": "bool"}, {"high": [10**400, 9]}],
)
def test_a_spec_with_damaged_bounds_is_refused(damage):
    data = started()[0].team_spec.to_dict()
    data["action_spaces"][0].update(damage)
    with pytest.raises(ValueError, match=r"Invalid team spec: a box"):
        TeamSpec.from_dict(data)


def test_an_opponent_is_kept_within_its_space_and_its_mask():
    script = [{"infos": {"b": {"action_mask": {"tool": [0, 1, 0], "on": None}}}}] * 9
    env, raw, _ = started(*script, learners="c", others={"a": lambda *_: [9, 0.5]})
    for _ in range(8):
        env.step([0])
    assert all(each["a"].tolist() == [3, 0.5] and each["a"].dtype == np.float32 for each in raw.received)
    assert all(each["b"] in GRIPPER and each["b"]["tool"] == 2 for each in raw.received)
    for name, action in (("a", [np.nan, 0]), ("a", [1]), ("b", {"force": [1], "on": [0], "tool": 1})):
        env, *_ = started(*script, learners="c", others={name: lambda *_, action=action: action})
        with pytest.raises(ValueError, match=f"'{name}' at step 0: the function in `others` chose"):
            env.step([0])


def test_a_lone_gymnasium_agent_is_a_team_of_one():
    env, raw = TeamEnv(gym.make("Pendulum-v1")), gym.make("Pendulum-v1")
    env.reset(seed=0), raw.reset(seed=0)
    np.testing.assert_array_equal(env.step([0.75])[0]["obs"][0], raw.step(vec(1.5))[0])


@pytest.mark.filterwarnings("ignore:.*time limit")
@pytest.mark.parametrize("name", ["quadratic", "switch-dial", "recall-dial"])
def test_the_tasks_are_sound_and_their_best_actions_earn_1(name):
    # The deadline is part of a task that asks for an answer at a set step.
    assert {finding.kind for finding in check_env(name, episodes=3)} <= {"time-limit"}
    task = make_env(name).env
    task.reset(seed=3)
    earned = 0
    while task.agents:
        earned += sum(task.step(task.best_actions())[1].values())
    assert earned == task.best_return == 1


@pytest.mark.parametrize(
    ("name", "blind"), [("quadratic", [[-0.2, 0.5], [0, 0]]), ("recall-dial", [[0], [0]])]
)
def test_the_best_blind_action_earns_the_chance_return(name, blind):
    env, earned = make_env(name), 0
    for seed in range(300):
        env.reset(seed=seed)
        earned += sum(env.step(blind)[1] for _ in range(env.max_cycles))
    assert earned / 300 == pytest.approx(env.chance_return, abs=0.05)


class Rows(gym.Env):
    """Two agents whose spaces have an agent axis."""

    n_agents, observation_space = 2, box(2, 3)
    action_space = spaces.Dict(push=spaces.Box(vec(0, -8), vec(2, 8)), gear=spaces.MultiDiscrete([2, 3]))

    def reset(self, *, seed=None, options=None):
        return np.zeros((2, 3)), {}

    def step(self, action):
        self.received = action
        return np.zeros((2, 3)), 0.0, False, False, {}


def test_rows_of_a_joint_space_keep_their_own_bounds():
    env = TeamEnv(Rows())
    env.reset()
    env.step([[0.5, 1], [0.5, 2]])
    assert env.env.received in Rows.action_space
    np.testing.assert_equal(env.env.received, {"push": [1.5, 4], "gear": [1, 2]})


@pytest.mark.parametrize("more", [{}, {"push": None}])
def test_a_teams_mask_may_be_nested_as_its_joint_action_is(more):
    raw = Rows()
    raw.reset = lambda **_: (np.zeros((2, 3)), {"action_mask": {"gear": ([0, 1], [1, 0, 1]), **more}})
    assert TeamEnv(raw).reset()[0]["mask"].tolist() == [[1, 0, 1, 0], [1, 1, 0, 1]]
    raw.reset = lambda **_: (np.zeros((2, 3)), {"action_mask": {"gear": [0, 1, 1, 0, 1]}})
    with pytest.raises(ValueError, match="a row for each of the 2 agents"):
        TeamEnv(raw).reset()


def test_a_tuple_that_could_hold_the_agents_or_the_parts_of_their_actions_is_refused():
    raw = Rows()
    raw.action_space = spaces.Tuple(Rows.action_space.values())
    with pytest.raises(ValueError, match="make it a Dict"):
        TeamEnv(raw)


def test_in_turns_only_the_mover_has_a_say():
    raw = Scripted(*[{"infos": {"a": {}, "b": {}}}] * 2, moves={"a": ARM, "b": ARM})
    raw.render_mode = None
    env = TeamEnv(parallel_to_aec(raw))
    first = env.reset()[0]
    second = env.step([[1, 0], [-1, -1]])[0]
    third = env.step([[-1, -1], [0, 1]])[0]
    assert (first["mask"].tolist(), second["mask"].tolist()) == ([[1, 1], [0, 0]], [[0, 0], [1, 1]])
    assert (second["last_action"].tolist(), third["last_action"].tolist()) == (
        [[1, 0], [0, 0]],
        [[1, 0], [0, 1]],
    )
    np.testing.assert_equal(raw.received, [{"a": [3, -10], "b": [2.5, 10]}])
