"""A tree of arrays as flat columns, each under its path of names."""

from typing import Any

import numpy as np
from tianshou.data import Batch

from tianshou_marl.net import to_array

Key = tuple[str, ...]
Columns = dict[Key, np.ndarray]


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
