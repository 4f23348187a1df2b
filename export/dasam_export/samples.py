"""Real tiles on which an export is measured and checked: each uint8 (1, size, size, 3)."""

from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from dasam.training.data.examples import spread
from dasam_rt.errors import InputError
from dasam_rt.inference.cutting import Job, model_image
from dasam_rt.inference.tiling import Tiling
from dasam_rt.inputs.discovery import find_inputs
from dasam_rt.inputs.opening import open_scene
from dasam_rt.pixels import mirror_padded


def sample_tile(size: int) -> np.ndarray:
    """Landsat 7, of a coast."""
    return mirror_padded(np.asarray(Image.open(Path(__file__).with_name("sample.jpg"))), size)[
        None
    ].copy()


def own_tiles(folder: Path, tiling: Tiling, most: int) -> list[np.ndarray]:
    """As `infer` would show them to the model, spread over the images in `folder` and over each."""
    found = find_inputs([folder]).inputs
    inputs = [
        each for each in found if not any("mask" in part for part in Path(each.name).parts[:-1])
    ]
    tiles = []
    for each in spread(inputs, most):
        with closing(open_scene(each)) as scene:
            job = Job(scene, tiling.grid(scene.shape, scene.shrink), scene.place.whole)
            for tile in spread(job.tiles_of(job.window), max(1, most // len(inputs))):
                image = model_image(job.read(job.grid.window(*tile)), job.grid)
                tiles += [] if image is None else [image[None].copy()]
    if not tiles:
        raise InputError(f"There are no images in {folder}.")
    return tiles
