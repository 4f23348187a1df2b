"""The values that travel from a file to a mask."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import DTypeLike

DRY, WATER, UNOBSERVED = 0, 1, 255
Slices = tuple[slice, slice]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)  # cannot overflow


class Stored(NamedTuple):
    """A window of bands as the files hold them."""

    bands: np.ndarray  # (bands, H, W): red, green, blue, and then any infrared
    valid: np.ndarray  # bool (H, W)

    @classmethod
    def empty(cls, count: int, shape: tuple[int, int], dtype: DTypeLike) -> "Stored":
        return cls(np.zeros((count, *shape), dtype), np.zeros(shape, bool))

    def crop(self, part: Slices) -> "Stored":
        return Stored(self.bands[:, part[0], part[1]], self.valid[part])

    def take(self, other: "Stored") -> None:
        """Fills the pixels that are not yet valid from `other`."""
        wanted = ~self.valid if self.valid.any() else True
        np.copyto(self.bands, other.bands, where=wanted, casting="unsafe")
        np.logical_or(self.valid, other.valid, out=self.valid)


class Pixels(NamedTuple):
    """A window as the model and the infrared rules see it."""

    rgb: np.ndarray  # uint8 (H, W, 3)
    valid: np.ndarray  # bool (H, W)
    infrared: np.ndarray | None = None  # uint8 (H, W, 2), as `scene.infrared` codes it

    @classmethod
    def empty(cls, shape: tuple[int, int], infrared: bool) -> "Pixels":
        planes = np.empty((*shape, 2), np.uint8) if infrared else None
        return cls(np.empty((*shape, 3), np.uint8), np.empty(shape, bool), planes)

    def crop(self, part: Slices) -> "Pixels":
        infrared = None if self.infrared is None else self.infrared[part]
        return Pixels(self.rgb[part], self.valid[part], infrared)

    def paste(self, part: Slices, other: "Pixels") -> None:
        for mine, theirs in zip(self, other, strict=True):
            if mine is not None:
                mine[part] = theirs


def filled(rgb: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The colours, with the nearest observed one in each hole.

    A flat fill would look like water.
    """
    if valid.all() or not valid.any():
        return rgb
    # The rim of a hole is often mixed with what filled it, so colours come from a little way in.
    inner = cv2.erode(np.ascontiguousarray(valid).view(np.uint8), np.ones((5, 5), np.uint8))
    sources = inner.view(bool) if inner.any() else valid
    _, nearest = cv2.distanceTransformWithLabels(
        (~sources).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    holes = np.flatnonzero(~valid)
    result = np.array(rgb, order="C")
    colours = result.reshape(-1, 3)
    colours[holes] = colours.take(np.flatnonzero(sources)[nearest.ravel()[holes] - 1], axis=0)
    return result


def mirror_padded(values: np.ndarray, size: int) -> np.ndarray:
    """Cut or mirrored outwards to a square. Training pads a small image as inference does."""
    values = values[:size, :size]
    height, width = values.shape[:2]
    if height == width == size:
        return values
    return cv2.copyMakeBorder(values, 0, size - height, 0, size - width, cv2.BORDER_REFLECT)
