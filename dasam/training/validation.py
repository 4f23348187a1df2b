"""Scoring a model in training, through the runtime's own tiling and blending."""

from typing import NamedTuple

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object

from dasam.model.backend import TorchBackend
from dasam.training.data.datasets import Dataset
from dasam.training.data.examples import Piece, spread
from dasam.training.plots import Shown
from dasam_rt.geo.window import Window
from dasam_rt.inference.segmenter import Segmenter
from dasam_rt.metrics import Confusion
from dasam_rt.pixels import UNOBSERVED

MAX_PIECES = {"cpu": 48, "cuda": 2000}  # a set; enough to choose a checkpoint, and quick
SHOWN = 6


class Validation(NamedTuple):
    figures: dict[str, float]  # pooled IoU for each set with water, or else the share called water
    shown: list[Shown]

    @property
    def score(self) -> float:
        return float(
            np.mean([v if name.startswith("iou/") else 1 - v for name, v in self.figures.items()])
        )


def result_on(segmenter: Segmenter, piece: Piece) -> Shown:
    """As `infer` would map it, but only as far as it has labels."""
    pixels, labels = piece.read()
    rows, columns = (np.flatnonzero((labels != UNOBSERVED).any(axis=axis)) for axis in (1, 0))
    part = Window.whole(piece.shape)
    if len(rows):
        part &= Window(
            int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1
        ).grown(16)
    window = part.moved(piece.window.top, piece.window.left)
    mask = segmenter.gather(piece.example.scene, window, segmenter.masks(None))
    piece.example.scene.close()
    return Shown(pixels.rgb[part.slices], labels[part.slices], mask)


def validate(
    backend: TorchBackend, datasets: list[Dataset], accelerator: Accelerator
) -> Validation:
    segmenter = Segmenter(backend=backend)
    figures, shown = {}, []
    for dataset in datasets:
        pieces = spread(dataset.val, MAX_PIECES.get(backend.device.type, MAX_PIECES["cpu"]))
        mine = pieces[accelerator.process_index :: accelerator.num_processes]
        to_show = [] if dataset.is_chips else spread(mine, -(-SHOWN // len(datasets)) + 1)
        counts = []
        for piece in mine:
            result = result_on(segmenter, piece)
            counts.append(Confusion.of(result.mask, result.labels))
            if piece in to_show:
                step = -(-max(result.mask.shape) // 512)
                shown.append(Shown(*(array[::step, ::step].copy() for array in result)))
        pooled = sum(gather_object(counts), Confusion())
        if dataset.is_chips or not pooled.hit + pooled.missed:
            figures[f"false_water/{dataset.name}"] = pooled.false_water if pooled.false else 0.0
        else:
            figures[f"iou/{dataset.name}"] = pooled.iou
    return Validation(figures, shown[: 2 * SHOWN])
