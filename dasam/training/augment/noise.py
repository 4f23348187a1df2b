"""Random textures and regions, and pasting one image onto another."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter
from scipy import fft


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def tint(rng: Generator, spread: float) -> np.ndarray:
    """A factor near 1 for each of red, green and blue."""
    return np.exp(rng.normal(0, spread, 3)).astype(np.float32)


def stretched(plane: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC))


def field(rng: Generator, size: int, cells: int | np.integer) -> np.ndarray:
    """Smooth noise (size, size, 1), with about `cells` bumps a side."""
    return stretched(rng.standard_normal((int(cells), int(cells)), np.float32), size)[..., None]


def fractal(
    rng: Generator, size: int, cells: int | np.integer, roughness: float = 0.5
) -> np.ndarray:
    """As `field`, with finer and finer bumps on top, as in clouds and coasts."""
    noise = rng.standard_normal((int(cells), int(cells)), np.float32)
    weight = 1.0
    while (side := 2 * len(noise) + 1) < 0.6 * size:
        weight *= roughness
        noise = stretched(noise, side) + weight * rng.standard_normal((side, side), np.float32)
    return stretched(noise, size)[..., None]


def banded(rng: Generator, size: int, wavelength: float, focus: float) -> np.ndarray:
    """Noise (size, size, 1) of unit variance, strongest at `wavelength` pixels.

    It has crests across a random heading: none if `focus` is 0, and long ones at 20.
    """
    down = fft.fftfreq(size).astype(np.float32)[:, None]
    across = fft.rfftfreq(size).astype(np.float32)
    frequency = np.hypot(down, across) + np.float32(1e-6)
    heading = rng.uniform(0, np.pi)
    alignment = np.abs(down * np.float32(np.sin(heading)) + across * np.float32(np.cos(heading)))
    relative = frequency * np.float32(wavelength)
    strength = np.exp(-1 / relative**2) / (1 + relative) ** np.float32(rng.uniform(1.2, 2.6))
    strength *= np.exp(np.float32(focus) * (alignment / frequency - 1))
    white = rng.standard_normal((2, *strength.shape), np.float32)
    noise = fft.irfft2((white[0] + 1j * white[1]) * strength, (size, size))
    return (noise / (noise.std() + np.float32(1e-12)))[..., None]


def grain(rng: Generator, size: int, most: float) -> np.ndarray:
    """Ripples or a sensor's noise: grey, coloured or both, from one pixel across to three."""
    cells = max(2, round(size / rng.choice([1, 1, 1.5, 2, 3])))
    coloured = np.concatenate([field(rng, size, cells) for _ in range(3)], axis=2)
    share = np.float32(rng.random())
    mixed = share * coloured + (1 - share) * field(rng, size, cells)
    return mixed * np.float32(rng.uniform(0, most))


def patches(rng: Generator, size: int) -> np.ndarray:
    """A region with a ragged edge, from a few scraps to most of the crop."""
    height = fractal(rng, size, rng.integers(2, 7), rng.uniform(0.4, 0.7))
    return height[..., 0] > rng.uniform(-0.5, 1)


def soften(region: np.ndarray, radius: float) -> np.ndarray:
    blurred = Image.fromarray(region.view(np.uint8) * 255).filter(ImageFilter.GaussianBlur(radius))
    return np.asarray(blurred, np.float32)[..., None] / 255


def blur(image: np.ndarray, radius: float) -> np.ndarray:
    blurred = Image.fromarray(to_bytes(image)).filter(ImageFilter.GaussianBlur(radius))
    return np.asarray(blurred, np.float32) / 255


def to_bytes(image: np.ndarray) -> np.ndarray:
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def paste(under: np.ndarray, over: np.ndarray, region: np.ndarray, rng: Generator) -> np.ndarray:
    return under + (over - under) * soften(region, rng.uniform(0.4, 1.1))


def any_heading(rng: Generator) -> complex:
    """A point's place is a complex number, and multiplying it by this turns it."""
    return complex(np.exp(2j * np.pi * rng.random()))


def corners(points: np.ndarray) -> list[tuple[float, float]]:
    """Complex points, as Pillow draws them."""
    return [(point.real, point.imag) for point in points]
