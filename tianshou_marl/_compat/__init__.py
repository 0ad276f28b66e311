"""The only package that knows which Tianshou is installed, or reads its private attributes."""

from tianshou_marl._compat._batch import as_batch, nest
from tianshou_marl._compat._collector import EXPLORATION_HOOK, Collected, CollectorBase
from tianshou_marl._compat._logger import EventLog
from tianshou_marl._compat._policy import (
    HostPolicy,
    OffPolicyHost,
    OnPolicyHost,
    acting_part,
    told_of_training,
)
from tianshou_marl._compat._private import env_ids, keeps_obs_next, step_dummy, sub_buffers
from tianshou_marl._compat._rounds import RoundTrainer
from tianshou_marl._compat._stats import update_result
from tianshou_marl._compat._trainer import run_trainer
