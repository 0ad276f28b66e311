"""Games between players that do not learn."""

import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import combinations
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_marl.config import (
    Components,
    Env,
    GameFactory,
    Settings,
    derive_seed,
    episode_seeds,
    read_teams,
    spec_of,
)
from tianshou_marl.data import TeamCollector
from tianshou_marl.data.collector import Choice, Recorder
from tianshou_marl.errors import BadTypeError, BadValueError, check_count, check_number
from tianshou_marl.games import FrozenPolicy, GamePolicy, Player, Source, points_of, ratings
from tianshou_marl.policy import own_generator
from tianshou_marl.run import CONFIG, Match, Pairings, Run
from tianshou_marl.spec import GameSpec, Tree
from tianshou_marl.trainer._signals import exits_as_errors
from tianshou_marl.vector import process_restored, seed_globals, watching

_WORLDS = 20


def tournament(
    players: Sequence[Source] | Mapping[str, Source],
    *,
    episodes: int = 100,
    weights: str = "best",
    seed: int = 0,
    eps: float = 0.0,
    env: Env | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    teams: Mapping[str, Any] | None = None,
) -> Pairings:
    """Play each against each, from every seat that they have agents for, and rate them.

    Args:
        players: run folders, exported files, policies or ``"random"``, in a list or by the names to show.
        episodes: games in each pairing, shared evenly among its seatings.
        weights: a run's ``"best"`` or ``"latest"``.
        seed: of the games, which are the same for every pairing.
        eps: the chance of a random allowed action. Without it, a game with no chance in it never varies.
        env: by default that of the first run among the players, as are ``env_kwargs`` and ``teams``.
    """
    check_count("episodes", episodes, 1)
    check_count("seed", seed)
    check_number("eps", eps, 0, 1)
    sources = _by_name(players)
    entrants = {name: None if each == "random" else Player(each, weights) for name, each in sources.items()}
    factory = _game_of(list(sources.values()), env, env_kwargs or {}, teams)
    with process_restored(), exits_as_errors(), watching():
        seed_globals(derive_seed(seed, "match environments"))
        with closing(factory.vector(min(episodes, _WORLDS), 0, Settings.test_time_limit)) as envs:
            table = _Table(envs, entrants, eps, seed)
            pairs = {pair: table.seatings(*pair) for pair in combinations(entrants, 2)}
            for name in entrants:
                if not any(seatings for pair, seatings in pairs.items() if name in pair):
                    raise BadValueError(table.why_not(name))
            matches = [table.match(*pair, seatings, episodes) for pair, seatings in pairs.items() if seatings]
    names = list(entrants)
    points, games = np.zeros((2, len(names), len(names)))
    for match in matches:
        i, j = names.index(match.player), names.index(match.opponent)
        games[i, j] = games[j, i] = match.games
        points[i, j], points[j, i] = match.score * match.games, (1 - match.score) * match.games
    rated = dict(zip(names, ratings(points, games).tolist(), strict=True))
    return Pairings(Components(env=factory.env).names()["env"], rated, matches)


def play(player: Source, opponent: Source, **options: Any) -> Match:
    """The wins, draws and losses of one player against another. The arguments are those of `tournament`."""
    return tournament([player, opponent], **options).matches[0]


def _by_name(players: Any) -> dict[str, Any]:
    if isinstance(players, str | PathLike) or not isinstance(players, Sequence | Mapping) or len(players) < 2:
        raise BadTypeError(f"players must be a list or a dict of two or more, not {players!r:.80}.")
    if isinstance(players, Mapping):
        return {str(name): each for name, each in players.items()}
    named: dict[str, Any] = {}
    for number, each in enumerate(players, 1):
        name = fspath(each) if isinstance(each, str | PathLike) else type(each).__name__
        named[f"{name} ({number})" if name in named else name] = each
    return named


def _game_of(sources: list[Any], env: Env | None, env_kwargs: Mapping[str, Any], teams: Any) -> GameFactory:
    runs = [Run(each) for each in sources if isinstance(each, str | PathLike) and Path(each).is_dir()]
    run = next((each for each in runs if "teams" in each.config), runs[0] if runs else None)
    kwargs: dict[str, Any] = {}
    if run is not None:
        env = Components(run.config["algorithm"], env, "", "").completed_by(run.config, run.path / CONFIG).env
        kwargs = {
            key: value for key, value in run.config["env_kwargs"].items() if key not in ("learners", "others")
        }
        teams = run.config.get("teams") if teams is None else teams
    if env is None:
        raise BadValueError(
            "No player is a run, so the game is not known. Name it with --env, or env= in Python."
        )
    agents = {name: entry.get("agents") for name, entry in read_teams({"teams": teams}).items()}
    return GameFactory(env, {**kwargs, **env_kwargs, "global_state": "none"}, agents or None)


