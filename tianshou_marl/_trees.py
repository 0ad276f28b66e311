"""Nested mappings of arrays, such as a team observation."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply ``function`` to every array. Mappings, Tianshou's ``Batch`` included, become dicts."""
    if hasattr(tree, "items"):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    return function(tree)
