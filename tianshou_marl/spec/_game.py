"""Several teams in one game, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tianshou_marl.spec._action_spec import ActionSpec
from tianshou_marl.spec._team import TeamSpec


class GameActions:
    """A game's action is one vector, in which the teams' own actions follow each other."""

    def __init__(self, teams: Sequence[ActionSpec]) -> None:
        self.teams = teams
        self._ends = np.cumsum([0, *(math.prod(team.shape) for team in teams)]).tolist()
        self.shape = (self._ends[-1],)
        self.width, self.n_continuous = (
            max(getattr(team, key) for team in teams) for key in ("width", "n_continuous")
        )
        self.dtype = np.float32 if self.n_continuous else np.int64

    def part(self, act: np.ndarray, number: int) -> np.ndarray:
        """A copy of one team's action, in its own shape and type."""
        team, own = self.teams[number], act[..., self._ends[number] : self._ends[number + 1]]
        return own.reshape(act.shape[:-1] + team.shape).astype(team.dtype)

    def put(self, act: np.ndarray, number: int, own: np.ndarray, rows: Any = slice(None)) -> None:
        """Write one team's action into some rows of ``act``."""
        act[rows, self._ends[number] : self._ends[number + 1]] = own.reshape(len(own), -1)

    def team_space(self) -> Any:
        from gymnasium.spaces import Box, MultiDiscrete

        spaces = [team.team_space() for team in self.teams]
        if not self.n_continuous:
            return MultiDiscrete(np.concatenate([space.nvec.ravel() for space in spaces]))
        bounds = [(s.low, s.high) if isinstance(s, Box) else (0 * s.nvec, s.nvec - 1) for s in spaces]
        low, high = (np.concatenate(side, None).astype(np.float32) for side in zip(*bounds, strict=True))
        return Box(low, high, dtype=np.float32)


@dataclass(frozen=True)
class GameSpec:
    """Each team's own spec, by its name, and whether one agent moves at a time."""

    teams: dict[str, TeamSpec]
    is_turn_based: bool = False

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """Where each team's entries are in an observation or an info. A name could hide a Batch's method."""
        return tuple(f"team_{number}" for number in range(len(self.teams)))

    @property
    def max_episode_steps(self) -> int | None:
        return next(iter(self.teams.values())).max_episode_steps

    def allows(self, act: np.ndarray, obs: dict[str, Any]) -> bool:
        """Whether the masks of the teams that are due allow their parts of these worlds' actions."""
        return all(
            team.allows(self.actions.part(act, i), obs[key]["mask"])[obs["due"][:, i]].all()
            for i, (key, team) in enumerate(zip(self.keys, self.actions.teams, strict=True))
        )

    @cached_property
    def actions(self) -> GameActions:
        return GameActions([team.actions for team in self.teams.values()])

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `from_dict` reads back."""
        teams = {name: team.to_dict() for name, team in self.teams.items()}
        return {"teams": teams, "is_turn_based": self.is_turn_based}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "GameSpec":
        return cls(
            {name: TeamSpec.from_dict(team) for name, team in data["teams"].items()}, data["is_turn_based"]
        )


def seat_difference(one: TeamSpec, other: TeamSpec) -> str | None:
    """Why the agents of one team could not take the places of the other's, as a clause. Names may differ."""
    if one.n_agents != other.n_agents:
        return f"one has {one.n_agents} agents and the other {other.n_agents}"
    if (one.action_counts, one.action_spaces) != (other.action_counts, other.action_spaces):
        return f"their actions differ, with {list(one.action_counts)} and {list(other.action_counts)} outputs"
    if (one.obs, one.observation_spaces, one.obs_sets) != (
        other.obs,
        other.observation_spaces,
        other.obs_sets,
    ):
        shapes = [[part.shape for part in team.obs] for team in (one, other)]
        return f"their observations differ, with shapes {shapes[0]} and {shapes[1]}"
    return None if one.groups == other.groups else "their agents are not of the same kinds"
