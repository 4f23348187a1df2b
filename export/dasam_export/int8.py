"""The encoder in INT8, for processors with 8-bit instructions. The other two graphs would gain nothing."""

import logging
import math
from pathlib import Path
from types import ModuleType

import numpy as np

from dasam_export.parity import Parity, compare
from dasam_rt.backends.base import Backend
from dasam_rt.backends.openvino import feeds, ov
from dasam_rt.errors import InputError, ModelError
from dasam_rt.metrics import Confusion
from dasam_rt.pixels import UNOBSERVED, sigmoid
from dasam_rt.quiet import hidden
from dasam_rt.stages import Tensors

GRAPH = "int8/encoder.xml"
TILES = 24  # half to calibrate on, half to check on
LEAST_IOU = 0.995
UNDECIDED = 0.1  # where PyTorch is this near to 0.5, neither answer is the more accurate
LEAST_WATER = 0.01


def check_tiles(references: list[Tensors], folder: Path) -> None:
    if not references:
        raise InputError(f"--int8 needs two tiles or more, to calibrate on and to check on. {folder} has one.")
    if np.mean([tensors["logits"] > 0 for tensors in references]) < LEAST_WATER:
        raise InputError(f"The model finds too little water in {folder} to judge INT8 by. Give images with shores.")


def weight_count(node: ov.Node) -> int:
    """Of a matrix product with stored weights. Attention's products, and all other operations, have none."""
    stored = node.get_type_name() == "MatMul" and node.input_value(1).node.get_type_name() == "Constant"
    return math.prod(node.get_input_shape(1)) if stored else 0


def load_nncf() -> ModuleType:
    with hidden("openvino_telemetry"):
        import nncf
    nncf.set_log_level(logging.ERROR)
    return nncf


def quantise(encoder: Path, calibration: list[Tensors], folder: Path) -> None:
    """Only the large products with weights. The rest would lose accuracy in 8 bits, and gain little time."""
    from openvino.passes import ConstantFolding

    nncf, model = load_nncf(), ov.Core().read_model(encoder)
    ConstantFolding().run_on_model(model)  # a packed graph casts and transposes its weights
    nodes = [node for node in model.get_ops() if node.get_type_name() not in ("Constant", "Parameter", "Result")]
    largest = max(map(weight_count, nodes))
    kept = [node.friendly_name for node in nodes if weight_count(node) <= largest / 6]
    quantised = nncf.quantize(
        model,
        nncf.Dataset([feeds(model, tensors) for tensors in calibration]),
        subset_size=len(calibration),
        model_type=nncf.ModelType.TRANSFORMER,
        ignored_scope=nncf.IgnoredScope(names=kept, validate=False),
        # Weights of 7 bits cannot saturate a processor without VNNI, so the check holds on every kind.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    (folder / GRAPH).parent.mkdir()
    ov.save_model(quantised, folder / GRAPH, compress_to_fp16=False)


def judge(backend: Backend, stored: Tensors, unseen: list[Tensors]) -> Parity:
    """Refuses masks of the `unseen` tiles that stray from PyTorch's. The stage errors are of the `stored` tile."""
    found = np.stack(list(backend.run(tensors["pixels"][0] for tensors in unseen))) > 0
    expected = sigmoid(np.concatenate([tensors["logits"] for tensors in unseen]))
    counts = Confusion.of(found, np.where(abs(expected - 0.5) < UNDECIDED, UNOBSERVED, expected > 0.5))
    if not counts.iou >= LEAST_IOU:
        raise ModelError(
            f"INT8 loses accuracy: its masks have an IoU of {counts.iou:.4f} with PyTorch's, where {LEAST_IOU} is "
            "needed. Nothing was written. Export without --int8, or give --tiles that are more alike."
        )
    logging.getLogger("dasam").info(f"INT8's masks have an IoU of {counts.iou:.4f} with PyTorch's, on unseen tiles.")
    return compare(backend, [stored])
