"""How a team is formed from an environment's agents, whatever the source."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Literal, Protocol

import numpy as np

from tianshou_marl.env._entities import Declaration, check_declaration
from tianshou_marl.errors import BadTypeError, BadValueError


class Opponent(Protocol):
    """An agent that does not learn, for ``others``. Each agent of each world plays with its own deep copy.

    A random generator inside it therefore starts from the same state in each copy.

    It may also have these methods, as an exported agent does. Each is called in place of `act`:

    - ``hold(observation, mask)``, if its info says ``"active": False`` or its mask is empty. It returns the
      action to send.
    - ``watch(observation)``, on another player's turn. If the opponent has a list of names called
      ``teammates``, only their turns count.
    - ``leave()``, while it is out of the game.
    """

    def reset(self) -> None:
        """Begin a new episode."""

    def act(self, observation: Any, mask: np.ndarray | None) -> Any:
        """An action in the agent's own space. ``mask`` has an axis for each discrete choice, or is None.

        Where the choices are kept apart, as they are beside continuous values, their masks lie end to end.
        """


TeamReward = Literal["sum", "mean"] | Callable[[np.ndarray], float]
Learners = str | Sequence[Any] | Callable[[str], bool] | None
Behaviour = Literal["random"] | Opponent | Callable[[str, Any, np.ndarray | None], Any]
Others = Behaviour | Mapping[str, Behaviour]
GlobalState = Literal["auto", "observations", "none"]


class Unstated(str):
    """A default that can be told from the same word chosen on purpose."""


SUM: Any = Unstated("sum")


@dataclass(frozen=True)
class TeamOptions:
    """The keyword arguments of ``TeamEnv``, which documents them."""

    team_reward: TeamReward = SUM
    learners: Learners = None
    others: Others = "random"
    time_limit: int | None = None
    is_terminal: Callable[[Any], bool] | None = None
    metrics: str | Sequence[str] | Mapping[str, str] = ()
    global_state: GlobalState = "auto"
    channels_first: bool | None = None
    agent_axis: bool | None = None
    state_key: str | None = "auto"
    obs_sets: Declaration | None = None
    state_sets: Declaration | None = None
    split_actions: bool = False

    def __post_init__(self) -> None:
        check_declaration("obs_sets", self.obs_sets)
        check_declaration("state_sets", self.state_sets)
        if isinstance(self.time_limit, float) and self.time_limit.is_integer():  # as YAML reads 1e3
            object.__setattr__(self, "time_limit", int(self.time_limit))
        limit = self.time_limit
        whole = isinstance(limit, int | np.integer) and not isinstance(limit, bool)
        for name, valid, expected in (
            (
                "team_reward",
                callable(self.team_reward) or self.team_reward in ("sum", "mean"),
                "'sum', 'mean' or a function of the array of the learners' rewards",
            ),
            ("time_limit", limit is None or (whole and limit > 0), "a positive whole number of steps"),
            ("is_terminal", self.is_terminal is None or callable(self.is_terminal), "a function of the env"),
            (
                "global_state",
                self.global_state in ("auto", "observations", "none"),
                "auto, observations or none",
            ),
            ("channels_first", self.channels_first in (None, True, False), "True, False or None"),
            ("agent_axis", self.agent_axis in (None, True, False), "True, False or None"),
            ("split_actions", isinstance(self.split_actions, bool), "True or False"),
            ("state_key", isinstance(self.state_key, str | None), "a key of the observation, or None"),
        ):
            if not valid:
                raise BadValueError(f"{name} must be {expected}, not {getattr(self, name)!r}.")

    @property
    def info_keys(self) -> list[str]:
        """All that a team reads from an info."""
        named = [self.metrics] if isinstance(self.metrics, str) else self.metrics
        return ["action_mask", "active", "duration", *named]

    def learner_slots(self, agents: Sequence[str]) -> list[int]:
        """Where the learners are among ``agents``. They keep the environment's order."""
        wanted = self.learners
        if wanted is None:
            chosen = list(agents)
        elif callable(wanted):
            chosen = [agent for agent in agents if wanted(agent)]
        else:
            names = [wanted] if isinstance(wanted, str | int) else wanted
            chosen = [agent for name in names for agent in agents_called(name, agents, "learners")]
        if not chosen:
            raise BadValueError(f"No agent learns: learners={wanted!r}, and the agents are {list(agents)}.")
        return [slot for slot, agent in enumerate(agents) if agent in chosen]

    def behaviours(self, agents: Sequence[str]) -> dict[int, Behaviour]:
        """What each agent that does not learn does, by its place among ``agents``."""
        learners = [agents[slot] for slot in self.learner_slots(agents)]
        rest = [agent for agent in agents if agent not in learners]
        if not rest and self.others != "random":
            raise BadValueError(
                "`others` is given, but every agent learns. Name those that do with `learners`."
            )
        given = list(self.others.items()) if isinstance(self.others, Mapping) else [(None, self.others)]
        # An exported team also holds the agents whose places the learners take.
        wanted = [(name, each) for name, each in given if not (str(name) in learners and is_opponent(each))]
        chosen: dict[str, Behaviour] = dict.fromkeys(rest, "random")
        option = "`others`, which is for agents that do not learn,"
        for name, behaviour in wanted or given:
            if hasattr(behaviour, "map_action") or hasattr(behaviour, "run_training"):
                raise BadTypeError(
                    f"others got a {type(behaviour).__name__}, which acts on batches. Pass "
                    "tianshou_marl.policy.as_opponent(policy), which is a frozen copy that plays one agent."
                )
            if not (is_opponent(behaviour) or _takes(behaviour, 3) or behaviour == "random"):
                raise BadTypeError(
                    "others must be 'random', a function (agent, observation, mask) -> action, an object "
                    "with reset() and act(observation, mask), or a dict of those by agent name, "
                    f"not {behaviour!r}."
                )
            chosen.update(
                dict.fromkeys(rest if name is None else agents_called(name, rest, option), behaviour)
            )
        return {agents.index(agent): behaviour for agent, behaviour in chosen.items()}


def is_opponent(value: Any) -> bool:
    return _takes(getattr(value, "reset", None), 0) and _takes(getattr(value, "act", None), 2)


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True


def agents_called(name: Any, agents: Sequence[str], option: str) -> list[str]:
    """The agent with this name, or all of the kind with this name: "adversary" for "adversary_0"."""
    name = str(name)
    found = [name] if name in agents else [a for a in agents if kind_of(a) == name.rstrip("_- ")]
    if not found:
        nearest = get_close_matches(name, [*agents, *map(kind_of, agents)], n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise BadValueError(f"{option} names {name!r}, but the agents are {list(agents)}.{hint}")
    return found


def kind_of(agent: str) -> str:
    return agent.rstrip("0123456789").rstrip("_- ")


def split_options(kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keyword arguments that are the team's, and those that are the environment's."""
    for key in kwargs:
        if key.startswith(("obs_sets.", "state_sets.")):
            option = key.partition(".")[0]
            raise BadValueError(
                f"{key!r} is only a part of {option}. Give the whole of it as one value, as in "
                f"--env_kwargs.{option} '{{enemies: {{start: 4, count: 3, width: 5}}}}'."
            )
    names = {option.name for option in fields(TeamOptions)}
    team = {key: value for key, value in kwargs.items() if key in names}
    return team, {key: value for key, value in kwargs.items() if key not in names}
