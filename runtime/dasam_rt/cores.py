"""How many cores this process may use."""

import math
import os
from functools import cache
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


@cache
def container_quota(cgroup: Path) -> float:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join((cgroup / name).read_text() for name in files)
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # no such file, or a quota of "max"
            continue
        if quota > 0:
            return quota / period
    return math.inf


def usable_cores() -> int:
    """DASAM_THREADS, or else as many as the process's affinity and a container's quota allow."""
    if (threads := os.environ.get("DASAM_THREADS", "")).isdecimal():
        return max(1, int(threads))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, container_quota(CGROUP)))


def bookkeeping_threads() -> int:
    """For opening and closing files. That is much Python, and its threads hinder each other."""
    return max(1, min(usable_cores() // 2, 4))
