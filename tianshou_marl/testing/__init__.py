"""Checks for the parts that you write yourself."""

from tianshou_marl.testing._env import EnvCheckError, Finding, check_env

__all__ = ["EnvCheckError", "Finding", "check_env"]
