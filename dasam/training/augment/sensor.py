"""What comes between the ground and the file: cloud, haze, the camera and the scene's edge."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from dasam.training.augment.noise import field, fractal, grain, log_uniform, tint, to_bytes
from dasam.training.augment.odds import Odds, happens
from dasam_rt.pixels import DRY

SKY = np.array([0.42, 0.5, 0.62], np.float32)


def clouds(image: np.ndarray, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Small clouds. Water stays water for as long as it shows through."""
    size = len(image)
    scales = (int(rng.integers(14, 60)), 9, 4)
    shape = np.sum([field(rng, size, max(2, size // n)) * n**0.5 for n in scales], axis=0) / 7
    cover = np.clip((shape - rng.uniform(0.2, 1.3)) * rng.uniform(1, 5), 0, 1)
    clouded = image + (rng.uniform(0.8, 1.1) - image) * cover
    return clouded, np.where(cover[..., 0] > 0.6, np.uint8(DRY), labels)


def veil(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Thin cloud or smoke, which hides nothing."""
    shape = fractal(rng, len(image), rng.integers(2, 7), rng.uniform(0.35, 0.6))
    cover = np.clip(rng.uniform(0, 0.25) + shape * rng.uniform(0.04, 0.2), 0, 0.6)
    return image + (rng.uniform(0.65, 1) * tint(rng, 0.03) - image) * cover


def cloud_holes(image: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The bright fringe that a cloud mask leaves, and what the mask leaves observed."""
    cloud = fractal(rng, len(image), rng.integers(3, 14), rng.uniform(0.4, 0.9))
    cloud = cloud - rng.uniform(-0.4, 1.2)
    fringe = np.clip(cloud * rng.uniform(1, 4) + 1, 0, 1) * max(0, rng.uniform(-0.6, 0.6))
    return image + (0.9 - image) * fringe, cloud[..., 0] < 0


def hazy(image: np.ndarray, rng: Generator) -> np.ndarray:
    depth = rng.uniform(0.05, 0.62) * (1 + rng.uniform(0, 0.3) * field(rng, len(image), 3))
    return image + (SKY * log_uniform(rng, 0.35, 1.5) - image) * depth


def restretched(image: np.ndarray, rng: Generator, odds: Odds) -> np.ndarray:
    axis = (0, 1) if happens(rng, odds.stretch_each_band) else None
    cuts = [rng.uniform(0, 3), rng.uniform(88, 100)]
    low, high = np.percentile(image[::8, ::8], cuts, axis=axis).astype(np.float32)
    span = np.maximum(high - low, 0.3)
    return (image - np.maximum(0, (low + high - span) / 2)) / span


def other_sensor(image: np.ndarray, rng: Generator, odds: Odds) -> np.ndarray:
    """The crop as uint8, through another atmosphere, stretch and camera."""
    if happens(rng, odds.percentile_stretch):
        image = restretched(image, rng, odds)
    if happens(rng, odds.haze):
        image = hazy(image, rng)
    saturation = log_uniform(rng, 0.6, 1.6)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if happens(rng, odds.false_colour):
        mixing = mixing[:, rng.permutation(3)]
    gain = log_uniform(rng, 0.38 if happens(rng, odds.dark) else 0.65, 1.45) * tint(rng, 0.06)
    image = np.clip(image @ (mixing * gain).astype(np.float32), 0, 1) ** log_uniform(rng, 0.65, 1.5)
    if happens(rng, odds.noise):
        image = image + grain(rng, len(image), 0.035)
    picture = Image.fromarray(to_bytes(image))
    if happens(rng, odds.blur):
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2)))
    elif happens(rng, odds.sharpen):
        picture = picture.filter(ImageFilter.UnsharpMask(1.5, int(rng.integers(40, 150)), 0))
    if happens(rng, odds.jpeg):
        saved = io.BytesIO()
        picture.save(saved, "JPEG", quality=int(rng.integers(60, 97)))
        picture = Image.open(saved)
    return np.asarray(picture)


def footprint(size: int, rng: Generator) -> np.ndarray:
    """What is observed of a crop that the edge of a scene crosses."""
    angle = rng.uniform(0, 2 * np.pi)
    steps = np.linspace(-1, 1, size)
    return np.cos(angle) * steps[:, None] + np.sin(angle) * steps < rng.uniform(-0.3, 0.8)
