"""From the agents' own observations to the fixed, zero-padded slots that a network reads."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tianshou_marl.errors import BadValueError
from tianshou_marl.spec._team import Field, Space

Arrays = np.ndarray | dict[str, np.ndarray]
Path = tuple[str | int, ...]


class BadView(BadValueError):
    """An observation that does not fit its space. The caller knows whose it is, and at which step."""

    slot = 0


class _Leaf(NamedTuple):
    path: Path
    space: Space
    field: str
    offset: int


def leaves_of(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Every array of a nested space, with the keys that lead to it."""
    if space.kind in ("dict", "tuple"):
        for key, part in zip(space.keys, space.parts, strict=True):
            yield from leaves_of(part, (*path, key))
    else:
        yield path, space


def shaped_like(space: Space, take: Callable[[Space], Any]) -> Any:
    """A value that is nested as the space is, with what ``take`` gives for each of its leaves in turn."""
    if space.kind == "dict":
        return {key: shaped_like(part, take) for key, part in zip(space.keys, space.parts, strict=True)}
    return tuple(shaped_like(part, take) for part in space.parts) if space.kind == "tuple" else take(space)


def path_text(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def unpacked(view: Any, has_dict_space: bool) -> Any:
    """PettingZoo's tutorial puts a mask beside the observation without declaring a Dict space."""
    if not has_dict_space and isinstance(view, Mapping) and "observation" in view:
        return view["observation"]
    return view


class ViewCodec:
    """Lays several spaces over one set of fields, each as large as its largest user needs."""

    def __init__(self, spaces: Sequence[Space], noun: str = "observation") -> None:
        self._spaces, self._noun = tuple(spaces), noun
        self.fields, self._leaves = lay_out(self._spaces)
        first = self._leaves[0]
        is_one_box = len(first) == 1 and first[0].space.kind == "box" and len(first[0].path) <= 1
        self._shared_leaf = first[0] if is_one_box and all(own == first for own in self._leaves) else None

    def encode(self, views: Sequence[Any]) -> Arrays:
        """Fresh ``[N, ...]`` arrays for one view per space. The slot of a ``None`` stays zero."""
        if (stacked := self._equal_vectors(views)) is not None:
            return stacked
        out = {field.name: np.zeros((len(views), *field.shape), field.dtype) for field in self.fields}
        for slot, view in enumerate(views):
            if view is not None:
                self._write(slot, view, {name: array[slot] for name, array in out.items()})
        return out if len(out) > 1 else out[self.fields[0].name]

    def encode_worlds(self, views: Sequence[Any], count: int) -> Arrays:
        """Fresh ``[count, N, ...]`` arrays, for views of boxes that have a row for each of many worlds."""
        out = {field.name: np.zeros((count, len(views), *field.shape), field.dtype) for field in self.fields}
        for slot, view in enumerate(views):
            self._write(slot, view, {name: array[:, slot] for name, array in out.items()}, (count,))
        return out if len(out) > 1 else out[self.fields[0].name]

    def encode_one(self, slot: int, view: Any, worlds: tuple[int, ...] = ()) -> Arrays:
        """One slot's arrays, without the agent axis. ``worlds`` is the shape of any leading axes."""
        if not worlds and view is not None and (stacked := self._equal_vectors((view,))) is not None:
            return stacked[0]
        out = {field.name: np.zeros(worlds + field.shape, field.dtype) for field in self.fields}
        self._write(slot, view, out, worlds)
        return out if len(out) > 1 else out[self.fields[0].name]

    def _equal_vectors(self, views: Sequence[Any]) -> np.ndarray | None:
        """These take one call. Whatever is amiss, the general path finds it and names it."""
        if self._shared_leaf is None:
            return None
        path, shape = self._shared_leaf.path, self.fields[0].shape
        try:
            rows = [np.zeros(shape) if v is None else v[path[0]] if path else v for v in views]
            stacked = np.array(rows, np.float32)
        except (LookupError, TypeError, ValueError):
            return None
        fits = stacked.shape[1:] == shape == self._shared_leaf.space.shape
        return stacked if fits and _all_finite(stacked) else None

    def _write(self, slot: int, view: Any, out: dict[str, np.ndarray], worlds: tuple[int, ...] = ()) -> None:
        view = unpacked(view, self._spaces[slot].kind == "dict")
        try:
            for leaf in self._leaves[slot]:
                self._write_leaf(leaf, view, out[leaf.field], worlds)
        except BadView as error:
            error.slot = slot
            raise

    def _write_leaf(self, leaf: _Leaf, view: Any, out: np.ndarray, worlds: tuple[int, ...]) -> None:
        space = leaf.space
        is_sequence = space.kind == "entities" and space.mask_key is None
        shape = (self._length(view, leaf), space.shape[1]) if is_sequence else space.shape
        if 0 in shape:
            return
        value = self._array(view, leaf.path, worlds + shape)
        if space.kind == "discrete":
            offset = leaf.offset
            for item, count, start in zip(value.ravel().tolist(), space.counts, space.starts, strict=True):
                if not start <= item < start + count or item != int(item):
                    allowed = f"only whole numbers from {start} to {start + count - 1}"
                    raise self._bad(leaf.path, f"holds {item}, but its space has {allowed}")
                out[offset + int(item) - start] = 1
                offset += count
            return
        if is_sequence:
            out[: len(value), -1] = 1
        elif space.mask_key is not None:
            present = self._array(view, (*leaf.path[:-1], space.mask_key), worlds + space.shape[:1]) != 0
            out[..., : space.shape[0], -1] = present
            value = np.where(present[..., None], value, 0)
        elif space.kind == "image":
            if out.dtype == np.uint8 and value.dtype != np.uint8 and not _are_bytes(value):
                raise self._bad(leaf.path, f"holds {value.dtype} values that do not fit its space's uint8")
            value = _as_image(value, space, worlds)
        if out.ndim == len(worlds) + 1:
            value = value.reshape(*worlds, -1)
            target = out[..., leaf.offset : leaf.offset + value.shape[-1]]
        else:
            target = out[tuple(map(slice, value.shape))]
        target[...] = value
        if value.dtype.kind == "f" and not _all_finite(target):
            index = tuple(np.argwhere(~np.isfinite(target))[0].tolist())
            raise self._bad(
                leaf.path,
                f"holds {target[index]} at index {list(index)}",
                "One such value would ruin the networks: look for a division by zero or an overflow, and "
                "stand in for a missing value with a finite one",
            )

    def _length(self, view: Any, leaf: _Leaf) -> int:
        """How many units a ``Sequence`` holds."""
        units, most = self._entry(view, leaf.path), leaf.space.shape[0]
        if not (isinstance(units, tuple | list) or np.ndim(units)):
            raise self._bad(leaf.path, f"is not a sequence of units: {units!r:.80}")
        if len(units) > most:
            raise self._bad(
                leaf.path, f"has {len(units)} units, over its count of {most}", "Raise that count"
            )
        return len(units)

    def _entry(self, view: Any, path: Path) -> Any:
        for depth, key in enumerate(path):
            try:
                view = view[key]
            except (LookupError, TypeError):
                raise self._bad(path[:depth], f"has no entry {key!r}, which its space declares") from None
        return view

    def _array(self, view: Any, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        view = self._entry(view, path)
        try:
            value = np.asarray(view)
        except (TypeError, ValueError):
            value = np.asarray(None)
        if value.dtype.kind not in "biuf":
            raise self._bad(path, f"is not an array of numbers: {view!r:.80}")
        if value.shape != shape:
            if value.squeeze().shape != tuple(size for size in shape if size != 1):
                raise self._bad(path, f"has shape {value.shape}, but its space has shape {shape}")
            value = value.reshape(shape)
        return value

    def _bad(self, path: Path, problem: str, remedy: str = "Make the value and its space agree") -> BadView:
        return BadView(f"{path_text(self._noun, path)} {problem}. {remedy}.")


def _all_finite(array: np.ndarray) -> bool:
    return 0 not in np.isfinite(array).tobytes()


def _are_bytes(value: np.ndarray) -> bool:
    return bool(((value >= 0) & (value <= 255) & (value == np.floor(value))).all())


def _as_image(value: np.ndarray, space: Space, worlds: tuple[int, ...]) -> np.ndarray:
    """Three axes: a grey image gains a channel, and a stack of frames is folded into the channels."""
    if len(space.shape) == 4 and not space.channels_first:
        value = np.moveaxis(value, -4, -2)
    return value.reshape(worlds + _image_shape(space))


def _image_shape(space: Space) -> tuple[int, ...]:
    shape = space.shape
    if len(shape) == 2:
        return (1, *shape) if space.channels_first else (*shape, 1)
    if len(shape) == 4:
        return (
            (shape[0] * shape[1], *shape[2:]) if space.channels_first else (*shape[1:3], shape[0] * shape[3])
        )
    return shape


def lay_out(spaces: Sequence[Space]) -> tuple[tuple[Field, ...], list[list[_Leaf]]]:
    structured: dict[tuple[Any, ...], Field] = {}
    placed: list[list[_Leaf]] = []
    width = 0
    for space in spaces:
        leaves, offset = [], 0
        for path, part in leaves_of(space):
            if 0 in part.shape:
                continue
            if part.kind in ("image", "entities"):
                leaves.append(_Leaf(path, part, _make_room(structured, path, part), 0))
            else:
                leaves.append(_Leaf(path, part, "vector", offset))
                offset += sum(part.counts) if part.kind == "discrete" else math.prod(part.shape)
        placed.append(leaves)
        width = max(width, offset)
    if structured and not width:
        return tuple(structured.values()), placed
    vectors = [[leaf.space for leaf in leaves if leaf.field == "vector"] for leaves in placed]
    shape: tuple[int, ...] = (max(width, 1),)
    if all(len(parts) == 1 and parts[0].kind == "box" and len(parts[0].shape) == 2 for parts in vectors):
        # A lone table keeps its rows, so that it can be attended over.
        shape = tuple(map(max, zip(*(parts[0].shape for parts in vectors), strict=True)))
    return (Field("vector", "vector", shape), *structured.values()), placed


def _make_room(fields: dict[tuple[Any, ...], Field], path: Path, space: Space) -> str:
    """Add or widen the field of an image or entity set, and give its name."""
    if space.kind == "image":
        wanted = Field("image", "image", _image_shape(space), space.dtype, space.channels_first)
    else:
        wanted = Field("entities", "entities", (space.shape[0], space.shape[1] + 1))
    key = (path, wanted.kind, wanted.dtype, wanted.channels_first)
    if key not in fields:
        # The prefix keeps a key such as "items" from hiding a method of a Batch or a ModuleDict.
        words = [re.sub(r"\W", "_", str(word)) for word in path if word not in (wanted.kind, "observation")]
        name = "_".join([wanted.kind, *words])
        while any(field.name == name for field in fields.values()):
            name += "_"
        fields[key] = replace(wanted, name=name)
    fields[key] = replace(fields[key], shape=tuple(map(max, fields[key].shape, wanted.shape)))
    return fields[key].name
