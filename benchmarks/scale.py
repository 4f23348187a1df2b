"""Time and memory of whole `dasam-rt infer` commands as scenes, folders and clusters grow."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from dasam_rt import Run, cluster
from dasam_rt.outputs.result import Result
from dasam_rt.scene import Input
from harness import Timed, save_json, show, timed, write_scene

Row = tuple[str, Timed, str]
NO_MODEL = (  # the sea of the sample is bluer than it is red
    "from dasam_rt.backends.cpu import CpuBackend as B; "
    "B.run = lambda self, tiles: (tile[..., 2].astype('f') - tile[..., 0] - 30 for tile in tiles)"
)
outputs = count()


def infer(source: Path, *flags: object, prelude: str = "pass") -> Timed:
    return timed(
        "infer", source, "-o", source.parent / f"out{next(outputs)}", *flags, prelude=prelude
    )


def growth(large: Timed, small: Timed) -> str:
    return f"{large.seconds / small.seconds:.1f}× the time, {large.megabytes / small.megabytes:.2f}× the memory"


def scenes(scratch: Path, side: int) -> Iterator[Row]:
    small_side = round(side / 10**0.5)
    yield (
        f"{small_side}², tiled",
        (small := infer(write_scene(scratch / "small.tif", small_side))),
        "",
    )
    yield (
        f"{side}², tiled",
        (large := infer(scene := write_scene(scratch / "tiled.tif", side))),
        growth(large, small),
    )
    strips = write_scene(scratch / "strips.tif", side, tiled=False)
    yield f"{side}², strips, --polygons", infer(strips, "--polygons"), ""
    bare = infer(scene, prelude=NO_MODEL)
    yield (
        f"{side}², tiled, all but the model",
        bare,
        f"{bare.seconds / large.seconds:.1%} of the run",
    )


def folders(scratch: Path, files: int) -> Iterator[Row]:
    for i in range(files):
        write_scene(scratch / "many" / ("few" if i < files // 10 else "") / f"{i}.tif", 256, top=i)
    infer(scratch / "many/few/0.tif")
    yield "one file of 256²", infer(scratch / "many/few/0.tif"), ""
    few = timed("infer", scratch / "many/few", "-o", scratch / "few")
    yield f"{files // 10} files of 256²", few, ""
    yield f"{files} files of 256²", (many := infer(scratch / "many")), growth(many, few)
    whole = infer(write_scene(scratch / "whole.tif", round(256 * files**0.5)))
    yield (
        "the same pixels as one scene",
        whole,
        f"the files take {many.seconds / whole.seconds:.2f}× as long",
    )


def pin_workers(local: Any) -> None:
    """One core each. Left free, a lone worker reads and writes on a second core, and so has more than one."""
    with local.get_client() as client:
        for worker, core in zip(client.nthreads(), psutil.Process().cpu_affinity(), strict=False):
            for thread in psutil.Process(client.run(os.getpid)[worker]).threads():
                os.sched_setaffinity(thread.id, {core})


def workers(scratch: Path, side: int) -> Iterator[Row]:
    from distributed import LocalCluster

    for i in range(16):
        write_scene(scratch / f"spread/{i}.tif", side, top=i)
    times = []
    for size in (1, 2):
        with LocalCluster(
            n_workers=size, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local:
            if sys.platform == "linux":
                pin_workers(local)
            for i in range(2 * size):
                write_scene(scratch / f"warm/{i}.tif", 576)
            infer(scratch / "warm", "--scheduler", local.scheduler_address)
            times.append(infer(scratch / "spread", "--scheduler", local.scheduler_address))
            yield (
                f"16 files of {side}², one-core workers: {size}",
                times[-1],
                f"{times[0].seconds / times[-1].seconds:.2f}× one worker",
            )
            if size == 2:
                yield feeding(
                    scratch, local.scheduler_address, times[0].seconds / 16 * (256 / side) ** 2
                )


def feeding(scratch: Path, address: str, tile_seconds: float, tiles: int = 100_000) -> Row:
    """The rate at which the client and the scheduler hand out files that take no time."""

    def simulated(model: Any, inputs: list[Input], plan: Any, split: bool) -> list[Result]:
        return [Result(str(source.path), "done", source.name) for source in inputs]

    run = Run([Input(scratch / f"{i}.tif", str(i)) for i in range(tiles)], scratch / "fed")
    cluster.map_files = simulated  # type: ignore[assignment]
    with closing(cluster.Cluster(address, run.bundle)) as executor, run.folder.locked():
        started = time.perf_counter()
        done = sum(
            isinstance(result, Result) and not result.cause
            for result in executor.map(run.inputs, run.plan)
        )
        seconds = time.perf_counter() - started
    note = (
        f"feeds {done / seconds * tile_seconds:,.0f} workers at {tile_seconds * 1000:.0f} ms a tile"
    )
    return f"{tiles:,} tiles of 256², the work SIMULATED", Timed(seconds, float("nan")), note


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--part", choices=("scenes", "folders", "workers"), action="append", help="all if left out"
    )
    parser.add_argument("--side", type=int, default=12_800)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--json", type=Path)
    options, rows = parser.parse_args(), []
    parts = {
        "scenes": (scenes, options.side),
        "folders": (folders, options.files),
        "workers": (workers, options.side // 6),
    }
    with tempfile.TemporaryDirectory() as scratch:
        infer(write_scene(Path(scratch, "warm.tif"), 576))  # fills the cache of compiled models
        for part, size in (parts[name] for name in options.part or parts):
            for name, result, note in part(Path(scratch), size):
                print(f"Timed {name}.", flush=True)
                rows.append(
                    [
                        name,
                        f"{result.seconds:.1f}",
                        f"{result.megabytes:.0f}".replace("nan", "-"),
                        note,
                    ]
                )
    show("Whole commands, start-up included", ["", "seconds", "peak MB", ""], rows)
    save_json(options.json, rows)


if __name__ == "__main__":
    main()
