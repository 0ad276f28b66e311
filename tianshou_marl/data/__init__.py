"""Faster stand-ins for Tianshou's buffer, collector and vector environments."""

from tianshou_marl.data._buffer import TeamReplayBuffer, check_buffer_fits
from tianshou_marl.data._collector import TeamCollector
from tianshou_marl.data._vector_env import TeamVectorEnv

__all__ = ["TeamCollector", "TeamReplayBuffer", "TeamVectorEnv", "check_buffer_fits"]
