"""Run folders. Reading one needs neither Tianshou nor an environment, and runs no code that it names."""

from tianshou_marl.run._folder import Run
from tianshou_marl.run._lock import RunInUseError
from tianshou_marl.run._weights import Weights

__all__ = ["Run", "RunInUseError", "Weights"]
