"""What a team sees and does, as plain data."""

import math
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from tianshou_marl._storage import Format
from tianshou_marl.errors import BadValueError
from tianshou_marl.spec._action_spec import ActionSpec, AgentActions

_FORMAT = Format("a team spec", remedy=" Give the dict that TeamSpec.to_dict() gives.")
_NUMBER_TYPES = frozenset(np.dtype(code).name for code in "?bBhHiIqQefd")
#: The most values of a discrete part, each of which has a network's input or output to itself.
MAX_CHOICES = 65_536
_AS_GOOD_AS_INFINITE = 1e18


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

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class EntitySet:
    """Where a set of similar units, such as enemies, lies in an observation or in the global state.

    It has ``count`` units of ``width`` entries each, beginning at entry ``start`` of the flattened ``field``.
    A unit whose entries are all zero is absent. If there is a ``first_action``, that action plus j targets
    unit j. A set that is not ``read`` is left out by the networks that read sets.
    """

    name: str
    field: str
    start: int
    count: int
    width: int
    first_action: int | None = None
    read: bool = True

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + self.count * self.width)

    @property
    def actions(self) -> slice:
        """The actions that target these units."""
        first = self.first_action
        return slice(0, 0) if first is None else slice(first, first + self.count)


@dataclass(frozen=True)
class Space:
    """An agent's own observation or action space, and how each part of it is read.

    A ``"discrete"`` has a count and a start for each element of ``shape``. A ``"dict"`` or
    ``"tuple"`` has one of ``parts`` for each of ``keys``. Masks are not among the parts:
    ``mask_key`` names the entry that holds the action mask, on the outermost dict, or the
    neighbouring entry that says which rows are present, on ``"entities"``. Entities without one
    are a ``Sequence`` of at most ``shape[0]`` rows. A ``"box"`` of actions has a ``low`` and a ``high``
    for each element, with None for an infinite one. An action that ``is_split`` keeps its choices apart.
    """

    kind: Literal["box", "discrete", "image", "entities", "dict", "tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    channels_first: bool = False
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()
    mask_key: str | None = None
    low: tuple[float | int | None, ...] = ()
    high: tuple[float | int | None, ...] = ()
    is_split: bool = False

    @property
    def largest(self) -> float:
        """The largest number of its dtype."""
        return (
            float(np.finfo(self.dtype).max) if np.dtype(self.dtype).kind == "f" else np.iinfo(self.dtype).max
        )

    @property
    def bounds(self) -> list[tuple[float, float]]:
        """Each value's low and high. One so far out that it can only stand for none is infinite."""
        far = min(self.largest, _AS_GOOD_AS_INFINITE) if self.low else 0
        return [
            (
                -math.inf if low is None or low <= -far else low,
                math.inf if high is None or high >= far else high,
            )
            for low, high in zip(self.low, self.high, strict=True)
        ]


def actions_in(space: Space) -> AgentActions:
    """An agent's parts: one for all the combinations of its choices, or else one for each choice.

    Choices are kept apart on request, beside continuous values, or if they have too many combinations.
    """

    def leaves(part: Space) -> list[Space]:
        return [part, *(leaf for each in part.parts for leaf in leaves(each))]

    bounded = tuple(math.isfinite(high - low) for leaf in leaves(space) for low, high in leaf.bounds)
    counts = tuple(count for leaf in leaves(space) for count in leaf.counts)
    are_apart = space.is_split or bounded or math.prod(counts) > MAX_CHOICES
    return AgentActions(bounded, counts if are_apart else (math.prod(counts),))


@dataclass(frozen=True)
class TeamSpec:
    """Names, shapes and action counts of a team: all that a policy needs to know of its environment.

    ``obs`` describes one agent's slot and ``state`` the global state. Either is a bare array when
    it has one field, and a dict by field name when it has several. Agents with the same number in
    ``groups`` are of one kind. ``observation_spaces`` and ``action_spaces`` are the agents' own,
    which a deployed agent speaks in; a spec written by hand may leave them out. ``ids`` are the
    environment's own keys for the agents, if any of those is a number. ``obs_sets`` and ``state_sets``
    are the declared sets of units. Without ``state_sets``, a state with the shape of the joined observations
    is taken to have their sets, unless ``state_only_looks_joined``. An agent whose action has several parts,
    or is continuous, needs its action space, and its action count is its number of network outputs.
    """

    agents: tuple[str, ...]
    action_counts: tuple[int, ...]
    obs: tuple[Field, ...]
    state: tuple[Field, ...]
    groups: tuple[int, ...]
    max_episode_steps: int | None = None
    observation_spaces: tuple[Space, ...] = field(default=(), repr=False)
    action_spaces: tuple[Space, ...] = field(default=(), repr=False)
    ids: tuple[str | int, ...] = field(default=(), repr=False, compare=False)
    obs_sets: tuple[EntitySet, ...] = field(default=(), repr=False)
    state_sets: tuple[EntitySet, ...] = field(default=(), repr=False)
    state_only_looks_joined: bool = field(default=False, repr=False)

    @property
    def n_agents(self) -> int:
        """The number of agents that learn."""
        return len(self.agents)

    @property
    def n_actions(self) -> int:
        """The width of a mask, which for discrete actions is the widest agent's action count."""
        return self.actions.width

    @cached_property
    def actions(self) -> ActionSpec:
        """How the team's action is laid out."""
        if self.action_spaces and not (own := ActionSpec(list(map(actions_in, self.action_spaces)))).is_index:
            return own
        return ActionSpec([AgentActions((), (count,)) for count in self.action_counts])

    @property
    def observation_bytes(self) -> int:
        """The size of one team observation, with its masks and global state."""
        masks_flags_and_last_action = 2 * self.n_actions + 2 + self.actions.none[0].nbytes
        slot = sum(part.nbytes for part in self.obs) + masks_flags_and_last_action
        return self.n_agents * slot + sum(part.nbytes for part in self.state) + 8

    @property
    def step_bytes(self) -> int:
        """The size of one step in a stock buffer, without the policy's hidden state.

        It holds two team observations, the actions, the rewards, the end flags and the info.
        """
        return 2 * self.observation_bytes + self.actions.none.nbytes + self.n_agents * 4 + 8 + 3 + 16

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON or YAML, that `from_dict` reads back."""
        return _FORMAT.stamp(_to_plain(self))

    @classmethod
    def from_dict(cls, data: Any) -> "TeamSpec":
        """Read what `to_dict` wrote, raising ``ValueError`` for anything else."""
        data = _FORMAT.upgrade(data, "The spec")
        try:
            spec = _from_plain(cls, {key: value for key, value in data.items() if key != "format"}, "spec")
        except RecursionError:
            raise BadValueError("Invalid team spec: its spaces are nested too deeply.") from None
        _check_spec(spec)
        return spec


def _to_plain(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((part, getattr(value, part.name)) for part in fields(value))
        return {part.name: _to_plain(item) for part, item in pairs if item != part.default}
    if isinstance(value, tuple | list):
        return [_to_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _from_plain(kind: Any, value: Any, where: str) -> Any:
    """Build a value of the annotated type ``kind``, checking every level on the way down."""
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        _require(isinstance(value, dict), f"{where} must be a dict")
        unknown = [key for key in value if key not in hints]
        missing = [part.name for part in fields(kind) if part.default is MISSING and part.name not in value]
        _require(not unknown, f"{where} has unknown entries {unknown}")
        _require(not missing, f"{where} lacks {missing}")
        return kind(**{key: _from_plain(hints[key], item, f"{where}.{key}") for key, item in value.items()})
    options = get_args(kind)
    if get_origin(kind) is tuple:
        _require(isinstance(value, list | tuple), f"{where} must be a list")
        return tuple(_from_plain(options[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if get_origin(kind) is Literal:
        _require(value in options, f"{where} must be one of {options}, not {value!r}")
    else:
        name = getattr(kind, "__name__", kind)
        _require(type(value) in (options or (kind,)), f"{where} must be {name}, not {value!r}")
    return value


def _check_spec(spec: TeamSpec) -> None:
    n = spec.n_agents
    _require(n > 0 and len(set(spec.agents)) == n, "agents must be one or more distinct names")
    _require(tuple(map(str, spec.ids)) in ((), spec.agents), "ids must be the agents' names, or numbers")
    _require(len(spec.action_counts) == n and min(spec.action_counts) > 0, "each agent needs an action count")
    _require(len(spec.groups) == n and min(spec.groups) >= 0, "each agent needs a group number")
    _require(
        spec.max_episode_steps is None or spec.max_episode_steps > 0, "max_episode_steps must be positive"
    )
    for name, parts in (("obs", spec.obs), ("state", spec.state)):
        _require(
            0 < len(parts) == len({part.name for part in parts}), f"{name} needs distinctly named fields"
        )
        for part in parts:
            rank = {"vector": 1, "entities": 2, "image": 3}[part.kind]
            fits = len(part.shape) >= rank and min(part.shape) > 0 and part.dtype in _NUMBER_TYPES
            _require(fits, f"{name} field {part.name!r} cannot be a {part.dtype} {part.kind} of {part.shape}")
    for spaces in (spec.observation_spaces, spec.action_spaces):
        _require(len(spaces) in (0, n), "spaces must be given for every agent or for none")
        for space in spaces:
            _check_space(space, is_action=spaces is spec.action_spaces)
    widths = tuple(agent.width for agent in spec.actions.agents)
    _require(widths == spec.action_counts, "the action counts must be those of the action spaces")
    if problem := fault_in_sets(spec):
        _require(False, problem)


def fault_in_sets(spec: TeamSpec) -> str | None:
    """What is wrong with the sets of units, as a clause."""
    for sets, parts, actions in ((spec.obs_sets, spec.obs, spec.n_actions), (spec.state_sets, spec.state, 0)):
        sizes = {part.name: math.prod(part.shape) for part in parts if part.kind != "image"}
        for each in sets:
            is_sized = min(each.start, each.count, each.width - 1) >= 0
            if not (is_sized and each.entries.stop <= sizes.get(each.field, -1)):
                return f"the set {each.name!r} does not lie within the field {each.field!r}"
            if each.first_action is not None and not actions:
                return f"the state's set {each.name!r} has a first_action, which belongs only in obs_sets"
            if each.first_action is not None and not each.read:
                return f"the set {each.name!r} has a first_action, but the agents do not read it"
            if each.first_action is not None and not spec.actions.is_index:
                return f"the set {each.name!r} has a first_action, but the action is not one index"
            if not 0 <= each.actions.start <= each.actions.stop <= actions:
                last = each.actions.stop - 1
                return (
                    f"action {last} would target the last of {each.name!r}, but there are {actions} actions"
                )
        for one, other in combinations(sets, 2):
            shares_entries = one.field == other.field and _overlap(one.entries, other.entries)
            if shares_entries or _overlap(one.actions, other.actions):
                shared = "entries" if shares_entries else "actions"
                return f"the sets {one.name!r} and {other.name!r} overlap in their {shared}"
    return None


def _overlap(one: slice, other: slice) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _check_space(space: Space, is_action: bool) -> None:
    _require(space.dtype in _NUMBER_TYPES, f"a space cannot have dtype {space.dtype!r}")
    _require(all(size >= 0 for size in space.shape), f"a space cannot have shape {space.shape}")
    _require(len(space.keys) == len(space.parts), "a space needs one part for each key")
    if space.kind == "discrete":
        sized = len(space.counts) == len(space.starts) == math.prod(space.shape)
        _require(sized and min(space.counts, default=1) > 0, "a discrete space needs its counts and starts")
    size = math.prod(space.shape) if is_action and space.kind == "box" else 0
    _require(len(space.low) == len(space.high) == size, "a box of actions, and nothing else, needs bounds")
    _require(not size or space.dtype != "bool", "a box of actions cannot have dtype 'bool'")
    stated = [bound for bound in space.low + space.high if bound is not None]
    _require(all(abs(bound) <= space.largest + 1 for bound in stated), "a box's bounds must fit its dtype")
    _require(all(low <= high for low, high in space.bounds), "a box's low cannot be above its high")
    _require(not is_action or space.kind not in ("image", "entities"), f"an action cannot be {space.kind!r}")
    if space.kind == "entities":
        _require(len(space.shape) == 2, "entities need two axes")
    if space.kind == "image":
        _require(2 <= len(space.shape) <= 4, f"an image cannot have shape {space.shape}")
    for part in space.parts:
        _check_space(part, is_action)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise BadValueError(f"Invalid team spec: {problem}.")
