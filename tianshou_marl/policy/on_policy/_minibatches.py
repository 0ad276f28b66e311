"""Cutting a rollout into minibatches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tianshou.data import Batch
from torch import Tensor

from tianshou_marl._compat import as_batch
from tianshou_marl.net import Packing, constant
from tianshou_marl.spec import map_leaves


def minibatches(
    batch: Batch, size: int | None, count: int, recurrent: bool, rng: np.random.Generator
) -> Iterator[Batch]:
    """Shuffle sequences, or steps without memory, into parts of about ``size``, or into ``count``."""
    units = np.arange(len(batch.packing.lengths)) if recurrent else np.flatnonzero(batch.trained)
    parts = len(units) // size if size else min(count, len(units))
    if parts <= 1:
        yield batch
        return
    for picked in np.array_split(rng.permutation(units), parts):
        if recurrent:
            packing = Packing(batch.packing.lengths[picked])
            yield _select(batch, batch.packing.rows[picked[packing.sequence], packing.time], picked, packing)
        else:
            yield _select(batch, picked, picked, None)


def _rows_of(leaf: Any, rows: np.ndarray) -> Any:
    return leaf.index_select(0, constant(rows, leaf.device)) if isinstance(leaf, Tensor) else leaf[rows]


def _select(batch: Batch, rows: np.ndarray, sequences: np.ndarray, packing: Packing | None) -> Batch:
    """Whatever has an entry for each row is cut down to ``rows``, a subclass's own keys included."""

    def take(leaf: Any) -> Any:
        return _rows_of(leaf, rows) if getattr(leaf, "shape", ())[:1] == (len(batch.packing),) else leaf

    part = {key: map_leaves(take, value) for key, value in batch.items() if key not in ("memory", "others")}
    part.update(packing=packing, memory=map_leaves(lambda leaf: _rows_of(leaf, sequences), batch.memory))
    part["others"] = {key: _select(other, rows, sequences, packing) for key, other in batch.others.items()}
    return as_batch(part)
