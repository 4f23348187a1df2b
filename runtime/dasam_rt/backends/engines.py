"""Building TensorRT engines from a bundle's graphs, and keeping them.

An engine fits one GPU and one version.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

from dasam_rt.backends.verify import CHECK
from dasam_rt.bundle import DEFAULT_BUNDLE, Bundle
from dasam_rt.errors import BackendError, UnsupportedGpuError
from dasam_rt.files import atomic, cache_folder, write_text
from dasam_rt.stages import Shapes, shapes_for

RTX = (
    os.environ.setdefault("POLYGRAPHY_USE_TENSORRT_RTX", "0" if find_spec("tensorrt") else "1")
    != "0"
)

from polygraphy.backend import trt as polygraphy  # noqa: E402  (it reads that variable on import)
from polygraphy.exception import PolygraphyException  # noqa: E402
from polygraphy.logger import G_LOGGER  # noqa: E402

trt: Any = import_module("tensorrt_rtx" if RTX else "tensorrt")
VERSION = f"{'TensorRT-RTX' if RTX else 'TensorRT'} {trt.__version__}"
RECORD = "engines.json"
G_LOGGER.module_severity, G_LOGGER.colors = G_LOGGER.ERROR, False
log = logging.getLogger("dasam")


def check_supported(gpu: str, capability: str) -> None:
    """TensorRT-RTX builds engines for any GPU, and only then refuses to load them."""
    if RTX and not hasattr(trt.ComputeCapability, f"SM{capability.replace('.', '')}"):
        raise UnsupportedGpuError(
            f"{VERSION} does not support the {gpu} (compute capability {capability}). Install "
            "dasam[tensorrt] for TensorRT itself, or dasam[cuda] for ONNX Runtime"
        )


def build_engine(
    graph: Path,
    least: Shapes,
    most: Shapes,
    timing_cache: Path | None = None,
    configure: Callable[[Any], None] | None = None,
) -> bytes:
    """One graph, for inputs of any shape from `least` to `most`.

    `configure` may change the builder's settings.
    """
    cache = str(timing_cache) if timing_cache and not RTX else None  # TensorRT-RTX times nothing
    try:
        builder, network, parser = polygraphy.network_from_onnx_path(
            str(graph), strongly_typed=True
        )
        profile = polygraphy.Profile()
        for name in (network.get_input(i).name for i in range(network.num_inputs)):
            profile.add(name, min=least[name], opt=most[name], max=most[name])
        config = polygraphy.create_config(
            builder,
            network,
            profiles=[profile],
            load_timing_cache=cache if cache and Path(cache).exists() else None,
        )
        if configure:
            configure(config)
        return bytes(
            polygraphy.engine_bytes_from_network(
                (builder, network, parser), config, save_timing_cache=cache
            )
        )
    except PolygraphyException as error:
        raise BackendError(
            f"{VERSION} could not build {graph.name} at a batch size of {most['pixels'][0]}: "
            f"{error}"
        ) from error


def shape_range(bundle: Bundle, batch: int) -> tuple[Shapes, Shapes]:
    """From one of the smallest tiles to a full batch of the largest."""
    sizes, reference = bundle.manifest.tiling.sizes, bundle.reference()
    return shapes_for(reference, 1, sizes[0]), shapes_for(reference, batch, sizes[-1])


class EngineStore:
    """The engines of one bundle for one GPU, version and batch size.

    Only checked engines are ever stored.
    """

    def __init__(self, bundle: Bundle, gpu: str, batch: int) -> None:
        self.bundle, self.batch = bundle, batch
        self.built_for = {
            "gpu": gpu,
            "version": VERSION,
            "batch": batch,
            "graphs": bundle.digest,
            "check": CHECK,
        }
        self.machine = re.sub(r"[^\w.]+", "-", f"{gpu} {VERSION}")
        homes = [bundle.folder / "engines", cache_folder() / "engines" / bundle.digest]
        self.folders = [home / f"{self.machine}-batch{batch}" for home in homes]
        writable = bundle.folder != DEFAULT_BUNDLE and os.access(
            homes[0] if homes[0].exists() else bundle.folder, os.W_OK
        )
        self.folder = self.folders[0 if writable else 1]

    def stored(self) -> list[bytes] | None:
        for folder in self.folders:
            try:
                record = json.loads((folder / RECORD).read_bytes())
                engines = [
                    (folder / f"{stage.name}.engine").read_bytes()
                    for stage in self.bundle.manifest.stages
                ]
            except (OSError, ValueError):
                continue
            if record == self.record(engines):
                return engines
        return None

    def record(self, engines: list[bytes]) -> dict[str, Any]:
        return self.built_for | {
            "checksums": [hashlib.sha256(engine).hexdigest() for engine in engines]
        }

    def provide(self, load: Callable[[list[bytes]], bool], check: Callable[[], None]) -> None:
        """Gives `load` the stored engines. Failing that, builds, checks and stores new ones."""
        if (first := self.stored()) and load(first):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            # Another process may have built them meanwhile.
            if (engines := self.stored()) and engines != first and load(engines):
                return
            others = any(any(folder.parent.glob(f"*/{RECORD}")) for folder in self.folders)
            why = (
                "The stored engines do not fit this GPU, version, model or batch size. "
                if others
                else ""
            )
            log.info(
                f"{why}Building engines for {self.built_for['gpu']} with {VERSION}; "
                "this happens once."
            )
            stages, engines = self.bundle.manifest.stages, []
            for index, stage in enumerate(stages):
                log.info(f"  {index + 1} of {len(stages)}: {stage.name}")
                graph, cache = (
                    self.bundle.graph(self.bundle.gpu_precision, index),
                    self.folder.parent / f"{self.machine}.timing",
                )
                engines.append(build_engine(graph, *shape_range(self.bundle, self.batch), cache))
            if not load(engines):
                raise BackendError(f"{VERSION} cannot load the engines that it built")
            check()
            for stage, engine in zip(stages, engines, strict=True):
                with atomic(self.folder / f"{stage.name}.engine") as partial:
                    partial.write_bytes(engine)
            write_text(self.folder / RECORD, json.dumps(self.record(engines), indent=1))
