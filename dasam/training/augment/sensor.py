"""What comes between the ground and the file: cloud, haze, the camera, the stretch and the scene's edge."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from dasam.training.augment.noise import field, fractal, grain, log_uniform
from dasam_rt.pixels import DRY


def to_bytes(image: np.ndarray) -> np.ndarray:
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def clouds(image: np.ndarray, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Small clouds. Water stays water for as long as it shows through."""
    size = len(image)
    shape = sum(field(rng, size, max(2, size // cell)) * cell**0.5 for cell in (rng.integers(14, 60), 9, 4)) / 7
    cover = np.clip((shape - rng.uniform(0.2, 1.3)) * rng.uniform(1, 5), 0, 1).astype("f")
    return image + (np.float32(rng.uniform(0.8, 1.1)) - image) * cover, np.where(cover[..., 0] > 0.6, DRY, labels)


def veil(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Thin cloud or smoke, which hides nothing."""
    shape = fractal(rng, len(image), rng.integers(2, 7), rng.uniform(0.35, 0.6))
    cover = np.clip(rng.uniform(0, 0.25) + shape * rng.uniform(0.04, 0.2), 0, 0.6)
    return image + ((rng.uniform(0.65, 1) * np.exp(rng.normal(0, 0.03, 3))).astype("f") - image) * cover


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
