"""What a container, a service or a scheduler's job lets a process use."""

import os
import sys

import pytest

from tianshou_marl import _machine
from tianshou_marl._machine import available_cores, memory_limit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Control groups are Linux's.")

FIRST_VERSION = {
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "5000",
}
LAYOUTS = {
    "container": ("0::/", {"cpu.max": "350000 100000", "memory.max": "5000"}),
    "job": (
        "0::/job/step",
        {
            "job/cpu.max": "150000 50000",
            "job/memory.max": "5000",
            "job/step/cpu.max": "max 100000",
            "job/step/memory.max": "9000",
            "other/cpu.max": "100000 100000",
        },
    ),
    "container, version 1": ("4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/", FIRST_VERSION),
    "job, version 1": (
        "4:memory:/job\n2:cpu,cpuacct:/job",
        {
            **{name.replace("/", "/job/"): text for name, text in FIRST_VERSION.items()},
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ),
}


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.delenv("TIANSHOU_MARL_CORES")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(_machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(_machine, "_MEMBERSHIP", tmp_path / "membership")
    return tmp_path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_group_around_the_process_counts(layout, groups):
    membership, files = LAYOUTS[layout]
    for name, text in {"membership": membership, **files}.items():
        (groups / name).parent.mkdir(parents=True, exist_ok=True)
        (groups / name).write_text(f"{text}\n")
    assert (available_cores(), memory_limit()) == (3, 5000)


def test_without_groups_the_affinity_counts(groups):
    assert available_cores() == 16 and memory_limit() > 1e8
