"""How many cores this process may use."""

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The least of the machine's cores, the process's affinity and a container's quota; or DASAM_THREADS."""
    if (threads := os.environ.get("DASAM_THREADS", "")).isdecimal():
        return max(1, int(threads))
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(
                int, " ".join((CGROUP / name).read_text() for name in files).split()
            )
        except (OSError, ValueError):  # no such file, or a quota of "max"
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores
