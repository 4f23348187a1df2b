"""A PyTorch model as one more backend of the runtime's `Segmenter`."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from dasam.model.network import DASAM
from dasam_rt.backends.base import Backend, batched
from dasam_rt.stages import Tensors


class TorchBackend(Backend):
    """Runs `model` on the device it is on. `half` is FP16 autocast; `coarse` gives SegFormer's mask alone."""

    name = "torch"

    def __init__(self, model: DASAM, batch: int = 1, half: bool = False, coarse: bool = False) -> None:
        self.model, self.batch, self.coarse = model, batch, coarse
        self.device = next(model.parameters()).device
        self.precision = "fp16" if half else "fp32"
        self.tiling, self.stages = model.config.tiling, model.stages

    @classmethod
    def fastest(cls, model: DASAM, batch: int = 1) -> "TorchBackend":
        """FP16 and compiled on a GPU, if there is one."""
        if not torch.cuda.is_available():
            return cls(model.eval(), batch)
        for stage in model.eval().cuda().stages:
            model.get_submodule(stage.name).compile()
        return cls(model, batch, half=True)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.float16, enabled=self.precision == "fp16")

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        stage = self.stages[index]
        with torch.no_grad(), self.autocast():
            inputs = [torch.tensor(tensors[name], device=self.device) for name in stage.inputs]
            outputs = self.model.get_submodule(stage.name)(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return {name: value.float().cpu().numpy() for name, value in zip(stage.outputs, outputs, strict=True)}

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for pixels in batched(tiles, self.batch):
            with torch.no_grad(), self.autocast():
                output = self.model(torch.from_numpy(pixels).to(self.device), coarse_only=self.coarse)
            yield from (output.coarse if self.coarse else output.logits).float().cpu().numpy()
