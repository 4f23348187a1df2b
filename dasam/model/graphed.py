"""PyTorch on a GPU: half weights, CUDA graphs, pinned memory, and perhaps compiled."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dasam.model.network import DASAM
from dasam_rt.backends.base import DeviceBackend, Pending
from dasam_rt.backends.verify import verify, verify_once
from dasam_rt.bundle import Bundle
from dasam_rt.errors import out_of_memory
from dasam_rt.stages import DECODER, shapes_for

# Compiling takes about this long, so it starts once the GPU has been waited for as long.
COMPILE_SECONDS = 60
WARM_UP_RUNS = 3


def stage_outputs(module: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    with torch.no_grad():
        outputs = module(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


class Cuda:
    """All that is asked of the GPU itself."""

    def __init__(self) -> None:
        self.device = torch.device(
            "cuda", int(os.environ.get("DASAM_GPU", 0)) % torch.cuda.device_count()
        )
        self.name = torch.cuda.get_device_name(self.device), torch.version.cuda
        torch.backends.cudnn.benchmark = True

    def activate(self) -> None:
        torch.cuda.set_device(self.device)

    def pinned(self, like: Tensor) -> Tensor:
        return torch.empty(like.shape, dtype=like.dtype, pin_memory=True)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                work()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            work()
        return graph.replay

    def mark(self) -> Callable[[], None]:
        """Gives a call that waits for all that has been started so far."""
        event = torch.cuda.Event()
        event.record()
        return event.synchronize


class Captured:
    """The tensors and graphs for one shape of batch. A graph replays the same addresses."""

    def __init__(self, backend: "GraphedBackend", batch: int, tile: int) -> None:
        self.backend = backend
        self.tensors = {
            name: torch.from_numpy(np.zeros(shape, backend.reference[name].dtype)).to(
                backend.gpu.device
            )
            for name, shape in shapes_for(backend.reference, batch, tile).items()
        }
        self.hosts: list[dict[str, Tensor]] = [{}, {}]  # pinned, for each of two batches in flight
        self.replays = [
            backend.gpu.capture(partial(self.run, index)) for index in range(len(backend.stages))
        ]

    def run(self, index: int) -> None:
        backend, stage = self.backend, self.backend.stages[index]
        inputs = [self.tensors[name] for name in stage.inputs]
        if index != DECODER:
            inputs = [tensor.half() if tensor.is_floating_point() else tensor for tensor in inputs]
        # The decoder keeps FP32 weights: its position encoding and its means need the range.
        with torch.autocast(
            backend.gpu.device.type, torch.float16, enabled=index == DECODER, cache_enabled=False
        ):
            outputs = stage_outputs(backend.modules[index], inputs)
        for name, value in zip(stage.outputs, outputs, strict=True):
            self.tensors[name].copy_(value)


class GraphLane:
    def __init__(self, captured: Captured, count: int) -> None:
        self.captured = captured
        self.count = count
        captured.hosts.reverse()
        self.hosts = captured.hosts[0]

    def host(self, name: str) -> Tensor:
        if name not in self.hosts:
            self.hosts[name] = self.captured.backend.gpu.pinned(self.captured.tensors[name])
        return self.hosts[name][: self.count]

    def put(self, name: str, values: np.ndarray) -> None:
        self.host(name).numpy()[...] = values
        self.captured.tensors[name][: self.count].copy_(self.host(name), non_blocking=True)

    def launch(self, index: int) -> None:
        self.captured.replays[index]()

    def request(self, name: str) -> Pending:
        backend, host = self.captured.backend, self.host(name)
        host.copy_(self.captured.tensors[name][: self.count], non_blocking=True)
        arrived = backend.gpu.mark()

        def wait() -> np.ndarray:
            started = time.perf_counter()
            arrived()
            backend.waited += time.perf_counter() - started
            return host.numpy().copy()

        return wait


class GraphedBackend(DeviceBackend):
    """`DASAM_COMPILE=1` compiles at once, as a server would, and `0` never does."""

    name = "torch"

    def __init__(
        self, model: DASAM, bundle: Bundle, batch: int | None = None, gpu: Cuda | None = None
    ) -> None:
        super().__init__(bundle, batch)
        self.bundle = bundle
        self.precision = "fp16"
        self.gpu = gpu or Cuda()
        model.to(self.gpu.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.modules: list[Callable[..., Any]] = [
            model.segformer.half(),
            model.encoder.half(),
            model.decoder,
        ]
        self.captured: dict[tuple[int, int], Captured] = {}
        self.waited = 0.0  # seconds, for the GPU
        self.compile_after = {"1": 0, "0": np.inf}.get(
            os.environ.get("DASAM_COMPILE", ""), COMPILE_SECONDS
        )
        if self.compile_after:
            verify_once(self, bundle, (torch.__version__, self.gpu.name))

    def compile(self) -> None:
        logging.getLogger("dasam").info("Compiling the model, which takes about a minute.")
        self.compile_after = np.inf
        # There is a graph for each size of tile and batch.
        torch._dynamo.config.recompile_limit = 64
        self.modules = [torch.compile(module, dynamic=False) for module in self.modules]
        self.captured = {}
        verify(self, self.bundle)

    def lane(self, batch: int, tile: int) -> GraphLane:
        """One tile has graphs of its own, for its latency. Any other short batch is padded."""
        self.gpu.activate()
        if self.waited >= self.compile_after:
            self.compile()
        shape = 1 if batch == 1 else self.batch, tile
        if shape not in self.captured:
            self.captured[shape] = Captured(self, *shape)
        return GraphLane(self.captured[shape], batch)

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        try:
            yield from super().run(tiles)
        except torch.OutOfMemoryError as error:
            raise out_of_memory(self.batch) from error
