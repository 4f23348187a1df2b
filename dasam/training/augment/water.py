"""Water of other colours and textures, and lakes and ponds where there were none."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from dasam.training.augment.noise import field, fractal, grain, log_uniform, paste, soften
from dasam_rt.pixels import WATER

COLOURS = np.array(
    [
        (8, 12, 16),  # peat
        (15, 30, 60),  # deep
        (40, 60, 85),  # deep, through haze
        (35, 90, 130),  # blue
        (20, 55, 50),  # dark green
        (50, 85, 75),  # a fish pond
        (60, 85, 60),  # olive
        (95, 145, 105),  # algae
        (140, 200, 150),  # bloom
        (70, 160, 160),  # shallows
        (150, 195, 195),  # glacial
        (110, 120, 120),  # sky
        (90, 80, 60),  # mud
        (130, 135, 105),  # mud and algae
        (150, 125, 90),  # silt
        (195, 175, 155),  # bright silt
        (225, 220, 205),  # silt, stretched to near white
    ],
    np.float32,
) / np.float32(255)
BANKS = np.array([(215, 200, 175), (150, 130, 105), (175, 175, 170), (30, 50, 30), (85, 105, 60)], np.float32) / 255


def any_colour(rng: Generator) -> np.ndarray:
    first, second = COLOURS[rng.integers(len(COLOURS), size=2)]
    colour = first + (second - first) * rng.uniform(0, 0.35) + rng.normal(0, 0.02, 3)
    return (colour * rng.uniform(0.75, 1.15)).astype("f")


def streaks(rng: Generator, size: int) -> np.ndarray:
    """Wind or waves, at any angle: (size, size, 1)."""
    side, cells = size * 3 // 2, max(3, round(size / log_uniform(rng, 1.5, 16)))
    plane = Image.fromarray(field(rng, side, cells, max(2, cells // int(rng.integers(3, 12))))[..., 0])
    return np.asarray(plane.rotate(rng.uniform(0, 180)))[size // 4 :, size // 4 :][:size, :size, None]


def surface(water: np.ndarray, colour: np.ndarray, rng: Generator) -> np.ndarray:
    """`colour`, perhaps with a plume, swirls of algae, shallows along the shore of `water`, waves and ripples."""
    size, other = len(water), any_colour(rng)
    share = np.zeros((size, size, 1), np.float32)  # of the other colour
    if rng.random() < 0.6:
        share += 0.3 + rng.uniform(0.05, 0.4) * fractal(rng, size, rng.integers(2, 5), rng.uniform(0.2, 0.65))
    if rng.random() < 0.15:
        folds = np.sin(fractal(rng, size, rng.integers(2, 6), 0.4) * rng.uniform(3, 12))
        share += folds**2 * np.clip(field(rng, size, 4), 0, 1) * rng.uniform(0.1, 0.5)
    if rng.random() < 0.4:
        inside = soften(water, log_uniform(rng, 1.2, max(2, size / 10)))
        share += (1 - inside) * (rng.uniform(0.5, 1.8) + 0.5 * field(rng, size, 5))
    image = colour + (other - colour) * np.clip(share, 0, 1)
    if rng.random() < 0.15:
        image += streaks(rng, size) * np.clip(0.5 + 0.5 * field(rng, size, 3), 0, 1) * log_uniform(rng, 0.006, 0.04)
    return image + grain(rng, size, 0.03) if rng.random() < 0.3 else image


def other_water(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop's water with another surface over its own texture."""
    water = labels == WATER
    if not water.any():
        return image
    texture = np.clip(image - np.median(image[water][::7], axis=0), -0.12, 0.12) * np.float32(rng.uniform(0.3, 1.2))
    return surface(water, any_colour(rng), rng) + texture


def lake_shape(rng: Generator, size: int) -> np.ndarray:
    """One lake that nearly fills the crop."""
    steps = np.linspace(-1, 1, size, dtype=np.float32)
    reach = np.sqrt(steps[:, None] ** 2 + steps**2 + rng.uniform(-1.5, 1.5) * steps[:, None] * steps)
    coast = fractal(rng, size, rng.integers(3, 7), rng.uniform(0.25, 0.65))[..., 0]
    return reach + coast * rng.uniform(0.04, 0.3) < rng.uniform(0.6, 1)


def pond_shapes(rng: Generator, size: int) -> np.ndarray:
    """Dug ponds and canals: a few rows of rounded rectangles."""
    plan, turn = Image.new("1", (size, size)), np.exp(2j * np.pi * rng.random())
    for _ in range(rng.integers(1, 4)):
        width = log_uniform(rng, 0.04, 0.35) * size
        length, corner = width * log_uniform(rng, 1, 8), size * complex(*rng.uniform(-0.1, 0.9, 2))
        for place in range(rng.integers(1, 5)):
            corners = np.array([0, width, width + 1j * length, 1j * length]) + place * (1.15 * width + 2)
            corners = corner + turn * (corners + rng.normal(0, width / 25, (4, 2)) @ [1, 1j])
            ImageDraw.Draw(plan).polygon([(point.real, point.imag) for point in corners], fill=1)
    rounded = soften(np.asarray(plan) > 0, size * rng.uniform(0.004, 0.015))
    return (rounded + fractal(rng, size, 9) * rng.uniform(0, 0.1))[..., 0] > 0.6


def flooded(image: np.ndarray, labels: np.ndarray, water: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """New `water`, perhaps inside a bank, and sometimes told from the ground by little more than its smoothness."""
    size, usual = len(image), np.median(image[::4, ::4], axis=(0, 1))
    if rng.random() < 0.55:
        near = soften(water, log_uniform(rng, 1, max(2, size / 25))) * (1 + 0.6 * fractal(rng, size, 6))
        cover = np.clip(near * rng.uniform(3, 10) - 0.3, 0, rng.uniform(0.5, 1)) * (labels != WATER)[..., None]
        image = image + (BANKS[rng.integers(len(BANKS))] + 0.5 * (image - usual) - image) * cover
    colour = any_colour(rng)
    if rng.random() < 0.2:
        colour = 0.35 * colour + usual * np.float32(rng.uniform(0.35, 0.65))
    bed = (image - usual) * np.float32(rng.uniform(0, 0.15) * (rng.random() < 0.35))
    return paste(image, surface(water, colour, rng) + bed, water, rng), np.where(water, np.uint8(WATER), labels)
