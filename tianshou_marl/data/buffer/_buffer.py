"""A replay buffer for teams that stands in for ``VectorReplayBuffer``."""

import math
import os
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from tianshou.data import Batch, ReplayBuffer, VectorReplayBuffer

from tianshou_marl._compat import as_batch, keeps_obs_next
from tianshou_marl._machine import check_rows_fit
from tianshou_marl._storage import Format
from tianshou_marl.data._columns import Columns, flatten
from tianshou_marl.data.buffer._storage import Storage
from tianshou_marl.data.buffer._table import distinct_bytes
from tianshou_marl.errors import BadValueError
from tianshou_marl.net import to_array
from tianshou_marl.spec import map_leaves

_KIND = "tianshou_marl.TeamReplayBuffer"
_FORMAT = Format("a saved TeamReplayBuffer", {"format": _KIND}, version_key="version", entry=_KIND)
_FIELDS = ("obs", "act", "rew", "terminated", "truncated", "obs_next", "info")
_MEMORIES = ("hidden_state", "memory_before")


class TeamReplayBuffer(VectorReplayBuffer):
    """A ``VectorReplayBuffer`` of team observations that stores each of them once.

    It gives the same rows as the stock buffer, but for the policy's memory: ``policy.hidden_state`` is
    dropped, and ``policy.memory_before`` is zero except in each sub-buffer's first row after a reset.
    Read rows with ``buffer[rows]`` or `get`, since an attribute such as ``buffer.obs.step`` shows an array
    as it is stored. If the full buffer would not fit in memory, the first step raises ``MemoryError``.

    It stores only team observations and numbers, and returns tensors as numpy arrays. It has no priorities,
    ``stack_num``, ``set_batch``, ``dropnull`` or HDF5 files. An on-policy rollout must fit in it, because
    once a sub-buffer wraps around, its oldest row has no memory to start from.

    Args:
        total_size: how many steps to hold, rounded up to a multiple of ``buffer_num``.
        buffer_num: the number of sub-buffers, at least one for each environment.
        seed: the seed for sampling. By default it follows from the state of numpy's global generator.
        global_state: False does not store the global state, which suits a policy that never reads it.
    """

    _keeps_state = True

    def __init__(
        self, total_size: int, buffer_num: int, *, seed: int | None = None, global_state: bool = True
    ) -> None:
        # The stock constructor is not called: it compiles code and spends 16 bytes a row on index arrays.
        if total_size < 1 or buffer_num < 1:
            raise BadValueError(
                f"total_size and buffer_num must be positive, not {total_size} and {buffer_num}."
            )
        self.buffer_num = int(buffer_num)
        self._ring_size = math.ceil(total_size / buffer_num)
        self.maxsize = self._ring_size * self.buffer_num
        self.stack_num, self._save_obs_next = 1, True
        self._extend_offset = np.arange(self.buffer_num + 1) * self._ring_size
        self._offset = self._extend_offset[:-1].copy()
        # Reading the global state, unlike drawing from it, leaves exploration as it is with a stock buffer.
        words, position = np.random.get_state()[1:3]  # type: ignore[index]
        self._generator = np.random.default_rng([*words, position] if seed is None else seed)
        self._keeps_state = global_state
        self._storage: Storage | None = None
        self._meta = Batch()
        self.reset()

    def reset(self, keep_statistics: bool = False) -> None:
        """Forget every step. ``keep_statistics`` keeps the returns and lengths of unfinished episodes."""
        if self._storage is not None:
            self._storage.clear(self._rows_by_age())
        self._lengths = np.zeros(self.buffer_num, int)
        self.last_index = self._offset.copy()
        self._episode_start = self._offset.copy()
        if not keep_statistics:
            self._episode_return = np.zeros(self.buffer_num)
            self._episode_length = np.zeros(self.buffer_num, int)

    @property
    def nbytes(self) -> int:
        """The size of the allocated arrays."""
        return self._storage.nbytes if self._storage else 0

    def add(self, batch: Batch, buffer_ids: Any = None) -> tuple[np.ndarray, ...]:
        """Add a step to each sub-buffer. Return its row, and its episode's return, length and first row."""
        rings = np.arange(self.buffer_num) if buffer_ids is None else np.asarray(buffer_ids)
        if len(set(rings.tolist())) < len(rings):
            raise BadValueError(
                f"buffer_ids names a sub-buffer twice: {rings}. Add one step to each at a time."
            )
        steps = {name: flatten(batch.get(name)) for name in _FIELDS}
        extras = batch.get("policy", {})
        steps["policy"] = flatten({name: value for name, value in extras.items() if name not in _MEMORIES})
        rows = self._write(rings, 1, steps, extras.get("memory_before"))[0]

        done, starts = self.done[rows], self._episode_start[rings]
        returns = self._episode_return[rings] + self.rew[rows]
        lengths = self._episode_length[rings] + 1
        self._episode_return[rings], self._episode_length[rings] = np.where(done, 0, returns), lengths * ~done
        self._episode_start[rings] = np.where(done, self._shift(rows, 1), starts)
        return rows, np.where(done, returns, 0), lengths * done, starts

    def _extend(self, rings: np.ndarray, steps_TR: Mapping[str, Any], memory_before: Any) -> np.ndarray:
        """``add`` for T steps at once, where the caller counts episodes. ``memory_before`` is the first's."""
        count = len(steps_TR["rew"])
        steps = {
            name: {key: x.reshape(count * len(rings), *x.shape[2:]) for key, x in flatten(tree).items()}
            for name, tree in steps_TR.items()
        }
        rows_TR = self._write(rings, count, steps, memory_before)
        self._episode_return[rings] = self._episode_length[rings] = 0
        self._episode_start[rings] = self._shift(rows_TR[-1], 1)
        return rows_TR

    def _write(self, rings: np.ndarray, count: int, steps: dict[str, Columns], memory: Any) -> np.ndarray:
        _check_steps(steps, count * len(rings))
        if not self._keeps_state:
            for name in ("obs", "obs_next"):
                steps[name] = {key: value for key, value in steps[name].items() if key[0] != "global_state"}
        steps["rew"] = {(): steps["rew"][()].astype(float, copy=False)}
        steps["done"] = {(): np.logical_or(steps["terminated"][()], steps["truncated"][()])}
        for flag in ("terminated", "truncated"):
            steps[flag] = {(): steps[flag][()].astype(bool, copy=False)}
        newest, lengths = self.last_index[rings], self._lengths[rings]
        empty = lengths == 0
        begins = memory is not None and empty.any()
        first = (
            flatten(map_leaves(lambda x: to_array(x)[empty], memory), ("memory_before",)) if begins else {}
        )
        storage = self._storage or Storage.that_fits(self.buffer_num, self._ring_size, steps)
        storage.check(steps, first)

        self._storage = storage
        rows_TR = self._shift(newest, np.arange(1, count + 1)[:, None] - empty)
        if storage.write(rows_TR, newest, steps):
            self._meta = as_batch(storage.arrays())
        if first:
            storage.memory.write(rings[empty], first)
        self.last_index[rings] = rows_TR[-1]
        self._lengths[rings] = np.minimum(lengths + count, self._ring_size)
        return rows_TR

    def _shift(self, rows: np.ndarray, by: np.ndarray | int) -> np.ndarray:
        position = rows % self._ring_size
        return rows - position + (position + by) % self._ring_size

    def _rows_by_age(self) -> np.ndarray:
        runs = zip(self.last_index, self._lengths, strict=True)
        return np.concatenate([self._shift(newest, np.arange(1 - length, 1)) for newest, length in runs])

    def sample_indices(self, batch_size: int | None) -> np.ndarray:
        """Draw rows uniformly, with replacement. 0 or None gives every row, each sub-buffer's in order."""
        if not batch_size:
            return self._rows_by_age()
        if batch_size < 0:
            return np.array([], int)
        ends = self._lengths.cumsum()
        if not ends[-1]:
            raise BadValueError("The buffer is empty. Collect some steps before sampling from it.")
        picks = self._generator.integers(ends[-1], size=batch_size)
        if self.buffer_num == 1 or ends[-1] == self.maxsize:
            return picks
        return picks + (self._offset - ends + self._lengths).take(ends.searchsorted(picks, "right"))

    def get(self, index: Any, key: str, default_value: Any = None, stack_num: int | None = None) -> Any:
        """A copy of the field ``key`` at the rows ``index``."""
        if stack_num not in (None, 1):
            raise BadValueError("TeamReplayBuffer does not stack frames. Use a recurrent policy instead.")
        if self._storage is None or (key != "obs_next" and key not in self._meta):
            if default_value is None:
                raise KeyError(key)
            return default_value
        rows = np.arange(*index.indices(self.maxsize)) if isinstance(index, slice) else np.asarray(index)
        if rows.ndim == 0:
            return _parsed(map_leaves(lambda x: x[0], self._storage.read(key, rows[None])))
        return self._storage.read(
            key, rows.nonzero()[0] if rows.dtype == bool else rows.astype(int, copy=False)
        )

    def __getitem__(self, index: Any) -> Batch:
        if isinstance(index, slice):
            index = self._rows_by_age() if index == slice(None) else np.arange(*index.indices(len(self)))
        names = (*self._meta.keys(), "obs_next") if self._storage else ()
        return as_batch({name: self.get(index, name) for name in names})

    @property
    def obs_next(self) -> Batch:
        """A copy of the whole field, which is not stored as such. ``get`` reads some rows of it."""
        return self.get(slice(None), "obs_next", Batch())

    def unfinished_index(self) -> np.ndarray:
        newest = self.last_index[self._lengths > 0]
        return newest[~self.done[newest]] if len(newest) else newest

    def hasnull(self) -> bool:
        """Whether any stored step holds a NaN, known from when it was added."""
        return bool(self._storage and self._storage.null_rows)

    def set_array_at_key(self, seq: Any, key: str, index: Any = None, default_value: Any = None) -> None:
        """Write a field of your own, as Tianshou's episode hooks do. Its other rows are zero."""
        if self._storage is None or key in ("obs", "obs_next", "info", "policy") or default_value:
            self._unsupported()
        rows = np.arange(self.maxsize)[slice(None) if index is None else index]
        self._storage.table(key).write(rows, flatten(seq))
        self._meta = as_batch(self._storage.arrays())

    def _unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "TeamReplayBuffer is filled by add() and stored by save(). To replace its arrays or write HDF5, "
            "use Tianshou's VectorReplayBuffer."
        )

    set_batch = dropnull = save_hdf5 = _unsupported

    def state_dict(self) -> dict[str, Any]:
        """A copy of the stored steps and the generator, which ``torch.load(weights_only=True)`` can read."""
        counters = {name.lstrip("_"): getattr(self, name).tolist() for name in _COUNTERS}
        rows = self._storage.state(self._rows_by_age()) if self._storage and len(self) else {"tensors": {}}
        sizes = {"total_size": self.maxsize, "buffer_num": self.buffer_num}
        generator = self._generator.bit_generator.state
        return _FORMAT.stamp({**sizes, **counters, "generator": generator, **rows})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a ``state_dict()`` of a buffer with the same sizes. A refusal changes nothing."""
        state = _FORMAT.upgrade(state, "This state")
        _check_sizes(state, "This state")
        sizes = state.get("total_size"), state.get("buffer_num")
        if sizes != (self.maxsize, self.buffer_num):
            raise BadValueError(
                f"This state is of a TeamReplayBuffer{sizes}, not {self.maxsize, self.buffer_num}. "
                "Load it into a buffer of those sizes."
            )
        loaded = TeamReplayBuffer(self.maxsize, self.buffer_num, seed=0, global_state=self._keeps_state)
        try:
            loaded._generator.bit_generator.state = state["generator"]
            for name in _COUNTERS:
                getattr(loaded, name)[:] = state[name.lstrip("_")]
            if len(loaded):
                loaded._storage = Storage.from_state(
                    self.buffer_num, self._ring_size, loaded._rows_by_age(), state
                )
                loaded._keeps_state = "global_state" in loaded._storage.arrays()["obs"]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise BadValueError(f"This saved TeamReplayBuffer is damaged: {error!r}") from error
        self.__setstate__(loaded.__getstate__())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write ``state_dict()`` to a safetensors file, replacing it only once the new one is complete."""
        _FORMAT.save(self.state_dict(), path, stream=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TeamReplayBuffer":
        """A new buffer from a file that ``save`` wrote. Nothing in the file is executed."""
        state = _FORMAT.load(path)
        _check_sizes(state, path)
        buffer = cls(state["total_size"], state["buffer_num"])
        buffer.load_state_dict(state)
        return buffer

    def __getstate__(self) -> dict[str, Any]:
        # _meta holds views, which copying would part from the arrays that they show.
        return {name: value for name, value in self.__dict__.items() if name != "_meta"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._meta = as_batch(self._storage.arrays() if self._storage else {})


_COUNTERS = ("_lengths", "last_index", "_episode_start", "_episode_return", "_episode_length")


def _parsed(tree: Any) -> Any:
    return as_batch(tree) if isinstance(tree, dict) else tree


def _check_sizes(state: Mapping[str, Any], source: object) -> None:
    size, rings, lengths = (state.get(key, ()) for key in ("total_size", "buffer_num", "lengths"))
    is_whole = isinstance(lengths, list) and all(isinstance(each, int) for each in (size, rings, *lengths))
    if not (is_whole and len(lengths) == rings and all(0 <= length * rings <= size for length in lengths)):
        raise _FORMAT.refusal(source, "its sizes do not agree")


def _check_steps(steps: Mapping[str, Columns], count: int) -> None:
    if ("step",) not in steps["obs"] or ("step",) not in steps["obs_next"]:
        raise BadValueError(
            "TeamReplayBuffer stores team observations, and this obs or obs_next has no 'step'. "
            "Wrap the environment in tianshou_marl.env.TeamEnv."
        )
    for name in ("act", "rew", "terminated", "truncated"):
        value = steps[name].get(())
        if value is None or value.shape[:1] != (count,) or (name != "act" and value.ndim > 1):
            raise BadValueError(f"A batch for {count} sub-buffers needs one {name} for each of them.")
    if (steps["obs"]["step",] == steps["obs_next"]["step",]).any():
        raise BadValueError(
            "obs and obs_next have the same step: the vector environment overwrote an observation before it "
            "was stored, as Tianshou 1.2's ShmemVectorEnv does. Use TeamVectorEnv, SubprocVectorEnv or "
            "TeamCollector."
        )


def check_buffer_fits(buffer: ReplayBuffer, observation: Mapping[str, Any]) -> None:
    """Raise a ``MemoryError`` if ``buffer``, once full of such team observations, would exceed the memory.

    ``buffer`` is any Tianshou buffer, and ``observation`` is one environment's, without a batch axis.
    """
    values = flatten(observation)
    if isinstance(buffer, TeamReplayBuffer):
        check_rows_fit(buffer.maxsize, distinct_bytes(values))
    else:
        size = sum(value.nbytes for value in values.values()) * (1 + keeps_obs_next(buffer))
        check_rows_fit(buffer.maxsize, size, " TeamReplayBuffer stores each observation only once.")
