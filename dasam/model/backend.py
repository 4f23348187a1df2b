"""A PyTorch model as one more backend of the runtime's `Segmenter`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dasam.model.network import DASAM
from dasam.model.replay import Replayed
from dasam_rt.backends.base import Backend, batched
from dasam_rt.prompts import sample_prompts
from dasam_rt.stages import DECODER, ENCODER, SEGFORMER, Tensors


class TorchBackend(Backend):
    """Runs `model` on the device it is on. `half` is FP16 autocast; `coarse` gives SegFormer's mask alone."""

    name = "torch"

    def __init__(self, model: DASAM, batch: int = 1, half: bool = False, coarse: bool = False) -> None:
        self.model, self.batch, self.coarse = model, batch, coarse
        self.device = next(model.parameters()).device
        self.precision = "fp16" if half else "fp32"
        self.tiling, self.stages = model.config.tiling, model.stages
        self.modules: list[Callable[..., Any]] = [model.get_submodule(stage.name) for stage in self.stages]

    @classmethod
    def fastest(cls, model: DASAM, batch: int = 1) -> "TorchBackend":
        """If there is a GPU, `model` moves there for good: in FP16, with a ViT compiled, and as CUDA graphs."""
        if not torch.cuda.is_available():
            return cls(model.eval(), batch)
        for layer in model.eval().cuda().modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                layer.half()  # as autocast would at every call
        model.compile_blocks()
        backend = cls(model, batch, half=True)
        backend.modules = [Replayed(module) for module in backend.modules]
        return backend

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.float16, self.precision == "fp16", cache_enabled=False)

    def call(self, index: int, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        stage = self.stages[index]
        with torch.no_grad(), self.autocast():
            outputs = self.modules[index](*(tensors[name] for name in stage.inputs))
        return dict(zip(stage.outputs, outputs if isinstance(outputs, tuple) else (outputs,), strict=True))

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        inputs = {name: torch.tensor(tensors[name], device=self.device) for name in self.stages[index].inputs}
        return {name: value.float().cpu().numpy() for name, value in self.call(index, inputs).items()}

    def logits(self, pixels: Tensor) -> Tensor:
        if self.coarse:
            with torch.no_grad(), self.autocast():
                return self.model(pixels, coarse_only=True).coarse
        tensors = {"pixels": pixels}
        tensors |= self.call(SEGFORMER, tensors)
        coarse = tensors["coarse"].float().cpu().numpy()
        tensors |= self.call(ENCODER, tensors)
        prompts = sample_prompts(coarse)  # while a GPU runs the encoder
        tensors["points"], tensors["labels"] = (torch.from_numpy(part).to(self.device) for part in prompts)
        return self.call(DECODER, tensors)["logits"]

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for pixels in batched(tiles, self.batch):
            logits = self.logits(torch.from_numpy(pixels).to(self.device)).float()
            yield from torch.empty(logits.shape, pin_memory=logits.is_cuda).copy_(logits).numpy()
