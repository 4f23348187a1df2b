"""Real tiles on which an export is measured and checked."""

from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from dasam.training.data.datasets import spread
from dasam_rt.errors import InputError
from dasam_rt.scene import find_inputs, open_scene
from dasam_rt.inference.tiling import Axis


def fitted(rgb: np.ndarray, size: int) -> np.ndarray:
    rgb = rgb[:size, :size]
    return np.pad(rgb, ((0, size - rgb.shape[0]), (0, size - rgb.shape[1]), (0, 0)), mode="symmetric")[None]


def sample_picture() -> np.ndarray:
    """Landsat 7, of a coast."""
    return np.asarray(Image.open(Path(__file__).with_name("sample.jpg")))


def own_tiles(folder: Path, size: int, most: int) -> list[np.ndarray]:
    """Tiles spread over the images in `folder`, and over each of them if they are few."""
    inputs = [item for item in find_inputs([folder]) if not any("mask" in part for part in Path(item.name).parts[:-1])]
    if not inputs:
        raise InputError(f"There are no images in {folder}.")
    tiles = []
    for source in spread(inputs, most):
        with closing(open_scene(source)) as scene:
            rows, columns = (Axis.cover(side, size, 0) for side in scene.shape)
            places = list(product(range(len(rows.starts)), range(len(columns.starts))))
            for row, column in spread(places, max(1, most // len(inputs))):
                tiles.append(fitted(scene.read(rows.window(row), columns.window(column)).filled(), size))
    return tiles
