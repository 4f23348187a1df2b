"""The three TensorRT engines, chained on the GPU."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dasam_rt.backends import engines
from dasam_rt.backends.base import DeviceBackend, Pending
from dasam_rt.backends.device import CudaError, Device, cuda
from dasam_rt.backends.verify import verify
from dasam_rt.bundle import Bundle
from dasam_rt.errors import BackendError, out_of_memory
from dasam_rt.stages import Shapes, shapes_for

CROSSING = ("pixels", "coarse", "points", "labels", "logits")  # all else stays on the GPU


class Slot:
    """What a batch in flight has to itself. Of two, one uploads while the other computes."""

    def __init__(self, device: Device, sizes: dict[str, int]) -> None:
        self.host = {name: device.pinned(sizes[name]) for name in CROSSING}
        self.staged = device.memory(sizes["pixels"])
        self.events = {name: device.event() for name in ("pixels", "coarse", "logits")}


class EngineLane:
    def __init__(self, backend: "TensorRTBackend", slot: Slot, shapes: Shapes) -> None:
        self.backend = backend
        self.slot = slot
        self.shapes = shapes
        self.sent: list[np.ndarray] = []  # kept alive until they have been copied

    def on_host(self, name: str) -> np.ndarray:
        shape, dtype = self.shapes[name], self.backend.reference[name].dtype
        if name not in CROSSING:
            return np.empty(shape, dtype)
        return self.slot.host[name].view(dtype)[: prod(shape)].reshape(shape)

    def put(self, name: str, values: np.ndarray) -> None:
        backend, slot = self.backend, self.slot
        host = self.on_host(name)
        host[...] = values
        self.sent.append(host)
        if name != "pixels":
            cuda(
                "cuMemcpyHtoDAsync",
                backend.buffers[name],
                host.ctypes.data,
                host.nbytes,
                backend.compute,
            )
            return
        cuda("cuMemcpyHtoDAsync", slot.staged, host.ctypes.data, host.nbytes, backend.uploads)
        cuda("cuEventRecord", slot.events[name], backend.uploads)
        cuda("cuStreamWaitEvent", backend.compute, slot.events[name], 0)
        cuda("cuMemcpyDtoDAsync", backend.buffers[name], slot.staged, host.nbytes, backend.compute)

    def launch(self, index: int) -> None:
        self.backend.launch(index, self.shapes)

    def request(self, name: str) -> Pending:
        host, stream = self.on_host(name), self.backend.compute
        event = self.slot.events.get(name, self.slot.events["logits"])
        cuda("cuMemcpyDtoHAsync", host.ctypes.data, self.backend.buffers[name], host.nbytes, stream)
        cuda("cuEventRecord", event, stream)

        def wait() -> np.ndarray:
            cuda("cuEventSynchronize", event)
            return host.copy()

        return wait


class TensorRTBackend(DeviceBackend):
    name = "tensorrt"

    def __init__(self, bundle: Bundle, batch: int | None = None) -> None:
        super().__init__(bundle, batch)
        self.engines: list[Any] = []
        self.contexts: dict[tuple[int, int | None], Any] = {}
        self.graphs: dict[tuple[int, int | None], Any] = {}
        self.device: Device | None = Device()
        try:
            engines.check_supported(self.device.name, self.device.capability)
            self.allocate(self.device)
            self.runtime = engines.trt.Runtime(engines.polygraphy.get_trt_logger())
            engines.EngineStore(bundle, self.device.name, self.batch).provide(
                self.load, lambda: verify(self, bundle)
            )
        except BaseException as error:
            self.close()
            if isinstance(error, CudaError) and error.out_of_memory:
                raise out_of_memory(self.batch) from error
            raise

    @property
    def gpu(self) -> Device:
        if self.device is None:
            raise BackendError("This backend has been closed.")
        return self.device

    def allocate(self, device: Device) -> None:
        """Once, for the largest batch of the largest tiles."""
        largest = shapes_for(self.reference, self.batch, self.tiling.sizes[-1])
        sizes = {
            name: prod(shape) * self.reference[name].itemsize for name, shape in largest.items()
        }
        self.buffers = {name: device.memory(size) for name, size in sizes.items()}
        self.slots = [Slot(device, sizes) for _ in range(2)]
        self.compute, self.uploads = device.stream(), device.stream()

    def load(self, serialized: list[bytes]) -> bool:
        self.engines = [self.runtime.deserialize_cuda_engine(engine) for engine in serialized]
        if any(engine is None for engine in self.engines):
            return False
        size = max(engine.device_memory_size_v2 for engine in self.engines)
        self.workspace = self.gpu.memory(size), size  # shared, since all engines run on one stream
        return True

    def bind(self, index: int, key: tuple[int, int | None], shapes: Shapes) -> Any:
        engine = self.engines[index]
        if key not in self.contexts:
            context = engine.create_execution_context(
                engines.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            )
            if context is None:
                raise out_of_memory(self.batch)
            context.set_device_memory(*self.workspace)
            self.contexts[key] = context
        context = self.contexts[key]
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            shaped = name in self.stages[index].outputs or context.set_input_shape(
                name, shapes[name]
            )
            if not (shaped and context.set_tensor_address(name, self.buffers[name])):
                raise BackendError(
                    f"The {self.stages[index].name} engine does not take `{name}` of "
                    f"{shapes[name]}."
                )
        return context

    def launch(self, index: int, shapes: Shapes) -> None:
        """A full batch replays a CUDA graph.

        A graph is void once its context changes, so each has its own.
        """
        batch, tile = shapes["pixels"][:2]
        key = index, tile if batch == self.batch else None
        if self.graphs.get(key) is None:
            context = self.bind(index, key, shapes)
            # A plain run must also come before a capture.
            if not context.execute_async_v3(int(self.compute)):
                raise BackendError(
                    f"The {self.stages[index].name} engine failed at a batch size of {batch}."
                )
            if batch != self.batch or key in self.graphs:
                return
            cuda("cuStreamSynchronize", self.compute)
            # Only TensorRT-RTX can be asked beforehand.
            capturable = not hasattr(
                context, "is_stream_capturable"
            ) or context.is_stream_capturable(int(self.compute))
            enqueue = partial(context.execute_async_v3, int(self.compute))
            self.graphs[key] = self.gpu.capture(self.compute, enqueue) if capturable else None
        # A new graph runs too, so that the check of a new engine covers it.
        if self.graphs[key] is not None:
            cuda("cuGraphLaunch", self.graphs[key], self.compute)

    def lane(self, batch: int, tile: int) -> EngineLane:
        if batch > self.batch:
            raise BackendError(f"The engines take up to {self.batch} tiles, not {batch}.")
        self.gpu.activate()
        self.slots.reverse()
        return EngineLane(self, self.slots[0], shapes_for(self.reference, batch, tile))

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        self.gpu.activate()
        # An abandoned run may have left a batch in flight.
        cuda("cuStreamSynchronize", self.compute)
        try:
            yield from super().run(tiles)
        except CudaError as error:
            raise out_of_memory(self.batch) if error.out_of_memory else error from None

    def close(self) -> None:
        if self.device:
            device, self.device = self.device, None
            # After a fault every call fails, and would hide the first error.
            with suppress(CudaError):
                device.activate()
                cuda("cuCtxSynchronize")
            for owned in (self.graphs, self.contexts, self.engines):
                owned.clear()
            with suppress(CudaError):
                device.close()

    def __del__(self) -> None:
        if getattr(self, "device", None):
            self.close()
