"""Dry ground that passes for water."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from dasam.training.augment.noise import (
    any_heading,
    banded,
    blur,
    corners,
    field,
    fractal,
    grain,
    log_uniform,
    paste,
    tint,
)
from dasam.training.augment.sensor import footprint
from dasam.training.augment.shapes import rectangle
from dasam_rt.pixels import DRY, WATER

DULL = [
    (15, 32, 18),  # forest
    (25, 60, 50),  # forest in shade
    (40, 80, 75),  # forest in haze
    (35, 58, 78),  # forest in blue haze
    (45, 90, 50),  # a crop
    (50, 45, 50),  # peat
    (85, 85, 90),  # rock
    (125, 100, 115),  # ploughed soil
    (215, 220, 230),  # snow
]
CANOPIES = [(28, 52, 64), (22, 48, 52), (35, 60, 75), (20, 60, 52), (18, 36, 26), (40, 66, 62)]
SOILS = [
    (165, 155, 130),
    (150, 145, 125),
    (185, 165, 135),
    (120, 105, 90),
    (85, 78, 70),
    (115, 135, 95),
]
TURF = [(60, 110, 60), (45, 85, 55), (90, 130, 75), (70, 115, 90), (115, 140, 85), (40, 70, 45)]
ROOFS = [(230, 230, 230), (190, 195, 200), (130, 135, 140), (60, 62, 68), (150, 170, 190)]


def dull_ground(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop in one plain colour, with a faint copy of its texture."""
    ground = image[::4, ::4][labels[::4, ::4] != WATER]
    if not len(ground):
        return image
    colour = (rng.choice(DULL) / 255 + rng.normal(0, 0.02, 3)).astype(np.float32)
    texture = image - np.median(ground, axis=0)
    contrast = min(1, log_uniform(rng, 0.02, 0.08) / (float(ground.std(axis=0).mean()) + 1e-6))
    return colour * (1 + 0.12 * field(rng, len(image), 4)) + texture * np.float32(contrast)


