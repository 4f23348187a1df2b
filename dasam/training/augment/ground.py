"""Dry ground that passes for water."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from dasam.training.augment.noise import field, fractal, grain, log_uniform, paste, patches
from dasam_rt.pixels import DRY, WATER

COLOURS = np.array(
    [
        (15, 32, 18),
        (25, 60, 50),
        (40, 80, 75),
        (35, 58, 78),
        (45, 90, 50),
        (50, 45, 50),
        (85, 85, 90),
        (125, 100, 115),
        (215, 220, 230),
    ],
    np.float32,
) / np.float32(255)  # forest, also in haze and shade; peat, rock, ploughed soil, snow


def dull_ground(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop in one plain colour, with a faint copy of its texture: the ground that passes for water."""
    ground = image[::4, ::4][labels[::4, ::4] != WATER]
    if not len(ground):
        return image
    colour = COLOURS[rng.integers(len(COLOURS))] + rng.normal(0, 0.02, 3).astype("f")
    texture = image - np.median(ground, axis=0)
    contrast = min(1, log_uniform(rng, 0.02, 0.08) / (float(ground.std(axis=0).mean()) + 1e-6))
    return colour * (1 + np.float32(0.12) * field(rng, len(image), 4)) + texture * np.float32(contrast)


def winter(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Dry ground as snow, with dark woods or long blue shadows in which its texture shows."""
    size, grey = len(image), image.mean(axis=2, keepdims=True)
    texture = (grey - grey.mean()) / (grey.std() + np.float32(1e-3))
    snow = np.float32(rng.uniform(0.8, 1)) + np.minimum(texture, 0.5) * np.float32(log_uniform(rng, 0.01, 0.1))
    dark = (np.array([0.14, 0.22, 0.3]) * rng.uniform(0.4, 1.8) * np.exp(rng.normal(0, 0.12, 3))).astype("f")
    return paste(snow, dark * np.exp(np.clip(texture, -3, 3) * rng.uniform(0.08, 0.35)), patches(rng, size), rng)


def shade(image: np.ndarray, rng: Generator) -> np.ndarray:
    """The shadow of a cloud or a hill: dark and bluish like water, but the ground's texture shows through."""
    size = len(image)
    shape = fractal(rng, size, rng.integers(3, 8), rng.uniform(0.3, 0.7)) - np.float32(rng.uniform(0, 1.2))
    light = np.float32(rng.uniform(0.2, 0.6)) * np.array([1, 1.05, rng.uniform(1, 1.5)], np.float32)
    return image * (1 + (light - 1) * np.clip(shape * np.float32(rng.uniform(2, 10)), 0, 1))


def road(image: np.ndarray, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Asphalt: as smooth and as dark as a river, but grey, of one width, and with kerbs, lines or cars."""
    size, width = len(image), log_uniform(rng, 12, 150)
    along = np.linspace(-1, 1, 48)
    turn, centre = np.exp(2j * np.pi * rng.random()), size * complex(*rng.uniform(0.2, 0.8, 2))
    axis = centre + turn * size * (along + 1j * rng.normal(0, 0.35) * along**2)
    layer = Image.new("RGBA", (size, size))

    def draw(points: np.ndarray, offset: float, colour: np.ndarray, thickness: float) -> None:
        path = [(point.real, point.imag) for point in points + 1j * turn * offset * width]
        ImageDraw.Draw(layer).line(path, (*map(int, colour), 255), max(1, round(thickness)), joint="curve")

    asphalt = rng.uniform(35, 135) * np.exp(rng.normal(0, 0.035, 3) + np.array([-1, 0, 1]) * rng.uniform(-0.05, 0.12))
    draw(axis, 0, np.full(3, rng.uniform(110, 210)), width * rng.uniform(1, 1.3))  # the kerbs
    draw(axis, 0, asphalt, width)
    for offset in rng.uniform(-0.4, 0.4, 5):  # wear
        draw(axis, offset, asphalt * rng.uniform(0.9, 1.1), width / 9)
    for offset in np.linspace(-0.45, 0.45, rng.integers(0, 6)):
        paint, dashed = asphalt + rng.uniform(10, 90), rng.random() < 0.5
        for part in np.split(axis, 24) if dashed else [axis]:
            draw(part, offset, paint, width / 70)
    for place in rng.choice(axis, rng.integers(6)):
        draw(place + turn * np.array([0, width / 3]), rng.choice([-0.25, 0.25]), rng.uniform(20, 240, 3), width / 7)
    drawn = np.asarray(layer)
    paved = drawn[..., 3] > 0
    surface = np.where(paved[..., None], drawn[..., :3] / np.float32(255) + grain(rng, size, 0.02), image)
    return paste(image, surface, paved, rng), np.where(paved, DRY, labels)
