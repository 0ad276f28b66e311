"""Refusals: errors that name the cause of a bad input and its remedy, and so need no traceback.

Catch `RefusalError` for all of them. Each is also the built-in error that Python would raise in its place.
"""

import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real

__all__ = ["RefusalError"]


class RefusalError(Exception):
    """The base of every error in which the library explains itself."""


class BadValueError(RefusalError, ValueError): ...


class BadTypeError(RefusalError, TypeError): ...


class BadStateError(RefusalError, RuntimeError): ...


class MissingFileError(RefusalError, FileNotFoundError): ...


class ExistingFileError(RefusalError, FileExistsError): ...


class FolderError(RefusalError, IsADirectoryError): ...


class WriteError(RefusalError, OSError): ...


class UnreachableError(RefusalError, ConnectionError): ...


class MissingPackageError(RefusalError, ImportError): ...


class TooLargeError(RefusalError, MemoryError): ...


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, above_low: bool = False
) -> None:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (low < number <= high or (number == low and not above_low)):
        lower = f"above {low:g}" if above_low else f"at least {low:g}"
        upper = f" and at most {high:g}" if high < math.inf else ""
        raise BadValueError(f"{name} must be a number {lower}{upper}, not {value!r}.")


def check_count(name: str, value: object, low: int = 0) -> None:
    if not isinstance(value, Integral) or int(value) < low:
        raise BadValueError(f"{name} must be a whole number of at least {low}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise BadValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing. A name in the wrong section is near too."""
    names = list(choices)
    by_ending = {name.rpartition(".")[2]: name for name in reversed(names)}
    ending = word[:100].rpartition(".")[2].lower()
    nearest = [by_ending[ending]] if ending in by_ending else get_close_matches(word[:100], names, 1, 0.8)
    nearest = nearest or [by_ending[match] for match in get_close_matches(ending, by_ending, 1)]
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
