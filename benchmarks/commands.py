"""Seconds for everything that users call, on a small input and on a large one."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import xarray
from PIL import Image

from dasam_rt import Segmenter
from harness import (
    FIVE_BANDS,
    SAMPLE,
    infer,
    mirrored,
    save_json,
    show,
    timed,
    with_infrared,
    write_area,
    write_scene,
)

Cases = Iterator[tuple[str, float]]
DATES = 6


def seconds_of(call: Callable[[], object]) -> float:
    call()  # fills the cache of compiled models
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def in_python(side: int, picture: Path) -> Cases:
    segmenter, rgb = Segmenter(), mirrored(side, side, picture)
    array = xarray.DataArray(rgb, dims=("y", "x", "band"))
    yield "Segmenter.segment, an array", seconds_of(lambda: segmenter.segment(rgb))
    yield "the same, a DataArray", seconds_of(lambda: segmenter.segment(array))
    lazy = array.chunk({"y": 1024, "x": 1024})
    yield "the same, in Dask", seconds_of(lambda: segmenter.segment(lazy).compute())


def one_date(scratch: Path, scene: Path, side: int, picture: Path) -> Cases:
    step = side / 10
    squares = [
        (x * step, y * step, (x + 1) * step, (y + 1) * step) for x in range(10) for y in range(10)
    ]
    flags: dict[str, list[object]] = {
        "": [],
        " --probability": ["--probability"],
        " --polygons": ["--polygons"],
        " --smooth --min-area": ["--smooth", "--min-area", 1000],
        " --zones, of 100": ["--zones", write_area(scratch / "zones.gpkg", *squares)],
        " --aoi, a hundredth": ["--aoi", write_area(scratch / "aoi.gpkg", squares[44])],
        " --dry-run": ["--dry-run"],
    }
    for name, words in flags.items():
        yield f"infer{name}", infer(scene, *words).seconds
    five = write_scene(scratch / "five.tif", side, picture, convert=with_infrared, names=FIVE_BANDS)
    yield "infer, five bands", infer(five).seconds
    yield "the same, --no-infrared", infer(five, "--no-infrared").seconds


def several_dates(scratch: Path, dates: list[Path]) -> Cases:
    outputs = (scratch / f"out{number}" for number in count())
    series = scratch / "series"
    yield f"series, {DATES - 1} images", timed("series", *dates[:-1], "-o", series).seconds
    yield "series, adding one", timed("series", *dates, "-o", series).seconds
    masks = sorted(series.glob("dates/*.tif"))
    yield f"series, {DATES} masks", timed("series", *masks, "-o", next(outputs)).seconds
    yield "change, two images", timed("change", *dates[:2], "-o", next(outputs)).seconds
    yield "change, two masks", timed("change", *masks[:2], "-o", next(outputs)).seconds


def cases(scratch: Path, side: int, picture: Path) -> Cases:
    dates = [write_scene(scratch / f"{2020 + n}.tif", side, picture, 9 * n) for n in range(DATES)]
    yield from in_python(side, picture)
    yield from one_date(scratch, dates[0], side, picture)
    runs = [timed("infer", dates[0], "-o", scratch / "again") for _ in range(2)]
    yield "infer, already done", runs[1].seconds
    yield from several_dates(scratch, dates)
    for part in ("images", "masks"):
        (scratch / part).mkdir()
    shutil.copy(dates[0], scratch / "images/a.tif")
    Image.fromarray(Segmenter().segment(mirrored(side, side, picture))).save(
        scratch / "masks/a.png"
    )
    yield "dasam evaluate", timed("evaluate", "--data", scratch, package="dasam").seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=SAMPLE, help="mirrored into the scenes")
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 4096])
    parser.add_argument("--json", type=Path)
    options, results = parser.parse_args(), dict[str, list[float]]()
    with tempfile.TemporaryDirectory() as scratch:
        for side in options.sides:
            for name, seconds in cases(Path(scratch, str(side)), side, options.picture):
                results.setdefault(name, []).append(seconds)
        results["dasam-rt --help"] = [timed("--help").seconds]
        export = timed(
            "export", "default", "--fp16", "-o", Path(scratch, "bundle"), package="dasam"
        )
        results["dasam export default --fp16"] = [export.seconds]
    rows = [[name, *(f"{seconds:.2f}" for seconds in times)] for name, times in results.items()]
    show("Seconds, start-up included", ["", *(f"{side}²" for side in options.sides)], rows)
    save_json(options.json, results)


if __name__ == "__main__":
    main()
