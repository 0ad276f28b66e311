"""How a team differs from the one that was trained, other than in its size."""

from typing import Any

from tianshou_marl.spec._entities import length_of, plain_actions, plain_entries, sets_in
from tianshou_marl.spec._team import Space, TeamSpec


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


def action_form(spec: TeamSpec) -> object:
    """What a network's outputs stand for, whatever the team's size."""
    return "one index" if spec.actions.is_index else sorted({*spec.actions.agents})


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
        "the form of the actions": action_form(spec),
        "the number of actions that target no unit": length_of(plain_actions(spec)),
        "the number of entries outside the sets": sum(
            length_of(plain_entries(field, sets)) for field in spec.obs if field.kind != "image"
        ),
        "the list of images": [field.shape for field in spec.obs if field.kind == "image"],
    }
