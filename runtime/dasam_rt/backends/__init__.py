"""The inference engines, and the choice among them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from dasam_rt.backends.base import Backend
from dasam_rt.backends.hardware import gpu_present
from dasam_rt.backends.verify import verify
from dasam_rt.bundle import Bundle
from dasam_rt.errors import BackendError, UnsupportedGpuError, UsageError

MAX_BATCH = 64
PLUGINS = "dasam_rt.backends"  # the entry points of backends that the runtime must not import


class Listed(NamedTuple):
    opener: str | None  # its module here and its class; None for a plugin
    packages: tuple[str, ...]
    extra: str


BACKENDS = {
    "tensorrt": Listed(
        "tensorrt.TensorRTBackend", ("tensorrt|tensorrt_rtx", "polygraphy", "cuda"), "[tensorrt]"
    ),
    "cuda": Listed("cuda.CudaBackend", ("onnxruntime",), "[cuda]"),
    "openvino": Listed("openvino.OpenVINOBackend", ("openvino",), ""),
    "onnxruntime": Listed("onnxruntime.OnnxRuntimeBackend", ("onnxruntime",), "[onnxruntime]"),
    "torch": Listed(None, ("torch", "transformers", "safetensors"), "[train]"),
}
ON_GPU = ("tensorrt", "cuda")  # in the order in which they are chosen unasked


def installed(name: str) -> bool:
    if name == "cuda":  # the CPU build has the same import name
        from importlib.metadata import distributions

        return any(distributions(name="onnxruntime-gpu"))
    return all(any(map(find_spec, package.split("|"))) for package in BACKENDS[name].packages)


def obstacle(name: str) -> str | None:
    """Why a backend cannot run here, as far as can be told without starting it."""
    if name in ON_GPU and not gpu_present():
        return "no NVIDIA GPU found"
    return None if installed(name) else f"not installed: pip install 'dasam{BACKENDS[name].extra}'"


def backend_class(name: str) -> Callable[..., Backend]:
    if opener := BACKENDS[name].opener:
        module, backend = opener.split(".")
        return getattr(import_module(f"dasam_rt.backends.{module}"), backend)
    from importlib.metadata import entry_points

    return entry_points(group=PLUGINS)[name].load()


def fastest() -> str:
    return next((name for name in ON_GPU if not obstacle(name)), "openvino")


def open_backend(
    bundle: Bundle, name: str | None = None, batch: int | None = None, precision: str | None = None
) -> Backend:
    """Left out, `name` is the fastest here. `precision` is for OpenVINO.

    A backend that fails to start is an error, never a slower run.
    """
    if name is not None and name not in BACKENDS:
        raise UsageError(f"There is no backend '{name}'. Choose from: {', '.join(BACKENDS)}.")
    if batch is not None and not 1 <= batch <= MAX_BATCH:
        raise UsageError(f"--batch must be from 1 to {MAX_BATCH}, not {batch}.")
    chosen = name or fastest()
    way_round = " Use --backend openvino to run on the CPU." if chosen in (*ON_GPU, "torch") else ""
    if cause := obstacle(chosen):
        raise BackendError(f"The {chosen} backend cannot start: {cause}.{way_round}")
    try:
        return backend_class(chosen)(bundle, batch, *[precision] * (chosen == "openvino"))
    except UsageError:
        raise
    except Exception as error:  # each engine has its own kinds
        if isinstance(error, UnsupportedGpuError) and not name and not obstacle("cuda"):
            return open_backend(bundle, "cuda", batch)
        cause = " ".join(str(error).split())[:600].rstrip(".")
        raise BackendError(f"The {chosen} backend cannot start: {cause}.{way_round}") from error


def survey_backends(bundle: Bundle) -> Iterator[tuple[str, str]]:
    """Each backend's name, and whether it reproduces the bundle's outputs here, or why not."""
    for name in BACKENDS:
        if not (state := obstacle(name)):
            try:
                with closing(open_backend(bundle, name)) as backend:
                    verify(backend, bundle)
                state = f"works, in {backend.precision}" + " (the default here)" * (
                    name == fastest()
                )
            except BackendError as error:
                state = str(error)
        yield name, state
