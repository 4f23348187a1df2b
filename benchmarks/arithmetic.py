"""How much arithmetic each stage of a model does, and how much this processor can do."""

import time
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dasam.model.checkpoint import read_config
from dasam.model.network import DASAM
from dasam_rt.prompts import POINTS


def stage_flops(checkpoint: Path | str, tile: int) -> dict[str, int]:
    """In the matrix products and convolutions of one tile, counted from shapes alone."""
    with torch.device("meta"), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        model, counts = DASAM(read_config(checkpoint)).eval(), {}
        tensors = {"pixels": torch.zeros(1, tile, tile, 3), "points": torch.zeros(1, POINTS + 2, 2)}
        tensors["labels"] = torch.zeros(1, POINTS + 2, dtype=torch.int32)
        for stage in model.stages:
            with FlopCounterMode(display=False) as counter:
                outputs = model.requires_grad_(False).get_submodule(stage.name)(
                    *map(tensors.get, stage.inputs)
                )
            tensors |= zip(stage.outputs, outputs, strict=False)
            counts[stage.name] = counter.get_total_flops()
    return counts


def peak_flops(side: int = 2048) -> float:
    """A second, on all cores: the best of a few large FP32 matrix products."""
    matrix, times = torch.rand(side, side), []
    for _ in range(10):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)
