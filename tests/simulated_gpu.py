"""A simulated CUDA driver and TensorRT runtime, which run the real graphs on the CPU.

Work on a stream is done only when something waits for it, so a result read too early is stale,
and an input changed too early is noticed.
Every call is checked against the signature of the installed bindings.
"""

import ctypes
import re
from collections import Counter, deque
from itertools import count
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real

from dasam_rt.backends import engines
from dasam_rt.backends.onnxruntime import ort

Status = real.CUresult
TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int32)": np.int32}
REAL_TRT = engines.trt


def host_bytes(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Driver:
    def __init__(
        self,
        name="Simulated GPU",
        memory=1 << 40,
        version=real.CUDA_VERSION,
        capturable=True,
        capability=(8, 0),
    ):
        self.capability = capability
        self.name, self.free, self.version, self.capturable = name, memory, version, capturable
        self.live, self.ids, self.calls, self.capturing, self.current = (
            {},
            count(1),
            Counter(),
            None,
            False,
        )
        self.to_host = []

    def __getattr__(self, name):
        genuine = getattr(real, name)
        if not name.startswith("cu"):
            return genuine

        def call(*arguments):
            parameters = re.search(r"\((.*)\)", genuine.__doc__)[1]
            assert len(arguments) == len([part for part in parameters.split(",") if part]), name
            assert self.current or re.match("cu(Init|Driver|Device|CtxSet)", name), (
                f"{name} without a context"
            )
            assert self.capturing is None or name == "cuStreamEndCapture", (
                f"{name} during a capture"
            )
            self.calls[name] += 1
            result = getattr(type(self), name[2:])(self, *arguments)
            return (result, None) if isinstance(result, Status) else (Status.CUDA_SUCCESS, result)

        return call

    def new(self, kind, value=None):
        self.live[kind, handle := next(self.ids) << 40] = value
        return handle

    def device_bytes(self, address, size):
        assert size <= len(self.live["memory", address]), "past the end of a buffer"
        return self.live["memory", address][:size]

    def enqueue(self, stream, work):
        (self.live["stream", stream] if self.capturing is None else self.capturing).append(work)

    def Init(self, flags):
        assert flags == 0

    def DriverGetVersion(self):
        return self.version

    def DeviceGetCount(self):
        return 1

    def DeviceGet(self, ordinal):
        return ordinal

    def DeviceGetName(self, length, device):
        return self.name.encode().ljust(length, b"\0")

    def DeviceGetAttribute(self, attribute, device):
        return self.capability[attribute.name.endswith("MINOR")]

    def DevicePrimaryCtxRetain(self, device):
        self.context = self.new("context")
        return self.context

    def DevicePrimaryCtxRelease(self, device):
        del self.live["context", self.context]

    def CtxSetCurrent(self, context):
        self.current = ("context", context) in self.live

    def CtxSynchronize(self):
        for stream in [handle for kind, handle in self.live if kind == "stream"]:
            self.StreamSynchronize(stream)

    def MemAlloc(self, size):
        self.free -= size
        return (
            Status.CUDA_ERROR_OUT_OF_MEMORY
            if self.free < 0
            else self.new("memory", np.full(size, 255, np.uint8))
        )

    def MemAllocHost(self, size):
        array = np.zeros(size, np.uint8)
        self.live["pinned", array.ctypes.data] = array
        return array.ctypes.data

    def StreamCreate(self, flags):
        return self.new("stream", deque())

    def EventCreate(self, flags):
        return self.new("event")

    def StreamSynchronize(self, stream):
        while queue := self.live["stream", stream]:
            queue.popleft()()

    def EventRecord(self, event, stream):
        self.live["event", event] = self.live["stream", stream], (marker := lambda: None)
        self.enqueue(stream, marker)

    def reach(self, queue, marker):
        while marker in queue:
            queue.popleft()()

    def EventSynchronize(self, event):
        self.reach(*self.live["event", event])

    def StreamWaitEvent(self, stream, event, flags):
        recorded = self.live["event", event]
        self.enqueue(stream, lambda: self.reach(*recorded))

    def MemcpyHtoDAsync(self, device, host, size, stream):
        sent = host_bytes(host, size).copy()

        def work():
            assert np.array_equal(sent, host_bytes(host, size)), (
                "the host changed a buffer in flight"
            )
            self.device_bytes(device, size)[:] = sent

        self.enqueue(stream, work)

    def MemcpyDtoHAsync(self, host, device, size, stream):
        host_bytes(host, size)[:] = 255  # NaN, until something waits
        self.to_host.append(size)
        self.enqueue(
            stream, lambda: np.copyto(host_bytes(host, size), self.device_bytes(device, size))
        )

    def MemcpyDtoDAsync(self, target, source, size, stream):
        self.enqueue(
            stream,
            lambda: np.copyto(self.device_bytes(target, size), self.device_bytes(source, size)),
        )

    def StreamBeginCapture(self, stream, mode):
        assert isinstance(mode, real.CUstreamCaptureMode)
        self.capturing = []

    def StreamEndCapture(self, stream):
        work, self.capturing = self.capturing, None
        return (
            self.new("graph", work)
            if self.capturable
            else Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        )

    def GraphInstantiate(self, graph, flags):
        return self.new("executable", self.live["graph", graph])

    def GraphLaunch(self, executable, stream):
        self.live["stream", stream].extend(self.live["executable", executable])

    def releaser(kind):
        def release(self, handle):
            assert not any(queue for (other, _), queue in self.live.items() if other == "stream"), (
                "freed while in use"
            )
            del self.live[kind, handle]

        return release

    MemFree, MemFreeHost, StreamDestroy = releaser("memory"), releaser("pinned"), releaser("stream")
    EventDestroy, GraphDestroy, GraphExecDestroy = (
        releaser("event"),
        releaser("graph"),
        releaser("executable"),
    )


class Context:
    def __init__(self, engine):
        self.engine, self.shapes, self.addresses, self.workspace, self.warm, self.captured = (
            engine,
            {},
            {},
            None,
            None,
            False,
        )

    def set_device_memory(self, memory, size):
        assert size >= self.engine.device_memory_size_v2
        self.workspace = self.engine.driver.device_bytes(memory, size)

    def set_input_shape(self, name, shape):
        assert not self.captured, "a context changed after its graph was captured"
        self.shapes[name] = shape
        return name in self.engine.inputs and all(
            a <= n <= b
            for a, n, b in zip(self.engine.least[name], shape, self.engine.most[name], strict=True)
        )

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return name in self.engine.names

    def is_stream_capturable(self, stream):
        return ("stream", stream) in self.engine.driver.live

    def execute_async_v3(self, stream_handle):
        engine, driver, shapes, addresses = (
            self.engine,
            self.engine.driver,
            dict(self.shapes),
            dict(self.addresses),
        )
        assert set(addresses) == set(engine.names) and self.workspace is not None, (
            "a tensor is not bound"
        )
        if driver.capturing is not None:
            assert self.warm == shapes, "a capture without a plain run first"
            self.captured = driver.capturable
        self.warm = shapes

        def work():
            feeds = {
                name: driver.device_bytes(
                    addresses[name], int(np.prod(shapes[name])) * np.dtype(kind).itemsize
                )
                .view(kind)
                .reshape(shapes[name])
                for name, kind in engine.inputs.items()
            }
            for name, value in zip(engine.outputs, engine.session.run(None, feeds), strict=True):
                value = value * np.float32(engine.faults.get(name, 1))
                driver.device_bytes(addresses[name], value.nbytes)[:] = value.ravel().view(np.uint8)

        driver.enqueue(stream_handle, work)
        return True


class Engine:
    device_memory_size_v2 = 4096

    def __init__(self, driver, faults, session, least, most):
        self.driver, self.faults, self.session, self.least, self.most = (
            driver,
            faults,
            session,
            least,
            most,
        )
        self.inputs = {port.name: TYPES[port.type] for port in session.get_inputs()}
        self.outputs = [port.name for port in session.get_outputs()]
        self.names = [*self.inputs, *self.outputs]
        self.num_io_tensors = len(self.names)

    def get_tensor_name(self, index):
        return self.names[index]

    def create_execution_context(self, strategy):
        assert strategy == REAL_TRT.ExecutionContextAllocationStrategy.USER_MANAGED
        return Context(self)


class Machine:
    """Installs the simulation. `faults` multiplies the named outputs, as a wrong kernel would."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.built, self.faults, self.unloadable = monkeypatch, [], {}, 0
        runtime = SimpleNamespace(deserialize_cuda_engine=self.deserialize)
        strategy = REAL_TRT.ExecutionContextAllocationStrategy
        monkeypatch.setattr(
            engines,
            "trt",
            SimpleNamespace(
                Runtime=lambda logger: runtime,
                ExecutionContextAllocationStrategy=strategy,
                ComputeCapability=REAL_TRT.ComputeCapability,
            ),
        )
        monkeypatch.setattr(engines, "build_engine", self.build)
        monkeypatch.setattr("dasam_rt.backends.gpu_present", lambda: True)
        self.install()

    def install(self, **settings):
        self.driver = Driver(**settings)
        self.monkeypatch.setattr("dasam_rt.backends.device.driver", self.driver)

    def build(self, graph, least, most, timing_cache):
        self.built.append((ort.InferenceSession(graph), least, most))
        return str(len(self.built) - 1).encode()

    def deserialize(self, serialized):
        return (
            None
            if int(serialized) < self.unloadable
            else Engine(self.driver, self.faults, *self.built[int(serialized)])
        )
