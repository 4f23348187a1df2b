"""Thick cloud in 8-bit RGB, where no product marks it.

Snow, salt, surf and roofs are as white, but cloud alone fades into the ground around it. A network
of 50,000 weights, which `recipes/clouds.py` trains, judges the edges of whatever is white.
"""

from contextlib import suppress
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
# Glanced pixels across: a region is looked into if it has the first, and each cloud has the second.
LARGE, SMALL = 3, 2
CLOUDY_SHARE, CLOUDY_BIAS = 0.01, 2.0  # where some is surely cloud, more of what is white will be
NEIGHBOURS = np.ones((3, 3), np.uint8)
idle: list[Any] = []  # a network serves one thread at a time


def darkest(rgb: np.ndarray) -> np.ndarray:
    return np.minimum(np.minimum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def cores(pixels: Pixels, window: Window, across: int) -> np.ndarray | None:
    """Solid white, at a glance. None if there is none."""
    square = np.ones((across, across), np.uint8)
    bright = (glance(pixels.rgb[..., 2], window) >= CORE).view(np.uint8)
    if not bright.size or not cv2.erode(bright, square, borderValue=0).any():
        return None
    white = (darkest(glance(pixels.rgb, window)) >= CORE) & glance(pixels.valid, window)
    solid = cv2.erode(white.view(np.uint8), square, borderValue=0)
    return solid if solid.any() else None


def cell_logits(rgb: np.ndarray) -> np.ndarray:
    try:
        network = idle.pop()
    except IndexError:
        with suppress(AttributeError):
            cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        network = cv2.dnn.readNetFromONNX(np.fromfile(NETWORK, np.uint8))
    network.setInput(cv2.dnn.blobFromImage(rgb, 1 / 255, mean=(127.5,) * 3))
    logits = np.array(network.forward()[0, 0])
    idle.append(network)
    return logits


def find_clouds(pixels: Pixels, region: Window, snow: np.ndarray | None) -> np.ndarray:
    height, width = region.shape
    solid = cores(pixels, region, SMALL)
    if solid is None or cores(pixels, region, LARGE) is None:
        return np.zeros(region.shape, bool)
    padding = (0, -height % STRIDE, 0, -width % STRIDE)
    rgb = cv2.copyMakeBorder(np.ascontiguousarray(pixels.rgb), *padding, cv2.BORDER_REFLECT)
    dark = np.minimum.reduce(cv2.split(rgb))
    logits = cell_logits(rgb)
    if np.mean(logits > CLOUDY_BIAS) > CLOUDY_SHARE:
        logits += CLOUDY_BIAS

    # The middle of a wide cloud has no edge in sight, so it goes by the edges of its white patch.
    white = (cv2.resize(dark, logits.shape[::-1], interpolation=cv2.INTER_AREA) >= CORE).view(
        np.uint8
    )
    count, patches = cv2.connectedComponents(white)
    rim = white > cv2.erode(white, NEIGHBOURS)
    if (
        not rim.any()
    ):  # nothing shows through it, and a scene this large is no roof or snowfield chip
        logits[:] = 1 if white.all() and min(height, width) >= SIDE else -1
    else:
        votes = np.bincount(patches[rim], np.sign(logits[rim]), count) / np.maximum(
            1, np.bincount(patches[rim], minlength=count)
        )
        logits = np.where(white > 0, np.where(votes > 0.2, 4, -4)[patches], logits).astype(
            np.float32
        )

    likely = cv2.resize(logits, dark.shape[::-1], interpolation=cv2.INTER_LINEAR) > 0
    cloud = (likely & (dark >= FRINGE))[:height, :width]
    if snow is not None:
        cloud &= ~snow
    count, clouds = cv2.connectedComponents(cloud.view(np.uint8))
    has_core = np.zeros(count, np.uint8)
    has_core[glance(clouds, region)[solid > 0]] = 1
    has_core[0] = 0
    return cv2.dilate(has_core.take(clouds), NEIGHBOURS, iterations=2).view(bool)
