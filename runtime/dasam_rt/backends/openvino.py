"""OpenVINO, the default on a CPU."""

import hashlib
import io
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from dasam_rt.backends.cpu import CpuBackend
from dasam_rt.backends.trial import best_precision
from dasam_rt.bundle import Bundle
from dasam_rt.files import atomic, cache_folder, trim_cache
from dasam_rt.quiet import hidden
from dasam_rt.stages import Tensors

# Importing openvino starts its model converter, which sends usage statistics. It does without one that is absent.
with hidden("openvino.tools.ovc"):
    import openvino as ov
# Its bindings set up numpy on first use, and deadlock if two threads are first together.
np.asarray(ov.Tensor(np.zeros(1, np.float32), shared_memory=True).data)


def feeds(model: Any, tensors: Tensors) -> Tensors:
    """What `model` takes of `tensors`. An input also gains the names of operations that OpenVINO removed."""
    return {name: tensors[name] for port in model.inputs for name in port.names if name in tensors}


class OpenVINOBackend(CpuBackend):
    name = "openvino"

    def __init__(self, bundle: Bundle, batch: int | None = None, precision: str | None = None) -> None:
        super().__init__(bundle, precision or "fp32")
        self.bundle, self.core, self.lock = bundle, ov.Core(), Lock()
        self.compiled: dict[tuple[int, ...], Any] = {}
        self.idle: dict[tuple[int, ...], list[Any]] = defaultdict(list)
        self.blobs: list[np.ndarray] = []
        self.small = bundle.manifest.preset == "compact"
        self.settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # or it picks bf16 or FP16 by itself on some processors
            "NUM_STREAMS": str(self.streams),
            "INFERENCE_NUM_THREADS": str(self.cores),
            "ENABLE_CPU_PINNING": "NO",
        }
        if precision is None and "int8" in bundle.manifest.graphs:
            self.precision = best_precision(bundle, partial(OpenVINOBackend, bundle, batch), self.kept("trials"))

    def kept(self, kind: str, *key: object) -> Path:
        """A file in the cache that holds only for this bundle, this OpenVINO and this processor."""
        device = [self.core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        name = repr((self.bundle.digest, ov.get_version(), device, key))
        return cache_folder() / kind / hashlib.sha256(name.encode()).hexdigest()[:24]

    def compile(self, index: int, tensors: Tensors) -> Any:
        """For one tile size, which runs faster than a graph for any. Kept, since start-up is most of a small job."""
        kept = self.kept("openvino", self.precision, index, tensors["pixels"].shape, self.settings).with_suffix(".blob")
        with suppress(OSError, RuntimeError):
            blob = np.fromfile(kept, np.uint8)
            if zlib.crc32(blob[:-4].data).to_bytes(4, "little") == blob[-4:].tobytes():
                self.blobs.append(blob)  # the model reads its weights from here
                return self.core.import_model(ov.Tensor(blob[:-4], shared_memory=True), "CPU", self.settings)
        model = self.core.read_model(self.bundle.graph(self.precision, index))
        model.reshape({name: value.shape for name, value in feeds(model, tensors).items()})
        compiled = self.core.compile_model(model, "CPU", self.settings)
        if self.small:  # a ViT compiles in less time than one tile takes
            compiled.export_model(exported := io.BytesIO())
            exported.seek(0, io.SEEK_END)
            exported.write(zlib.crc32(exported.getbuffer()).to_bytes(4, "little"))
            with suppress(OSError), atomic(kept) as draft:  # a cache that cannot be written only costs time
                draft.write_bytes(exported.getbuffer())
                trim_cache(kept.parent)
        return compiled

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        key = (index, *tensors["pixels"].shape)
        with self.lock:
            if key not in self.compiled:
                self.compiled[key] = self.compile(index, tensors)
            compiled = self.compiled[key]
            request = self.idle[key].pop() if self.idle[key] else compiled.create_infer_request()
        outputs = request.infer(feeds(compiled, tensors), share_inputs=True)
        self.idle[key].append(request)
        if not self.small:  # one stage's working memory at a time
            with suppress(RuntimeError):  # another thread is using it
                compiled.release_memory()
        return {name: outputs[name] for name in self.stages[index].outputs}
