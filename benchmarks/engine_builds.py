"""Builds real TensorRT engines for several GPUs, with no GPU here, and prints their sizes.

python benchmarks/engine_builds.py [BUNDLE ...]
"""

import argparse
import os
import re
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

# Only TensorRT-RTX builds for a GPU that is not there.
os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

import numpy as np
import torch
from polygraphy.backend.trt import util
from transformers import SamVisionModel

from dasam.model.config import MODELS
from dasam.model.pretrained import from_pretrained
from dasam_export.half import measure_peaks, to_half
from dasam_export.samples import sample_tile
from dasam_export.storage import save_graph
from dasam_export.trace import trace
from dasam_rt.backends.base import default_batch
from dasam_rt.backends.engines import VERSION, build_engine, shape_range, trt
from dasam_rt.bundle import Bundle
from dasam_rt.stages import ENCODER, Shapes

GPUS = {"SM75": "T4", "SM80": "A100", "SM89": "L4"}


@dataclass(frozen=True)
class Build:
    engine_bytes: int
    activation_bytes: int
    fused_attentions: int

    def __str__(self) -> str:
        engine, activations = self.engine_bytes / 1e6, self.activation_bytes / 1e6
        sizes = f"engine {engine:5.0f} MB, activations {activations:5.0f} MB"
        return f"{sizes}, fused attentions {self.fused_attentions}"


class Recorder(trt.ILogger):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        self.lines.append(message)


RECORDER = Recorder()  # TensorRT keeps the first logger that it is given
util.TRT_LOGGER = RECORDER


def build(graph: Path, least: Shapes, most: Shapes, gpu: str) -> Build:
    def configure(config: Any) -> None:
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, gpu), 0)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED

    RECORDER.lines.clear()
    engine, log = build_engine(graph, least, most, configure=configure), "\n".join(RECORDER.lines)
    activations = int(re.findall(r"Total Activation Memory: (\d+)", log)[-1])
    return Build(
        len(engine), activations, len(re.findall(r"^Name: _gemm_mha_v2", log, re.MULTILINE))
    )


def build_bundle(bundle: Bundle, gpu: str) -> dict[str, Build]:
    stages, shapes = (
        enumerate(bundle.manifest.stages),
        shape_range(bundle, default_batch(bundle)),
    )
    return {stage.name: build(bundle.graph("fp16", index), *shapes, gpu) for index, stage in stages}


def vit_b_encoders(folder: Path, gpu: str = "SM80") -> tuple[Build, Build]:
    """The `paper` encoder as DASAM exports it, and transformers' ViT-B exported plainly."""
    model = from_pretrained(replace(MODELS["paper"], segformer="scratch")).eval()
    example = {"pixels": sample_tile(1024)}
    with torch.no_grad():
        stages = model.segformer(torch.tensor(example["pixels"]))[1:]
    example |= {"stage3": np.array(stages[0]), "stage4": np.array(stages[1])}
    graph = trace(model, model.stages[ENCODER], example, for_gpu=True)
    save_graph(to_half(graph, measure_peaks(graph, [example], folder)), folder / "ours.onnx")
    plain = (
        SamVisionModel.from_pretrained(MODELS["paper"].sam, attn_implementation="sdpa")
        .vision_encoder.half()
        .eval()
    )
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        image = torch.zeros(1, 3, 1024, 1024).half()
        torch.onnx.export(
            plain,
            (image,),
            folder / "plain.onnx",
            input_names=["pixels"],
            opset_version=20,
            verbose=False,
        )
    shapes, plain_shapes = (
        {name: value.shape for name, value in example.items()},
        {"pixels": tuple(image.shape)},
    )
    return build(folder / "ours.onnx", shapes, shapes, gpu), build(
        folder / "plain.onnx", plain_shapes, plain_shapes, gpu
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", default=["default"], help="bundles with FP16 graphs")
    bundles = [Bundle.open(path) for path in parser.parse_args().bundles]
    print(f"{VERSION}, at the default batch size")
    for bundle in bundles:
        for gpu, name in GPUS.items():
            for stage, result in build_bundle(bundle, gpu).items():
                print(f"{bundle.manifest.preset:<8}{gpu} {name:<5}{stage:<10}{result}")
    with tempfile.TemporaryDirectory() as folder:
        ours, plain = vit_b_encoders(Path(folder))
    print(
        f"ViT-B encoder on SM80, one tile a batch\n  DASAM         {ours}\n  plain export  {plain}"
    )


if __name__ == "__main__":
    main()
