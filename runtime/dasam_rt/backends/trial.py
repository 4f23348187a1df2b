"""Which precision pays on this processor. That is measured, since no one flag tells it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.backends.verify import relative_error, tolerance
from dasam_rt.bundle import Bundle
from dasam_rt.files import write_text
from dasam_rt.stages import ENCODER, Tensors

log = logging.getLogger("dasam")
LEAST_GAIN = 1.1  # over the next more exact precision; far from one that the processor lacks
TRIAL_SECONDS = 0.3
LEAST_AGREEMENT = 0.997  # of the reference tile's pixels, on which side of the threshold they lie


def encoder_seconds(backends: list[Backend], reference: Tensors) -> list[float]:
    """Each in turn, so that whatever else the machine does slows them alike."""
    times: list[list[float]] = [[] for _ in backends]
    while sum(times[0]) < TRIAL_SECONDS:
        for backend, taken in zip(backends, times, strict=True):
            started = time.perf_counter()
            backend.run_stage(ENCODER, reference)
            taken.append(time.perf_counter() - started)
    return [min(taken) for taken in times]


def is_accurate(backend: Backend, bundle: Bundle, reference: Tensors) -> bool:
    found = backend.tensors(reference["pixels"])
    error = max(
        relative_error(found[name], reference[name]) for name in backend.stages[ENCODER].outputs
    )
    agreement = np.mean((found["logits"] > 0) == (reference["logits"] > 0))
    finite = np.isfinite(found["logits"]).all()
    return bool(
        finite and error <= tolerance(bundle, backend.precision) and agreement >= LEAST_AGREEMENT
    )


def can_run(backend: Backend, reference: Tensors) -> bool:
    """A processor may have a precision, and yet OpenVINO no kernel in it for some operation."""
    try:
        backend.tensors(reference["pixels"])
    except RuntimeError:
        return False
    return True


def best_precision(
    bundle: Bundle, precisions: list[str], open_in: Callable[[str], Backend], kept: Path
) -> str:
    """Of `precisions`, most exact first.

    Written to `kept`, so that later runs give the same masks.
    """
    if len(precisions) == 1:
        return precisions[0]
    with suppress(OSError):
        if (earlier := kept.read_bytes().decode(errors="replace")) in precisions:
            return earlier
    reference = bundle.reference()
    exact, *lower = (open_in(precision) for precision in precisions)
    exact.run_stage(ENCODER, reference)  # so that none is timed while it compiles
    backends = [exact, *(backend for backend in lower if can_run(backend, reference))]
    seconds = encoder_seconds(backends, reference)
    best = 0
    for index, backend in enumerate(backends[1:], 1):
        if seconds[best] >= LEAST_GAIN * seconds[index] and is_accurate(backend, bundle, reference):
            best = index
    chosen = backends[best].precision
    log.info(
        f"Of {', '.join(precisions)}, the quickest that is accurate on this processor is {chosen}."
    )
    with suppress(OSError):
        write_text(kept, chosen)
    return chosen
