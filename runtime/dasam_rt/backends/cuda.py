"""ONNX Runtime on a GPU: fixed shapes, buffers that are bound once, and CUDA graphs."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from dasam_rt.backends.base import DeviceBackend, Pending
from dasam_rt.backends.hardware import gpu_count, gpu_identity
from dasam_rt.backends.onnxruntime import CPU, open_session, ort
from dasam_rt.backends.verify import verify_once
from dasam_rt.bundle import Bundle
from dasam_rt.errors import BackendError, DasamError, first_line, out_of_memory
from dasam_rt.stages import shapes_for

PROVIDER, DEVICE = "CUDAExecutionProvider", "cuda"
SETTINGS = {"enable_cuda_graph": "1", "cudnn_conv_algo_search": "HEURISTIC"}


class Bound:
    """The three sessions for a full batch of one tile size. A graph replays the same addresses."""

    def __init__(self, backend: "CudaBackend", tile: int) -> None:
        shapes = shapes_for(backend.reference, backend.batch, tile)
        self.values = {
            name: ort.OrtValue.ortvalue_from_numpy(
                np.zeros(shape, backend.reference[name].dtype), DEVICE, backend.gpu
            )
            for name, shape in shapes.items()
        }
        self.sessions, self.bindings = [], []
        for graph, named in zip(backend.graphs, backend.dimension_names, strict=True):
            sizes = {name: shapes[tensor][axis] for name, (tensor, axis) in named.items()}
            session = open_session(
                graph, (PROVIDER, SETTINGS | {"device_id": str(backend.gpu)}), sizes=sizes
            )
            if PROVIDER not in session.get_providers():  # it falls back without an error
                raise BackendError(
                    "ONNX Runtime could not load CUDA: check the driver, "
                    "and the CUDA and cuDNN versions"
                )
            binding = session.io_binding()
            for port in session.get_inputs():
                binding.bind_ortvalue_input(port.name, self.values[port.name])
            for port in session.get_outputs():
                binding.bind_ortvalue_output(port.name, self.values[port.name])
            self.sessions.append(session)
            self.bindings.append(binding)


class SessionLane:
    """Its calls block, so they go in order to the backend's one thread. A short batch is padded."""

    def __init__(self, backend: "CudaBackend", count: int, tile: int) -> None:
        self.backend = backend
        self.count = count
        self.tile = tile
        self.calls: list[Future[Any]] = []

    def later(self, action: Callable[[Bound], Any]) -> None:
        self.calls.append(self.backend.thread.submit(lambda: action(self.backend.bound(self.tile))))

    def put(self, name: str, values: np.ndarray) -> None:
        full = np.ascontiguousarray(values)
        if self.count < self.backend.batch:
            full = np.concatenate(
                [full, np.repeat(full[-1:], self.backend.batch - self.count, axis=0)]
            )
        self.later(lambda bound: bound.values[name].update_inplace(full))

    def launch(self, index: int) -> None:
        self.later(lambda bound: bound.sessions[index].run_with_iobinding(bound.bindings[index]))

    def request(self, name: str) -> Pending:
        self.later(lambda bound: np.array(bound.values[name].numpy()[: self.count]))
        calls, self.calls = self.calls, []

        def wait() -> np.ndarray:
            try:
                return [call.result() for call in calls][-1]
            except DasamError:
                raise
            except Exception as error:  # its errors share no base class
                if "allocate memory" in str(error) or "out of memory" in str(error):
                    raise out_of_memory(self.backend.batch) from error
                raise BackendError(
                    f"ONNX Runtime failed on the GPU: {first_line(error)}."
                ) from error

        return wait


class CudaBackend(DeviceBackend):
    name = "cuda"

    def __init__(self, bundle: Bundle, batch: int | None = None) -> None:
        super().__init__(bundle, batch)
        ort.preload_dlls()
        self.gpu = int(os.environ.get("DASAM_GPU", 0)) % gpu_count()
        kind = "cuda" if "cuda" in bundle.manifest.graphs else self.precision
        self.graphs = [bundle.graph(kind, index) for index in range(len(self.stages))]
        self.thread = ThreadPoolExecutor(1, "dasam-cuda")  # a captured graph belongs to its thread
        self.by_tile: dict[int, Bound] = {}
        verify_once(self, bundle, (ort.__version__, self.gpu, gpu_identity()))

    @cached_property
    def dimension_names(self) -> list[dict[str, tuple[str, int]]]:
        """For each graph: the name of each free dimension, and a tensor and axis with it."""
        sessions = (open_session(graph, CPU, optimise=False) for graph in self.graphs)
        return [
            {
                size: (port.name, axis)
                for port in session.get_inputs()
                for axis, size in enumerate(port.shape)
                if isinstance(size, str)
            }
            for session in sessions
        ]

    def bound(self, tile: int) -> Bound:
        if tile not in self.by_tile:
            self.by_tile[tile] = Bound(self, tile)
        return self.by_tile[tile]

    def lane(self, batch: int, tile: int) -> SessionLane:
        return SessionLane(self, batch, tile)

    def close(self) -> None:
        self.thread.shutdown()
        self.by_tile.clear()
