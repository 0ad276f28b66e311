"""Refusals of arguments that are out of range."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf, *, above_low: bool = False
) -> None:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (low < number <= high or (number == low and not above_low)):
        lower = f"above {low:g}" if above_low else f"at least {low:g}"
        upper = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a number {lower}{upper}, not {value!r}.")


def check_count(name: str, value: object, low: int = 0) -> None:
    if not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
