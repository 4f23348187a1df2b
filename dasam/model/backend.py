"""A PyTorch model as one more backend of the runtime's `Segmenter`."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from dasam.model.checkpoint import load_checkpoint
from dasam.model.graphed import GraphedBackend, stage_outputs
from dasam.model.network import DASAM
from dasam_rt.backends.base import Backend, batched
from dasam_rt.backends.hardware import gpu_present
from dasam_rt.bundle import WEIGHTS, Bundle
from dasam_rt.errors import BackendError
from dasam_rt.stages import Tensors


class TorchBackend(Backend):
    """Runs `model` as it is, on the device it is on. `coarse` gives SegFormer's mask alone."""

    name = "torch"
    precision = "fp32"

    def __init__(self, model: DASAM, batch: int = 1, coarse: bool = False) -> None:
        self.model = model
        self.batch = batch
        self.coarse = coarse
        self.device = next(model.parameters()).device
        self.tiling = model.config.tiling
        self.stages = model.stages

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        stage = self.stages[index]
        inputs = [torch.tensor(tensors[name], device=self.device) for name in stage.inputs]
        outputs = stage_outputs(self.model.get_submodule(stage.name), inputs)
        return {
            name: value.float().cpu().numpy()
            for name, value in zip(stage.outputs, outputs, strict=True)
        }

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        if not self.coarse:
            yield from super().run(tiles)
            return
        for pixels in batched(tiles, self.batch):
            with torch.no_grad():
                output = self.model(torch.from_numpy(pixels).to(self.device), coarse_only=True)
            yield from output.coarse.float().cpu().numpy()


def on_best_device(model: DASAM) -> DASAM:
    return model.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def open_bundle(bundle: Bundle, batch: int | None = None) -> Backend:
    """`--backend torch`, which the runtime finds through an entry point."""
    if WEIGHTS not in bundle.manifest.checksums:
        raise BackendError(
            f"{bundle.folder} does not carry its weights. Export it again with --fp16"
        )
    model = load_checkpoint(bundle.folder / WEIGHTS)
    if torch.cuda.is_available():
        return GraphedBackend(model, bundle, batch)
    if gpu_present():
        raise BackendError(
            f"PyTorch {torch.__version__} cannot use the GPU. Install a build for your driver"
        )
    return TorchBackend(model)
