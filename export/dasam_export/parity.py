"""How closely a backend follows PyTorch."""

from dataclasses import dataclass

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.backends.verify import TOLERANCE, relative_error
from dasam_rt.pixels import sigmoid
from dasam_rt.stages import Tensors
from dasam_rt.threads import in_order

# For each precision: the largest relative error of a stage, and the least agreement of the masks.
# INT8 is judged by its masks of the user's tiles instead.
LIMITS = {"fp32": (1e-3, 0.9999), "fp16": (TOLERANCE, 0.998), "int8": (np.inf, 0)}
UNDECIDED = 0.005  # a pixel this near the threshold may fall either way


@dataclass(frozen=True)
class Parity:
    backend: str
    precision: str
    stage_errors: dict[str, float]  # relative, each stage on PyTorch's own inputs
    probability_error: float  # the largest, end to end
    agreement: float  # the share of pixels, end to end
    passed: bool

    def __str__(self) -> str:
        stages = ", ".join(f"{name} {error:.1e}" for name, error in self.stage_errors.items())
        return (
            f"{self.precision} on {self.backend} "
            f"{'agrees with' if self.passed else 'DIFFERS from'} PyTorch: "
            f"{self.agreement:.4%} of pixels, probability within {self.probability_error:.1e}; "
            f"stage errors {stages}"
        )


def by_size(references: list[Tensors]) -> list[list[Tensors]]:
    """Smallest first."""
    sizes = sorted({tensors["pixels"].shape for tensors in references})
    return [
        [tensors for tensors in references if tensors["pixels"].shape == size] for size in sizes
    ]


def compare(backend: Backend, references: list[Tensors]) -> Parity:
    errors: dict[str, list[float]] = {stage.name: [] for stage in backend.stages}
    runs = [(index, reference) for reference in references for index in range(len(backend.stages))]
    each = in_order(lambda run: backend.run_stage(*run), runs, getattr(backend, "streams", 1))
    for (index, reference), outputs in zip(runs, each, strict=True):
        found_errors = [relative_error(value, reference[name]) for name, value in outputs.items()]
        errors[backend.stages[index].name] += found_errors
    results = backend.run(reference["pixels"][0] for reference in references)
    found = sigmoid(np.concatenate([logits.ravel() for logits in results]))
    expected = sigmoid(np.concatenate([reference["logits"].ravel() for reference in references]))
    same = (found > 0.5) == (expected > 0.5)
    worst = {name: float(np.max(values)) for name, values in errors.items()}
    most, least = LIMITS[backend.precision]
    passed = (
        all(error <= most for error in worst.values())
        and np.mean(same | (abs(expected - 0.5) < UNDECIDED)) >= least
    )
    return Parity(
        backend.name,
        backend.precision,
        worst,
        float(abs(found - expected).max()),
        float(same.mean()),
        bool(passed),
    )
