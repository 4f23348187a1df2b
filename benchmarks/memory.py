"""Peak memory. It imports little, since commands whose start-up is timed import it."""

import re
import sys
from pathlib import Path


def peak_megabytes() -> float:
    """Of this process.

    Linux's own count starts afresh in a new program; `ru_maxrss` keeps the parent's.
    """
    if sys.platform == "linux":
        return (
            int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
            * 1024
            / 1e6
        )
    import psutil

    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss) / 1e6
