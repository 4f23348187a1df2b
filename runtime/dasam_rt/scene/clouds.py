"""Thick cloud in 8-bit RGB, where no product marks it.

Snow, salt, surf and roofs are as white, but cloud alone fades into the ground around it. A network
of 50,000 weights, which `recipes/clouds.py` trains, judges the edges of whatever is white.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dasam_rt.geo.window import Window
from dasam_rt.pixels import Pixels
from dasam_rt.scene.regions import SIDE, glance

NETWORK = Path(__file__).with_name("clouds.onnx")
STRIDE = 8  # pixels a side of the cells that the network judges
CORE, FRINGE = 200, 128  # the darkest band of a cloud's thick middle, and of its thinnest part
TINT = 20  # the most by which its bands differ there; bright soil and sand are yellower
# Glanced pixels across: a region is looked into if it has the first, and each cloud has the second.
LARGE, SMALL = 3, 2
CLOUDY_SHARE, CLOUDY_BIAS = 0.01, 2.0  # where some is surely cloud, more of what is white will be
SURE, MAJORITY = 4, 0.2  # the logit of a whole patch, and the margin of its rim that decides it
NEIGHBOURS = np.ones((3, 3), np.uint8)
idle: list[Any] = []  # a network serves one thread at a time


def cores(pixels: Pixels, window: Window, across: int) -> np.ndarray | None:
    """Solid white, at a glance. None if there is none."""
    square = np.ones((across, across), np.uint8)
    bright = (glance(pixels.rgb[..., 2], window) >= CORE).view(np.uint8)
    if not bright.size or not cv2.erode(bright, square, borderValue=0).any():
        return None
    bands = cv2.split(np.ascontiguousarray(glance(pixels.rgb, window)))
    dark, light = reduce(cv2.min, bands), reduce(cv2.max, bands)
    white = (dark >= CORE) & (light - dark <= TINT) & glance(pixels.valid, window)
    solid = cv2.erode(white.view(np.uint8), square, borderValue=0)
    return solid if solid.any() else None


def cell_logits(planes: Sequence[np.ndarray]) -> np.ndarray:
    try:
        network = idle.pop()
    except IndexError:
        with suppress(AttributeError):
            cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        network = cv2.dnn.readNetFromONNX(np.fromfile(NETWORK, np.uint8))
    image = np.empty((1, 3, *planes[0].shape), np.float32)
    for plane, channel in zip(planes, image[0], strict=True):
        cv2.addWeighted(plane, 1 / 255, plane, 0, -0.5, channel, cv2.CV_32F)
    network.setInput(image)
    logits = np.array(network.forward()[0, 0])
    idle.append(network)
    return logits + CLOUDY_BIAS * (np.mean(logits > CLOUDY_BIAS) > CLOUDY_SHARE)


def judged_by_edges(logits: np.ndarray, dark: np.ndarray) -> np.ndarray:
    """The middle of a wide cloud has no edge in sight, so each white patch goes by its rim."""
    cells = cv2.resize(dark, logits.shape[::-1], interpolation=cv2.INTER_AREA)
    white = (cells >= CORE).view(np.uint8)
    rim = white > cv2.erode(white, NEIGHBOURS)
    if not rim.any():  # all white over so much ground is no roof, and no chip of a snowfield
        return np.full_like(logits, SURE if white.all() and min(dark.shape) >= SIDE else -SURE)
    count, patches = cv2.connectedComponents(white)
    votes = np.bincount(patches[rim], np.sign(logits[rim]), count)
    is_cloud = votes > MAJORITY * np.bincount(patches[rim], minlength=count)
    return np.where(white > 0, np.where(is_cloud, SURE, -SURE)[patches], logits)


def find_clouds(pixels: Pixels, region: Window, snow: np.ndarray | None) -> np.ndarray:
    height, width = region.shape
    solid = cores(pixels, region, SMALL)
    if solid is None or cores(pixels, region, LARGE) is None:
        return np.zeros(region.shape, bool)
    padding = (0, -height % STRIDE, 0, -width % STRIDE)
    planes = cv2.split(cv2.copyMakeBorder(pixels.rgb, *padding, cv2.BORDER_REFLECT))
    dark = reduce(cv2.min, planes)
    logits = judged_by_edges(cell_logits(planes), dark).astype(np.float32)
    likely = cv2.resize(logits, dark.shape[::-1], interpolation=cv2.INTER_LINEAR) > 0
    cloud = likely[:height, :width] & (dark[:height, :width] >= FRINGE)
    if snow is not None:
        cloud &= ~snow
    count, clouds = cv2.connectedComponents(cloud.view(np.uint8))
    has_core = np.zeros(count, bool)
    has_core[glance(clouds, region)[solid > 0]] = True
    found = np.flatnonzero(cloud)
    cloud.reshape(-1)[found] = has_core[clouds.ravel()[found]]
    return cv2.dilate(cloud.view(np.uint8), NEIGHBOURS, iterations=2).view(bool)
