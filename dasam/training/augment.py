"""Changes to a crop that keep its labels true: other waters, other ground, other sensors.

Images here are float32 (H, W, 3), from 0 to 1.
"""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from dasam_rt.pixels import DRY, WATER

WATER_COLOURS = np.array(
    [
        (8, 12, 16),  # peat
        (15, 30, 60),  # deep
        (40, 60, 85),  # deep, through haze
        (35, 90, 130),  # blue
        (20, 55, 50),  # dark green
        (60, 85, 60),  # olive
        (95, 145, 105),  # algae
        (140, 200, 150),  # bloom
        (70, 160, 160),  # shallows
        (150, 195, 195),  # glacial
        (110, 120, 120),  # sky
        (90, 80, 60),  # mud
        (150, 125, 90),  # silt
        (195, 175, 155),  # bright silt
        (225, 220, 205),  # silt, stretched to near white
    ],
    np.float32,
) / np.float32(255)
GROUND_COLOURS = np.array(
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


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def to_bytes(image: np.ndarray) -> np.ndarray:
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def field(rng: Generator, size: int, cells: int | np.integer) -> np.ndarray:
    """Smooth noise (size, size, 1), with about `cells` bumps a side."""
    noise = Image.fromarray(rng.standard_normal((int(cells),) * 2, np.float32))
    return np.asarray(noise.resize((size, size), Image.Resampling.BICUBIC))[..., None]


def soften(region: np.ndarray, radius: float) -> np.ndarray:
    blurred = Image.fromarray(region.view(np.uint8) * 255).filter(ImageFilter.GaussianBlur(radius))
    return np.asarray(blurred, np.float32)[..., None] / 255


def paste(under: np.ndarray, over: np.ndarray, region: np.ndarray, rng: Generator) -> np.ndarray:
    return under + (over - under) * soften(region, rng.uniform(0.4, 1.0))


def grain(rng: Generator, size: int, most: float) -> np.ndarray:
    """Ripples or a sensor's noise: grey, coloured or both, from one pixel across to three."""
    cells = max(2, round(size / rng.choice([1, 1, 1.5, 2, 3])))
    coloured = np.concatenate([field(rng, size, cells) for _ in range(3)], axis=2)
    share = np.float32(rng.random())
    return (share * coloured + (1 - share) * field(rng, size, cells)) * np.float32(rng.uniform(0, most))


def other_water(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop's water in another colour, or a plume of two, with its own texture."""
    water = labels == WATER
    if not water.any():
        return image
    first, second = WATER_COLOURS[rng.integers(len(WATER_COLOURS), size=2)] + rng.normal(0, 0.025, (2, 3)).astype("f")
    colour = first * np.float32(rng.uniform(0.75, 1.15))
    if rng.random() < 0.4:
        colour = colour + (second - colour) * np.clip(0.3 + 0.4 * field(rng, len(image), rng.integers(2, 6)), 0, 1)
    texture = np.clip(image - np.median(image[water][::7], axis=0), -0.12, 0.12) * np.float32(rng.uniform(0.3, 1.2))
    return colour + texture + (grain(rng, len(image), 0.035) if rng.random() < 0.35 else 0)


def dull_ground(image: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop in one plain colour, with a faint copy of its texture: the ground that passes for water."""
    ground = image[::4, ::4][labels[::4, ::4] != WATER]
    if not len(ground):
        return image
    colour = GROUND_COLOURS[rng.integers(len(GROUND_COLOURS))] + rng.normal(0, 0.02, 3).astype("f")
    texture = image - np.median(ground, axis=0)
    contrast = min(1, log_uniform(rng, 0.02, 0.08) / (float(ground.std(axis=0).mean()) + 1e-6))
    return colour * (1 + np.float32(0.12) * field(rng, len(image), 4)) + texture * np.float32(contrast)


def shade(image: np.ndarray, rng: Generator) -> np.ndarray:
    """The shadow of a cloud or a hill: dark and bluish like water, but the ground's texture shows through."""
    size = len(image)
    shape = field(rng, size, rng.integers(3, 8)) + 0.3 * field(rng, size, 20) - np.float32(rng.uniform(0.3, 1.2))
    light = np.float32(rng.uniform(0.25, 0.6)) * np.array([1, 1.05, rng.uniform(1, 1.5)], np.float32)
    return image * (1 + (light - 1) * np.clip(shape * np.float32(rng.uniform(2, 10)), 0, 1))


def clouds(image: np.ndarray, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Small clouds. Water stays water for as long as it shows through."""
    size = len(image)
    shape = sum(field(rng, size, max(2, size // cell)) * cell**0.5 for cell in (rng.integers(14, 60), 9, 4)) / 7
    cover = np.clip((shape - rng.uniform(0.2, 1.3)) * rng.uniform(1, 5), 0, 1).astype("f")
    return image + (np.float32(rng.uniform(0.8, 1.1)) - image) * cover, np.where(cover[..., 0] > 0.6, DRY, labels)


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


def other_sensor(image: np.ndarray, rng: Generator) -> np.ndarray:
    """The crop as uint8, through another atmosphere, stretch and camera."""
    if rng.random() < 0.3:  # a percentile stretch, of each band or of all
        axis = (0, 1) if rng.random() < 0.6 else None
        low, high = np.percentile(image[::8, ::8], [rng.uniform(0, 3), rng.uniform(88, 100)], axis=axis).astype("f")
        span = np.maximum(high - low, 0.3)
        image = (image - np.maximum(0, (low + high - span) / 2)) / span
    if rng.random() < 0.33:
        haze = np.float32(rng.uniform(0.05, 0.62)) * (1 + np.float32(rng.uniform(0, 0.3)) * field(rng, len(image), 3))
        image = (
            image + (np.array([0.42, 0.5, 0.62], np.float32) * np.float32(log_uniform(rng, 0.35, 1.5)) - image) * haze
        )
    saturation = log_uniform(rng, 0.6, 1.6)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.random() < 0.04:  # false colour
        mixing = mixing[:, rng.permutation(3)]
    gain = log_uniform(rng, 0.38 if rng.random() < 0.3 else 0.65, 1.45) * np.exp(rng.normal(0, 0.06, 3))
    image = np.clip(image @ (mixing * gain).astype("f"), 0, 1) ** np.float32(log_uniform(rng, 0.65, 1.5))
    if rng.random() < 0.2:
        image = image + grain(rng, len(image), 0.035)
    picture = Image.fromarray(to_bytes(image))
    if rng.random() < 0.12:
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2)))
    elif rng.random() < 0.12:
        picture = picture.filter(ImageFilter.UnsharpMask(1.5, int(rng.integers(40, 150)), 0))
    if rng.random() < 0.3:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 97)))
        return np.asarray(Image.open(buffer))
    return np.asarray(picture)


def footprint(size: int, rng: Generator) -> np.ndarray:
    """What is observed of a crop that the edge of a scene crosses."""
    angle, steps = rng.uniform(0, 2 * np.pi), np.linspace(-1, 1, size)
    return np.cos(angle) * steps[:, None] + np.sin(angle) * steps < rng.uniform(-0.3, 0.8)
