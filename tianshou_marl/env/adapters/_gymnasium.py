"""The reader for Gymnasium and the old Gym: a team whose values come in rows, or a team of one."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tianshou_marl.env._options import TeamOptions
from tianshou_marl.env._spaces import family
from tianshou_marl.env.adapters import _joint
from tianshou_marl.env.adapters._base import (
    Adapter,
    Frame,
    Roster,
    SourceError,
    paid_to_nobody,
    per_agent_infos,
)
from tianshou_marl.env.adapters._layers import agent_count, unwrap
from tianshou_marl.errors import BadTypeError


class GymnasiumAdapter(Adapter):
    """A team has Tuple spaces, spaces with an agent axis, or lists of values under one agent's spaces."""

    _reward: Any = 0.0

    def __init__(self, env: Any, options: TeamOptions) -> None:
        super().__init__(env, options)
        self._form, views, moves = self._read_spaces(env.observation_space, env.action_space)
        self._n, self._is_team = len(views), self._form != "single"
        self._whole = _joint.whole_entry(env.observation_space, options.state_key)
        self._has_dict_of_rows = self._form == "axis" and family(env.observation_space) == "Dict"
        self.roster = Roster(
            agents=[f"agent_{i}" for i in range(self._n)],
            observation_spaces=views,
            action_spaces=moves,
            state_space=self._find_state_space(),
            max_episode_steps=self._step_limit,
        )

    def _read_spaces(self, seen: Any, done: Any) -> tuple[str, list[Any], list[Any]]:
        """The form of the team, and each agent's two spaces."""
        told, state_key, count = self._options.agent_axis, self._options.state_key, agent_count(self.env)
        alone = "single", [seen], [done]
        if told is False:
            return alone
        views, moves = _joint.parts_of(seen), _joint.parts_of(done)
        if views and len(views) == len(moves):
            return "tuple", views, moves
        moves = _joint.rows_of(done)
        views = _joint.rows_of(seen, state_key, len(moves)) if moves else []
        n = len(views)
        if told or (count or 0) > 1:
            # Only a value shows whether the spaces are the whole team's or one agent's.
            result = self._reset_env(None, None)
            first = result[0] if isinstance(result, tuple) and len(result) == 2 else None
            if listed := _joint.views_in(first, seen) or _joint.views_in(result, seen):
                return (
                    "lists",
                    [seen] * listed,
                    moves if len(moves) == listed == count != n else [done] * listed,
                )
            if n and (told or n == count):
                _joint.check_not_parts(done)
                return "axis", views, moves
            if told and not moves and family(seen) == "Box" and (views := _joint.rows_of(seen)):
                return "lists", views, [done] * len(views)
            if told or isinstance(getattr(unwrap(self.env), "n_agents", None), int):
                raise BadTypeError(
                    f"The environment has {f'n_agents={count}' if count else 'a team'}, but its spaces "
                    "do not say what belongs to whom. Make observation_space and action_space each a Tuple "
                    "with one space per agent, or pass agent_axis=False to train it as one agent."
                )
        elif n > 1 and count is None and _joint.could_be_a_view_each(seen, state_key):
            raise _joint.two_readings(n, f"The observation and the action each have {n} rows")
        if (count := count or max(map(_agents_among_keys, (seen, done)))) > 1:
            warnings.warn(
                f"The environment seems to have {count} agents, but its spaces do not say what belongs to "
                "whom, so it is trained as one agent. For a team, make observation_space and action_space "
                "each a Tuple or a Dict with one space per agent. For one agent, pass agent_axis=False.",
                stacklevel=2,
            )
        return alone

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Frame:
        result = self._reset_env(seed, options)
        has_info = isinstance(result, tuple) and len(result) == 2 and _is_info(result[1])
        if has_info and self._is_team and not self._has_dict_of_rows:
            has_info = not isinstance(result[0], Mapping)  # Or these are the views of two agents.
        observation, info = result if has_info else (result, {})
        if not self._is_team:
            self._check_alone(observation)
        self._gone: dict[int, tuple[Any, Mapping[Any, Any]]] = {}
        self._steps = 0
        return self._frame(observation, info, 0.0)

    def _check_alone(self, observation: Any) -> None:
        space = self.roster.observation_spaces[0]
        if (n := _joint.views_in(observation, space)) > 1:
            raise SourceError(
                f"the observation lists {n} views, but the spaces are one agent's. If there are {n} agents, "
                f"set num_agents = {n} on the environment, or pass agent_axis=True."
            )
        is_by_agent = isinstance(observation, Mapping) and not _joint.has_shape_of(space, observation)
        if (
            is_by_agent
            and "observation" not in observation
            and _joint.views_in([*observation.values()], space)
        ):
            raise SourceError(
                f"the observation has a view for each of {list(observation)}, but the spaces are one "
                "agent's. If those are agents, list all that can ever appear in env.possible_agents."
            )

    def step(self, actions: list[Any]) -> Frame:
        if self._gone:
            actions = [
                self._legal(i, a, *self._gone[i]) if i in self._gone else a for i, a in enumerate(actions)
            ]
        result = self.env.step(tuple(actions) if self._form == "tuple" else self._action(actions))
        self._steps += 1
        if not isinstance(result, (tuple, list)) or len(result) != 5:
            result = self._from_old_gym(result)
        observation, reward, terminated, truncated, info = result
        self._reward = reward
        if isinstance(reward, dict):
            if reward.keys() == {"__all__"} and reward["__all__"]:
                raise paid_to_nobody(reward, self.roster.agents)
            reward = self._by_slot(reward, 0.0)
        frame = self._frame(observation, info, reward)
        if (terminated is False or terminated is np.False_) and (
            truncated is False or truncated is np.False_
        ):
            self._gone = {}
            return frame
        terminated, truncated = self._each(terminated, "terminated"), self._each(truncated, "truncated")
        done = terminated | truncated
        frame.over = bool(done.all())
        frame.truncated = (truncated & ~terminated).tolist()
        if not frame.over:
            gone = np.flatnonzero(done).tolist()
            self._gone = {i: (frame.views[i], frame.infos[i] if frame.infos else {}) for i in gone}
        frame.views = [None if i in self._gone else view for i, view in enumerate(frame.views)]
        return frame

    def _action(self, actions: list[Any]) -> Any:
        if self._form == "axis":
            return _joint.joined(self.env.action_space, actions)
        return list(actions) if self._is_team else actions[0]

    def _from_old_gym(self, result: Any) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) != 4:
            raise SourceError(
                f"step() gave {result!r:.80}. Return (observation, reward, terminated, truncated, info), as "
                "Gymnasium does, or the old Gym's (observation, reward, done, info)."
            )
        observation, reward, done, info = result
        is_cut = self._each(done, "done").all() and self._is_cut_short(info, self._steps)
        return observation, reward, *((False, done) if is_cut else (done, False)), info

    def _by_slot(self, values: Mapping[Any, Any], missing: Any) -> list[Any]:
        agents = self.roster.agents
        for key in values.keys() - {"__all__", *agents, *range(self._n)}:
            raise SourceError(
                f"step() gave a dict with the key {key!r}, but the agents are {agents}. Key it by those or "
                "by their numbers or, if the keys are the agents, list them in env.possible_agents."
            )
        return [values.get(agent, values.get(i, missing)) for i, agent in enumerate(agents)]

    def _each(self, flags: Any, name: str) -> np.ndarray:
        if isinstance(flags, Mapping):
            flags = flags.get("__all__") or self._by_slot(flags, False)
        try:
            return np.broadcast_to(np.ravel(flags).astype(bool), self._n)
        except ValueError:
            raise SourceError(f"{name} is {flags!r:.80}. Give one bool, or one for each agent.") from None

    def _frame(self, observation: Any, info: Any, rewards: Any) -> Frame:
        views = observation if self._is_team else (observation,)
        if self._has_dict_of_rows:
            try:
                if "action_mask" in observation:
                    observation = {**observation, "action_mask": self._mask_each(observation["action_mask"])}
                views = [_joint.row(observation, i, self._whole) for i in range(self._n)]
            except (LookupError, TypeError):
                views = ()
        if not hasattr(views, "__len__") or len(views) != self._n or isinstance(views, dict):
            raise SourceError(
                f"the observation is {observation!r:.80}. Give a tuple of {self._n}, one per agent."
            )
        if observation is None:
            raise SourceError("the observation is None. Return a value from the observation space.")
        if not isinstance(info, (dict, Mapping)):
            is_each = _is_info(info) and len(info or ()) == self._n
            info = (dict(enumerate(info)) if self._is_team else info[0]) if is_each else {}
        if self._action_masks is not None:
            info = {"action_mask": self._action_masks(), **info}
        if not info:
            return Frame(views, info, None, rewards)
        if self._is_team and "action_mask" in info:
            info = {**info, "action_mask": self._mask_each(info["action_mask"])}
        return Frame(
            views, info, per_agent_infos(info, self.roster.agents) if self._is_team else [info], rewards
        )

    def _mask_each(self, masks: Any) -> Any:
        """A row for each agent, from masks by the action's parts, or end to end as sb3-contrib lays them."""
        if (
            isinstance(masks, Mapping)
            and masks
            and masks.keys().isdisjoint([*self.roster.agents, *range(self._n)])
        ):
            if not _joint.has_rows(masks, self._n):
                raise SourceError(
                    f"action_mask has the keys {list(masks)}. Key it by agent, or give each part of the "
                    f"action a row for each of the {self._n} agents."
                )
            return [_joint.row(masks, i) for i in range(self._n)]
        if not (isinstance(masks, np.ndarray | list) and len(masks) and np.isscalar(masks[0])):
            return masks
        ends = np.cumsum([np.sum(getattr(space, "n", 0)) for space in self.roster.action_spaces])
        return np.split(np.asarray(masks), ends[:-1]) if len(masks) == ends[-1] else masks


def _agents_among_keys(space: Any) -> int:
    keys = space.spaces if family(space) == "Dict" else ()
    return sum(bool(re.fullmatch(r"(agent|player)[_-]?\d+", str(key))) for key in keys)


def _is_info(info: Any) -> bool:
    each: Sequence[Any] = info if isinstance(info, list | tuple) else [info]
    return info is None or all(isinstance(own, Mapping) for own in each)
