"""Every backend and precision against FP32 PyTorch, on a labelled folder.

Exits with 1 if one is out of bounds.
"""

import argparse
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam.training.data.datasets import evaluation_sets
from dasam.training.data.examples import pieces_of
from dasam.training.settings import DataSettings
from dasam_rt import ReadOptions, Segmenter
from dasam_rt.backends import ON_GPU, obstacle, open_backend
from dasam_rt.backends.base import Backend
from dasam_rt.backends.hardware import gpu_present
from dasam_rt.backends.openvino import OpenVINOBackend
from dasam_rt.bundle import Bundle
from dasam_rt.metrics import Confusion
from harness import bundle_of, save_json, show

AS_READ = ReadOptions(cloud_mask=False)
LEAST_AGREEMENT = 0.9999  # for FP32
MOST_IOU_CHANGE = 0.002  # for FP16
MOST_IOU_LOSS = 0.003  # for bf16 and INT8


@dataclass
class Difference:
    counts: Confusion = field(default_factory=Confusion)
    largest: float = 0
    total: float = 0
    same: int = 0
    pixels: int = 0

    def add(self, found: np.ndarray, expected: np.ndarray, labels: np.ndarray) -> None:
        error = np.abs(found - expected)
        self.counts += Confusion.of(found > 0.5, labels)
        self.largest, self.total = (
            max(self.largest, float(error.max(initial=0))),
            self.total + float(error.sum()),
        )
        self.same, self.pixels = (
            self.same + int(np.sum((found > 0.5) == (expected > 0.5))),
            self.pixels + found.size,
        )


def candidates(checkpoint: str) -> list[Backend]:
    bundle = Bundle.open(bundle_of(checkpoint))
    precisions = [*OpenVINOBackend(bundle, precision="fp32").precisions(), "fp16"]
    found: list[Backend] = [OpenVINOBackend(bundle, precision=each) for each in precisions]
    others = ["onnxruntime", *ON_GPU, *["torch"] * gpu_present()]
    return found + [open_backend(bundle, name) for name in others if not obstacle(name)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", default="default")
    parser.add_argument(
        "--data",
        required=True,
        action="append",
        help="images/ and masks/, or a val/ that holds them",
    )
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    reference, pooled = (
        Segmenter(backend=TorchBackend(load_checkpoint(options.checkpoint))),
        Confusion(),
    )
    differences = {backend: Difference() for backend in candidates(options.checkpoint)}
    for examples in evaluation_sets(DataSettings(tuple(options.data))).values():
        for pixels, labels in (piece.read() for piece in pieces_of(examples)):
            expected, labels = (
                reference.probability(pixels.rgb, pixels.valid, options=AS_READ)[pixels.valid],
                labels[pixels.valid],
            )
            pooled += Confusion.of(expected > 0.5, labels)
            for backend, difference in differences.items():
                difference.add(
                    Segmenter(backend=backend).probability(
                        pixels.rgb, pixels.valid, options=AS_READ
                    )[pixels.valid],
                    expected,
                    labels,
                )
    rows = []
    for backend, found in differences.items():
        agreement, change = found.same / found.pixels, found.counts.iou - pooled.iou
        if backend.precision == "fp32":
            passed = agreement >= LEAST_AGREEMENT
        elif backend.precision == "fp16":
            passed = abs(change) <= MOST_IOU_CHANGE
        else:
            passed = change >= -MOST_IOU_LOSS
        errors = {"largest_error": found.largest, "mean_error": found.total / found.pixels}
        rows.append(
            {
                "backend": backend.name,
                "precision": backend.precision,
                **errors,
                "agreement": agreement,
                "iou_change": change,
                "passed": passed,
            }
        )
    formats = ("", "", ".1e", ".1e", ".5%", "+.6f", "")
    lines = [
        [format(value, style) for value, style in zip(row.values(), formats, strict=True)]
        for row in rows
    ]
    show(
        f"Against PyTorch, whose IoU is {pooled.iou:.4f}. "
        "A CPU computes most of an FP16 graph in FP32.",
        list(rows[0]),
        lines,
    )
    save_json(options.json, rows)
    sys.exit(not all(row["passed"] for row in rows))


if __name__ == "__main__":
    main()
