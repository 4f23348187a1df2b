"""The encoder in INT8, for processors with 8-bit instructions.

The other two graphs would gain nothing.
"""

import logging
from pathlib import Path

import numpy as np

from dasam_export.parity import Parity, by_size, compare
from dasam_rt.backends.base import Backend
from dasam_rt.backends.openvino import fixed_graph
from dasam_rt.backends.ov import feeds, ops, ov
from dasam_rt.backends.rewrites import large_products
from dasam_rt.bundle import INT8_RANGES
from dasam_rt.errors import InputError, ModelError
from dasam_rt.metrics import Confusion
from dasam_rt.pixels import UNOBSERVED, sigmoid
from dasam_rt.stages import Tensors

TILES = 24  # half to calibrate on, half to check on
LEAST_IOU = 0.995
UNDECIDED = 0.1  # where PyTorch is this near to 0.5, neither answer is the more accurate
LEAST_WATER = 0.01


def check_tiles(references: list[Tensors], folder: Path) -> None:
    if not references:
        raise InputError(
            f"--int8 needs two tiles or more, to calibrate on and to check on. {folder} has one."
        )
    if np.mean([np.mean(tensors["logits"] > 0) for tensors in references]) < LEAST_WATER:
        raise InputError(
            f"The model finds too little water in {folder} to judge INT8 by. "
            "Give images with shores."
        )


def calibrate(encoder: Path, calibration: list[Tensors], folder: Path) -> None:
    """Stores the reach of each large product's input. The runtime quantises with those."""
    reaches: list[np.ndarray] = []
    for tensors in by_size(calibration):
        model = fixed_graph(encoder, {name: value.shape for name, value in tensors[0].items()})
        inputs = [product.input_value(0) for product in large_products(model)]
        peaks = [
            ops.reduce_max(ops.abs(value), list(range(len(value.shape) - 1))) for value in inputs
        ]
        probe = ov.Model(peaks, model.get_parameters())
        compiled = ov.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        for each in tensors:
            found = compiled(feeds(compiled, each)).to_tuple()
            reaches = list(map(np.maximum, found, reaches or found))
    np.savez_compressed(folder / INT8_RANGES, *(reach.astype(np.float16) for reach in reaches))


def judge(backend: Backend, stored: Tensors, unseen: list[Tensors]) -> Parity:
    """Refuses masks of the `unseen` tiles that stray from PyTorch's.

    The stage errors are of the `stored` tile.
    """
    results = backend.run(tensors["pixels"][0] for tensors in unseen)
    found = np.concatenate([logits.ravel() for logits in results]) > 0
    expected = sigmoid(np.concatenate([tensors["logits"].ravel() for tensors in unseen]))
    counts = Confusion.of(
        found, np.where(abs(expected - 0.5) < UNDECIDED, UNOBSERVED, expected > 0.5)
    )
    if not counts.iou >= LEAST_IOU:
        raise ModelError(
            f"INT8 loses accuracy: its masks have an IoU of {counts.iou:.4f} with PyTorch's, "
            f"where {LEAST_IOU} is "
            "needed. Nothing was written. "
            "Export without --int8, or give --tiles that are more alike."
        )
    logging.getLogger("dasam").info(
        f"INT8's masks have an IoU of {counts.iou:.4f} with PyTorch's, on unseen tiles."
    )
    return compare(backend, [stored])
