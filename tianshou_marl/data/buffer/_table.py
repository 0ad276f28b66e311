"""Rows of named arrays, stored compactly."""

import math
from collections.abc import Mapping

import numpy as np

from tianshou_marl._machine import check_rows_fit
from tianshou_marl.data._columns import Columns, Key
from tianshou_marl.errors import BadTypeError, BadValueError
from tianshou_marl.net.kernels import take_rows

# Often the same numbers: a state that is the agents' views joined, and a mask that no holding narrows.
_USUAL_TWINS = {"global_state": "obs", "available": "mask"}


def _same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and a.size == b.size and a.tobytes() == b.tobytes()


def _twin_of(key: Key, values: Columns) -> Key | None:
    if not key or key[0] not in _USUAL_TWINS:
        return None
    twin = (_USUAL_TWINS[key[0]], *key[1:])
    return twin if twin in values and _same_bytes(values[key], values[twin]) else None


def distinct_bytes(values: Columns) -> int:
    """The size of ``values`` without the arrays that a table would share."""
    return sum(value.nbytes for key, value in values.items() if _twin_of(key, values) is None)


def equal_rows(a: Columns, b: Columns, count: int) -> np.ndarray:
    equal = np.ones(count, bool)
    for key, value in a.items():
        if not _same_bytes(value, b[key]):
            equal &= (value == b[key]).reshape(count, -1).all(1)
    return equal


def nan_rows(values: Columns, rows: np.ndarray) -> list[int]:
    found: list[int] = []
    for value in values.values():
        if value.dtype.kind == "f" and value.size and math.isnan(value.max()):
            found += rows[np.isnan(value).reshape(len(rows), -1).any(1)].tolist()
    return found


class Table:
    """Columns of ``size`` rows, each allocated when it is first written.

    A column that has so far repeated its twin is a view of the twin, and gets its own memory at the first
    row that differs. ``narrow`` gives smaller types to store integers in; reading restores the original.
    """

    def __init__(self, size: int, narrow: Mapping[Key, np.dtype] | None = None) -> None:
        self.size = size
        self.narrow = narrow or {}
        self.dtypes: dict[Key, np.dtype] = {}
        self.shapes: dict[Key, tuple[int, ...]] = {}
        self.twins: dict[Key, Key] = {}
        self.owned: Columns = {}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.owned.values())

    def column(self, key: Key) -> np.ndarray:
        if key in self.twins:
            return self.owned[self.twins[key]].reshape(self.size, *self.shapes[key])
        return self.owned[key]

    def check(self, name: str, values: Columns) -> None:
        """Raise for values that ``write`` could not store."""
        for key, value in values.items():
            if value.dtype.kind not in "biuf":
                raise BadTypeError(
                    f"{'.'.join((name, *key))} is not an array of numbers, and TeamReplayBuffer stores "
                    "nothing else. Remove it, or use Tianshou's VectorReplayBuffer."
                )
            if value.shape[1:] != self.shapes.get(key, value.shape[1:]):
                raise BadValueError(
                    f"{'.'.join((name, *key))} has shape {value.shape[1:]}, but this buffer holds "
                    f"{self.shapes[key]}. Give each task a buffer of its own."
                )

    def write(self, rows: np.ndarray, values: Columns) -> bool:
        """Fill ``rows``, with zeros where a column is not given. Return whether any column is new."""
        is_first, changed = not self.shapes, False
        for key, twin in list(self.twins.items()):
            if _twin_of(key, values) is None:
                check_rows_fit(self.size, (self.nbytes + self.owned[twin].nbytes) // self.size)
                self.owned[key] = self.column(key).copy()
                del self.twins[key]
                changed = True
        for key, value in values.items():
            if key not in self.shapes:
                self._allocate(key, value, _twin_of(key, values) if is_first else None)
                changed = True
        for key, column in self.owned.items():
            column[rows] = values.get(key, 0)
        return changed

    def read(self, rows: np.ndarray) -> Columns:
        return {
            key: take_rows(self.column(key), rows).astype(dtype, copy=False)
            for key, dtype in self.dtypes.items()
        }

    def grow(self, size: int) -> None:
        for key, column in self.owned.items():
            self.owned[key] = np.zeros((size, *column.shape[1:]), column.dtype)
            self.owned[key][: self.size] = column
        self.size = size

    def _allocate(self, key: Key, value: np.ndarray, twin: Key | None) -> None:
        if twin is None:
            dtype = self.narrow.get(key, value.dtype) if value.dtype.kind == "i" else value.dtype
            self.owned[key] = np.zeros((self.size, *value.shape[1:]), dtype)
        else:
            self.twins[key] = twin
        self.dtypes[key], self.shapes[key] = value.dtype, value.shape[1:]
