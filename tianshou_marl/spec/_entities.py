"""Where the sets of units lie in a team's arrays, and how two teams differ other than in their sizes."""

import math
from dataclasses import replace
from typing import Any

from tianshou_marl.spec._team import EntitySet, Field, Space, TeamSpec


def sets_in(fields: tuple[Field, ...], declared: tuple[EntitySet, ...]) -> tuple[EntitySet, ...]:
    """The declared sets and each further field of entities, in the order of their names."""
    taken = {each.field for each in declared if each.count}
    found = [
        EntitySet(field.name, field.name, 0, math.prod(field.shape[:-1]), field.shape[-1])
        for field in fields
        if field.kind == "entities" and field.name not in taken
    ]
    return tuple(sorted([*declared, *found], key=lambda each: each.name))


def gaps(size: int, spans: list[slice]) -> list[slice]:
    """The stretches of ``range(size)`` that lie between these spans, which do not overlap."""
    edges = [0, *sorted(edge for span in spans for edge in (span.start, span.stop)), size]
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]


def plain_entries(field: Field, sets: tuple[EntitySet, ...]) -> list[slice]:
    """The entries of a flattened field that belong to no set."""
    return gaps(math.prod(field.shape), [each.entries for each in sets if each.field == field.name])


def plain_actions(spec: TeamSpec) -> list[slice]:
    """The actions that target no unit."""
    return gaps(spec.n_actions, [each.actions for each in spec.obs_sets if each.first_action is not None])


def length_of(spans: list[slice]) -> int:
    return sum(span.stop - span.start for span in spans)


def joined_fields(fields: tuple[Field, ...], agents: int) -> tuple[Field, ...]:
    """The fields of a state that holds each agent's observation in turn."""
    return tuple(
        replace(f, shape=(agents * math.prod(f.shape),) if f.kind == "vector" else (agents, *f.shape))
        for f in fields
    )


def unit_difference(trained: TeamSpec, found: TeamSpec) -> str | None:
    """What an agent sees or does differently, other than how many units there are, as a clause."""
    before, now = _outline(trained), _outline(found)
    return next(
        (f"{what} is {now[what]}, and was {before[what]}" for what in now if now[what] != before[what]), None
    )


def action_difference(trained: TeamSpec, found: TeamSpec) -> str | None:
    """Whose action has a space in which the same outputs would mean something else, as a clause."""
    if trained.actions.is_index and found.actions.is_index:
        return None
    before = dict(zip(trained.agents, trained.action_spaces, strict=False))
    for agent, space in zip(found.agents, found.action_spaces, strict=False):
        known = [before[agent]] if agent in before else list(before.values())
        if known and space not in known:
            return f"the action of {agent!r} is {_text(space):.200}, and was {_text(known[0]):.200}"
    return None


def _text(space: Space) -> str:
    if space.kind == "box":
        low, high = (each[0] if len(set(each)) == 1 else list(each) for each in (space.low, space.high))
        return f"Box({low}, {high}, {space.shape}, {space.dtype})"
    parts = ", ".join(f"{key}: {_text(part)}" for key, part in zip(space.keys, space.parts, strict=True))
    whole = f"{{{parts}}}" if space.parts else f"choices among {list(space.counts)}"
    return f"split {whole}" if space.is_split else whole


def _outline(spec: TeamSpec) -> dict[str, Any]:
    sets = sets_in(spec.obs, spec.obs_sets)
    return {
        "the width of each set of units": {each.name: each.width for each in sets if each.read},
        "the list of sets that actions target": [each.name for each in sets if each.first_action is not None],
        "the form of the actions": "one index" if spec.actions.is_index else sorted({*spec.actions.agents}),
        "the number of actions that target no unit": length_of(plain_actions(spec)),
        "the number of entries outside the sets": sum(
            length_of(plain_entries(field, sets)) for field in spec.obs if field.kind != "image"
        ),
        "the list of images": [field.shape for field in spec.obs if field.kind == "image"],
    }
