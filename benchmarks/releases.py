"""Whole commands of this checkout beside those of another release, in turns.

python benchmarks/releases.py OTHER/.venv/bin/python
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio.shutil

from harness import (
    GRID,
    NO_MODEL,
    SAMPLE,
    infer,
    save_json,
    show,
    sixteen_bit,
    with_infrared,
    write_scene,
)

Cases = Iterator[tuple[str, list[object]]]


def write_folder(folder: Path, files: int, side: int, picture: Path) -> Path:
    for number in range(files):
        place = GRID @ GRID.translation(number % 40 * side, number // 40 * side)
        write_scene(folder / f"{number}.tif", side, picture, 37 * number, transform=place)
    return folder


def write_sentinel2(folder: Path, side: int, picture: Path) -> Path:
    """An L2A product: lossless JPEG 2000 in blocks of 1,024, as ESA writes it."""
    safe = folder / "S2B_MSIL2A_20230601T100559_N0509_R022_T33TVL_20230601T120000.SAFE"
    images = safe / "GRANULE/L2A_T33TVL_A032569_20230601T100559/IMG_DATA"
    layers = {"B04": 10, "B03": 10, "B02": 10, "B08": 10, "B11": 20, "SCL": 20}
    for index, (name, metres) in enumerate(layers.items()):

        def band(rgb: np.ndarray, index: int = index) -> np.ndarray:
            return np.full_like(rgb[:1], 4) if index == 5 else with_infrared(rgb)[[index]] + 1000

        grid = GRID @ GRID.scale(metres / 10)
        plain = write_scene(
            folder / "band.tif", side * 10 // metres, picture, 0, band, transform=grid
        )
        path = images / f"R{metres}m/T33TVL_20230601T100559_{name}_{metres}m.jp2"
        path.parent.mkdir(parents=True, exist_ok=True)
        rasterio.shutil.copy(plain, path, driver="JP2OpenJPEG", reversible=True, quality=100)
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{n}">-1000</BOA_ADD_OFFSET>' for n in range(13))
    unit = "<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>"
    (safe / "MTD_MSIL2A.xml").write_text(f"<Product>{unit}{offsets}</Product>")
    return safe


def without_model(scratch: Path, side: int, picture: Path) -> Cases:
    scene = write_scene(scratch / "8.tif", side, picture)
    yield f"8-bit, {side}²", [scene]
    yield "the same, --polygons", [scene, "--polygons"]
    yield "16-bit", [write_scene(scratch / "16.tif", side, picture, 0, sixteen_bit)]
    yield (
        "float",
        [write_scene(scratch / "f.tif", side, picture, 0, lambda rgb: rgb / np.float32(900))],
    )
    product = write_sentinel2(scratch, side * 3 // 7, picture)
    yield f"Sentinel-2 in JPEG 2000, {side * 3 // 7}²", [product]
    yield "1,000 files of 256²", [write_folder(scratch / "small", 1000, 256, picture)]


def with_model(scratch: Path, side: int, picture: Path) -> Cases:
    for length in (side * 2 // 3, side // 3):
        yield f"8-bit, {length}²", [write_scene(scratch / f"{length}.tif", length, picture)]
    yield "200 files of 600²", [write_folder(scratch / "600", 200, 600, picture)]
    yield "one file of 600²", [scratch / "600/0.tif"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the Python in which the other release is installed")
    parser.add_argument("--no-model", action="store_true", help="time all but the model")
    parser.add_argument("--picture", type=Path, default=SAMPLE, help="mirrored into the scenes")
    parser.add_argument("--side", type=int, default=12_800)
    parser.add_argument("--turns", type=int, default=2, help="the best of so many counts")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    cases, prelude = (without_model, NO_MODEL) if options.no_model else (with_model, "pass")
    pythons = options.other, sys.executable
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, words in cases(Path(scratch), options.side, options.picture):
            turns = [
                [infer(*words, prelude=prelude, python=python).seconds for python in pythons]
                for _ in range(options.turns)
            ]
            results[name] = np.min(turns, axis=0).tolist()
    rows = [
        [name, f"{other:.1f}", f"{this:.1f}", f"{other / this:.2f}×"]
        for name, (other, this) in results.items()
    ]
    show("Seconds, start-up included", ["", "the other", "this", "speed"], rows)
    save_json(options.json, results)


if __name__ == "__main__":
    main()
