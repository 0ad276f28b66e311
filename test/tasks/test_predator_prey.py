"""The rules of predator-prey, from hand-placed positions."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from tianshou_marl.env.tasks import PredatorPrey

UP, DOWN, LEFT, RIGHT, STAY, CATCH = range(6)


def start(agents, prey, seed=0, **settings):
    env = PredatorPrey(n_agents=len(agents), n_prey=len(prey), **settings)
    return env, *env.reset(seed=seed, options={"agents": agents, "prey": prey})


def step(env, *actions):
    obs, rewards, terminated, truncated, infos = env.step(dict(zip(env.agents, actions, strict=True)))
    return obs, sum(rewards.values()), list(terminated.values()), list(truncated.values()), infos


def pieces(flat):
    """The cells of the agents and of the prey, in a state or a window."""
    side = round((len(flat) / 2) ** 0.5)
    return tuple(
        tuple(map(tuple, np.argwhere(plane).tolist()))
        for plane in flat.reshape(side, side, 2).transpose(2, 0, 1)
    )


def outcomes(agents, prey, actions, read):
    """The share of each ``read(env, reward)`` after one step from the same start, over many seeds."""
    env, *_ = start(agents, prey)
    counts = Counter()
    for seed in range(400):
        env.reset(seed=seed, options={"agents": agents, "prey": prey})
        counts[read(env, step(env, *actions)[1])] += 1
    return {outcome: count / 400 for outcome, count in counts.items()}


def about(shares):
    return pytest.approx(shares, abs=0.08)


def test_the_default_start_is_eight_agents_and_eight_prey_on_distinct_random_cells():
    env, visits = PredatorPrey(), np.zeros((10, 10, 2))
    for seed in range(200):
        env.reset(seed=seed)
        grid = env.state().reshape(10, 10, 2)
        assert grid.sum(axis=(0, 1)).tolist() == [8, 8]
        assert grid.sum(axis=2).max() == 1
        visits += grid
    assert visits.min() > 0


def test_the_window_is_centred_and_blank_beyond_the_edge():
    env, obs, _ = start([(0, 1), (2, 0), (3, 1)], [(1, 3), (0, 4)])
    assert pieces(obs["agent_0"]) == (((2, 2), (4, 1)), ((3, 4),))
    assert pieces(env.state()) == (((0, 1), (2, 0), (3, 1)), ((0, 4), (1, 3)))


@pytest.mark.parametrize("sight", [1, 2])
def test_masks_forbid_leaving_the_grid_and_catching_from_afar(sight):
    beside = [(4, 5), (6, 5), (5, 4), (5, 6)]
    *_, infos = start([(0, 0), (9, 9), (4, 4), (3, 5), *beside], [(5, 5), (1, 9)], sight=sight)
    masks = [info["action_mask"].tolist() for info in infos.values()]
    assert masks[:4] == [[0, 1, 0, 1, 1, 0], [1, 0, 1, 0, 1, 0], [1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 1, 0]]
    assert masks[4:] == [[1] * 6] * 4


@pytest.mark.parametrize(
    ("action", "cell"), [(UP, (4, 5)), (DOWN, (6, 5)), (LEFT, (5, 4)), (RIGHT, (5, 6)), (STAY, (5, 5))]
)
def test_each_move(action, cell):
    env, *_ = start([(0, 0), (5, 5)], [(9, 9)])
    step(env, STAY, action)
    assert pieces(env.state())[0] == ((0, 0), cell)


def test_blocked_moves_and_masked_actions_do_nothing():
    agents = ((0, 9), (2, 2), (2, 3), (5, 4), (6, 6))
    env, *_ = start(agents, [(5, 5)])
    assert step(env, RIGHT, RIGHT, LEFT, RIGHT, CATCH)[1] == 0
    assert pieces(env.state())[0] == agents


def test_agents_move_one_at_a_time_in_random_order():
    def agents(env, reward):
        return pieces(env.state())[0]

    contested = outcomes([(0, 0), (0, 2)], [(9, 9)], (RIGHT, LEFT), agents)
    assert contested == about({((0, 1), (0, 2)): 0.5, ((0, 0), (0, 1)): 0.5})
    queued = outcomes([(0, 0), (0, 1)], [(9, 9)], (RIGHT, RIGHT), agents)
    assert queued == about({((0, 1), (0, 2)): 0.5, ((0, 0), (0, 2)): 0.5})


def test_a_lone_catcher_costs_two_and_the_prey_flees_to_any_free_cell():
    result = outcomes([(5, 4), (3, 5)], [(5, 5)], (CATCH, DOWN), lambda env, r: (r, pieces(env.state())[1]))
    assert result == about({(-2, ((6, 5),)): 0.5, (-2, ((5, 6),)): 0.5})


def test_a_free_prey_always_moves_and_a_cornered_one_stays():
    result = outcomes([(0, 1), (1, 0)], [(0, 0), (5, 5)], (STAY, STAY), lambda env, _: pieces(env.state())[1])
    assert result == about({((0, 0), cell): 0.25 for cell in [(4, 5), (6, 5), (5, 4), (5, 6)]})


@pytest.mark.parametrize(("settings", "reward"), [({}, -4), ({"penalty": -0.5}, -1), ({"penalty": 0}, 0)])
def test_the_penalty_is_paid_for_each_prey_beside_a_lone_catcher(settings, reward):
    env, *_ = start([(5, 5), (0, 0), (0, 1)], [(5, 4), (5, 6)], **settings)
    assert step(env, CATCH, STAY, STAY)[1] == reward


@pytest.mark.parametrize("catchers", [2, 3, 4])
def test_the_prey_and_exactly_its_catchers_leave_for_ten(catchers):
    agents = [(4, 5), (5, 4), (5, 6), (6, 5), (9, 0), (9, 1), (9, 2)]
    env, *_ = start(agents, [(5, 5), (0, 9)])
    obs, reward, terminated, truncated, infos = step(env, *[CATCH] * catchers, *[STAY] * (7 - catchers))
    assert reward == 10
    assert terminated == [True] * catchers + [False] * (7 - catchers)
    assert not any(truncated)
    assert env.agents == env.possible_agents[catchers:]
    assert pieces(env.state())[0] == tuple(agents[catchers:])
    assert len(pieces(env.state())[1]) == 1
    assert not obs["agent_0"].any()
    assert infos["agent_0"]["action_mask"].tolist() == [0, 0, 0, 0, 1, 0]
    assert list(step(env, *[STAY] * (7 - catchers))[0]) == env.agents


def test_a_catcher_between_two_prey_helps_with_whichever_comes_first():
    row = [(0, 0), (0, 2), (0, 4)]
    result = outcomes(row, [(0, 1), (0, 3)], [CATCH] * 3, lambda env, reward: (reward, *env.agents))
    assert result == about({(8, "agent_0"): 0.5, (8, "agent_2"): 0.5})


def test_the_best_return_is_forty_and_ends_when_no_agent_is_left():
    agents = [(row, column) for row in (0, 2, 4, 6) for column in (0, 2)]
    env, *_ = start(agents, [(row, column) for row in (0, 2, 4, 6) for column in (1, 8)])
    _, reward, terminated, truncated, _ = step(env, *[CATCH] * 8)
    assert reward == PredatorPrey().best_return == 40
    assert (terminated, truncated, env.agents) == ([True] * 8, [False] * 8, [])


@pytest.mark.parametrize("max_cycles", [1, 200])
def test_it_terminates_when_no_prey_is_left_even_on_the_last_step(max_cycles):
    env, *_ = start([(0, 0), (0, 2), (9, 9)], [(0, 1)], max_cycles=max_cycles)
    assert step(env, CATCH, CATCH, STAY)[2:4] == ([True] * 3, [False] * 3)
    assert env.agents == []


def test_the_step_limit_truncates_those_who_remain():
    env, *_ = start([(0, 0), (0, 2), (9, 9)], [(0, 1), (5, 5)], max_cycles=1)
    assert step(env, CATCH, CATCH, STAY)[2:4] == ([True, True, False], [False, False, True])
    env = PredatorPrey()
    env.reset(seed=0)
    endings = [step(env, *[STAY] * 8)[2:4] for _ in range(200)]
    assert endings == [([False] * 8, [False] * 8)] * 199 + [([False] * 8, [True] * 8)]


def test_the_frame_shows_the_grid():
    env, *_ = start([(0, 1), (2, 2)], [(1, 0)], size=3)
    red, _, blue = env.render()[16::32, 16::32].transpose(2, 0, 1).astype(int)
    assert np.sign(blue - red).tolist() == [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("prey", [[(0, 0)], [(10, 0)], [(-1, 0)], [], [(5, 5), (6, 6)], [5]])
def test_an_impossible_start_is_refused(prey):
    with pytest.raises(ValueError, match=r"needs 2 'agents' and 1 'prey' on distinct .* from 0 to 9"):
        PredatorPrey(n_agents=2, n_prey=1).reset(options={"agents": [(0, 0), (0, 1)], "prey": prey})


def test_pieces_are_conserved_and_windows_match_the_state_in_random_play():
    env, rng, catches = PredatorPrey(n_agents=6, n_prey=5, size=5), np.random.default_rng(0), 0
    for seed in range(20):
        env.reset(seed=seed)
        prey = 5
        while env.agents:
            obs, *_ = step(env, *rng.integers(6, size=len(env.agents)))
            grid = env.state().reshape(5, 5, 2)
            catches, prey = catches + prey - grid[..., 1].sum(), grid[..., 1].sum()
            padded = np.pad(grid, ((2, 2), (2, 2), (0, 0)))
            windows = [padded[r : r + 5, c : c + 5].ravel().tolist() for r, c in pieces(env.state())[0]]
            assert sorted(view.tolist() for view in obs.values() if view.any()) == sorted(windows)
            assert 2 * (5 - prey) <= 6 - len(windows) <= 4 * (5 - prey)
    assert catches > 20


@pytest.mark.slow
def test_numba_loads_on_first_use_and_needs_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    # A folder under a file cannot be made, even by root, and numba is told to try no other place.
    no_cache = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    script = """
import sys
from tianshou_marl.env.tasks import PredatorPrey
assert "numba" not in sys.modules
env = PredatorPrey(n_agents=2, n_prey=1)
env.reset(options={"agents": [(0, 0), (0, 2)], "prey": [(0, 1)]})
print(sum(env.step(dict.fromkeys(env.agents, 5))[1].values()))
print(sys.modules["tianshou_marl.env.tasks._hunt"].advance.stats.cache_path)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | no_cache, capture_output=True, text=True
    )
    assert result.stdout.split() == ["10.0", "None"], result.stderr
