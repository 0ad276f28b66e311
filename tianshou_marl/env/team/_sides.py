"""Dividing an environment's agents among teams."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from tianshou_marl.env._options import Learners, Others, TeamOptions, agents_called, kind_of
from tianshou_marl.env.adapters import Roster
from tianshou_marl.env.team._layout import Layout
from tianshou_marl.env.team._opponents import OpponentRunner, opponents
from tianshou_marl.errors import BadTypeError, BadValueError
from tianshou_marl.spec import GameSpec

Teams = Mapping[str, Learners]


def divide(agents: Sequence[str], teams: Teams | None, others: Others | None = None) -> dict[str, list[str]]:
    """Each team's agents. Without ``teams`` each kind is a team or, if there is only one, each agent."""
    named = (
        [each for key in others for each in agents_called(key, agents, "others")]
        if isinstance(others, Mapping)
        else []
    )
    if teams is None:
        free = [agent for agent in agents if agent not in named]
        kinds = dict.fromkeys(map(kind_of, free))
        teams = {name: name for name in (kinds if len(kinds) > 1 else free)}
    if not (isinstance(teams, Mapping) and teams and all(isinstance(name, str) for name in teams)):
        raise BadTypeError(
            f"teams must be a dict from each team's name to its agents, not {teams!r:.80}. The agents are "
            f"{list(agents)}."
        )
    members = {name: _chosen(wanted, agents, f"The team {name!r}") for name, wanted in teams.items()}
    takes_the_rest = others is not None and not isinstance(others, Mapping)
    for agent in agents:
        homes = [repr(name) for name in members if agent in members[name]] + ["`others`"] * (agent in named)
        if len(homes) > 1:
            raise BadValueError(
                f"Agent {agent!r} is in two teams, {homes[0]} and {homes[1]}. Keep it in one."
            )
        if not homes and not takes_the_rest:
            raise BadValueError(
                f"Agent {agent!r} is in no team. Add it to one of {list(members)}, or give it a team of its "
                "own, which may be frozen."
            )
    return members


def _chosen(wanted: Any, agents: Sequence[str], owner: str) -> list[str]:
    if callable(wanted):
        found = list(filter(wanted, agents))
    else:
        names = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
        found = [agent for name in names for agent in agents_called(name, agents, owner)]
    if not found:
        raise BadValueError(f"{owner} has no agent. Name one or more of {list(agents)}.")
    return [agent for agent in agents if agent in found]


class Sides:
    """All that can be worked out about a game before its first step. Each team has its own layout."""

    def __init__(
        self, roster: Roster, options: TeamOptions, teams: Teams | None, others: Others | None, turns: bool
    ) -> None:
        members = divide(roster.agents, teams, others)
        own = replace(options, others="random", metrics=())
        self.layouts = [Layout(roster, replace(own, learners=agents)) for agents in members.values()]
        self.spec = GameSpec(dict(zip(members, map(Layout.spec_with_ids, self.layouts), strict=True)), turns)
        players = [agent for agents in members.values() for agent in agents]
        self._roster, self._all = roster, replace(own, learners=players, others=others or "random")
        self.action_space = self.spec.actions.team_space()
        views = (layout.observation_space for layout in self.layouts)
        self.observation_space = spaces.Dict(
            {
                **dict(zip(self.spec.keys, views, strict=True)),
                "due": spaces.Box(0, 1, (len(members),), np.bool_),  # type: ignore[arg-type]
                "step": spaces.Box(0, 2**53, (), np.int64),
            }
        )

    def scripted(self) -> list[OpponentRunner]:
        """One world's agents that are in no team."""
        return opponents(self._roster, self._all)
