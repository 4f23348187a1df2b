"""Random textures and regions, and pasting one image onto another."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def stretched(plane: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC))


def field(rng: Generator, size: int, cells: int | np.integer, across: int | None = None) -> np.ndarray:
    """Smooth noise (size, size, 1), with about `cells` bumps a side, or `cells` down and `across` across."""
    return stretched(rng.standard_normal((int(cells), across or int(cells)), np.float32), size)[..., None]


def fractal(rng: Generator, size: int, cells: int | np.integer, roughness: float = 0.5) -> np.ndarray:
    """As `field`, with finer and finer bumps on top, as in clouds and coasts."""
    noise, weight = rng.standard_normal((int(cells),) * 2, np.float32), 1.0
    while (side := 2 * len(noise) + 1) < 0.6 * size:
        weight *= roughness
        noise = stretched(noise, side) + weight * rng.standard_normal((side, side), np.float32)
    return stretched(noise, size)[..., None]


def grain(rng: Generator, size: int, most: float) -> np.ndarray:
    """Ripples or a sensor's noise: grey, coloured or both, from one pixel across to three."""
    cells = max(2, round(size / rng.choice([1, 1, 1.5, 2, 3])))
    coloured = np.concatenate([field(rng, size, cells) for _ in range(3)], axis=2)
    share = np.float32(rng.random())
    return (share * coloured + (1 - share) * field(rng, size, cells)) * np.float32(rng.uniform(0, most))


def patches(rng: Generator, size: int) -> np.ndarray:
    """A region with a ragged edge, from a few scraps to most of the crop."""
    return fractal(rng, size, rng.integers(2, 7), rng.uniform(0.4, 0.7))[..., 0] > rng.uniform(-0.5, 1)


def soften(region: np.ndarray, radius: float) -> np.ndarray:
    blurred = Image.fromarray(region.view(np.uint8) * 255).filter(ImageFilter.GaussianBlur(radius))
    return np.asarray(blurred, np.float32)[..., None] / 255


def paste(under: np.ndarray, over: np.ndarray, region: np.ndarray, rng: Generator) -> np.ndarray:
    return under + (over - under) * soften(region, rng.uniform(0.4, 1.1))
