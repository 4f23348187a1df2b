"""What the surface of made-up water looks like: its colour, waves, wakes and bed."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from dasam.training.augment.noise import (
    any_heading,
    banded,
    blur,
    corners,
    field,
    fractal,
    grain,
    log_uniform,
    soften,
    tint,
)
from dasam.training.augment.odds import Odds, happens

COLOURS = [
    (8, 12, 16),  # peat
    (15, 30, 60),  # deep
    (22, 38, 44),  # a harbour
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
]
GREENS = [(55, 80, 60), (70, 95, 75), (80, 105, 65), (90, 115, 90), (105, 130, 95), (75, 85, 60)]
HULL = np.array([-1 - 0.28j, 0.5 - 0.28j, 1, 0.5 + 0.28j, -1 + 0.28j])


def any_colour(rng: Generator, green: bool = False) -> np.ndarray:
    first, second = rng.choice(GREENS if green else COLOURS, 2) / 255
    colour = first + (second - first) * rng.uniform(0, 0.35) + rng.normal(0, 0.02, 3)
    return (colour * rng.uniform(0.75, 1.15)).astype(np.float32)


def waves(rng: Generator, size: int, odds: Odds) -> np.ndarray:
    """Light on the slopes of a swell and of the chop on it, stronger where the wind gusts."""
    swell = banded(rng, size, log_uniform(rng, 6, 60), rng.uniform(2, 25))
    chop = banded(rng, size, log_uniform(rng, 2.6, 11), rng.uniform(1, 10))
    share = np.float32(rng.random())
    slope = share * swell + (1 - share) * chop
    gusts = np.clip(0.8 + rng.uniform(0, 0.6) * fractal(rng, size, rng.integers(2, 6)), 0.1, 2)
    light = slope * np.float32(log_uniform(rng, 0.014, 0.09))
    if happens(rng, odds.glint):
        crests = np.maximum(slope / slope.std() - np.float32(rng.uniform(0.6, 2.4)), 0)
        light = light + crests * np.float32(log_uniform(rng, 0.04, 0.35))
    return light * gusts * tint(rng, 0.08)


def with_boats(image: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Boats, each with a trail of foam and the two arms of its wake. Also gives the hulls."""
    size = len(image)
    foam, arms, hulls = (Image.new("L", (size, size)) for _ in range(3))
    for _ in range(rng.integers(1, 5)):
        length = log_uniform(rng, 3, 28)
        heading = any_heading(rng)
        bow = size * complex(*rng.uniform(-0.1, 1.1, 2))
        behind = np.linspace(0, length * rng.uniform(4, 25), 24)
        track = -behind + 1j * rng.normal(0, 0.3) * behind**2 / behind[-1]
        for index in reversed(range(len(track) - 1)):
            part = slice(index, index + 2)
            fading = round(255 * (1 - index / len(track)) ** 1.5)
            width = round(length * (0.5 + index / 24))
            ImageDraw.Draw(foam).line(corners(bow + heading * track[part]), fading, width)
            for side in (0.34j, -0.34j):
                arm = bow + heading * (track + side * behind)[part]
                ImageDraw.Draw(arms).line(corners(arm), fading, round(length))
        ImageDraw.Draw(hulls).polygon(corners(bow + heading * length * HULL), 255)

    def cover(layer: Image.Image) -> np.ndarray:
        return np.asarray(layer.filter(ImageFilter.GaussianBlur(1.5)), np.float32)[..., None] / 255

    image = image + cover(arms) * banded(rng, size, log_uniform(rng, 4, 14), 20) * 0.07
    froth = cover(foam) * (rng.uniform(0.3, 0.9) + 0.3 * banded(rng, size, 6, 0))
    image = image + (0.92 - image) * np.clip(froth, 0, 1)
    afloat = np.asarray(hulls) > 0
    deck = np.float32(rng.uniform(0.3, 1)) * tint(rng, 0.1) + 0.12 * field(rng, size, size // 3 + 2)
    return np.where(afloat[..., None], deck, image), afloat


def over_bed(
    image: np.ndarray, ground: np.ndarray, water: np.ndarray, rng: Generator
) -> np.ndarray:
    """Shallows: sand with the pattern of `ground`, dimmed and blurred as the water deepens."""
    size = len(image)
    pattern = blur(ground, rng.uniform(1, 3)).mean(axis=2, keepdims=True)
    pattern = (pattern - pattern.mean()) / (pattern.std() + 0.02) * rng.uniform(0.03, 0.2)
    bars = fractal(rng, size, rng.integers(3, 12), rng.uniform(0.5, 0.85)) * rng.uniform(0.03, 0.2)
    sand = np.array([0.5, 0.45, 0.32], np.float32) * tint(rng, 0.1) * rng.uniform(0.5, 1.4)
    offshore = np.clip(2 * soften(water, log_uniform(rng, 2, max(3, size / 6))) - 1, 0, 1)
    depth = offshore * rng.uniform(0.3, 2) * np.exp(0.6 * fractal(rng, size, 4)) + 0.3
    clarity = np.exp(-depth * np.array([1.25, 0.9, 1], np.float32))
    return image + (sand * (1 + pattern + bars) - image) * clarity


def surface(water: np.ndarray, colour: np.ndarray, rng: Generator, odds: Odds) -> np.ndarray:
    """`colour`, perhaps with a plume, swirls of algae, and another colour along the shore."""
    size = len(water)
    other = any_colour(rng, green=colour.argmax() == 1 and happens(rng, 1 - odds.green_water))
    share = np.zeros((size, size, 1), np.float32)  # of the other colour
    if happens(rng, odds.plume):
        plume = fractal(rng, size, rng.integers(2, 5), rng.uniform(0.2, 0.65))
        share += 0.3 + rng.uniform(0.05, 0.4) * plume
    if happens(rng, odds.algae):
        folds = np.sin(fractal(rng, size, rng.integers(2, 9), 0.45) * rng.uniform(2, 8))
        share += folds**2 * np.clip(field(rng, size, 4), 0, 1) * rng.uniform(0.1, 0.55)
    if happens(rng, odds.pale_shore):
        offshore = soften(water, log_uniform(rng, 1.2, max(2, size / 10)))
        share += (1 - offshore) * (rng.uniform(0.5, 1.8) + 0.5 * field(rng, size, 5))
    return colour + (other - colour) * np.clip(share, 0, 1)


def ruffled(image: np.ndarray, rng: Generator, odds: Odds) -> np.ndarray:
    red, _, blue = image[::16, ::16].mean(axis=(0, 1))
    # Waves on the colour of soil would be a ploughed field.
    if red < blue + 0.02 and happens(rng, odds.waves):
        image = image + waves(rng, len(image), odds)
    if happens(rng, odds.ripples):
        image = image + grain(rng, len(image), 0.03)
    return image
