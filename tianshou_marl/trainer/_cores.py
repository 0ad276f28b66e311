"""How many cores a run takes, and for what."""

import multiprocessing
from typing import NamedTuple

from tianshou_marl._machine import available_cores
from tianshou_marl.config import RunConfig
from tianshou_marl.env import is_benchmark_name
from tianshou_marl.vector import can_fork

_MOST_BY_DEFAULT = 8
_SHORTEST_SHARED_RUN = 10_000
_FEWEST_ENVS_IN_A_SHARE = 4


class Cores(NamedTuple):
    """``apart`` gives collection and evaluation processes of their own. ``stepping`` ones share the steps."""

    total: int
    apart: bool
    stepping: int


def _will_start_threads(config: RunConfig) -> bool:
    """Those of JAX or a GPU. A resumed run has built no environment yet, so `can_fork` cannot tell."""
    devices = {config.settings.device, config.value("env_kwargs.device") or "cpu"}
    return devices != {"cpu"} or str(config.code.env).startswith("jaxmarl:")


def cores_for(config: RunConfig) -> Cores:
    settings = config.settings
    if settings.cores is not None:
        total, apart = settings.cores, settings.cores > 1
    else:
        is_ours = is_benchmark_name(config.code.env) and not config.code.has_own_classes
        is_long = settings.steps >= _SHORTEST_SHARED_RUN
        total = min(available_cores(), _MOST_BY_DEFAULT) if is_ours and is_long else 1
        # Without a fork, a process imports and compiles everything again, and takes its own share of a GPU.
        apart = total > 1 and can_fork() and not _will_start_threads(config)
    may_share = not settings.workers and can_fork() and not multiprocessing.current_process().daemon
    most = max(settings.envs // _FEWEST_ENVS_IN_A_SHARE, 1)
    return Cores(total, apart, min(total, most) if may_share and config.environments.is_worth_sharing else 1)
