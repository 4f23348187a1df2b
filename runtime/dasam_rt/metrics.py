"""Agreement between a mask and its labels."""

from dataclasses import dataclass

import numpy as np

from dasam_rt.pixels import DRY, WATER


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else float("nan")


@dataclass(frozen=True)
class Confusion:
    """Labelled pixels by outcome.

    Add them to pool images. What the mask did not observe counts as not water.
    """

    hit: float = 0
    false: float = 0
    missed: float = 0
    dry: float = 0

    @classmethod
    def of(cls, mask: np.ndarray, truth: np.ndarray) -> "Confusion":
        found, water, dry = mask == WATER, truth == WATER, truth == DRY
        hit, false = int(np.count_nonzero(found & water)), int(np.count_nonzero(found & dry))
        return cls(
            hit, false, int(np.count_nonzero(water)) - hit, int(np.count_nonzero(dry)) - false
        )

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(
            self.hit + other.hit,
            self.false + other.false,
            self.missed + other.missed,
            self.dry + other.dry,
        )

    @property
    def iou(self) -> float:
        return ratio(self.hit, self.hit + self.false + self.missed)

    @property
    def f1(self) -> float:
        return ratio(2 * self.hit, 2 * self.hit + self.false + self.missed)

    @property
    def recall(self) -> float:
        return ratio(self.hit, self.hit + self.missed)

    @property
    def precision(self) -> float:
        return ratio(self.hit, self.hit + self.false)

    @property
    def false_water(self) -> float:
        """The share of dry land that was called water."""
        return ratio(self.false, self.false + self.dry)
