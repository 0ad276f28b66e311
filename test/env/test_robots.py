"""Named environments with continuous actions give what their own libraries give."""

import sys

import numpy as np
import pytest

from test.tiers import thorough
from tianshou_marl.data import make_batched_env
from tianshou_marl.env import make_env
from tianshou_marl.testing import check_env

slow = pytest.mark.slow


def draws(spec, *leading):
    return np.random.default_rng(0).uniform(-1, 1, (*leading, *spec.actions.shape)).astype(np.float32)


def test_a_robot_earns_what_its_whole_body_earns_in_gymnasium(tmp_path, monkeypatch, capfd, recwarn):
    pytest.importorskip("gymnasium_robotics")
    import gymnasium as gym

    monkeypatch.chdir(tmp_path)
    capfd.readouterr(), recwarn.clear()
    env = make_env("mamujoco:HalfCheetah-2x3", max_episode_steps=5)
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
    assert not [each for each in recwarn if "compiler attribute" in str(each.message)]
    body = gym.make("HalfCheetah-v5", max_episode_steps=5)
    assert (env.team_spec.max_episode_steps, env.action_space.shape) == (5, (2, 3))
    env.reset(seed=1), body.reset(seed=1)
    for act in draws(env.team_spec, 5):
        obs, reward, *ends, _ = env.step(act)
        state, own_reward, *own_ends, _ = body.step(act.ravel().astype(float))  # The back leg comes first.
        assert (reward, ends) == (pytest.approx(own_reward), own_ends)
        np.testing.assert_array_equal(obs["global_state"], np.float32(state))
    assert ends == [False, True]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mamujoco:HalfCheetah-3x2", "Did you mean 'mamujoco:HalfCheetah-"),
        ("mamujoco:hopper-3x1", "Did you mean 'mamujoco:Hopper-3x1'"),
        ("mamujoco:ManySegmentAnt", "Did you mean 'mamujoco:ManySegmentAnt-2x3'"),
        ("mamujoco:Hopper-3x1", r"pip install 'tianshou-marl\[mamujoco\]'"),
    ],
)
def test_a_mistaken_robot_or_a_missing_package(name, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    with pytest.raises((ValueError, ImportError), match=message):
        make_env(name)


@slow
@pytest.mark.parametrize(
    ("package", "name", "kwargs", "shape"),
    [
        ("gymnasium_robotics", "mamujoco:Hopper-3x1", {}, (3, 1)),
        pytest.param("gymnasium_robotics", "mamujoco:Humanoid-9|8", {}, (2, 9), marks=thorough),
        ("mpe2", "mpe/simple_speaker_listener-v4", {"continuous_actions": True}, (2, 5)),
        ("Box2D", "sisl/multiwalker-v10", {}, (3, 4)),
    ],
)
def test_named_environments_are_sound(package, name, kwargs, shape):
    pytest.importorskip(package)
    assert make_env(name, **kwargs).action_space.shape == shape
    assert not check_env(name, episodes=2, **kwargs)


@slow
def test_vmas_is_given_values_within_its_own_bounds():
    vmas, torch = pytest.importorskip("vmas"), pytest.importorskip("torch")
    envs = make_batched_env("vmas:simple_reference", 3, continuous_actions=True)
    raw = vmas.make_env("simple_reference", 3, continuous_actions=True, seed=0)
    envs.reset(seed=5), raw.reset(seed=5)
    for act in draws(envs.team_spec, 3, 3):
        # Two forces within [-1, 1], and then a message within [0, 1].
        own = torch.tensor(np.concatenate([act[..., :2], (act[..., 2:] + 1) / 2], -1))
        views, rewards, *_ = raw.step(list(own.unbind(1)))
        obs, reward, *_ = envs.step(act)
        np.testing.assert_allclose(obs["obs"], torch.stack(views, 1), atol=1e-6)
        np.testing.assert_allclose(reward, sum(rewards), atol=1e-5)


@pytest.mark.jax
@slow
def test_jaxmarl_is_given_values_within_its_own_bounds():
    pytest.importorskip("jax")
    envs = make_batched_env("jaxmarl:MPE_simple_spread_v3", 2, action_type="Continuous")
    envs.reset(seed=0)
    # Its five values within [0, 1] are: rest, left, right, down and up. A view begins with the velocity.
    act = np.full((2, 3, 5), -1, np.float32)
    act[0, :, 2], act[1, :, 2] = 1, 0
    speeds = envs.step(act)[0]["obs"][..., 0]
    assert np.median(speeds, 1) == pytest.approx([0.5, 0.25], abs=0.01)
