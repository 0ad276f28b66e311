"""Self-play and several teams, against opponents whose strength is known: ``python -m results.games``.

It trains whatever results/game_runs lacks, with the defaults, and prints the numbers that are kept there.
"""

import argparse
import copy
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tianshou.data import Batch

import tianshou_marl as tm
from tianshou_marl.deploy import Agent
from tianshou_marl.env import make_env
from tianshou_marl.env.tasks import RockPaperScissors
from tianshou_marl.games import GameEnv, SelfPlayPolicy
from tianshou_marl.run import Run

FOLDER = Path(__file__).with_name("game_runs")
SEEDS = (0, 1, 2)
TIC_TAC_TOE, CONNECT_FOUR, TAG = "classic/tictactoe-v3", "classic/connect_four-v3", "mpe/simple_tag-v4"
TAG_TEAMS = {"hunters": "adversary", "prey": "agent"}
TAG_OPPONENTS = ("a learner", "random play")
Train = Callable[..., Run]
Board = tuple[int, ...]


def agents_of(run: Run, weights: str = "best") -> list[Agent]:
    return [Agent(team.agents(), 0) for team in run.weights(weights).by_team().values()]


# Rock-paper-scissors


def pool_average(policy: SelfPlayPolicy) -> np.ndarray:
    """How often the snapshots show each sign: an actor by its chances, and a Q-learner greedily."""
    obs = Batch([GameEnv(RockPaperScissors()).reset()[0]["team_0"]])
    strategies = []
    for _, _, snapshot in policy.pool.snapshots():
        result = snapshot(Batch(obs=obs))
        is_actor = snapshot.needs.data == "rollouts"
        strategies.append(
            torch.softmax(result.logits[0, 0], -1).numpy() if is_actor else np.eye(3)[result.act[0, 0]]
        )
    return np.mean(strategies, 0)


def rock_paper_scissors(train: Train, **env_kwargs: Any) -> dict[str, Any]:
    run = train("rock-paper-scissors", self_play=True, env_kwargs=env_kwargs)
    average = pool_average(tm.load_policy(run, weights="latest"))
    distance = abs(average - RockPaperScissors(**env_kwargs).equilibrium).max()
    return {"average": average.astype(float).round(3).tolist(), "distance": round(float(distance), 3)}


# Tic-tac-toe. A board has 1 for the marks of whoever is to move, and -1 for the other's.

_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


def _after(board: Board, cell: int) -> Board:
    return tuple(-1 if place == cell else -mark for place, mark in enumerate(board))


def _is_lost(board: Board) -> bool:
    return any(board[a] == board[b] == board[c] == -1 for a, b, c in _LINES)


def free_cells(board: Board) -> list[int]:
    return [cell for cell, mark in enumerate(board) if not mark]


@cache
def value_of(board: Board) -> int:
    """For whoever is to move, under perfect play by both."""
    return (
        -1
        if _is_lost(board)
        else max((-value_of(_after(board, cell)) for cell in free_cells(board)), default=0)
    )


def perfect_cells(board: Board) -> list[int]:
    return [cell for cell in free_cells(board) if -value_of(_after(board, cell)) == value_of(board)]


def every_game(
    agent: Any, replies: Callable[[Board], list[int]], board: Board, is_own_turn: bool
) -> Iterator[int]:
    """The agent's result in each game that some choice among the opponent's ``replies`` leads to."""
    if _is_lost(board) or not free_cells(board):
        yield _is_lost(board) * (-1 if is_own_turn else 1)
    elif is_own_turn:
        marks, agent = np.reshape(board, (3, 3)), copy.copy(agent)  # The copy has a memory of its own.
        planes, mask = np.stack([marks == 1, marks == -1], -1), marks.ravel() == 0
        cell = agent.act({"observation": planes.astype(np.int8), "action_mask": mask.astype(np.int8)})
        yield from every_game(agent, replies, _after(board, int(cell)), False)
    else:
        for cell in replies(board):
            yield from every_game(agent, replies, _after(board, cell), True)


def tic_tac_toe(train: Train) -> dict[str, Any]:
    """The games lost and played, from the first seat and from the second."""
    run, found = train(TIC_TAC_TOE, self_play=True), {}
    for weights in ("best", "latest"):
        for name, replies in (("perfect play", perfect_cells), ("every reply", free_cells)):
            agents = enumerate(agents_of(run, weights))
            games = [list(every_game(agent, replies, (0,) * 9, seat == 0)) for seat, agent in agents]
            found[f"{weights}, against {name}"] = [[each.count(-1), len(each)] for each in games]
    return found


# Connect four


