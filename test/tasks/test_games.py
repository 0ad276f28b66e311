"""The rules of the matrix, two-step and memory games."""

from collections import Counter

import numpy as np
import pytest

from tianshou_marl.env.tasks import TASKS, MatrixGame, MemoryGame, TwoStepGame


def step(env, *actions):
    return env.step(dict(zip(env.agents, actions, strict=True)))


def shares(env, *actions):
    env.reset()
    _, rewards, terminated, truncated, _ = step(env, *actions)
    assert all(terminated.values())
    assert not any(truncated.values())
    return list(rewards.values())


@pytest.mark.parametrize(
    ("name", "settings", "table"),
    [
        ("matrix", {}, [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]),
        ("matrix-hard", {}, [[8, -12, -12], [-12, 6, 0], [-12, 0, 6]]),
        ("matrix", {"payoff": [[1, 2, 3], [4, 5, 8]]}, [[1, 2, 3], [4, 5, 8]]),
    ],
)
def test_a_matrix_game_pays_its_table_with_the_first_agent_on_the_rows(name, settings, table):
    env = TASKS[name](**settings)
    rows, columns = (env.action_space(agent).n for agent in env.possible_agents)
    assert [[sum(shares(env, row, column)) for column in range(columns)] for row in range(rows)] == table
    assert env.best_return == 8


@pytest.mark.parametrize("reward", [8, 10, -2, 0.1, -1e-9, 1e12 / 7])
@pytest.mark.parametrize("n_agents", [3, 6, 7])
def test_shares_are_even_and_add_up_exactly_in_any_order(reward, n_agents):
    paid = shares(MatrixGame(np.full((1,) * n_agents, reward)), *[0] * n_agents)
    assert paid == pytest.approx([reward / n_agents] * n_agents, rel=2e-3, abs=0)
    assert {np.cumsum(np.roll(paid, shift))[-1] for shift in range(n_agents)} == {reward}
    if isinstance(reward, int):
        assert np.array(paid, np.float32).sum() == reward


@pytest.mark.parametrize("opening", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_the_first_agent_alone_picks_the_second_game(opening):
    env, table = TwoStepGame(), np.zeros((2, 2))
    second_state, expected = [([0, 1, 0], [[7, 7], [7, 7]]), ([0, 0, 1], [[0, 1], [1, 8]])][opening[0]]
    for joint in np.ndindex(2, 2):
        obs, _ = env.reset()
        assert [view.tolist() for view in (*obs.values(), env.state())] == [[1, 0, 0]] * 3
        obs, rewards, *_ = step(env, *opening)
        assert [view.tolist() for view in (*obs.values(), env.state())] == [second_state] * 3
        assert sum(rewards.values()) == 0
        _, rewards, terminated, *_ = step(env, *joint)
        assert all(terminated.values())
        table[joint] = sum(rewards.values())
    assert table.tolist() == expected


def play_memory(env, answer, seed=None):
    """The cues, the rewards for ``answer(cues)``, and each step's observations and masks."""
    obs, infos = env.reset(seed=seed)
    cues = [int(view.argmax()) for view in obs.values()]
    seen = []
    while env.agents:
        seen.append([(obs[agent].tolist(), infos[agent]["action_mask"].tolist()) for agent in env.agents])
        asked = obs["agent_0"][-1]
        obs, rewards, terminated, _, infos = step(env, *(answer(cues) if asked else [0] * len(cues)))
        assert list(terminated.values()) == [asked] * len(cues)
        assert asked or not any(rewards.values())
    return cues, list(rewards.values()), seen


@pytest.mark.parametrize("delay", [0, 3])
def test_only_memory_can_carry_the_cue(delay):
    env = MemoryGame(delay=delay)
    for seed in range(10):
        cues, _, seen = play_memory(env, lambda cues: cues, seed)
        assert seen[0] == [(np.eye(4)[cue].tolist(), [1, 0, 0]) for cue in cues]
        assert seen[1:-1] == [[([0, 0, 0, 0], [1, 0, 0])] * 2] * delay
        assert seen[-1] == [([0, 0, 0, 1], [1, 1, 1])] * 2
        assert len(seen) == env.max_cycles


def test_each_agent_is_paid_for_its_own_answer():
    env = MemoryGame()
    assert sum(play_memory(env, lambda cues: cues, 0)[1]) == env.best_return == 2
    assert play_memory(env, lambda cues: [(cues[0] + 1) % 3, cues[1]])[1] == [0, 1]


def test_cues_are_even_and_independent_so_a_guess_earns_chance():
    env = MemoryGame()
    env.reset(seed=0)
    episodes = [play_memory(env, lambda cues: [2, 0]) for _ in range(900)]
    counts = Counter(tuple(cues) for cues, _, _ in episodes)
    assert list(counts.values()) == pytest.approx([100] * 9, abs=35)
    assert np.mean([sum(rewards) for _, rewards, _ in episodes]) == pytest.approx(env.chance_return, abs=0.08)


def test_the_memory_games_state_keeps_the_cues_and_the_step():
    env = MemoryGame(delay=1)
    obs, _ = env.reset(seed=0)
    step(env, 0, 0)
    assert env.state().tolist() == [*obs["agent_0"][:3], *obs["agent_1"][:3], 0, 1, 0]
