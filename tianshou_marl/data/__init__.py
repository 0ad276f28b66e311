"""Faster stand-ins for Tianshou's buffer, collector and vector environments."""

from tianshou_marl.data._columns import Columns, flatten
from tianshou_marl.data.buffer import TeamReplayBuffer, check_buffer_fits
from tianshou_marl.data.collector import OverlappedCollector, TeamCollector
from tianshou_marl.vector import (
    JaxMarlVectorEnv,
    TeamVectorEnv,
    VmasVectorEnv,
    is_batched_name,
    make_batched_env,
)

__all__ = [
    "JaxMarlVectorEnv",
    "OverlappedCollector",
    "TeamCollector",
    "TeamReplayBuffer",
    "TeamVectorEnv",
    "VmasVectorEnv",
    "check_buffer_fits",
    "is_batched_name",
    "make_batched_env",
]
