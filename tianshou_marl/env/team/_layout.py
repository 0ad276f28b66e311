"""All that can be worked out about a team before its first step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tianshou_marl.env._entities import Declaration, place_sets, targets_from_zero, with_counts
from tianshou_marl.env._options import TeamOptions, kind_of
from tianshou_marl.env._spaces import describe_actions, describe_view, team_observation_space
from tianshou_marl.env.adapters import Roster
from tianshou_marl.errors import BadValueError
from tianshou_marl.spec import (
    ActionSpec,
    Arrays,
    EntitySet,
    Field,
    Space,
    TeamSpec,
    ViewCodec,
    actions_in,
    codec_for,
    fault_in_sets,
    joined_fields,
    sets_in,
)


class Layout:
    """The spec, spaces and codecs of a team. The worlds of a batched simulator share one."""

    def __init__(self, roster: Roster, options: TeamOptions) -> None:
        if not roster.agents or len(set(roster.agents)) != len(roster.agents):
            raise BadValueError(
                f"The agents are {roster.agents}. List one or more, each with a name of its own."
            )
        self.roster, self.options = roster, options
        self.slots = options.learner_slots(roster.agents)
        self.time_limit = options.time_limit or roster.time_limit
        agents = tuple(roster.agents[slot] for slot in self.slots)
        moves = tuple(
            describe_actions(roster.action_spaces[slot], roster.agents[slot], options.split_actions)
            for slot in self.slots
        )
        actions = ActionSpec([actions_in(space) for space in moves])
        self.actions: list[Any] = [codec_for(space, actions, i) for i, space in enumerate(moves)]
        views = tuple(
            self._describe(
                roster.observation_spaces[slot],
                f"The observation space of agent {agent!r}",
                "obs_sets",
                codec.count,
            )
            for slot, agent, codec in zip(self.slots, agents, self.actions, strict=True)
        )
        self.views = ViewCodec(views)
        kinds = list(zip(map(kind_of, agents), views, moves, strict=True))
        distinct = list(dict.fromkeys(kinds))
        limits = [int(limit) for limit in (self.time_limit, roster.max_episode_steps) if limit]
        state, obs_sets = self._choose_state(), place_sets(self._declared("obs_sets"), views, "obs_sets")
        looks_joined = self._own_state is not None and state == joined_fields(self.views.fields, len(agents))
        self.spec = TeamSpec(
            agents=agents,
            action_counts=tuple(own.width for own in actions.agents),
            obs=self.views.fields,
            state=state,
            groups=tuple(distinct.index(kind) for kind in kinds),
            max_episode_steps=min(limits, default=None),
            observation_spaces=views,
            action_spaces=moves,
            obs_sets=targets_from_zero(obs_sets, moves),
            state_sets=self._state_sets,
            state_only_looks_joined=looks_joined and bool(sets_in(self.views.fields, obs_sets)),
        )
        if fault := fault_in_sets(self.spec):
            raise BadValueError(f"The sets of units do not fit: {fault}. Correct obs_sets or state_sets.")
        self.observation_space = team_observation_space(self.spec)
        self.action_space, self.is_index = actions.team_space(), actions.is_index
        self.all_actions, self.no_action, self.everyone = (
            actions.own,
            actions.none,
            np.ones(len(agents), bool),
        )
        self.indices_are_actions = len(agents) == len(roster.agents) and all(
            space.kind == "discrete" and not space.shape and space.starts == (0,) for space in moves
        )

    def spec_with_ids(self) -> TeamSpec:
        """With the learners' own ids, if any is a number."""
        numbers = {str(each): int(each) for each in self.roster.ids if isinstance(each, int | np.integer)}
        ids = tuple(numbers.get(name, name) for name in self.spec.agents)
        return replace(self.spec, ids=() if ids == self.spec.agents else ids)

    def _declared(self, option: str) -> Declaration:
        """The user's sets of units, or else those that the environment is known to have."""
        given = getattr(self.options, option)
        return (getattr(self.roster, option) or {}) if given is None else given

    def _describe(self, space: Any, owner: str, option: str, n_actions: int = 0) -> Space:
        described = describe_view(space, owner, self.options.channels_first, n_actions)
        return with_counts(described, self._declared(option), owner, option)

    def _choose_state(self) -> tuple[Field, ...]:
        self._own_state: ViewCodec | None = None
        self._state_sets: tuple[EntitySet, ...] = ()
        if self.options.global_state == "none":
            return (Field("vector", "vector", (1,)),)
        if self.options.global_state == "auto" and self.roster.state_space is not None:
            space = self._describe(self.roster.state_space, "state_space", "state_sets")
            self._state_sets = place_sets(self._declared("state_sets"), [space], "state_sets")
            self._own_state = ViewCodec([space], "state()")
            return self._own_state.fields
        if self.options.state_sets and self.options.global_state == "auto":
            raise BadValueError("state_sets is given, but the environment has no global state. Leave it out.")
        return joined_fields(self.views.fields, len(self.slots))

    def global_state(self, obs: Arrays, own_state: Callable[[], Any], worlds: tuple[int, ...] = ()) -> Arrays:
        """Fresh arrays for the global state that goes with the learners' ``obs``, of one world or many."""
        if self._own_state is not None:
            return self._own_state.encode_one(0, own_state(), worlds)
        if self.options.global_state == "none":
            return np.zeros((*worlds, 1), np.float32)
        if isinstance(obs, dict):
            return {f.name: obs[f.name].reshape(worlds + f.shape).copy() for f in self.spec.state}
        return obs.reshape(worlds + self.spec.state[0].shape).copy()
