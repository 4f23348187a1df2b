"""Checking each stage of a backend against the outputs that PyTorch gave at export."""

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import BackendError

TOLERANCE = 0.03  # well above FP16's rounding


def relative_error(value: np.ndarray, expected: np.ndarray) -> float:
    """The size of the difference over the size of `expected`, for the worst item of the batch."""
    difference = (value.astype(np.float64) - expected).reshape(len(value), -1)
    return float(np.linalg.norm(difference, axis=1).max() / max(float(np.linalg.norm(expected[0])), 1e-6))


def int8_tolerance(bundle: Bundle) -> float:
    """A little over the error that export found in the encoder whose masks it accepted."""
    found = next(check["stage_errors"]["encoder"] for check in bundle.manifest.parity if check["precision"] == "int8")
    return max(TOLERANCE, 1.25 * found)


def verify(backend: Backend, bundle: Bundle) -> None:
    """Each stage gets stored inputs and prompts, so that an error names the stage that made it."""
    reference = bundle.reference()
    allowed = int8_tolerance(bundle) if backend.precision == "int8" else TOLERANCE
    for batch in sorted({1, backend.batch}):
        tensors = {name: np.repeat(value, batch, axis=0) for name, value in reference.items()}
        for index, stage in enumerate(backend.stages):
            for name, value in backend.run_stage(index, tensors).items():
                if not (error := relative_error(value, reference[name])) <= allowed:
                    raise BackendError(
                        f"its {stage.name} gives a wrong `{name}`, off by {error:.1%} where {allowed:.0%} is allowed"
                    )
