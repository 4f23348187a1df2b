"""Whether a bundle's INT8 encoder pays on this processor. That is measured, since no one flag tells it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.backends.verify import int8_tolerance, relative_error
from dasam_rt.bundle import Bundle
from dasam_rt.files import write_text
from dasam_rt.stages import ENCODER, Tensors

log = logging.getLogger("dasam")
LEAST_GAIN = 1.25  # far from both a processor without 8-bit instructions and one with them
TRIAL_SECONDS = 0.5


def time_and_error(backend: Backend, reference: Tensors) -> tuple[float, float]:
    outputs, times = backend.run_stage(ENCODER, reference), list[float]()
    while sum(times) < TRIAL_SECONDS:
        started = time.perf_counter()
        backend.run_stage(ENCODER, reference)
        times.append(time.perf_counter() - started)
    return min(times), float(np.max([relative_error(value, reference[name]) for name, value in outputs.items()]))


def best_precision(bundle: Bundle, open_in: Callable[[str], Backend], kept: Path) -> str:
    """Decided once, and written to `kept`, so that later runs give the same masks."""
    with suppress(OSError):
        if (precision := kept.read_bytes()) in (b"fp32", b"int8"):
            return precision.decode()
    reference = bundle.reference()
    (plain, _), (seconds, error) = (time_and_error(open_in(name), reference) for name in ("fp32", "int8"))
    right = error <= int8_tolerance(bundle)
    chosen = "int8" if right and plain / seconds >= LEAST_GAIN else "fp32"
    found = f"runs at {plain / seconds:.2f}× the speed of FP32" if right else "gives other results than at export"
    log.info(f"On this processor the INT8 encoder {found}, so {chosen} is used.")
    with suppress(OSError):
        write_text(kept, chosen)
    return chosen
