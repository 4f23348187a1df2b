"""Makes a model-labelled data folder from images that hold both water and land.

python recipes/label_chips.py CHECKPOINT OUT IMAGE...
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from dasam.model.backend import TorchBackend, on_best_device
from dasam.model.checkpoint import load_checkpoint
from dasam_rt import ReadOptions, Segmenter
from dasam_rt.pixels import DRY, UNOBSERVED, WATER

AS_IT_IS = ReadOptions(cloud_mask=False)


def beach_labels(rgb: np.ndarray) -> np.ndarray:
    """By colour, since the model takes surf for land: the sea is greener, and sand is redder."""
    smooth = np.asarray(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(4)), np.int16)
    green = smooth[..., 1] - smooth[..., 0]
    return np.select([green > 4, green < -3], [WATER, DRY], UNOBSERVED).astype(np.uint8)


def confident_labels(segmenter: Segmenter, rgb: np.ndarray) -> np.ndarray:
    """Unlabelled wherever two views leave doubt."""
    views = (segmenter.probability(view, options=AS_IT_IS) for view in (rgb, rgb[::-1, ::-1]))
    probability = (next(views) + next(views)[::-1, ::-1]) / 2
    return np.select([probability > 0.55, probability < 0.08], [WATER, DRY], UNOBSERVED).astype(
        np.uint8
    )


def main(checkpoint: str, out: str, *images: str) -> None:
    segmenter = Segmenter(backend=TorchBackend(on_best_device(load_checkpoint(checkpoint))))
    for part in ("images", "masks"):
        Path(out, part).mkdir(parents=True)
    for path in map(Path, images):
        rgb = np.asarray(Image.open(path).convert("RGB"))
        labels = (
            beach_labels(rgb) if path.name.startswith("beach") else confident_labels(segmenter, rgb)
        )
        if (
            min(np.mean(labels == WATER), np.mean(labels == DRY)) > 0.05
            and np.mean(labels == UNOBSERVED) < 0.4
        ):
            shutil.copyfile(path, Path(out, "images", path.name))
            Image.fromarray(labels).save(Path(out, "masks", f"{path.stem}.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
