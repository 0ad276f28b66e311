"""The settings that constructors offer: their types, defaults and help, by way of jsonargparse."""

import inspect
import operator
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from jsonargparse import SUPPRESS, ArgumentError, ArgumentParser

from tianshou_marl._storage import parse_value, plain
from tianshou_marl.errors import BadValueError
from tianshou_marl.run import both_readings, has_two_readings, number_in

NO_DEFAULT: Any = inspect.Parameter.empty
_SCALAR = bool | int | float | str | None
_UNTYPED = _SCALAR | list[_SCALAR]
_OFF_IF_BLANK = ("wandb", "init_from", "out")


class Argument(NamedTuple):
    """One argument of a constructor. ``kind`` is None if no config can hold it, as with a module."""

    kind: Any
    default: Any
    help: str
    declared_by: type


@lru_cache
def arguments_of(cls: type) -> Mapping[str, Argument]:
    """What ``cls`` takes after the spec, with all that its ``**kwargs`` pass on. It is slow to find."""
    declared = _declarations(cls)
    parser = ArgumentParser()
    names = parser.add_class_arguments(cls, fail_untyped=False, sub_configs=False, skip={"spec"})
    actions = {action.dest: action for action in parser._actions}
    found = {}
    for name in (name for name in names if "." not in name):
        hint, default, owner = declared.get(name, (Any, actions[name].default, cls))
        found[name] = Argument(_plain_part(hint), default, actions[name].help or "", owner)
    return found


def _declarations(cls: type) -> dict[str, tuple[Any, Any, type]]:
    declared = {}
    for owner in reversed(cls.__mro__):
        if inspect.isfunction(constructor := vars(owner).get("__init__")):
            hints: dict[str, Any] = {}
            with suppress(NameError):  # names that were imported only for type checkers
                hints = get_type_hints(constructor)
            for name, parameter in inspect.signature(constructor).parameters.items():
                declared[name] = hints.get(name, Any), parameter.default, owner
    return declared


def _plain_part(hint: Any) -> Any:
    """The type without its classes. Given those, or Any, jsonargparse would import what a value names."""
    origin, parts = get_origin(hint), get_args(hint)
    if hint is Any:
        return _UNTYPED
    if hint in (bool, int, float, str, NoneType, ...) or origin is Literal:
        return hint
    kept = [part for part in map(_plain_part, parts) if part is not None]
    if origin in (Union, UnionType):
        return reduce(operator.or_, kept) if kept not in ([], [NoneType]) else None
    if inspect.isclass(origin) and issubclass(origin, Collection) and parts and len(kept) == len(parts):
        return (dict if issubclass(origin, Mapping) else tuple if origin is tuple else list)[tuple(kept)]
    return None


def convert(key: str, value: Any, argument: Argument) -> Any:
    """``value`` in the argument's type. Text is read as YAML would read it, and 1e6 is a whole number."""
    value = plain(value, key)
    candidates = _readings(key, value, argument) if isinstance(value, str) else [value]
    candidates += [int(each) for each in candidates if isinstance(each, float) and each.is_integer()]
    parser = ArgumentParser(exit_on_error=False, parser_mode="json")
    parser.add_argument("--value", type=argument.kind)
    for candidate in candidates:
        if candidate is None:
            if NoneType in get_args(argument.kind):
                return None
        else:
            with suppress(ArgumentError, RecursionError):
                return parser.parse_object({"value": candidate}, defaults=False).value
    raise BadValueError(f"{key} must be {describe(argument.kind)}, not {value!r:.80}.")


def _readings(key: str, text: str, argument: Argument) -> list[Any]:
    """What the text may mean, the most literal first."""
    kinds = get_args(argument.kind) if get_origin(argument.kind) in (Union, UnionType) else (argument.kind,)
    if not text.strip():
        if key in _OFF_IF_BLANK:
            return [None]
        if str not in kinds or key in ("optim", "device"):
            raise BadValueError(
                f"{key} has no value. Give it {describe(argument.kind)}, or leave it out for its default."
            )
    # With a point, a setting that takes fractions means the fraction, unless it counts steps.
    is_count = key.endswith("steps") or (int in kinds and float not in kinds)
    if has_two_readings(text) and (is_count or ("," in text and str not in kinds)):
        raise BadValueError(f"{key} is {text}, which can be read in two ways. {both_readings(text)}")
    is_clock = ":" in text and text[:1].isdigit() and str not in kinds  # jsonargparse reads 1:30 as 90.
    readings: list[Any] = [] if is_clock else [text]
    with suppress(ValueError):
        if text.strip() and not isinstance(parsed := parse_value(text), str):  # "runs/a #2" keeps its end
            readings.insert(0, parsed)
    if (number := number_in(text)) is not None:
        readings.append(number)
    return [*readings, None] if text.lower() == "none" else readings


def describe(kind: Any) -> str:
    if get_origin(kind) in (Union, UnionType):
        return " or ".join(map(describe, get_args(kind)))
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}
    return words.get(kind) or f"a {get_origin(kind).__name__}"


def format_help(groups: Mapping[str, Mapping[str, Argument]]) -> str:
    """A flag for each setting, under each group's title."""
    parser = ArgumentParser(usage=SUPPRESS, add_help=False)
    for title, arguments in groups.items():
        group = parser.add_argument_group(title)
        for key, argument in arguments.items():
            default = SUPPRESS if argument.default is NO_DEFAULT else argument.default
            metavar = key.rpartition(".")[2].upper()
            group.add_argument(
                f"--{key}", type=argument.kind, default=default, help=argument.help, metavar=metavar
            )
    return parser.format_help()
