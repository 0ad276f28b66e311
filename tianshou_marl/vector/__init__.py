"""Stepping many worlds together: as separate environments, or in one batched simulator."""

from tianshou_marl.vector._aside import Aside, Call, can_fork
from tianshou_marl.vector._batched import (
    BatchedVectorEnv,
    JaxMarlVectorEnv,
    VmasVectorEnv,
    is_batched_name,
    make_batched_env,
)
from tianshou_marl.vector._batched_game import BatchedGameEnv
from tianshou_marl.vector._globals import process_restored, seed_globals
from tianshou_marl.vector._stepping import (
    Outcome,
    apply_to_envs,
    load_envs,
    reset_envs,
    reset_seeded,
    save_envs,
    stacked,
    step_envs,
)
from tianshou_marl.vector._vector_env import SharedVectorEnv, TeamVectorEnv
from tianshou_marl.vector._watchdog import watching
