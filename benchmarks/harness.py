"""What the benchmarks share: models and scenes to time, and whole commands as measurements."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rich.console import Console
from rich.table import Table

from dasam_rt.backends.hardware import gpu_present
from dasam_rt.cores import usable_cores
from dasam_rt.files import cache_folder

SAMPLE = Path(__file__).resolve().parents[1] / "examples/tiles/olinda.tif"
KEPT = cache_folder() / "benchmarks"
CRS, GRID = "EPSG:32633", Affine(10, 0, 400_000, 0, -10, 5_000_000)
FIVE_BANDS = ["red", "green", "blue", "nir", "swir16"]
# A prelude that leaves the model out: water is whatever is much bluer than it is red.
NO_MODEL = (
    "from dasam_rt.backends.cpu import CpuBackend; CpuBackend.run = lambda self, tiles: "
    "(tile[..., 2].astype('f') - tile[..., 0] - 30 for tile in tiles)"
)


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.machine())
    flags = [
        flag
        for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8")
        if f" {flag} " in info
    ]
    text = f"{name}, {usable_cores()} cores ({', '.join(flags)})"
    if gpu_present():
        import torch

        text += f"; {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA")
    return text + f"; limited to {limit}" * bool(limit)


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


def write_raster(
    path: Path, shape: tuple[int, int], rows: Callable[[int, int], np.ndarray], **profile: Any
) -> Path:
    """`rows` gives (bands, height, width) for a top and a height. The default is tiled deflate."""
    import rasterio

    path.parent.mkdir(parents=True, exist_ok=True)
    height, width = shape
    count, dtype = len(rows(0, 1)), rows(0, 1).dtype
    usual = {"crs": CRS, "transform": GRID, "compress": "deflate", "zlevel": 1, "tiled": True}
    names = profile.pop("names", None)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=dtype, **usual | profile
    ) as file:
        for top in range(0, height, 512):
            bottom = min(height, top + 512)
            file.write(rows(top, bottom - top), window=((top, bottom), (0, width)))
        if names:
            file.descriptions, file.scales = names, [1e-4] * count
    return path


def write_scene(
    path: Path,
    side: int,
    picture: Path = SAMPLE,
    top: int = 0,
    convert: Callable[[np.ndarray], np.ndarray] = lambda rgb: rgb,
    **profile: Any,
) -> Path:
    """`convert` makes other bands or types of the picture's (3, height, width)."""

    def rows(start: int, height: int) -> np.ndarray:
        return convert(np.moveaxis(mirrored(height, side, picture, top + start), -1, 0))

    return write_raster(path, (side, side), rows, **profile)


def write_area(path: Path, *boxes: tuple[float, float, float, float]) -> Path:
    """Rectangles of pixels: left, top, right and bottom."""
    import shapely
    from pyogrio import raw

    shapes = [shapely.box(*(GRID @ box[:2]), *(GRID @ box[2:])) for box in boxes]
    raw.write(str(path), shapely.to_wkb(shapes), [], [], crs=CRS, geometry_type="Polygon")
    return path


def sixteen_bit(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.uint16) * 11 + 100


def with_infrared(rgb: np.ndarray) -> np.ndarray:
    """Made-up near and shortwave bands, for timing: dark where the picture is blue."""
    red, green, blue = sixteen_bit(rgb)
    near = np.where(blue > red + 300, green // 4, green * 2)
    return np.stack([red, green, blue, near, near // 2])


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float


def timed(
    *words: object, prelude: str = "pass", package: str = "dasam_rt", python: str = sys.executable
) -> Timed:
    """One whole command, start-up included. `prelude` is Python that runs in it first."""
    program = (
        "import atexit, memory; atexit.register(lambda: print(memory.peak_megabytes())); "
        f"{prelude}; from {package}.cli import main; main()"
    )
    here = Path(__file__).parent
    # As the command sets them, which is too late after a prelude.
    threads = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    environment = os.environ | threads | {"PYTHONPATH": str(here)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    started = time.perf_counter()
    run = subprocess.run(
        [python, "-c", program, *map(str, words)],
        cwd=here,
        env=environment,
        capture_output=True,
        text=True,
    )
    if run.returncode:
        sys.exit(run.stderr)
    return Timed(time.perf_counter() - started, float(run.stdout.split()[-1]))


def infer(source: object, *flags: object, **how: Any) -> Timed:
    """Into a folder of its own."""
    with tempfile.TemporaryDirectory() as out:
        return timed("infer", source, "-o", out, *flags, **how)
