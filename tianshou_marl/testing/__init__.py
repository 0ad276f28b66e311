"""Checks for the parts that you write yourself."""

from tianshou_marl.testing._env import EnvCheckError, Finding, check_env
from tianshou_marl.testing._mixer import check_mixer

__all__ = ["EnvCheckError", "Finding", "check_env", "check_mixer"]
