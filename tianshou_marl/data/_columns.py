"""Nested dicts of arrays: what a ``Batch`` holds, without the cost of parsing every value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tianshou.data import Batch

from tianshou_marl._trees import map_leaves

__all__ = ["Columns", "Key", "Tree", "as_batch", "flatten", "nest", "stack", "to_array"]

Tree = dict[str, Any]
Key = tuple[str, ...]
Columns = dict[Key, np.ndarray]


def to_array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def flatten(tree: Any, prefix: Key = ()) -> Columns:
    """Each array under its path of names. A bare array has the empty path."""
    if not isinstance(tree, (dict, Batch)):
        return {} if tree is None else {prefix: to_array(tree)}
    columns: Columns = {}
    for name, value in tree.items():
        if type(value) is np.ndarray:
            columns[(*prefix, name)] = value
        else:
            columns.update(flatten(value, (*prefix, name)))
    return columns


def nest(columns: Mapping[Key, Any]) -> Any:
    """The inverse of ``flatten``, as a ``Batch``."""
    if () in columns:
        return columns[()]
    root = Batch()
    for key, value in columns.items():
        branch = root.__dict__
        for name in key[:-1]:
            if name not in branch:
                branch[name] = Batch()
            branch = branch[name].__dict__
        branch[key[-1]] = value
    return root


def as_batch(tree: Mapping[str, Any]) -> Batch:
    batch = Batch()
    for name, value in tree.items():
        batch.__dict__[name] = as_batch(value) if isinstance(value, dict) else value
    return batch


def stack(trees: Sequence[Any]) -> Tree:
    """Copy dicts into one with a new first axis. An entry that some lack is zero there, as in Tianshou."""
    if len(set(map(len, trees))) == 1:
        try:
            return _stack_alike(trees)
        except KeyError:
            pass
    examples = {name: value for tree in trees for name, value in tree.items()}
    zeros = map_leaves(np.zeros_like, examples)
    return _stack_alike([{**zeros, **tree} for tree in trees])


def _stack_alike(trees: Sequence[Any]) -> Tree:
    return {
        name: (stack if isinstance(first, dict) else np.array)([tree[name] for tree in trees])
        for name, first in trees[0].items()
    }
