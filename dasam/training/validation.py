"""Scoring a model in training, through the runtime's own tiling and blending."""

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object

from dasam.model.backend import TorchBackend
from dasam.training.data.datasets import Dataset, spread
from dasam.training.plots import Shown
from dasam_rt.metrics import Confusion
from dasam_rt.pixels import ArraySource
from dasam_rt.inference.segmenter import Segmenter

MAX_PIECES = {"cpu": 48, "cuda": 2000}  # a set; enough to choose a checkpoint, and quick beside training
SHOWN = 6


def validate(
    backend: TorchBackend, datasets: list[Dataset], accelerator: Accelerator
) -> tuple[dict[str, float], list[Shown]]:
    """Pooled IoU for each set with masks, the share called water for dry chips, and a few results to look at."""
    segmenter = Segmenter(backend=backend)
    figures, shown = {}, []
    for dataset in datasets:
        pieces = spread(dataset.val, MAX_PIECES.get(backend.device.type, MAX_PIECES["cpu"]))
        mine, counts = pieces[accelerator.process_index :: accelerator.num_processes], []
        to_show = [] if dataset.is_chips else spread(mine, -(-SHOWN // len(datasets)) + 1)
        for piece in mine:
            pixels, labels = piece.read()
            mask = segmenter.mask(ArraySource(pixels, piece.example.scene.shrink))
            counts.append(Confusion.of(mask, labels))
            if piece in to_show:
                step = -(-max(mask.shape) // 512)
                shown.append(Shown(*(array[::step, ::step].copy() for array in (pixels.rgb, labels, mask))))
        pooled = sum(gather_object(counts), Confusion())
        if dataset.is_chips:
            figures[f"false_water/{dataset.name}"] = pooled.false_water if pooled.false else 0.0
        else:  # with no water labelled and none found, nothing is wrong
            figures[f"iou/{dataset.name}"] = 1.0 if np.isnan(pooled.iou) else pooled.iou
    return figures, shown
