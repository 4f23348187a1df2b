"""What infrared says of each pixel, and how that is joined with the model's logits.

Water absorbs infrared, so it is darker there than in the visible; plants and soil are brighter.
Evidence is in the model's own unit, a logit, and the two are added.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from dasam_rt.scene.layout import Scaling
from dasam_rt.scene.stretch import scaled

ZERO, STEPS = 128, 6  # evidence travels as a byte: this for none, and so many steps a logit
BRIGHTNESS_STEPS = 500  # and near infrared as a byte, with so many steps for a reflectance of 1
MODEL_RANGE = (-4.5, 12.0)  # sure as the model may be of land, a flood can outvote it
SHORE = np.ones((3, 3), np.uint8)


def contrast(first: np.ndarray, second: np.ndarray, noise: float) -> np.ndarray:
    """The normalised difference, damped where both are as dark as `noise`."""
    return (first - second) / (np.abs(first) + np.abs(second) + np.float32(noise))


def from_reflectance(bands: list[np.ndarray]) -> np.ndarray:
    red, green, blue, near, *shortwave = bands
    # Haze is blue, and lifts only the visible: under it, a forest in shade would pass for water.
    haze = np.maximum(blue - red, 0)
    # Red counts beside green: it is high in a muddy flood, and low in a forest.
    visible = (red + green - haze) / 2
    infrared = (2 * near + shortwave[0]) / 3 if shortwave else near
    darker = 70 * (contrast(visible, infrared, 0.02) + 0.08)
    # Peat water is black in every band. So is deep shade, so the model keeps its say.
    black = np.minimum(300 * (0.05 - (np.maximum(near, shortwave[0]) if shortwave else near)), 4)
    # Snow, cloud and roofs can pass the first test, but are bright. So is glint: the model decides.
    not_bright = np.maximum(120 * (0.36 - near - blue), -1)
    return np.clip(np.minimum(np.maximum(darker, black), not_bright), -15, 20)


def from_numbers(bands: list[np.ndarray], shoreline: float) -> np.ndarray:
    """With no calibration an index takes shadow and roofs for water, so it counts for less."""
    _, green, _, near, *_ = bands
    darker = 25 * (contrast(green, near, 0.02) - shoreline)
    no_veto_in_the_dark = np.minimum(40 * (0.15 - near), 0)
    return np.clip(np.maximum(darker, no_veto_in_the_dark), -5, 4)


@dataclass(frozen=True)
class Infrared:
    """One decision for a whole scene."""

    scalings: tuple[Scaling, ...]  # to reflectance, or else to about 1 for bright ground
    shoreline: float | None = None  # without reflectance: the index that parts water from land

    def __str__(self) -> str:
        bands = "near and shortwave" if len(self.scalings) > 4 else "near"
        return f"{bands}, {'as reflectance' if self.shoreline is None else 'uncalibrated'}"

    @classmethod
    def uncalibrated(cls, sample: np.ndarray, scalings: tuple[Scaling, ...]) -> "Infrared":
        """`sample` is (bands, N), after `scalings`."""
        green, near = sample[1], sample[3]
        bright = float(np.percentile(np.maximum(green, near), 98)) or 1.0
        land = near >= np.median(near)
        # A camera with a weak infrared band shifts the index of all its ground.
        usual = float(np.median(contrast(green[land], near[land], 0.02 * bright)))
        in_units = tuple((scale / bright, offset / bright) for scale, offset in scalings[:4])
        return cls(in_units, shoreline=round(min(0.3, max(0.1, usual + 0.15)), 2))

    def in_units(self, stored: np.ndarray) -> list[np.ndarray]:
        return [
            scaled(band, *each, cv2.CV_32F)
            for band, each in zip(stored, self.scalings, strict=False)
        ]

    def code(self, stored: np.ndarray) -> np.ndarray:
        """uint8 (H, W, 2): the evidence, and the brightness by which shores are placed."""
        coded = np.zeros((*stored.shape[1:], 2), np.uint8)
        if stored[3].size > 64 and stored[3].max() <= 1 and stored.dtype == np.uint16:
            coded[..., 0] = ZERO  # an empty band, which would make all the ground water
            return coded
        rows = max(1, (1 << 16) // stored.shape[2])  # few enough to stay in the processor's cache
        for top in range(0, len(coded), rows):
            part = coded[top : top + rows]
            with np.errstate(all="ignore"):
                bands = self.in_units(stored[:, top : top + rows])
                if self.shoreline is None:
                    evidence = from_reflectance(bands)
                    part[..., 1] = scaled(bands[3], BRIGHTNESS_STEPS, 0, cv2.CV_8U)
                else:
                    evidence = from_numbers(bands, self.shoreline)
            if stored.dtype.kind == "f":  # a gap in the infrared alone is no evidence
                infrared = stored[3:, top : top + rows]
                known = np.isfinite(infrared) & (infrared > -9999)
                evidence[~known.all(axis=0) | np.isnan(evidence)] = 0
            part[..., 0] = scaled(evidence, STEPS, ZERO, cv2.CV_8U)
        return coded

    def snow(self, stored: np.ndarray) -> np.ndarray | None:
        """Snow is as white as cloud, but dark in the shortwave."""
        if len(self.scalings) < 5:
            return None
        _, green, _, _, shortwave = self.in_units(stored)
        return shortwave < 0.35 * green


def behaves_as_infrared(sample: np.ndarray) -> bool:
    """Whether the fourth band of `sample` (bands, N) is bright on plants and follows the ground."""
    red, green, blue, fourth = sample[:4].astype(np.float32)
    if len(fourth) < 64 or len(np.unique(fourth)) < 8:
        return False
    greenness = 2 * green - red - blue
    plants = greenness >= max(np.percentile(greenness, 70), 0.02 * green.mean())
    if np.count_nonzero(plants) < 16 or np.percentile((fourth - 1.15 * red)[plants], 70) <= 0:
        return False
    if np.percentile((fourth - green)[plants], 70) <= 0 or np.median(fourth) > 8 * np.median(green):
        return False
    # Its edges are those of the picture, unlike a height's or noise. But it is no grey copy.
    steps = np.abs(np.diff([red + green + blue, fourth]))
    if not steps.std(axis=1).all() or np.corrcoef(steps)[0, 1] < 0.1:
        return False
    colours = np.stack([red, green, blue, np.ones_like(red)], axis=1).astype(np.float64)
    unexplained = fourth - colours @ np.linalg.lstsq(colours, fourth, rcond=None)[0]
    return bool(unexplained.var() > 0.002 * fourth.var())


def joined(logits: np.ndarray, coded: np.ndarray) -> np.ndarray:
    """The model's `logits` with what `Infrared.code` gave."""
    evidence, brightness = cv2.split(coded)
    result = np.clip(logits, *MODEL_RANGE) + scaled(evidence, 1 / STEPS, -ZERO / STEPS, cv2.CV_32F)
    # A pixel on a shore is part water. It is water if it is nearer to water than to the land by it.
    sure = (result > 5).view(np.uint8)
    rim = np.flatnonzero(cv2.dilate(sure, SHORE) > sure)
    if len(rim):
        water, land = (
            extreme(brightness, SHORE).ravel()[rim].astype(np.float32)
            for extreme in (cv2.erode, cv2.dilate)
        )
        share = (land - brightness.ravel()[rim]) / (land - water + 0.02 * BRIGHTNESS_STEPS)
        flat = result.reshape(-1)
        flat[rim] = np.maximum(flat[rim], np.where(land > 2 * water, 8 * (share - 0.5), -np.inf))
    return result
