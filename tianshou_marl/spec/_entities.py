"""Where the sets of units lie in a team's arrays."""

import math
from dataclasses import replace

from tianshou_marl.spec._team import EntitySet, Field, TeamSpec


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
