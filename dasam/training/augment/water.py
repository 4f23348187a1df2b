"""Water of other colours and textures, and water where there was none."""

import numpy as np
from numpy.random import Generator

from dasam.training.augment.noise import blur, fractal, log_uniform, paste, soften
from dasam.training.augment.odds import Odds, happens
from dasam.training.augment.surface import any_colour, over_bed, ruffled, surface, with_boats
from dasam_rt.pixels import DRY, WATER

BANKS = [(215, 200, 175), (150, 130, 105), (175, 175, 170), (30, 50, 30), (85, 105, 60)]
SMALLEST_WITH_BOATS = 128


def repainted(image: np.ndarray, labels: np.ndarray, rng: Generator, odds: Odds) -> np.ndarray:
    """A whole image of the crop's water, with another surface over its own texture."""
    water = labels == WATER
    if not water.any():
        return image
    texture = np.clip(image - np.median(image[water][::7], axis=0), -0.12, 0.12)
    colour = any_colour(rng, green=happens(rng, odds.green_water / 2))
    painted = ruffled(surface(water, colour, rng, odds), rng, odds)
    return painted + texture * np.float32(rng.uniform(0.3, 1.2))


def rougher(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """Real waves are the best teacher, but those in the data are faint. This strengthens them."""
    offshore = np.clip(soften(labels == WATER, 3) * 8 - 7, 0, 1)
    texture = np.clip(image - blur(image, rng.uniform(2, 5)), -0.04, 0.04)
    return image + texture.mean(axis=2, keepdims=True) * offshore * log_uniform(rng, 1.5, 7)


def with_bank(
    image: np.ndarray, labels: np.ndarray, water: np.ndarray, rng: Generator
) -> np.ndarray:
    size = len(image)
    usual = np.median(image[::4, ::4], axis=(0, 1))
    near = soften(water, log_uniform(rng, 1, max(2, size / 30))) * (1 + 0.6 * fractal(rng, size, 6))
    cover = np.clip(near * rng.uniform(3, 10) - 0.3, 0, rng.uniform(0.5, 1))
    bank = (rng.choice(BANKS) / 255).astype(np.float32) + 0.5 * (image - usual)
    return image + (bank - image) * cover * (labels != WATER)[..., None]


def flooded(
    image: np.ndarray, labels: np.ndarray, water: np.ndarray, rng: Generator, odds: Odds
) -> tuple[np.ndarray, np.ndarray]:
    """New `water`, sometimes told from the ground by little more than its shore and smoothness."""
    colour = any_colour(rng, green=happens(rng, odds.green_water))
    if happens(rng, odds.ground_coloured_water):
        usual = np.median(image[::4, ::4], axis=(0, 1))
        colour = 0.35 * colour + usual * np.float32(rng.uniform(0.35, 0.65))
    painted = surface(water, colour, rng, odds)
    if water.mean() < 0.5 and happens(rng, odds.bed):
        painted = over_bed(painted, image, water, rng)
    painted = ruffled(painted, rng, odds)
    new_labels = np.full_like(labels, WATER)
    if len(image) >= SMALLEST_WITH_BOATS and happens(rng, odds.boats):
        painted, hulls = with_boats(painted, rng)
        new_labels[hulls] = DRY
    if happens(rng, odds.bank):
        image = with_bank(image, labels, water, rng)
    return paste(image, painted.astype(np.float32), water, rng), np.where(water, new_labels, labels)
