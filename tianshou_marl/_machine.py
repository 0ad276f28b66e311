"""The cores and the memory that the machine or its container allows, and refusing storage that is larger."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tianshou_marl.errors import TooLargeError, check_count

#: The variable of the environment that says how many cores a process may count on.
CORES_VARIABLE = "TIANSHOU_MARL_CORES"
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _group_limits(controller: str, file: str, *older_files: str) -> Iterator[list[int]]:
    """The numbers in ``file`` of each control group around this process that sets a limit.

    The first version of control groups has a tree for each controller, and ``older_files`` instead.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, files = (_GROUPS / controller, older_files) if controllers else (_GROUPS, (file,))
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):  # A container may see its own group as the root.
            with suppress(OSError):
                words = [word for name in files for word in (root / group / name).read_text().split()]
                if words and all(map(str.isdecimal, words)):  # No limit is "max" or -1.
                    yield list(map(int, words))


def available_cores() -> int:
    if stated := os.environ.get(CORES_VARIABLE):
        check_count(CORES_VARIABLE, int(stated) if stated.isdecimal() else stated, 1)
        return int(stated)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = _group_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(max(quota // period, 1) for quota, period in quotas)])


def memory_limit() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")  # Windows itself refuses an allocation that it cannot back.
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _group_limits("memory", "memory.max", "memory.limit_in_bytes")
    return min([physical, *(most for (most,) in limits)])


def check_rows_fit(rows: int, row_bytes: int, advice: str = "") -> None:
    """Unix grants any allocation and kills the process hours later, when the rows are filled."""
    limit = memory_limit()
    if rows * row_bytes > limit:
        raise TooLargeError(
            f"A replay buffer of {rows:,} steps at {row_bytes:,} bytes each needs "
            f"{rows * row_bytes / 1e9:,.1f} GB, and this machine has {limit / 1e9:,.1f} GB of memory. "
            f"Lower the buffer size ({int(limit / 2 / row_bytes):,} steps would take half of the memory), "
            f"or make the observations smaller.{advice}"
        )
