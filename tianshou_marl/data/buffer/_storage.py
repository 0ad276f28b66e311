"""The rows of a ``TeamReplayBuffer``: what is kept of each step, and where."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tianshou_marl._compat import nest
from tianshou_marl._machine import check_rows_fit
from tianshou_marl.data._columns import Columns, Key
from tianshou_marl.data.buffer._observations import Observations
from tianshou_marl.data.buffer._table import Table, distinct_bytes, nan_rows
from tianshou_marl.errors import BadValueError


class Storage:
    """``rings`` circular runs of ``ring_size`` rows. ``obs`` is any observation that it will hold."""

    def __init__(self, rings: int, ring_size: int, obs: Columns) -> None:
        self.ring_size, self.size = ring_size, rings * ring_size
        narrow: dict[Key, np.dtype] = {("step",): np.dtype(np.int32)}
        if ("mask",) in obs:
            narrow["last_action",] = np.min_scalar_type(-obs["mask",].shape[-1])
        self.observations = Observations(self.size, ring_size, narrow)
        self.tables = {name: Table(self.size) for name in ("act", "rew", "terminated", "truncated", "done")}
        self.tables["info"] = Table(self.size, {("env_id",): np.min_scalar_type(-max(rings, 2**15))})
        self.tables["policy"] = Table(self.size)
        # The policy's memory before the first row of each ring, until that row is overwritten.
        self.memory = Table(rings)
        self.null_rows: set[int] = set()

    @classmethod
    def that_fits(cls, rings: int, ring_size: int, steps: Mapping[str, Columns]) -> "Storage":
        count = len(steps["rew"][()])
        size = sum(distinct_bytes(values) for name, values in steps.items() if name != "obs_next")
        check_rows_fit(rings * ring_size, size // max(count, 1))
        return cls(rings, ring_size, steps["obs"])

    @property
    def nbytes(self) -> int:
        return self.observations.nbytes + sum(table.nbytes for table in (*self.tables.values(), self.memory))

    def arrays(self) -> dict[str, Any]:
        """The stored arrays themselves, by field."""
        tables = {"obs": self.observations.main, **self.tables}
        return {
            name: nest({key: table.column(key) for key in table.shapes}) for name, table in tables.items()
        }

    def check(self, steps: Mapping[str, Columns], memory: Columns) -> None:
        held = self.observations.main.shapes or steps["obs"]
        for name, values in steps.items():
            if name in ("obs", "obs_next") and values.keys() != held.keys():
                raise BadValueError(
                    f"{name} has the entries {sorted(map('.'.join, values))}, but this buffer holds "
                    f"{sorted(map('.'.join, held))}. Give each task a buffer of its own."
                )
            self.tables.get(name, self.observations.main).check(name, values)
        self.memory.check("policy", memory)

    def write(self, rows_TR: np.ndarray, newest_R: np.ndarray, steps: Mapping[str, Columns]) -> bool:
        """Store T steps of R rings, flattened in that order. Return whether ``arrays`` has changed."""
        rows = rows_TR.ravel()
        changed = self.observations.write(rows_TR, newest_R, steps["obs"], steps["obs_next"])
        for name, table in self.tables.items():
            changed |= table.write(rows, steps.get(name, {}))
        if self.memory.shapes:
            self.memory.write(rows[rows % self.ring_size == 0] // self.ring_size, {})
        if self.null_rows:
            self.null_rows.difference_update(rows.tolist())
        for values in steps.values():
            self.null_rows.update(nan_rows(values, rows))
        return changed

    def read(self, name: str, rows: np.ndarray) -> Any:
        if name == "obs":
            return nest(self.observations.main.read(rows))
        if name == "obs_next":
            return nest(self.observations.read_next(rows))
        values = self.tables[name].read(rows)
        if name == "policy" and self.memory.shapes:
            first = (rows % self.ring_size == 0).nonzero()
            for key, memory in self.memory.read(rows[first] // self.ring_size).items():
                values[key] = np.zeros((*rows.shape, *memory.shape[1:]), memory.dtype)
                values[key][first] = memory
        return nest(values)

    def clear(self, rows: np.ndarray) -> None:
        self.observations.release(rows)
        self.null_rows.clear()

    def state(self, rows: np.ndarray) -> dict[str, Any]:
        """A copy of ``rows`` as plain data."""
        slots = self.observations.slots[rows]
        parts = {name: (table, rows) for name, table in self.tables.items()}
        parts["obs"] = self.observations.main, rows
        parts["obs_next"] = self.observations.side, slots[slots > 0]
        parts["memory"] = self.memory, np.arange(self.memory.size)
        apart = Table(len(rows))
        apart.write(np.arange(len(rows)), {(): slots > 0})
        parts["apart"] = apart, np.arange(len(rows))
        return _pack(parts)

    @classmethod
    def from_state(cls, rings: int, ring_size: int, rows: np.ndarray, state: Mapping[str, Any]) -> "Storage":
        steps = _unpack(state)
        apart, finals, memory = rows[steps.pop("apart")[()]], steps.pop("obs_next"), steps.pop("memory", {})
        storage = cls.that_fits(rings, ring_size, steps)
        storage.observations.set_aside(apart, finals)
        storage.null_rows.update(nan_rows(finals, apart))
        storage.memory.write(np.arange(rings), memory)
        for name, values in steps.items():
            table = storage.observations.main if name == "obs" else storage.table(name)
            table.check(name, values)
            table.write(rows, values)
            storage.null_rows.update(nan_rows(values, rows))
        return storage

    def table(self, name: str) -> Table:
        return self.tables.setdefault(name, Table(self.size))


def _pack(parts: Mapping[str, tuple[Table, np.ndarray]]) -> dict[str, Any]:
    """The given rows of each table: a description of every column, and a tensor for each that owns data."""
    columns, tensors = [], {}
    for part, (table, rows) in parts.items():
        for key, dtype in table.dtypes.items():
            tensor = json.dumps([part, *table.twins.get(key, key)])
            shape = list(table.shapes[key])
            columns.append(
                {"part": part, "key": [*key], "dtype": dtype.name, "shape": shape, "tensor": tensor}
            )
            if key in table.owned:
                tensors[tensor] = torch.from_numpy(table.owned[key].take(rows, axis=0))
    return {"columns": columns, "tensors": tensors}


def _unpack(state: Mapping[str, Any]) -> dict[str, Columns]:
    parts: dict[str, Columns] = {}
    for column in state["columns"]:
        value = state["tensors"][column["tensor"]].cpu().numpy()
        value = value.reshape(len(value), *column["shape"]).astype(column["dtype"], copy=False)
        parts.setdefault(column["part"], {})[tuple(column["key"])] = value
    return parts