def canopy(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Real trees, as dark, blue and faint as haze and shade make them."""
    grey = image.mean(axis=2, keepdims=True)
    broad = blur(image, rng.uniform(4, 16)).mean(axis=2, keepdims=True)
    crowns = np.clip((grey - broad) / ((grey - broad).std() + np.float32(1e-3)), -3, 3)
    stands = (
        fractal(rng, len(image), rng.integers(4, 14), 0.7)
        * rng.uniform(0.03, 0.12)
        * tint(rng, 0.4)
    )
    colour = (
        (rng.choice(CANOPIES) / 255).astype(np.float32) * rng.uniform(0.7, 1.4) * tint(rng, 0.08)
    )
    # Lit crowns are warmer than the shade between them.
    return colour * np.exp(
        (crowns * log_uniform(rng, 0.08, 0.26) + stands) * np.array([1.4, 1, 0.8], "f")
    )


def winter(woods: np.ndarray, rng: Generator) -> np.ndarray:
    """Snow beside and between `woods`, which cast long blue shadows."""
    size = len(woods)
    drifts = np.minimum(fractal(rng, size, rng.integers(4, 20), 0.7), 0.5)
    snow = (rng.uniform(0.8, 1) + drifts * log_uniform(rng, 0.01, 0.1)) * tint(rng, 0.015)
    clearings = np.clip(fractal(rng, size, rng.integers(3, 9), 0.7) - rng.uniform(-0.3, 1.5), 0, 1)
    shadows = banded(rng, size, rng.uniform(4, 14), 14)
    trunks = 0.1 * shadows + 0.1 * banded(rng, size, 3, 0)
    woods = woods + (snow - woods) * np.clip(clearings * (0.35 + trunks), 0, 1)
    edge = fractal(rng, size, rng.integers(2, 5), rng.uniform(0.3, 0.6))
    wooded = edge + max(0, rng.uniform(-0.08, 0.1)) * shadows > rng.uniform(-1.2, 0.5)
    return paste(snow, woods, wooded[..., 0], rng)


def bare_soil(image: np.ndarray, rng: Generator) -> np.ndarray:
    """A tilled or sown field over all or most of the crop: faint rows, stains and clods."""
    size = len(image)
    rows = banded(rng, size, log_uniform(rng, 3, 14), log_uniform(rng, 60, 2000))
    stains = fractal(rng, size, rng.integers(3, 12), rng.uniform(0.6, 0.85))
    clods = banded(rng, size, rng.uniform(2, 4), 0)
    texture = (
        rows * rng.uniform(0.005, 0.04)
        + stains * rng.uniform(0.008, 0.035)
        + clods * rng.uniform(0.008, 0.03)
    )
    soil = (rng.choice(SOILS) / 255).astype(np.float32) * rng.uniform(0.8, 1.2) * tint(rng, 0.03)
    return paste(image, soil * (1 + texture), footprint(size, rng) | (rng.integers(3) == 0), rng)


def shade(image: np.ndarray, rng: Generator) -> np.ndarray:
    """The shadow of a cloud or a hill: dark and bluish, but the ground's texture shows through."""
    shape = fractal(rng, len(image), rng.integers(3, 8), rng.uniform(0.3, 0.7))
    depth = np.clip((shape - rng.uniform(0, 1.2)) * rng.uniform(2, 10), 0, 1)
    light = rng.uniform(0.2, 0.6) * np.array([1, 1.05, rng.uniform(1, 1.5)], np.float32)
    return image * (1 + (light - 1) * depth)


def deep_shadow(image: np.ndarray, rng: Generator) -> np.ndarray:
    shape = fractal(rng, len(image), rng.integers(3, 8))
    depth = np.clip((shape - rng.uniform(0.2, 1.2)) * rng.uniform(2, 6), 0, 1)
    return image * (1 - depth * rng.uniform(0.75, 0.88))


def overlaid(
    image: np.ndarray, labels: np.ndarray, layer: Image.Image, texture: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """What is drawn on the RGBA `layer` becomes dry ground."""
    drawn = np.asarray(layer)
    covered = drawn[..., 3] > 0
    surface = np.where(covered[..., None], drawn[..., :3] / np.float32(255) + texture, image)
    return paste(image, surface, covered, rng), np.where(covered, np.uint8(DRY), labels)


def opaque(colour: np.ndarray) -> tuple[int, ...]:
    return (*np.clip(colour, 0, 255).astype(int).tolist(), 255)


def lawns(image: np.ndarray, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Smooth rectangles: mown pitches with their lines, and roofs with a ridge and a shadow."""
    size = len(image)
    layer = Image.new("RGBA", (size, size))
    pen = ImageDraw.Draw(layer)
    heading = any_heading(rng)
    for is_roof in rng.random(rng.integers(1, 4)) < 0.35:
        width = log_uniform(rng, 14, 70) if is_roof else log_uniform(rng, 35, 230)
        length = width * rng.uniform(1.2, 2.2)
        origin = size * complex(*rng.uniform(0, 1, 2))
        outline = origin + heading * rectangle(width, length)
        colour = rng.choice(ROOFS if is_roof else TURF) * tint(rng, 0.04) * rng.uniform(0.8, 1.15)
        if is_roof:
            pen.polygon(corners(outline + width * 0.15 * any_heading(rng)), (25, 30, 40, 255))
        stripes = 2 if is_roof else int(rng.integers(6, 20))
        contrast = rng.uniform(0.02, 0.12) if is_roof else rng.uniform(0, 0.07)
        for stripe in range(stripes):
            part = rectangle(width / stripes, length) + stripe * width / stripes
            pen.polygon(
                corners(origin + heading * part), opaque(colour * (1 - stripe % 2 * contrast))
            )
        if not is_roof:
            paint = opaque(colour + rng.uniform(0, 100))
            for share in (0.42, 0.84):
                lines = rectangle(0.84 * width, share * length) + 0.08 * (width + 1j * length)
                pen.polygon(corners(origin + heading * lines), outline=paint)
    wear = fractal(rng, size, 8, 0.8) * rng.uniform(0.002, 0.015) * np.array([1.5, 1, 0.7], "f")
    return overlaid(image, labels, layer, wear + grain(rng, size, 0.015), rng)


def road(image: np.ndarray, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Asphalt: as smooth and dark as a river, but of one width, and with kerbs, lines or cars."""
    size = len(image)
    width = log_uniform(rng, 12, 150)
    along = np.linspace(-1, 1, 48)
    heading = any_heading(rng)
    centre = size * complex(*rng.uniform(0.2, 0.8, 2))
    axis = centre + heading * size * (along + 1j * rng.normal(0, 0.35) * along**2)
    layer = Image.new("RGBA", (size, size))

    def draw(points: np.ndarray, offset: float, colour: np.ndarray, thickness: float) -> None:
        path = corners(points + 1j * heading * offset * width)
        ImageDraw.Draw(layer).line(path, opaque(colour), max(1, round(thickness)), joint="curve")

    blueness = np.exp(np.array([-1, 0, 1]) * rng.uniform(-0.05, 0.12))
    asphalt = rng.uniform(35, 135) * tint(rng, 0.035) * blueness
    draw(axis, 0, np.full(3, rng.uniform(110, 210)), width * rng.uniform(1, 1.3))  # the kerbs
    draw(axis, 0, asphalt, width)
    for offset in rng.uniform(-0.4, 0.4, 5):  # wear
        draw(axis, offset, asphalt * rng.uniform(0.9, 1.1), width / 9)
    for offset in np.linspace(-0.45, 0.45, rng.integers(0, 6)):
        paint = asphalt + rng.uniform(10, 90)
        for dash in np.split(axis, rng.choice([1, 24])):
            draw(dash, offset, paint, width / 70)
    for place in rng.choice(axis, rng.integers(6)):
        car = place + heading * np.array([0, width / 3])
        draw(car, rng.choice([-0.25, 0.25]), rng.uniform(20, 240, 3), width / 7)
    return overlaid(image, labels, layer, grain(rng, size, 0.02), rng)
