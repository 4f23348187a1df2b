"""One mapping from a scene's values to 8 bits."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

LEAST_SPAN = 2.0  # times the brightest band's darkest value: open sea stays flat and dark
# The share of the span kept below the darkest ground, so that a dry scene has no black "water".
FOOT = 0.2
CLOUD_BRIGHTNESS, CLOUD_WHITENESS = 0.3, 0.75


@dataclass(frozen=True)
class Stretch:
    """`low` becomes black and `high` white. They are values after a band's scale and offset."""

    low: float
    high: float
    origin: Literal["8-bit", "reflectance", "measured", "given"]
    gamma: float = 1.0
    darkest: float = 0.0  # of the ground from which it was measured

    def __str__(self) -> str:
        curve = f" gamma {self.gamma:g}" if self.gamma != 1 else ""
        return f"{self.low:.6g},{self.high:.6g}{curve} ({self.origin})"

    def apply(self, values: np.ndarray, scale: float = 1, offset: float = 0) -> np.ndarray:
        """One band (H, W) to uint8. What NaN becomes does not matter, as it is not observed."""
        if self.origin == "8-bit" and values.dtype == np.uint8:
            return values
        gain = scale / (self.high - self.low)
        shift = (offset - self.low) / (self.high - self.low)
        if self.gamma == 1:
            return scaled(values, 255 * gain, 255 * shift + 1e-4, cv2.CV_8U)  # which breaks ties
        if values.dtype == np.uint16:
            return curve(self.gamma, gain, shift).take(values)
        steps = scaled(values, 65535 * gain, 65535 * shift, cv2.CV_16U)
        return curve(self.gamma, 1 / 65535, 0).take(steps)


def scaled(values: np.ndarray, gain: float, shift: float, depth: int) -> np.ndarray:
    """`values * gain + shift` in one pass, rounded and clipped to OpenCV's type `depth`."""
    if values.dtype.name not in ("uint8", "uint16", "int16", "float32", "float64"):
        values = values.astype(np.float64)
    return cv2.addWeighted(values, gain, values, 0, shift, dtype=depth)


@lru_cache(maxsize=32)
def curve(gamma: float, gain: float, shift: float) -> np.ndarray:
    """What each 16-bit value becomes."""
    share = np.clip(np.arange(1 << 16) * gain + shift, 0, 1)
    return (share**gamma * 255 + 0.5001).astype(np.uint8)


AS_STORED = Stretch(0, 255, "8-bit")
REFLECTANCE = Stretch(0, 0.3, "reflectance", gamma=0.8)


def measure(values: np.ndarray) -> Stretch:
    """From a sample (3, N) of a scene's observed values."""
    if not values.size:
        return AS_STORED
    if values.min() >= 0 and 1 < values.max() <= 255 and (values == values.round()).all():
        return AS_STORED  # an 8-bit picture in a wider type
    darkest = np.percentile(values, 1, axis=1)
    floor = darkest.min()
    bright = values.max(axis=0) - floor
    dim = values.min(axis=0) - floor
    reach = np.percentile(bright, 99)
    cloud = (bright > CLOUD_BRIGHTNESS * reach) & (dim > CLOUD_WHITENESS * bright)
    if cloud.mean() < 0.95:
        reach = min(reach, 1.25 * np.percentile(bright[~cloud], 98))
    span = max(reach, LEAST_SPAN * darkest.max()) or 1.0
    low = max(floor - FOOT * span, min(floor, 0))
    return Stretch(
        float(low), float(max(floor + reach, low + span)), "measured", darkest=float(floor)
    )
