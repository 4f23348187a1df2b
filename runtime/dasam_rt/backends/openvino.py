"""OpenVINO, the default on a CPU."""

import hashlib
import io
import os
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from dasam_rt.backends.cpu import CpuBackend
from dasam_rt.backends.ov import ConstantFolding, feeds, ov
from dasam_rt.backends.rewrites import quantise, resample_by_products
from dasam_rt.backends.trial import best_precision
from dasam_rt.bundle import INT8_RANGES, Bundle
from dasam_rt.errors import UsageError
from dasam_rt.files import atomic, cache_folder, trim_cache
from dasam_rt.stages import ENCODER, Shapes, Tensors, shapes_for

REWRITES = 1  # counts changes to `rewrites.py`, which compiled models in the cache do not have
WITH_BF16 = ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")  # in the names of oneDNN's limits


def checksum(data: memoryview) -> bytes:
    return zlib_ng.crc32(data).to_bytes(4, "little")


def fixed_graph(path: Path, shapes: Shapes) -> Any:
    """For these `shapes`, which runs faster than a graph for any."""
    model = ov.Core().read_model(path)
    model.reshape(feeds(model, shapes))
    ConstantFolding().run_on_model(model)
    return model


class OpenVINOBackend(CpuBackend):
    """`precision` is fp32, bf16, int8 or int8+bf16. Left out, a trial decides.

    With `keep`, compiled models go into the cache.
    """

    name = "openvino"

    def __init__(
        self,
        bundle: Bundle,
        batch: int | None = None,
        precision: str | None = None,
        keep: bool = True,
    ) -> None:
        super().__init__(bundle, "fp32")
        self.bundle = bundle
        self.keep = keep and self.small  # a ViT compiles in less time than one tile takes
        self.core = ov.Core()
        self.locks: dict[tuple[int, ...], Lock] = defaultdict(Lock)
        self.compiled: dict[tuple[int, ...], Any] = {}
        self.idle: dict[tuple[int, ...], list[Any]] = defaultdict(list)
        self.blobs: list[np.ndarray] = []
        asked = precision or os.environ.get("DASAM_PRECISION", "").lower()
        if asked and asked not in (*self.precisions(), *bundle.manifest.graphs):
            raise UsageError(
                f"DASAM_PRECISION is {asked}, but here this model has: "
                f"{', '.join(self.precisions())}."
            )
        opener = partial(OpenVINOBackend, bundle, batch)
        self.precision = asked or best_precision(
            bundle, self.precisions(), opener, self.kept("trials")
        )
        self.settings = {
            # Left to itself it lowers the precision on some processors, with no check.
            "INFERENCE_PRECISION_HINT": "bf16" if "bf16" in self.precision else "f32",
            "NUM_STREAMS": str(self.streams),
            "INFERENCE_NUM_THREADS": str(self.cores),
            "ENABLE_CPU_PINNING": "NO",
        }

    def precisions(self) -> list[str]:
        """Those that this processor and this bundle have, the most exact first."""
        has_bf16 = "BF16" in self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        # OpenVINO lists what the processor has, even where oneDNN may not use it.
        limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() or "ALL"
        has_bf16 = has_bf16 and any(name in limit for name in WITH_BF16)
        has_int8 = "int8" in self.bundle.manifest.graphs
        return ["fp32", *["bf16"] * has_bf16, *["int8+bf16" if has_bf16 else "int8"] * has_int8]

    def kept(self, kind: str, *key: object) -> Path:
        """A file in the cache that holds only for this bundle, this OpenVINO and this processor."""
        device = [
            self.core.get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ]
        limit = os.environ.get("ONEDNN_MAX_CPU_ISA")
        name = repr((self.bundle.digest, ov.get_version(), REWRITES, device, limit, key))
        return cache_folder() / kind / hashlib.sha256(name.encode()).hexdigest()[:24]

    def graph(self, index: int, shape: tuple[int, ...]) -> Any:
        """For pixels of this `shape`."""
        stored = self.precision.removesuffix("+bf16").replace("bf16", "fp32")
        if stored == "fp16":
            return self.core.read_model(self.bundle.graph(stored, index))
        shapes = shapes_for(self.bundle.reference(), *shape[:2])
        model = fixed_graph(self.bundle.graph(stored, index), shapes)
        resample_by_products(model)
        # Format 1 stored the quantised encoder itself.
        if stored == "int8" and index == ENCODER and INT8_RANGES in self.bundle.manifest.checksums:
            with np.load(self.bundle.folder / INT8_RANGES) as ranges:
                quantise(model, list(ranges.values()))
        return model

    def compile(self, index: int, shape: tuple[int, ...]) -> Any:
        """Kept, since start-up is most of a small job."""
        precision = self.precision if index == ENCODER else self.precision.removeprefix("int8+")
        kept = self.kept("openvino", precision, index, shape, self.settings).with_suffix(".blob")
        with suppress(OSError, RuntimeError):
            blob = np.fromfile(kept, np.uint8)
            if checksum(blob[:-4].data) == blob[-4:].tobytes():
                self.blobs.append(blob)  # the model reads its weights from here
                stored = ov.Tensor(blob[:-4], shared_memory=True)
                return self.core.import_model(stored, "CPU", self.settings)
        compiled = self.core.compile_model(self.graph(index, shape), "CPU", self.settings)
        if self.keep:
            exported = io.BytesIO()
            compiled.export_model(exported)
            exported.seek(0, io.SEEK_END)
            exported.write(checksum(exported.getbuffer()))
            # A cache that cannot be written only costs time.
            with suppress(OSError), atomic(kept) as draft:
                draft.write_bytes(exported.getbuffer())
                trim_cache(kept.parent)
        return compiled

    def key(self, index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        """FP16 graphs are for a GPU. Here they are only checked, and one serves all sizes."""
        return (index,) if self.precision == "fp16" else (index, *shape)

    def ready(self, index: int, shape: tuple[int, ...]) -> Any:
        key = self.key(index, shape)
        with self.locks[key]:
            if key not in self.compiled:
                self.compiled[key] = self.compile(index, shape)
        return self.compiled[key]

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        shape = tensors["pixels"].shape
        compiled, idle = self.ready(index, shape), self.idle[self.key(index, shape)]
        try:
            request = idle.pop()
        except IndexError:
            request = compiled.create_infer_request()
        outputs = request.infer(feeds(compiled, tensors), share_inputs=True)
        idle.append(request)
        if not self.small:  # one stage's working memory at a time
            with suppress(RuntimeError):  # another thread is using it
                compiled.release_memory()
        return {name: outputs[name] for name in self.stages[index].outputs}
