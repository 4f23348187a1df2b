"""Seconds for everything that users call, on a small input and on a large one."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from PIL import Image

from dasam_rt import Segmenter
from harness import SAMPLE, mirrored, save_json, show, timed, write_scene


def cases(scratch: Path, side: int, picture: Path) -> Iterator[tuple[str, float]]:
    outputs = (scratch / f"out{number}" for number in count())
    scene, later = (
        write_scene(scratch / name, side, picture, top)
        for name, top in (("images/a.tif", 0), ("b.tif", 9))
    )
    segmenter, rgb = Segmenter(), mirrored(side, side, picture)
    segmenter.segment(rgb[:1152, :1152])  # also fills the cache of compiled models
    started = time.perf_counter()
    mask = segmenter.segment(rgb)
    yield "Segmenter.segment, after its first call", time.perf_counter() - started
    for flags in ([], ["--probability"], ["--polygons"], ["--dry-run"]):
        yield (
            " ".join(["infer", *flags]),
            timed("infer", scene, *flags, "-o", next(outputs)).seconds,
        )
    yield "infer, already done", timed("infer", scene, "-o", scratch / "out0").seconds
    yield "change, of two images", timed("change", scene, later, "-o", next(outputs)).seconds
    masks = scratch / "out0/a_water.tif", scratch / "out1/a_water.tif"
    yield "change, of two masks", timed("change", *masks, "-o", next(outputs)).seconds
    (scratch / "masks").mkdir()
    Image.fromarray(mask).save(scratch / "masks/a.png")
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
