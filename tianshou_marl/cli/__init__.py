"""The ``tianshou-marl`` command: arguments in, one call out."""

from tianshou_marl.cli._main import main

__all__ = ["main"]
