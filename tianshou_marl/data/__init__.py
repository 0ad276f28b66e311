"""Faster stand-ins for Tianshou's buffer, collector and vector environments."""

from tianshou_marl.data._batched import JaxMarlVectorEnv, VmasVectorEnv, is_batched_name, make_batched_env
from tianshou_marl.data._buffer import TeamReplayBuffer, check_buffer_fits
from tianshou_marl.data._collector import TeamCollector
from tianshou_marl.data._vector_env import TeamVectorEnv

__all__ = [
    "JaxMarlVectorEnv",
    "TeamCollector",
    "TeamReplayBuffer",
    "TeamVectorEnv",
    "VmasVectorEnv",
    "check_buffer_fits",
    "is_batched_name",
    "make_batched_env",
]
