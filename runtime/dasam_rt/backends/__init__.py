"""The inference engines, and the choice among them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec

from dasam_rt.backends.base import Backend
from dasam_rt.backends.hardware import gpu_present
from dasam_rt.backends.verify import verify
from dasam_rt.bundle import Bundle
from dasam_rt.errors import BackendError, UsageError

MAX_BATCH = 64

# Fastest first: each backend's class, the packages that it imports, and the extra that installs them.
BACKENDS = {
    "tensorrt": ("tensorrt.TensorRTBackend", ("tensorrt|tensorrt_rtx", "polygraphy", "cuda"), "[tensorrt]"),
    "cuda": ("onnxruntime.CudaBackend", ("onnxruntime",), "[cuda]"),
    "openvino": ("openvino.OpenVINOBackend", ("openvino",), ""),
    "onnxruntime": ("onnxruntime.OnnxRuntimeBackend", ("onnxruntime",), "[onnxruntime]"),
}
ON_GPU = ("tensorrt", "cuda")


def installed(name: str) -> bool:
    if name == "cuda":  # the CPU build has the same import name
        from importlib.metadata import distributions

        return any(distributions(name="onnxruntime-gpu"))
    return all(any(map(find_spec, package.split("|"))) for package in BACKENDS[name][1])


def obstacle(name: str) -> str | None:
    """Why a backend cannot run here, as far as can be told without starting it."""
    if not installed(name):
        return f"not installed: pip install 'dasam{BACKENDS[name][2]}'"
    return "no NVIDIA GPU found" if name in ON_GPU and not gpu_present() else None


def backend_class(name: str) -> Callable[..., Backend]:
    module, backend = BACKENDS[name][0].split(".")
    return getattr(import_module(f"dasam_rt.backends.{module}"), backend)


def fastest() -> str:
    return next((name for name in BACKENDS if not obstacle(name)), "openvino")


def open_backend(bundle: Bundle, name: str | None = None, batch: int | None = None, precision: str | None = None) -> Backend:
    """Left out, `name` is the fastest backend here. One that then fails to start is an error, never a slower run."""
    if name is not None and name not in BACKENDS:
        raise UsageError(f"There is no backend '{name}'. Choose from: {', '.join(BACKENDS)}.")
    if batch is not None and not 1 <= batch <= MAX_BATCH:
        raise UsageError(f"--batch must be from 1 to {MAX_BATCH}, not {batch}.")
    name = name or fastest()
    way_round = " Use --backend openvino to run on the CPU." if name in ON_GPU else ""
    if cause := obstacle(name):
        raise BackendError(f"The {name} backend cannot start: {cause}.{way_round}")
    try:
        return backend_class(name)(bundle, batch)
    except Exception as error:  # each engine has its own kinds
        cause = " ".join(str(error).split())[:600].rstrip(".")
        raise BackendError(f"The {name} backend cannot start: {cause}.{way_round}") from error


def survey_backends(bundle: Bundle) -> Iterator[tuple[str, str]]:
    """Each backend's name, and whether it reproduces the bundle's reference outputs here, or why not."""
    for name in BACKENDS:
        if not (state := obstacle(name)):
            try:
                with closing(open_backend(bundle, name)) as backend:
                    verify(backend, bundle)
                state = f"works, in {backend.precision}" + (" (the default here)" if name == fastest() else "")
            except BackendError as error:
                state = str(error)
        yield name, state