class _Table:
    """Seats players at one game. A seating names who plays for each team."""

    def __init__(self, envs: Any, entrants: dict[str, Player | None], eps: float, seed: int) -> None:
        self._envs, self._entrants, self._seed = envs, entrants, seed
        self._spec: GameSpec = spec_of(envs)  # type: ignore[assignment]
        self._policies: dict[tuple[str, str], Any] = {}
        for name, player in entrants.items():
            for team, spec in self._spec.teams.items():
                if player is None:
                    self._policies[name, team] = "random"
                elif player.network_for(spec) is not None:
                    self._policies[name, team] = FrozenPolicy(spec, player)
                    self._policies[name, team].set_eps(eps)

    def seatings(self, one: str, other: str) -> list[tuple[str, ...]]:
        """Each of the two takes each team in turn, against the other in all the rest."""
        teams = self._spec.teams
        found = [
            tuple(a if team == own else b for team in teams)
            for a, b in ((one, other), (other, one))
            for own in teams
        ]
        return [
            seating
            for seating in dict.fromkeys(found)
            if len(teams) > 1 and all(pair in self._policies for pair in zip(seating, teams, strict=True))
        ]

    def why_not(self, name: str) -> str:
        player, teams = self._entrants[name], self._spec.teams
        faults = [
            player.why_not(spec)
            for team, spec in teams.items()
            if player and (name, team) not in self._policies
        ]
        return (
            f"{name} cannot meet any other player in a game between {list(teams)}. {' '.join(faults)} Two "
            "players must have agents for all teams between them. To divide the agents otherwise, give teams."
        )

    def match(self, one: str, other: str, seatings: list[tuple[str, ...]], episodes: int) -> Match:
        played = {}
        for number, seating in enumerate(seatings[:episodes]):
            returns, courses = self._play(seating, len(range(number, episodes, len(seatings))))
            is_own = np.array(seating) == one
            seats = " and ".join(np.array(list(self._spec.teams))[is_own])
            played[seats] = returns[:, is_own].mean(1), returns[:, ~is_own].mean(1), len(set(courses))
        by_seat = {seats: _match(one, other, *games, {}) for seats, games in played.items()}
        own, theirs, distinct = zip(*played.values(), strict=True)
        return _match(one, other, np.concatenate(own), np.concatenate(theirs), sum(distinct), by_seat)

    def _play(self, seating: tuple[str, ...], episodes: int) -> tuple[np.ndarray, list[int]]:
        seed = derive_seed(self._seed, "match")
        seed_globals(seed)
        policies = {
            team: self._policies[name, team] for name, team in zip(seating, self._spec.teams, strict=True)
        }
        for policy in policies.values():
            if isinstance(policy, FrozenPolicy):
                policy._rng = own_generator()
        referee = _Referee(GamePolicy(self._spec, policies), self._envs, exploration_noise=True)
        referee.restart(episode_seeds(seed, len(self._envs), training=False))
        referee._run(None, episodes, False, None, None)
        return np.array(referee.scores.returns), referee.scores.courses


class _Scores(Recorder):
    """Each game's returns, and a checksum of its actions and rewards."""

    def __init__(self, keys: Sequence[str], worlds: int) -> None:
        super().__init__(None)
        self._keys, self._so_far = keys, [0] * worlds
        self.returns: list[np.ndarray] = []
        self.courses: list[int] = []

    def record(self, ids: np.ndarray, obs: Tree, choice: Choice, outcome: Any) -> None:
        info = outcome.info
        moves = np.concatenate(
            [info["returns"], *(info[key]["act"].reshape(len(ids), -1) for key in self._keys)], 1
        )
        for row, world in enumerate(ids.tolist()):
            self._so_far[world] = zlib.crc32(moves[row].tobytes(), self._so_far[world])
            if outcome.terminated[row] or outcome.truncated[row]:
                self.returns.append(info["returns"][row])
                self.courses.append(self._so_far[world])
                self._so_far[world] = 0


class _Referee(TeamCollector):
    _resets_only_to_play = True

    def _recorder(self) -> Recorder:
        self.scores = _Scores(self.policy.spec.keys, self.env_num)
        return self.scores


def _match(
    one: str, other: str, own: np.ndarray, theirs: np.ndarray, distinct: int, seats: dict[str, Match]
) -> Match:
    points = points_of(own, theirs)
    wins, draws, losses = (int((points == each).sum()) for each in (1, 0.5, 0))
    return Match(
        one,
        other,
        wins,
        draws,
        losses,
        float(own.mean()),
        interval_of(own),
        float(theirs.mean()),
        distinct,
        seats,
    )


def interval_of(returns: np.ndarray) -> tuple[float, float]:
    """The 95% interval of their mean, by Student's t."""
    from scipy.stats import t

    mean, margin = float(returns.mean()), math.inf
    if len(returns) > 1:
        margin = float(t.ppf(0.975, len(returns) - 1) * returns.std(ddof=1) / math.sqrt(len(returns)))
    return mean - margin, mean + margin
