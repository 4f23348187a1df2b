"""A module's work on a GPU as a CUDA graph. Launching its kernels one by one takes longer than running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Replayed:
    """Records `function` once for each shape of inputs. What a call gives is overwritten by the next like it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.recorded: dict[tuple, tuple[list[Tensor], torch.cuda.CUDAGraph, Any]] = {}

    def record(self, inputs: list[Tensor]) -> tuple[list[Tensor], torch.cuda.CUDAGraph, Any]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # compiling and choosing kernels cannot be recorded
            self.function(*inputs)
        with torch.cuda.graph(graph, stream=stream):
            return inputs, graph, self.function(*inputs)

    def __call__(self, *inputs: Tensor) -> Any:
        key = tuple((value.shape, value.dtype) for value in inputs)
        if key not in self.recorded:
            self.recorded[key] = self.record([value.clone() for value in inputs])
        slots, graph, outputs = self.recorded[key]
        for slot, value in zip(slots, inputs, strict=True):
            slot.copy_(value)
        graph.replay()
        return outputs
