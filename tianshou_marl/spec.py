"""What a team sees and does, as plain data."""

from dataclasses import dataclass
from typing import Literal

__all__ = ["Field", "TeamSpec"]


@dataclass(frozen=True)
class Field:
    """One array of an observation or of the global state.

    The last axes of ``shape`` are what ``kind`` describes: any for a ``"vector"``, three for an
    ``"image"``, and rows by features for ``"entities"``, where a row of zeros is absent. A global
    state joined from the agents' images or entities has the agent axis before them.
    """

    name: str
    kind: Literal["vector", "image", "entities"]
    shape: tuple[int, ...]
    dtype: str = "float32"
    channels_first: bool = False


@dataclass(frozen=True)
class TeamSpec:
    """Names, shapes and action counts of a team: all that a policy needs to know of its environment.

    ``obs`` describes one agent's slot and ``state`` the global state. Either is a bare array when
    it has one field, and a dict by field name when it has several. Agents with the same number in
    ``groups`` are of one kind.
    """

    agents: tuple[str, ...]
    action_counts: tuple[int, ...]
    obs: tuple[Field, ...]
    state: tuple[Field, ...]
    groups: tuple[int, ...]
    max_episode_steps: int | None = None

    @property
    def n_agents(self) -> int:
        return len(self.agents)

    @property
    def n_actions(self) -> int:
        """The widest agent's action count."""
        return max(self.action_counts)
