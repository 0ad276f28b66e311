"""The results of games between players, and the file that holds a table of them."""

import json
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path

from tianshou_marl._storage import Format, replacing
from tianshou_marl.errors import MissingFileError, counted

#: The name under which `report` finds a table among runs.
PAIRINGS = "pairings.json"
_FORMAT = Format(
    "a table of pairings", {"kind": "tianshou_marl.pairings"}, remedy=" Write one with `eval --out`."
)


@dataclass(frozen=True)
class Match:
    """The games of ``player`` against ``opponent``. A game is won by the higher return.

    ``mean`` is the player's mean return, with its 95% ``interval`` by Student's t. ``seats`` splits the
    games by the teams that the player had. ``distinct`` counts the games that differed in their course.
    """

    player: str
    opponent: str
    wins: int
    draws: int
    losses: int
    mean: float
    interval: tuple[float, float]
    opponent_mean: float
    distinct: int
    seats: "dict[str, Match]" = field(default_factory=dict, repr=False)

    @property
    def games(self) -> int:
        """How many were played."""
        return self.wins + self.draws + self.losses

    @property
    def score(self) -> float:
        """The player's share of the points, where a draw counts a half."""
        return (self.wins + self.draws / 2) / self.games

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Wilson's 95% interval for the share of the "wins", of the "draws" and of the "losses"."""
        from scipy.stats import binomtest

        tests = {name: binomtest(getattr(self, name), self.games) for name in ("wins", "draws", "losses")}
        return {name: tuple(map(float, test.proportion_ci(method="wilson"))) for name, test in tests.items()}  # type: ignore[misc]

    def counts_in_words(self) -> dict[str, str]:
        """The wins, the draws and the losses, each with its interval."""
        pairs = self.intervals.items()
        return {name: f"{getattr(self, name):d} ({low:.0%} to {high:.0%})" for name, (low, high) in pairs}

    def _summary(self) -> str:
        shares = ", ".join(f"{name} {text}" for name, text in self.counts_in_words().items())
        low, high = self.interval
        own = f"{self.mean:.4g} ({low:.4g} to {high:.4g})"
        return f"{shares}; mean return {own} against {self.opponent_mean:.4g}"

    def __str__(self) -> str:
        games = counted(self.games, "game")
        lines = [f"{self.player} against {self.opponent}, in {games}, with 95% intervals:"]
        lines += [f"  as {seat}: {match._summary()}" for seat, match in self.seats.items()]
        lines += [f"  in all: {self._summary()}"] * (len(self.seats) != 1)
        if self.distinct <= len(self.seats) < self.games:
            lines.append(
                "Each seating repeated one game, so the intervals say little. Set eps to vary the games."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Pairings:
    """Each player's Elo rating, with a mean of 0, and a match for each two that could meet."""

    env: str
    ratings: dict[str, float]
    matches: list[Match]

    def score(self, player: str, opponent: str) -> float | None:
        """The share of the points that ``player`` took, or None if the two did not meet."""
        for match in self.matches:
            if {match.player, match.opponent} == {player, opponent}:
                return match.score if match.player == player else 1 - match.score
        return None

    @property
    def ranking(self) -> list[str]:
        """The players, from the highest rating to the lowest."""
        return sorted(self.ratings, key=lambda name: -self.ratings[name])

    def __str__(self) -> str:
        names, width = self.ranking, max(map(len, self.ratings))
        lines = [
            "".join([" " * (width + 4), "  rating", *(f"{number:>6}" for number in range(1, len(names) + 1))])
        ]
        for number, name in enumerate(names, 1):
            scores = (self.score(name, other) for other in names)
            cells = "".join(f"{'-':>6}" if score is None else f"{score:6.0%}" for score in scores)
            lines.append(f"{number:>2}  {name:<{width}}{self.ratings[name]:8.0f}{cells}")
        legend = "Each row's share of the points against each column, where a draw counts a half:"
        return "\n".join([*map(str, self.matches), "", legend, *lines])

    def save(self, path: str | PathLike[str]) -> Path:
        """Write it as JSON, to a file or as ``pairings.json`` in a folder. `report` draws it."""
        path = Path(path) if Path(path).suffix.lower() == ".json" else Path(path) / PAIRINGS
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps(_FORMAT.stamp(asdict(self)), indent=1).encode())
        return path

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Pairings":
        """Read a file that `save` or ``eval --out`` wrote."""
        if not Path(path).is_file():
            raise MissingFileError(
                f"There is no file {path}. Write one with `tianshou-marl eval A B C --out`."
            )
        try:
            saved = json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError):
            raise _FORMAT.refusal(path, "it is not JSON") from None
        saved = _FORMAT.upgrade(saved, path)
        try:
            ratings = {name: float(rating) for name, rating in saved["ratings"].items()}
            return cls(str(saved["env"]), ratings, list(map(_match, saved["matches"])))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise _FORMAT.refusal(path, repr(error)) from None


def _match(saved: dict) -> Match:
    seats = {name: _match(each) for name, each in saved["seats"].items()}
    match = Match(**{**saved, "interval": tuple(saved["interval"]), "seats": seats})
    counts, names = (match.wins, match.draws, match.losses), (match.player, match.opponent)
    if [*map(type, counts + names)] != [int] * 3 + [str] * 2 or min(counts) < 0 or not match.games:
        raise ValueError("a match needs two names, and counts of its games")
    return match
