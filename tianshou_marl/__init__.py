"""Cooperative multi-agent reinforcement learning for Tianshou."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tianshou_marl.trainer import evaluate, load_policy, resume, train

__version__ = "0.1.0"

__all__ = ["__version__", "evaluate", "load_policy", "resume", "train"]


def __getattr__(name: str) -> Any:
    """Tianshou takes seconds to import, which `--help` and deployed agents should not pay."""
    if name in __all__:
        return getattr(importlib.import_module("tianshou_marl.trainer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
