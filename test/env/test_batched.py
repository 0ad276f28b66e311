"""VMAS and JaxMARL as vector environments."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from tianshou.data import Collector, VectorReplayBuffer

from test.env.worlds import box, legal
from test.tiers import represented
from tianshou_marl.data import JaxMarlVectorEnv, TeamCollector, VmasVectorEnv, make_batched_env
from tianshou_marl.env._options import TeamOptions
from tianshou_marl.env.adapters._base import Roster
from tianshou_marl.env.simulators._base import Simulator
from tianshou_marl.env.team import Frames
from tianshou_marl.policy import QMIXPolicy
from tianshou_marl.vector._batched import BatchedVectorEnv

slow = pytest.mark.slow


class Clocks(Simulator):
    """World i lasts i + 2 steps. It needs neither package, so it runs beside every Tianshou."""

    size, env = 3, None
    roster = Roster(["a", "b"], [box(2)] * 2, [spaces.Discrete(2)] * 2)

    def __init__(self):
        self.t = np.zeros(3, int)

    def seed(self, worlds, seeds):
        self.seeds = seeds

    def reset(self, worlds):
        self.t[worlds] = 0
        return self.frames(worlds)

    def step(self, worlds, actions):
        self.t[worlds] += 1
        rewards, over = np.stack([worlds, worlds * 0 + 1], 1), self.t[worlds] == worlds + 2
        return self.frames(worlds, rewards=rewards, over=over, truncated=np.ones((len(worlds), 2), bool))

    def frames(self, worlds, **outcome):
        return Frames([np.stack([worlds, self.t[worlds]], 1)] * 2, np.ones((len(worlds), 2), bool), **outcome)


@pytest.mark.compat
@pytest.mark.parametrize("collector_class", [Collector, TeamCollector])
def test_collectors_accept_a_batched_simulator(collector_class):
    env = BatchedVectorEnv(Clocks(), TeamOptions())
    env.seed(np.int64(5))
    assert env._simulator.seeds == [5, 6, 7]
    policy, buffer = QMIXPolicy(env.team_spec), VectorReplayBuffer(90, 3)
    collector = collector_class(policy, env, buffer)
    collector.reset()
    collector.collect(n_step=15)
    collector.collect(n_episode=4)
    rows = buffer[buffer.sample_indices(0)]
    world, t = rows.obs.obs[:, 0].T
    assert rows.done.sum() >= 8 and not rows.terminated.any()
    assert_array_equal(rows.obs_next.obs[:, 0], np.stack([world, t + 1], 1))
    assert_array_equal(rows.truncated, t == world + 1)
    assert_array_equal([rows.obs.step, rows.rew, rows.info.env_id], [t, world + 1, world])
    policy.update(sample_size=4, buffer=buffer)


def test_a_refused_step_moves_no_world():
    env = BatchedVectorEnv(Clocks(), TeamOptions())
    env.reset()
    for action, ids, message in [
        ([[0, 0], [0, 2]], [0, 1], "action 2 is illegal"),
        ([[0, 0]], [0, 1], "an action for each of 2 worlds"),
        ([[0, 0]] * 2, [1, 1], "distinct environment ids"),
        ([[0, 0]], [3], "from 0 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.step(action, ids)
    assert env.step([[0, 0]] * 3)[0].obs[:, 0, 1].tolist() == [1, 1, 1]


@slow
def test_vmas_is_the_same_through_the_vector_env():
    import torch
    import vmas

    raw = vmas.make_env("balance", 3, continuous_actions=False, max_steps=5, terminated_truncated=True)
    env, rng = (
        make_batched_env("vmas:balance", 3, max_steps=5, metrics={"pos_rew": "sum"}),
        np.random.default_rng(0),
    )
    obs, _ = env.reset(seed=7)
    assert_array_equal(obs.obs, np.stack(raw.reset(seed=7), 1))
    shaping = 0
    for _ in range(5):
        action = legal(obs, rng)
        views, rewards, *raw_ending, infos = raw.step(list(torch.tensor(action.T)))
        obs, reward, *ending, info = env.step(action)
        assert_array_equal(obs.obs, np.stack(views, 1))
        assert_allclose(reward, sum(rewards) / len(rewards), rtol=1e-5)
        assert_array_equal(ending, raw_ending)
        shaping += infos[0]["pos_rew"]
    assert ending[1].all() and obs.alive.all()
    assert_allclose([each["metrics"]["pos_rew"] for each in info], shaping, rtol=1e-4)


def assert_worlds_are_independent(env, steps=4):
    """A world that waits while the others step and reset goes on as if it had never waited."""
    actions = np.random.default_rng(0).integers(1, 4, size=(steps, 3, env.team_spec.n_agents))
    env.reset(seed=1)
    together = [env.step(action) for action in actions]
    env.reset(seed=1)
    for action, expected in zip(actions, together, strict=True):
        env.step(action[[2, 0]], [2, 0])
        assert env.reset([2])[0].step.tolist() == [0]
        obs, reward, _, _, info = env.step(action[[1]], 1)
        assert_allclose(obs.obs[0], expected[0].obs[1], atol=1e-6)
        assert (reward[0], info[0]["env_id"]) == (pytest.approx(expected[1][1], abs=1e-4), 1)


@slow
@pytest.mark.parametrize(
    "scenario", represented(["balance", "navigation", "transport", "flocking"], "balance")
)
def test_vmas_worlds_are_independent(scenario):
    assert_worlds_are_independent(VmasVectorEnv(scenario, 3))


@slow
def test_a_vmas_step_makes_one_transfer_each_way(monkeypatch):
    import torch

    env, calls = VmasVectorEnv("balance", 4, metrics="pos_rew"), []
    env.reset()
    for owner, name in ((torch.Tensor, "cpu"), (torch.Tensor, "numpy"), (torch, "from_numpy")):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda x, name=name, usual=usual: calls.append(name) or usual(x))
    env.step(np.ones((4, 3), int))
    assert calls == ["from_numpy", "cpu", "numpy"]


@slow
def test_vmas_environments_do_not_share_their_randomness():
    train, test = VmasVectorEnv("navigation", 2), VmasVectorEnv("navigation", 2)
    assert not np.array_equal(train.reset()[0].obs, test.reset()[0].obs)
    train.seed(0)
    expected = train.reset()[0].obs
    train.seed(0)
    test.reset(seed=9)
    assert_array_equal(train.reset()[0].obs, expected)


@slow
def test_vmas_with_agents_that_do_not_learn():
    env = VmasVectorEnv("simple_tag", 2, learners="adversary", time_limit=3)
    ends = []
    for _ in range(2):
        env.reset(seed=0)
        ends.append([env.step(np.ones((2, 3), int)) for _ in range(3)][-1])
    assert env.team_spec.n_agents == 3 and ends[0][3].all()
    assert_array_equal(ends[0][0].obs, ends[1][0].obs)


@slow
@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("vmas:balanse", {}, "Did you mean 'vmas:balance'"),
        pytest.param("jaxmarl:smax/3n", {}, "Did you mean 'jaxmarl:smax/3m'", marks=pytest.mark.jax),
        ("vmas:balance", {"state_key": "state"}, "takes no state_key"),
        ("memory", {}, "use make_env"),
    ],
)
def test_a_mistaken_name(name, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_batched_env(name, 2, **kwargs)


@pytest.fixture(scope="module")
def smax():
    return make_batched_env("jaxmarl:smax/3m", 3, max_steps=30, enemy_shoots=False)


@pytest.mark.jax
@slow
def test_smax_is_the_same_through_the_vector_env(smax):
    import jax

    raw, agents, rng = smax.env, smax.team_spec.agents, np.random.default_rng(0)
    assert (smax.team_spec.obs[0].shape, smax.team_spec.state[0].shape) == ((75,), (raw.state_size,))
    seen = set()
    for seed in range(8):
        obs, _ = smax.reset(1, seed=seed - 1)
        key, use = jax.random.split(jax.random.PRNGKey(seed))
        views, state = raw.reset(use)
        over = False
        while not over:
            # The enemy holds its fire: shooting wins, walking into the wall kills, and waiting is too slow.
            action = [
                np.where(obs.mask[..., 5:].any(-1), 5 + obs.mask[..., 5:].argmax(-1), 4),
                np.array([[3, 4, 4]]),
                np.array([[3, 3, 3]]),
                legal(obs, rng),
            ][seed % 4] * obs.alive
            key, use = jax.random.split(key)
            sent = {agent: int(action[0, i]) if obs.alive[0, i] else 4 for i, agent in enumerate(agents)}
            views, state, rewards, dones, _ = raw.step_env(use, state, sent)
            obs, reward, terminated, truncated, info = smax.step(action, 1)
            over, units = bool(dones["__all__"]), np.asarray(state.state.unit_alive)
            decided = not (units[:3].any() and units[3:].any())
            assert (terminated[0], truncated[0]) == (over and decided, over and not decided)
            assert reward[0] == pytest.approx(float(rewards[agents[0]]), abs=1e-5)
            assert info[0]["metrics"]["win"] == (units[:3].any() and not units[3:].any())
            assert_allclose(obs.obs[0], [views[agent] for agent in agents], atol=1e-5)
            assert_allclose(obs.global_state[0], views["world_state"], atol=1e-5)
            if not terminated[0]:
                masks = np.array([*map(raw.get_avail_actions(state).get, agents)])
                assert_array_equal(obs.alive[0], units[:3])
                assert_array_equal(obs.mask[0, units[:3]], masks[units[:3]])
                seen |= set() if units[:3].all() else {"death"}
        seen.add("truncated" if truncated[0] else "won" if info[0]["metrics"]["win"] else "lost")
    assert seen == {"death", "truncated", "won", "lost"}


@pytest.mark.jax
@slow
def test_smax_worlds_are_independent(smax):
    assert_worlds_are_independent(smax)


@pytest.mark.jax
@slow
def test_jaxmarl_mpe_truncates_with_unequal_agents():
    import jaxmarl

    env = JaxMarlVectorEnv(jaxmarl.make("MPE_simple_speaker_listener_v4", max_steps=2), 2)
    assert (env.team_spec.action_counts, env.team_spec.max_episode_steps) == ((3, 5), 3)
    env.reset(seed=0)
    steps = [env.step(np.ones((2, 2), int)) for _ in range(3)]
    assert [(step[2].any(), step[3].all()) for step in steps] == [(False, False)] * 2 + [(False, True)]
    assert steps[-1][0].alive.all() and steps[-1][0].obs.any(-1).all()
