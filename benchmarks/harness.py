"""What the benchmarks share: the hardware's name, the models to time, and whole commands as measurements."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from dasam_rt.backends.hardware import gpu_present
from dasam_rt.cores import usable_cores
from dasam_rt.files import cache_folder

SAMPLE = Path(__file__).parents[1] / "examples/tiles/olinda.tif"
KEPT = cache_folder() / "benchmarks"


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.machine())
    flags = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "amx_int8") if f" {flag} " in info]
    text = f"{name}, {usable_cores()} cores ({', '.join(flags)})"
    if gpu_present():
        import torch

        text += f"; {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return text


def show(title: str, header: list[str], rows: list[list[Any]]) -> None:
    table = Table(*header, title=title, caption=hardware(), box=None)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=150, markup=False).print(table)


def save_json(path: Path | None, rows: object) -> None:
    if path:
        path.write_text(json.dumps({"hardware": hardware(), "results": rows}, indent=1) + "\n")


def untrained_paper() -> Path:
    """A `paper` checkpoint with the published ViT-B. Training would not change its speed."""
    from dasam.model.checkpoint import save_checkpoint
    from dasam.model.config import MODELS
    from dasam.model.pretrained import from_pretrained

    if not (path := KEPT / "paper.safetensors").exists():
        save_checkpoint(from_pretrained(replace(MODELS["paper"], segformer="scratch")), path)
    return path


def bundle_of(checkpoint: str | Path) -> Path:
    """Exported once, and kept in the cache."""
    from dasam.model.checkpoint import find_checkpoint
    from dasam_rt.bundle import DEFAULT_BUNDLE, MANIFEST
    from dasam_rt.files import sha256

    if str(checkpoint) == "default":
        return DEFAULT_BUNDLE
    if not ((out := KEPT / sha256(find_checkpoint(checkpoint))[:16]) / MANIFEST).exists():
        subprocess.run(
            [sys.executable, "-m", "dasam", "export", checkpoint, "--fp16", "-o", out], check=True
        )
    return out


@cache
def colours_of(picture: Path) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.open(picture))[..., :3]


def mirrored(height: int, width: int, picture: Path = SAMPLE, top: int = 0) -> np.ndarray:
    """Rows of an endless scene, made by mirroring a real picture."""
    rgb = colours_of(picture)
    unit = np.pad(rgb, ((0, rgb.shape[0]), (0, rgb.shape[1]), (0, 0)), mode="symmetric")
    return unit.take(np.arange(top, top + height), 0, mode="wrap").take(
        np.arange(width), 1, mode="wrap"
    )


def write_scene(
    path: Path, side: int, picture: Path = SAMPLE, top: int = 0, tiled: bool = True
) -> Path:
    import rasterio

    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 400_000, 0, -10, 5_000_000)}
    with rasterio.open(
        path,
        "w",
        "GTiff",
        side,
        side,
        3,
        dtype="uint8",
        compress="deflate",
        zlevel=1,
        tiled=tiled,
        **place,
    ) as file:
        for row in range(0, side, 512):
            rows = mirrored(min(512, side - row), side, picture, top + row)
            file.write(np.moveaxis(rows, -1, 0), window=((row, row + len(rows)), (0, side)))
    return path


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float


def timed(*words: object, prelude: str = "pass", package: str = "dasam_rt") -> Timed:
    """One whole command, start-up included. `prelude` is Python that runs in it first."""
    program = f"import atexit, memory; atexit.register(lambda: print(memory.peak_megabytes())); {prelude}; "
    program += f"from {package}.cli import main; main()"
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parent),
        "OPENBLAS_NUM_THREADS": "1",
    }
    started = time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-c", program, *map(str, words)],
        env=environment,
        capture_output=True,
        text=True,
    )
    if run.returncode:
        sys.exit(run.stderr)
    return Timed(time.perf_counter() - started, float(run.stdout.split()[-1]))
