"""The outlines of made-up water: boolean (size, size)."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from dasam.training.augment.noise import any_heading, corners, fractal, log_uniform, soften


def rectangle(width: float, length: float) -> np.ndarray:
    return np.array([0, width, width + 1j * length, 1j * length])


def lake(rng: Generator, size: int) -> np.ndarray:
    """One lake that nearly fills the crop."""
    across = np.linspace(-1, 1, size, dtype=np.float32)
    down = across[:, None]
    reach = np.sqrt(down**2 + across**2 + rng.uniform(-1.5, 1.5) * down * across)
    coast = fractal(rng, size, rng.integers(3, 7), rng.uniform(0.25, 0.65))[..., 0]
    return reach + coast * rng.uniform(0.04, 0.3) < rng.uniform(0.6, 1)


def lake_district(rng: Generator, size: int) -> np.ndarray:
    """Many rounded lakes, of 10 to 150 pixels."""
    cells = max(3, round(size / log_uniform(rng, 22, 90)))
    return fractal(rng, size, cells, rng.uniform(0.25, 0.5))[..., 0] > rng.uniform(0.4, 1.2)


def ponds(rng: Generator, size: int) -> np.ndarray:
    """Dug ponds and canals: a few rows of rounded rectangles."""
    plan = Image.new("1", (size, size))
    heading = any_heading(rng)
    for _ in range(rng.integers(1, 4)):
        width = log_uniform(rng, 0.04, 0.35) * size
        length = width * log_uniform(rng, 1, 8)
        origin = size * complex(*rng.uniform(-0.1, 0.9, 2))
        for place in range(rng.integers(1, 5)):
            outline = rectangle(width, length) + place * (1.15 * width + 2)
            outline = outline + rng.normal(0, width / 25, (4, 2)) @ [1, 1j]
            ImageDraw.Draw(plan).polygon(corners(origin + heading * outline), fill=1)
    rounded = soften(np.asarray(plan) > 0, size * rng.uniform(0.004, 0.015))
    return (rounded + fractal(rng, size, 9) * rng.uniform(0, 0.1))[..., 0] > 0.6


def harbour(rng: Generator, size: int) -> np.ndarray:
    """A basin or a channel between straight quays, with piers and perhaps a bridge."""
    plan = Image.new("1", (size, size))
    heading = any_heading(rng)
    quay = size * (0.5 + 0.5j - heading * rng.uniform(-0.15, 0.6))
    breadth = size * log_uniform(rng, 0.3, 3)

    def draw(outline: np.ndarray, wet: bool) -> None:
        ImageDraw.Draw(plan).polygon(corners(quay + heading * outline), fill=int(wet))

    draw(rectangle(breadth, 2 * size) - 1j * size, wet=True)
    for _ in range(rng.integers(7)):
        pier = rectangle(size * log_uniform(rng, 0.05, 0.7), size * log_uniform(rng, 0.012, 0.16))
        draw(pier + 1j * size * rng.uniform(-0.7, 0.7) - 1, wet=False)
    return np.asarray(plan) > 0
