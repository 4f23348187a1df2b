"""Cuts large labelled scenes into tiles and splits them, as the paper did with GID and GLH-water.

What is left at the right and the bottom of a scene is dropped. docs/paper.md has the commands.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from dasam.cli.data_options import data_flags
from dasam.training.data.datasets import evaluation_sets
from dasam.training.data.examples import Example, Piece
from dasam.training.settings import data_settings
from dasam_rt import DasamError, ReadOptions
from dasam_rt.pixels import WATER

COLOUR_ONLY = ReadOptions(infrared=False, cloud_mask=False)
SPLITS = ("train", "val", "test")


def tiles_of(example: Example, size: int, wet_only: bool) -> Iterator[Piece]:
    for window in example.scene.place.whole.cells(size, size):
        is_whole = window.shape == (size, size)
        if is_whole and (not wet_only or (example.labels.read(window) == WATER).any()):
            yield Piece(example, window)


def write(tile: Piece, folder: Path, images: Path) -> None:
    example, window = tile.example, tile.window
    pixels, labels = example.scene.read(window), example.labels.read(window)
    stem = Path(example.scene.label).relative_to(images).with_suffix("")
    name = f"{stem}_{window.top}_{window.left}.png"
    for path, values in ((folder / "images" / name, pixels.rgb), (folder / "masks" / name, labels)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(path, compress_level=1)


def cut(options: argparse.Namespace) -> None:
    flags = data_flags(
        water=options.water, bands=options.bands, images=options.images, masks=options.masks
    )
    (examples,), rng = (
        evaluation_sets(data_settings(flags), COLOUR_ONLY).values(),
        np.random.RandomState(options.seed),
    )
    chosen = sorted(rng.permutation(len(examples))[: max(1, round(len(examples) * options.scenes))])
    scenes = [
        (examples[i].scene, list(tiles_of(examples[i], options.size, options.wet_only)))
        for i in chosen
    ]
    count = sum(len(tiles) for _, tiles in scenes)
    ends = np.round(np.cumsum(options.split) / sum(options.split) * count)
    places = np.searchsorted(ends, rng.permutation(count), side="right")
    splits = (SPLITS[place] for place in places)
    for scene, tiles in scenes:
        with closing(scene):
            for tile in tiles:
                write(tile, options.out / next(splits), options.images)
    print(
        ", ".join(
            f"{np.sum(places == i)} tiles in {options.out / name}" for i, name in enumerate(SPLITS)
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--bands", metavar="R,G,B")
    parser.add_argument("--water", action="append", metavar="COLOUR_OR_CLASS")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument(
        "--split", type=float, nargs=3, default=(6, 2, 2), metavar=("TRAIN", "VAL", "TEST")
    )
    parser.add_argument(
        "--scenes", type=float, default=1, metavar="SHARE", help="use a random share of the scenes"
    )
    parser.add_argument("--wet-only", action="store_true", help="leave out tiles with no water")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if (
        options.size < 1
        or min(options.split) < 0
        or not sum(options.split)
        or not 0 < options.scenes <= 1
    ):
        parser.error("--size and --split must be positive, and --scenes over 0 and at most 1")
    if options.out.exists():
        parser.error(f"{options.out} is already there, and tiles of two splits must not mix")
    try:
        cut(options)
    except (DasamError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