def _dropped(board: np.ndarray, column: int, mark: int) -> np.ndarray:
    board = board.copy()
    board[np.flatnonzero(board[:, column] == 0)[-1], column] = mark
    return board


def _has_four(own: np.ndarray) -> bool:
    squares = np.lib.stride_tricks.sliding_window_view(own, (4, 4))
    lines = (squares, squares.swapaxes(2, 3), squares.diagonal(0, 2, 3), squares[..., ::-1].diagonal(0, 2, 3))
    return any(each.all(-1).any() for each in lines)


def two_moves_ahead(planes: np.ndarray, rng: np.random.Generator) -> int:
    """Win now if possible. Otherwise take any column after which the other cannot win at once."""
    board = planes[..., 0].astype(int) - planes[..., 1]

    def score(column: int) -> int:
        after = _dropped(board, column, 1)
        replies = (_dropped(after, reply, -1) for reply in np.flatnonzero(after[0] == 0))
        return 1 if _has_four(after == 1) else -any(_has_four(each == -1) for each in replies)

    columns = np.flatnonzero(board[0] == 0)
    scores = np.array([score(column) for column in columns])
    return int(rng.choice(columns[scores == scores.max()]))


def connect_four(train: Train, games: int = 400) -> dict[str, Any]:
    """The share of the games that are won, half of them from each seat."""
    run, rng, wins = train(CONNECT_FOUR, self_play=True), np.random.default_rng(0), 0
    env = make_env(CONNECT_FOUR).env
    for agent in agents_of(run) * (games // 2):
        env.reset()
        agent.reset()
        while not any(env.terminations.values()):
            seen = env.last()[0]
            env.step(
                agent.act(seen)
                if env.agent_selection == agent.name
                else two_moves_ahead(seen["observation"], rng)
            )
        wins += env.rewards[agent.name] > 0
    return {
        "against random play": tm.play(run, "random", episodes=games).wins / games,
        "against two moves ahead": wins / games,
    }


# simple_tag


def simple_tag(train: Train, env: str = TAG, games: int = 500) -> dict[str, Any]:
    """Each side's mean return and its interval against the other's final policy, by its training."""
    together, found = train(env, teams=TAG_TEAMS), {}
    final = tm.load_policy(together, weights="latest").policies
    for team, other in (("hunters", "prey"), ("prey", "hunters")):
        alone = train(env, teams={**TAG_TEAMS, other: {"agents": TAG_TEAMS[other], "frozen": "random"}})
        for name, player in zip(TAG_OPPONENTS, (final[team], alone), strict=True):
            match = tm.play(player, final[other], episodes=games, weights="latest", env=env, teams=TAG_TEAMS)
            found[f"{team}, trained against {name}"] = np.round([match.mean, *match.interval], 2).tolist()
    return found


#: By name: the measurement, the algorithm and the steps.
ROWS = {
    "rock-paper-scissors-mappo": (rock_paper_scissors, "mappo", 200_000),
    "rock-paper-scissors-dqn": (rock_paper_scissors, "dqn", 200_000),
    "tic-tac-toe-dqn": (tic_tac_toe, "dqn", 300_000),
    "tic-tac-toe-mappo": (tic_tac_toe, "mappo", 300_000),
    "simple-tag-mappo": (simple_tag, "mappo", 200_000),
    "jaxmarl-tag-mappo": (partial(simple_tag, env="jaxmarl:MPE_simple_tag_v3"), "mappo", 800_000),
    "connect-four-mappo": (connect_four, "mappo", 1_000_000),
}


def file_of(name: str, seed: int) -> Path:
    return FOLDER / f"{name}-seed{seed}.json"


def measure(name: str, seed: int, **settings: Any) -> dict[str, Any]:
    function, algorithm, steps = ROWS[name]
    with tempfile.TemporaryDirectory() as folder:

        def train(env: str, **own: Any) -> Run:
            arguments = {"steps": steps, "seed": seed, "cores": 1, "quiet": True, **own, **settings}
            return tm.train(algorithm, env, out=tempfile.mkdtemp(dir=folder), **arguments)

        began = time.process_time()
        return {
            "steps": settings.get("steps", steps),
            **function(train),
            "cpu seconds": round(time.process_time() - began),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m results.games", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="TEXT", help="only files whose name has one of these in it"
    )
    wanted = parser.parse_args().rows or [""]
    FOLDER.mkdir(exist_ok=True)
    for seed, name in ((seed, name) for seed in SEEDS for name in ROWS):
        file = file_of(name, seed)
        if not file.exists() and any(text in file.stem for text in wanted):
            file.write_text(json.dumps(measure(name, seed)) + "\n")
        if file.exists():
            print(file.stem, file.read_text(), end="", flush=True)


if __name__ == "__main__":
    main()
