"""An NVIDIA GPU through the CUDA driver API: checked calls, and resources freed on close."""

import ctypes
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver

from dasam_rt.errors import BackendError


class CudaError(BackendError):
    def __init__(self, call: str, status: Any) -> None:
        super().__init__(f"CUDA's {call} failed with {status.name}")
        self.out_of_memory = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def cuda(call: str, *arguments: Any) -> Any:
    """Every call to the driver goes through here, so that no status is left unread."""
    status, *results = getattr(driver, call)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(call, status)
    return results[0] if results else None


class Device:
    def __init__(self) -> None:
        self.resources = ExitStack()
        supported, needed = cuda("cuDriverGetVersion") // 1000, driver.CUDA_VERSION // 1000
        if supported < needed:
            raise BackendError(
                f"the NVIDIA driver supports CUDA {supported}, "
                f"but the installed packages are for CUDA {needed}. "
                "Update the driver, or install dasam[tensorrt-cu12] for CUDA 12"
            )
        cuda("cuInit", 0)
        handle = cuda(
            "cuDeviceGet", int(os.environ.get("DASAM_GPU", 0)) % max(1, cuda("cuDeviceGetCount"))
        )
        self.name = cuda("cuDeviceGetName", 128, handle).split(b"\0")[0].decode().strip()
        attribute = driver.CUdevice_attribute
        major, minor = (
            cuda("cuDeviceGetAttribute", part, handle)
            for part in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.capability = f"{major}.{minor}"
        self.context = cuda("cuDevicePrimaryCtxRetain", handle)  # the one that TensorRT uses
        self.resources.callback(cuda, "cuDevicePrimaryCtxRelease", handle)
        self.activate()

    def activate(self) -> None:
        """Makes this GPU the calling thread's."""
        cuda("cuCtxSetCurrent", self.context)

    def own(self, create: str, destroy: str, *arguments: Any) -> Any:
        resource = cuda(create, *arguments)
        self.resources.callback(cuda, destroy, resource)
        return resource

    def memory(self, size: int) -> int:
        return int(self.own("cuMemAlloc", "cuMemFree", max(1, size)))

    def pinned(self, size: int) -> np.ndarray:
        """Bytes on the host that the GPU can copy while it computes."""
        address = self.own("cuMemAllocHost", "cuMemFreeHost", size)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def stream(self) -> Any:
        return self.own(
            "cuStreamCreate", "cuStreamDestroy", int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        )

    def event(self) -> Any:
        return self.own(
            "cuEventCreate", "cuEventDestroy", int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        )

    def capture(self, stream: Any, enqueue: Callable[[], bool]) -> Any:
        """What `enqueue` puts on `stream`, as a CUDA graph to launch.

        None if that work cannot be captured.
        """
        cuda(
            "cuStreamBeginCapture",
            stream,
            driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        )
        enqueued = enqueue()
        try:
            graph = self.own("cuStreamEndCapture", "cuGraphDestroy", stream)
        except CudaError:
            return None
        return self.own("cuGraphInstantiate", "cuGraphExecDestroy", graph, 0) if enqueued else None

    def close(self) -> None:
        self.resources.close()
