"""Settings by dotted name, and the nearest match for a mistyped one."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

#: The settings that are the arguments of a constructor, and of the environment's.
SECTIONS = ("policy", "model", "mixer", "central_mixer", "critic", "optim_kwargs", "env_kwargs")


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """``{"policy": {"tau": 0.1}}`` as ``{"policy.tau": 0.1}``."""
    flat = {}
    for key, value in settings.items():
        if key not in SECTIONS:
            flat[key] = value
        elif isinstance(value, Mapping):
            flat.update({f"{key}.{name}": item for name, item in value.items()})
        elif value is not None:
            hint = f" To use a class of your own, set {key}_class." if key in ("model", "mixer") else ""
            raise TypeError(f"{key} must be a dict of arguments, not {value!r:.80}.{hint}")
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flatten`."""
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        if dot:
            settings.setdefault(section, {})[name] = value
        else:
            settings[key] = value
    return settings


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing. A name in the wrong section is near too."""
    names = list(choices)
    by_ending = {name.rpartition(".")[2]: name for name in reversed(names)}
    ending = word[:100].rpartition(".")[2].lower()
    nearest = [by_ending[ending]] if ending in by_ending else get_close_matches(word[:100], names, 1, 0.8)
    nearest = nearest or [by_ending[match] for match in get_close_matches(ending, by_ending, 1)]
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
