"""Time and memory of whole commands as scenes, mosaics, series and clusters grow."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import rasterio
import rasterio.shutil

from dasam_rt import Run
from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.geo.window import Window
from dasam_rt.stages import Tensors
from harness import (
    GRID,
    NO_MODEL,
    Timed,
    infer,
    mirrored,
    save_json,
    show,
    timed,
    write_area,
    write_raster,
    write_scene,
)
from loopback import Loopback

Rows = Iterator[tuple[str, Timed, str]]


def growth(large: Timed, small: Timed) -> str:
    seconds, megabytes = large.seconds / small.seconds, large.megabytes / small.megabytes
    return f"{seconds:.2f}× the time, {megabytes:.2f}× the memory"


class Sleeper(Backend):
    """As a GPU seems from the host."""

    name = precision = "asleep"

    def __init__(self, seconds: float) -> None:
        self.tiling = Bundle.open().manifest.tiling
        self.seconds = seconds
        self.busy = 0.0

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        raise NotImplementedError

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for tile in tiles:
            started = time.perf_counter()
            time.sleep(self.seconds)
            self.busy += time.perf_counter() - started
            yield np.zeros(tile.shape[:2], np.float32)


def scenes(scratch: Path) -> Rows:
    small = infer(write_scene(scratch / "small.tif", 4048))
    yield "4,048²", small, ""
    large = infer(scene := write_scene(scratch / "large.tif", 12_800))
    yield "12,800²", large, growth(large, small)
    sleeper, run = Sleeper(0.005), Run(scene, scratch / "slept")
    started = time.perf_counter()
    run.execute(sleeper)
    seconds = time.perf_counter() - started
    yield (
        "the same, a backend that sleeps 5 ms",
        Timed(seconds, np.nan),
        f"busy {sleeper.busy / seconds:.0%}",
    )


def extremes(scratch: Path) -> Rows:
    """Without the model."""

    def wide_rows(top: int, height: int) -> np.ndarray:
        return np.moveaxis(mirrored(height, 500_000, top=top), -1, 0)

    def dotted_rows(top: int, height: int) -> np.ndarray:
        wet = (np.arange(top, top + height)[:, None] % 4 < 2) & (np.arange(5660) % 4 < 2)
        return np.stack([np.full(wet.shape, 90), np.full(wet.shape, 90), 60 + 99 * wet]).astype(
            "u1"
        )

    wide = write_raster(scratch / "wide.tif", (1500, 500_000), wide_rows, bigtiff="yes")
    yield "500,000 × 1,500, --polygons", infer(wide, "--polygons", prelude=NO_MODEL), ""
    dotted = write_raster(scratch / "dotted.tif", (5660, 5660), dotted_rows)
    yield "two million bodies, --polygons", infer(dotted, "--polygons", prelude=NO_MODEL), ""
    tiled = infer(write_scene(scratch / "tiled.tif", 8000), prelude=NO_MODEL)
    strip = write_scene(scratch / "strip.tif", 8000, tiled=False, blockysize=8000)
    yield (
        "8,000² in one strip",
        (one := infer(strip, prelude=NO_MODEL)),
        growth(one, tiled) + " of tiles",
    )
    tiny = write_scene(scratch / "tiny.tif", 16).read_bytes()
    names = [scratch / f"{number}.tif" for number in range(20_000)]
    for name in names:
        name.write_bytes(tiny)
    few, many = (infer(*names[:count], "--dry-run") for count in (2000, 20_000))
    yield "20,000 files named, --dry-run", many, growth(many, few) + " of 2,000"


def cut_up(scene: Path, folder: Path, tile: int) -> Path:
    folder.mkdir()
    with rasterio.open(scene) as file:
        for top, left in product(range(0, file.height, tile), range(0, file.width, tile)):
            place = {"width": tile, "height": tile, "transform": GRID @ GRID.translation(left, top)}
            with rasterio.open(folder / f"{top}_{left}.tif", "w", **file.profile | place) as part:
                part.write(file.read(window=((top, top + tile), (left, left + tile))))
    return folder


def mosaics(scratch: Path) -> Rows:
    for tile in (256, 512):
        scene = write_scene(scratch / "whole.tif", 45 * tile)
        whole, joined = infer(scene), infer(cut_up(scene, scratch / str(tile), tile), "--mosaic")
        yield f"--mosaic of 2,025 tiles of {tile}²", joined, growth(joined, whole) + " of one file"


def series(scratch: Path) -> Rows:
    def water(rgb: np.ndarray) -> np.ndarray:
        return (rgb[2:] > rgb[:1] + 30.0).astype(np.uint8)

    days = np.datetime64("2020-01-01") + np.arange(200)
    masks = [
        write_scene(scratch / f"{day}.tif", 2048, top=n, convert=water)
        for n, day in enumerate(days)
    ]
    few, many = (timed("series", *masks[:n], "-o", scratch / f"series{n}") for n in (20, 200))
    yield "series of 200 masks of 2,048²", many, growth(many, few) + " of 20"


def remote(scratch: Path) -> Rows:
    cog = scratch / "cog.tif"
    rasterio.shutil.copy(
        write_scene(scratch / "plain.tif", 10_000), cog, driver="COG", compress="deflate"
    )
    server = Loopback(scratch, delay=0.05)
    os.environ["no_proxy"] = "127.0.0.1"
    for side in (1000, 4000):
        window = Window(0, 0, side, side).moved(3000, 3000)
        aoi = write_area(
            scratch / f"{side}.gpkg", (window.left, window.top, window.right, window.bottom)
        )
        with rasterio.open(cog) as file:
            blocks = window.cells(*file.block_shapes[0])
            touched = sum(
                file.block_size(1, block.top // 512, block.left // 512) for block in blocks
            )
        local = infer(cog, "--aoi", aoi)
        server.sent = 0
        fetched = infer(f"{server.url}/cog.tif", "--aoi", aoi)
        slower, more = fetched.seconds / local.seconds, server.sent / touched
        note = f"{slower:.2f}× the local time; {more:.2f}× the bytes of its blocks"
        yield f"--aoi of {side:,}² at a URL 50 ms away", fetched, note
    server.close()


def pin_workers(local: Any) -> None:
    """One core each. Left free, a lone worker reads and writes on a second core."""
    with local.get_client() as client:
        for worker, core in zip(client.nthreads(), psutil.Process().cpu_affinity(), strict=False):
            for thread in psutil.Process(client.run(os.getpid)[worker]).threads():
                os.sched_setaffinity(thread.id, {core})


def workers(scratch: Path) -> Rows:
    from distributed import LocalCluster

    for number in range(16):
        write_scene(scratch / f"spread/{number}.tif", 2100, top=number)
    times = []
    for size in (1, 2):
        on_this_machine = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=size, threads_per_worker=1, **on_this_machine) as local:
            if sys.platform == "linux":
                pin_workers(local)
            runs = [
                infer(scratch / "spread", "--scheduler", local.scheduler_address) for _ in range(2)
            ]
        times.append(runs[1])  # the first loads the model
        note = f"{times[0].seconds / times[-1].seconds:.2f}× one worker's speed"
        yield f"16 files of 2,100², one-core workers: {size}", times[-1], note


def main() -> None:
    parts = {part.__name__: part for part in (scenes, extremes, mosaics, series, remote, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=list(parts), action="append", help="all if left out")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    rows = []
    for part in options.part or parts:
        with tempfile.TemporaryDirectory() as scratch:
            for side in (576, 640):  # fills the cache of compiled models
                infer(write_scene(Path(scratch, "warm.tif"), side))
            for name, result, note in parts[part](Path(scratch)):
                print(f"Timed {name}.", flush=True)
                memory = f"{result.megabytes:.0f}".replace("nan", "-")
                rows.append([name, f"{result.seconds:.1f}", memory, note])
    show("Whole commands, start-up included", ["", "seconds", "peak MB", ""], rows)
    save_json(options.json, rows)


if __name__ == "__main__":
    main()
