"""From a declaration of sets of units, as ``TeamEnv`` takes it, to their places in the team's arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tianshou_marl.errors import BadTypeError, BadValueError, did_you_mean
from tianshou_marl.spec import EntitySet, Field, Path, Space, lay_out, leaves_of, path_text

Declaration = Mapping[str, Mapping[str, Any]]

_LEAST = {"start": 0, "count": 0, "width": 1, "first_action": 0}
_EXAMPLE = "{'enemies': {'start': 4, 'count': 3, 'width': 5, 'first_action': 2}}"


def check_declaration(option: str, declared: Any) -> None:
    if declared is None:
        return
    if not isinstance(declared, Mapping) or not all(
        isinstance(name, str) and isinstance(entry, Mapping) for name, entry in declared.items()
    ):
        raise BadValueError(
            f"{option} must hold a dict for each set's name, such as {_EXAMPLE}, not {declared!r:.80}."
        )
    for name, entry in declared.items():
        for key, value in entry.items():
            where, known = f"{option}[{name!r}]", [*_LEAST, "read"]
            if key not in known:
                raise BadValueError(
                    f"{where} has no setting {key!r}.{did_you_mean(str(key), known)} It takes {known}."
                )
            if key == "read":
                if not isinstance(value, bool):
                    raise BadValueError(f"{where}['read'] must be True or False, not {value!r}.")
            elif isinstance(value, bool) or not isinstance(value, int | np.integer) or value < _LEAST[key]:
                raise BadValueError(
                    f"{where}[{key!r}] must be a whole number of at least {_LEAST[key]}, not {value!r}."
                )


def with_counts(space: Space, declared: Declaration, owner: str, option: str, path: Path = ()) -> Space:
    """The space with room for as many units in each ``Sequence`` as are declared for it."""
    if space.parts:
        pairs = zip(space.keys, space.parts, strict=True)
        return replace(
            space, parts=tuple(with_counts(part, declared, owner, option, (*path, k)) for k, part in pairs)
        )
    if space.kind != "entities" or space.mask_key is not None:
        return space
    name = _name_of(path) if path else next(iter(declared), "units")
    if (count := declared.get(name, {}).get("count")) is None:
        raise BadTypeError(
            f"{path_text(owner, path)} is a Sequence, which has no fixed array form. Give the most units "
            f"that it can hold, as in {option}={{{name!r}: {{'count': 8}}}}."
        )
    return replace(space, shape=(int(count), space.shape[1]))


def place_sets(declared: Declaration, spaces: Sequence[Space], option: str) -> tuple[EntitySet, ...]:
    """Where each declared set lies in the arrays of these spaces, which must all have it in one place."""
    if not declared:
        return ()
    fields, leaves = lay_out(spaces)
    shapes = {field.name: field.shape for field in fields}
    sets = []
    for name, entry in sorted(declared.items()):
        places = {
            _without_room(name, entry, space, fields)
            or _place(name, entry, own, shapes, f"{option}[{name!r}]")
            for space, own in zip(spaces, leaves, strict=True)
        }
        if len(places) > 1:
            raise BadValueError(
                f"{option}[{name!r}] lies in different places for different agents. Give them all one "
                "observation space, or choose agents of one kind with `learners`."
            )
        sets.append(places.pop())
    return tuple(sets)


def _without_room(
    name: str, entry: Mapping[str, Any], space: Space, fields: Sequence[Field]
) -> EntitySet | None:
    """A table of no rows, such as a lone agent's allies. It is in no array, but its width still counts."""
    for path, part in leaves_of(space):
        if _name_of(path) == name and len(part.shape) == 2 and not part.shape[0]:
            width = part.shape[1] + (part.kind == "entities")
            field = next((each for each in fields if each.kind != "image"), fields[0])
            return EntitySet(
                name, field.name, 0, 0, width, entry.get("first_action"), entry.get("read", True)
            )
    return None


def _place(name: str, entry: Mapping[str, Any], leaves: list[Any], shapes: Any, where: str) -> EntitySet:
    named = [leaf for leaf in leaves if _name_of(leaf.path) == name]
    unnamed = [leaf for leaf in leaves if leaf.space.kind == "box"] if "start" in entry else leaves
    if len(named or unnamed) != 1:
        raise BadValueError(
            f"{where} does not say which array it lies in. Name the set after one of "
            f"{[_name_of(leaf.path) for leaf in leaves]}."
        )
    (leaf,) = named or unnamed
    given: dict[str, Any] = {key: value if key == "read" else int(value) for key, value in entry.items()}
    kind, shape = leaf.space.kind, leaf.space.shape
    if kind in ("box", "entities") and len(shape) == 2 and "start" not in given:
        rows: dict[str, Any] = dict(zip(("count", "width"), shape, strict=True))
        if any(given.get(key, size) != size for key, size in rows.items()):
            raise BadValueError(f"{where} is {dict(entry)}, but its array has the shape {shape}.")
        if len(padded := shapes[leaf.field]) == 2:  # An entity's row also has its flag of presence.
            rows = dict(zip(rows, padded, strict=True))
        return EntitySet(name, leaf.field, leaf.offset, **{**given, **rows})
    if kind != "box":
        raise BadValueError(f"{where} cannot lie in this {kind} space. Use a Box, or give it no 'start'.")
    if not given.keys() >= {"count", "width"} or not (named or "start" in given):
        raise BadValueError(f"{where} lies in a flat vector, so it needs 'start', 'count' and 'width'.")
    start, size = given.pop("start", 0), int(np.prod(shape))
    if (end := start + given["count"] * given["width"]) > size:
        raise BadValueError(f"{where} ends at entry {end}, but its array has only {size} entries.")
    return EntitySet(name, leaf.field, leaf.offset + start, **given)


def targets_from_zero(sets: Sequence[EntitySet], action_spaces: Sequence[Space]) -> tuple[EntitySet, ...]:
    """The sets with each ``first_action`` as the team's index, which ignores a Discrete's ``start``."""
    firsts = [each.first_action for each in sets if each.first_action is not None]
    if not firsts:
        return tuple(sets)
    starts = {
        tuple(start for _, part in leaves_of(space) for start in part.starts) for space in action_spaces
    }
    if len(starts) > 1 or len(own := starts.pop()) != 1:
        raise BadValueError(
            "obs_sets has a first_action, so every agent's action must be one Discrete, with the same start. "
            "Make it so, or leave first_action out."
        )
    if min(firsts) < own[0]:
        raise BadValueError(
            f"obs_sets has the first_action {min(firsts)}, but the actions start at {own[0]}."
        )
    return tuple(
        each if each.first_action is None else replace(each, first_action=each.first_action - own[0])
        for each in sets
    )


def _name_of(path: Path) -> str:
    return str(path[-1]) if path else ""


def in_a_row(start: int, **shapes: tuple[int, int]) -> dict[str, dict[str, Any]]:
    """The declaration of sets that follow one another from ``start``, given each one's count and width."""
    declared = {}
    for name, (count, width) in shapes.items():
        declared[name] = {"start": int(start), "count": int(count), "width": int(width)}
        start += count * width
    return declared
