"""Checking each stage of a backend against outputs that are known to be right."""

import hashlib
from contextlib import suppress

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import BackendError
from dasam_rt.files import cache_folder, write_text
from dasam_rt.stages import Tensors

TOLERANCE = 0.03  # well above FP16's rounding
BF16_TOLERANCE = 0.06
CHECK = 2  # counts changes to what is checked: a pass of an earlier check does not stand


def relative_error(value: np.ndarray, expected: np.ndarray) -> float:
    """The size of the difference over the size of `expected`, for the worst item of the batch."""
    difference = (value.astype(np.float64) - expected).reshape(len(value), -1)
    size = max(float(np.linalg.norm(expected[0])), 1e-6)
    return float(np.linalg.norm(difference, axis=1).max() / size)


def tolerance(bundle: Bundle, precision: str) -> float:
    """For INT8, a little over the error of the encoder whose masks export accepted."""
    least = BF16_TOLERANCE if "bf16" in precision else TOLERANCE
    if "int8" not in precision:
        return least
    checks = (check for check in bundle.manifest.parity if check["precision"] == "int8")
    return max(least, 1.5 * float(next(checks)["stage_errors"]["encoder"]))


def references(bundle: Bundle) -> list[Tensors]:
    """PyTorch's tensors for the smallest tile, and for the largest those of FP32 on the CPU.

    A sum that overflows in FP16 may do so only over the largest.
    """
    from dasam_rt.backends.openvino import OpenVINOBackend
    from dasam_rt.pixels import mirror_padded

    stored = bundle.reference()
    largest = bundle.manifest.tiling.sizes[-1]
    if stored["pixels"].shape[1] == largest:
        return [stored]
    tile = mirror_padded(stored["pixels"][0], largest)
    return [stored, OpenVINOBackend(bundle, precision="fp32").tensors(tile[None])]


def verify(backend: Backend, bundle: Bundle) -> None:
    """Each stage gets known inputs and prompts, so that an error names the stage that made it."""
    allowed = tolerance(bundle, backend.precision)
    for reference in references(bundle):
        for batch in sorted({1, backend.batch}):
            tensors = {name: np.repeat(value, batch, axis=0) for name, value in reference.items()}
            for index, stage in enumerate(backend.stages):
                for name, value in backend.run_stage(index, tensors).items():
                    if not (error := relative_error(value, reference[name])) <= allowed:
                        raise BackendError(
                            f"its {stage.name} gives a wrong `{name}` for a tile of "
                            f"{reference['pixels'].shape[1]}, "
                            f"off by {error:.1%} where {allowed:.0%} is allowed"
                        )


def verify_once(backend: Backend, bundle: Bundle, machine: object) -> None:
    """A pass is kept. `machine` names the GPU and the versions of all that runs on it."""
    key = repr((CHECK, bundle.digest, backend.name, backend.precision, backend.batch, machine))
    passed = cache_folder() / "checks" / hashlib.sha256(key.encode()).hexdigest()[:24]
    if not passed.exists():
        verify(backend, bundle)
        with suppress(OSError):
            write_text(passed, key)
