"""Whether this machine has an NVIDIA GPU, asked without any CUDA library."""

import os
import subprocess
import uuid
from pathlib import Path


def gpu_present() -> bool:
    """True with a broken driver too: that must be an error, not a quiet run on the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    windows = Path(os.environ.get("SYSTEMROOT", "C:/Windows")) / "System32/nvcuda.dll"
    # A desktop or server; a Jetson; Windows' Linux subsystem; Windows.
    signs = (
        "/dev/nvidiactl",
        "/dev/nvhost-gpu",
        "/dev/nvgpu",
        "/usr/lib/wsl/lib/libcuda.so.1",
        windows,
    )
    return any(Path(sign).exists() for sign in signs)


def gpu_count() -> int:
    """At least 1, and no more than can be told from the device files."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return len(visible.split(","))
    return max(1, len(list(Path("/dev").glob("nvidia[0-9]*"))))


def gpu_identity() -> str:
    """The GPUs and their driver, in words that change when either does."""
    try:
        asked = ["nvidia-smi", "--query-gpu=uuid,name,driver_version", "--format=csv,noheader"]
        listed = subprocess.run(
            asked, capture_output=True, text=True, check=True, timeout=20
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return uuid.uuid4().hex  # unknown, so nothing that is kept applies
    return listed + os.environ.get("CUDA_VISIBLE_DEVICES", "")
