"""How JaxMARL's episodes end, and how its functions are compiled and its state is saved."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_array_equal

from test.tiers import represented
from tianshou_marl.data import JaxMarlVectorEnv

pytestmark = [pytest.mark.slow, pytest.mark.jax]


class Walk:
    """Two agents add their actions and some noise to a number, which starts whole."""

    agents, max_steps = ("a", "b"), 3

    def action_space(self, agent):
        return spaces.Discrete(5)

    def reset(self, key):
        import jax.numpy as jnp

        return dict.fromkeys(self.agents, jnp.zeros(1)), {"x": 0, "t": 0}

    def step_env(self, key, state, actions):
        import jax

        x, t = state["x"] + actions["a"] + actions["b"] + jax.random.uniform(key), state["t"] + 1
        dones, info = {"__all__": t == 3}, {"pace": actions}
        return (
            dict.fromkeys(self.agents, x[None]),
            {"x": x, "t": t},
            dict.fromkeys(self.agents, x),
            dones,
            info,
        )


def started(env, count, **kwargs):
    envs = JaxMarlVectorEnv(env, count, **kwargs)
    envs.reset(seed=0)
    return envs


def test_a_world_is_the_same_among_any_number_of_others():
    actions = np.random.default_rng(0).integers(5, size=(300, 2))
    walked = []
    for count in (5, 70, 300):
        envs = started(Walk(), count)
        walked.append([envs.step(actions[:count])[0].obs[:, 0, 0] for _ in range(2)][-1])
        noise = walked[-1] - 2 * actions[:count].sum(1)
        assert ((noise > 0) & (noise < 2)).all() and noise.max() > 1, "the first step's fraction is kept"
    assert_array_equal(walked[0], walked[2][:5])
    assert_array_equal(walked[1], walked[2][:70])


def test_is_terminal_is_given_its_own_worlds_state():
    envs = started(Walk(), 3, is_terminal=lambda state: state["x"] > 10, metrics={"pace": "sum"})
    *_, terminated, truncated, info = [envs.step([[4, 2], [0, 1]], [2, 0]) for _ in range(3)][-1]
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, True])
    assert [each["metrics"]["pace"] for each in info] == [9, 1.5]


def test_a_saved_state_goes_on_exactly():
    def go_on(envs):
        steps = [envs.step([[1, 2]] * 3) for _ in range(2)]
        envs.reset()
        steps.append(envs.step([[1, 2]] * 3))
        return [(dict(obs.items()), *rest, list(info)) for obs, *rest, info in steps]

    saved, file = started(Walk(), 3, metrics={"pace": "mean"}), io.BytesIO()
    saved.step([[4, 0]] * 3)
    state = saved.state_dict()
    expected = go_on(saved)
    torch.save(state, file)
    loaded = JaxMarlVectorEnv(Walk(), 3, metrics={"pace": "mean"})
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    np.testing.assert_equal(go_on(loaded), expected)
    with pytest.raises(ValueError, match="same arguments and number of worlds"):
        JaxMarlVectorEnv(Walk(), 4, metrics={"pace": "mean"}).load_state_dict(state)


def test_environments_of_one_name_compile_once(caplog):
    import jax

    started("switch_riddle", 32).step(np.zeros((32, 3), int))
    with jax.log_compiles():
        started("switch_riddle", 70).step(np.zeros((70, 3), int))
        assert "Compiling" not in caplog.text
        started("switch_riddle", 32, num_agents=4)
        assert "Compiling" in caplog.text


@pytest.mark.parametrize("is_users", represented([False, True], False))
def test_compiled_programs_are_kept_where_the_user_says_or_in_their_cache_folder(is_users, tmp_path):
    code = (
        "import sys; from tianshou_marl.env.simulators import JaxMarlSimulator\n"
        "JaxMarlSimulator('smax/3m', 1, [], None, {})\n"
        "assert 'jaxmarl.environments.storm' not in sys.modules\n"
        "import jaxmarl; print(jaxmarl.environments.smax.SMAX is jaxmarl.environments.SMAX)"
    )
    variables = {"XDG_CACHE_HOME": str(tmp_path)}
    if is_users:
        variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        variables["JAX_COMPILATION_CACHE_DIR"], code = str(tmp_path / "mine"), code.rpartition("\n")[0]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    printed = subprocess.check_output([sys.executable, "-c", code], env={**inherited, **variables}, text=True)
    folders = {path.parent for path in tmp_path.rglob("jit_*")}
    assert folders == {tmp_path / ("mine" if is_users else "tianshou_marl/jax")}
    assert is_users or printed.endswith("True\n")


def test_only_the_prisoner_in_the_room_can_end_the_riddle_on_its_last_step():
    envs = started("switch_riddle", 32)
    for _ in range(5):
        obs = envs.step(np.zeros((32, 3), int))[0]
    _, rewards, terminated, truncated, _ = envs.step(np.tile([2, 1, 0], (32, 1)))
    in_the_room = obs.obs[:, 0, 0] == 1
    assert 0 < in_the_room.sum() < 32
    assert_array_equal([terminated, ~truncated, rewards != 0], [in_the_room] * 3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", represented(["coin_game", "storm_2p"], "coin_game"))
def test_a_game_of_rounds_is_truncated_after_the_last_and_gets_our_actions(name):
    envs = JaxMarlVectorEnv(name, 2, num_inner_steps=2, num_outer_steps=2)
    envs.seed([0, 0])
    envs.reset()
    steps = [envs.step([[1, 0], [0, 1]]) for _ in range(4)]
    assert envs.team_spec.max_episode_steps == 4
    assert [(step[2][0], step[3][0]) for step in steps] == [(False, False)] * 3 + [(False, True)]
    seen = steps[0][0].obs.image if name == "storm_2p" else steps[0][0].obs
    assert not np.array_equal(*seen), "the two worlds differ only in their actions"


@pytest.mark.parametrize(
    ("name", "fields"), represented([("storm", {"vector": (5,)}), ("storm_np", {})], ("storm_np", {}))
)
def test_storms_observations_are_dealt_to_its_agents(name, fields):
    spec = JaxMarlVectorEnv(name, 1).team_spec
    shapes = {field.name: field.shape for field in spec.obs}
    assert (spec.agents, len(shapes.pop("image")), shapes) == (("0", "1"), 3, fields)


def test_observations_that_are_not_by_agent_are_refused():
    env = Walk()
    env.reset = lambda key: ({"grid": key}, 0)
    with pytest.raises(TypeError, match=r"observations must have an entry for each agent.*\['grid'\]"):
        JaxMarlVectorEnv(env, 1)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:max_dist_to_goal", "ignore::FutureWarning")
def test_a_robot_that_crashes_as_time_runs_out_has_no_future():
    envs = started("jaxnav", 32, num_agents=2, act_type="Discrete", max_steps=12)
    at_full_speed, going = envs.env.action_space("agent_0").n - 3, np.arange(32)
    for _ in range(12):
        obs, _, terminated, truncated, _ = envs.step(np.full((len(going), 2), at_full_speed), going)
        last, going = going, going[~(terminated | truncated)]
    state = envs._simulator._state(last)
    fallen = state.move_term | state.goal_reached
    assert not len(going) and 0 < fallen.sum() < fallen.size
    assert_array_equal(truncated, ~fallen.all(1))
    assert_array_equal(obs.alive[truncated], ~fallen[truncated])
