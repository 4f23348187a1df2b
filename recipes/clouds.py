"""Trains the small network that tells thick cloud from other white things in RGB.

    python recipes/clouds.py OUT.onnx --cloudy DIR --clear DIR [--clear DIR ...]

In the images of `--cloudy`, whatever is bright is cloud. In those of `--clear`, nothing is.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from PIL import Image
from torch import nn

from dasam.training.augment import ground, shapes
from dasam.training.augment.noise import fractal, grain, log_uniform, paste, tint, to_bytes
from dasam.training.augment.sensor import footprint
from dasam.training.data.sampling import Crop, mirrored, resized, turned
from dasam_export.trace import without_provenance

SIZE, STRIDE, BATCH = 256, 8, 16
CLEAR, CLOUD, UNSURE = 0, 1, 255
# How often each kind of crop is made.
KINDS = {"real cloud": 0.24, "made-up cloud": 0.22, "snow": 0.1, "white water": 0.07, "clear": 0.37}


def network() -> nn.Sequential:
    def layer(width_in: int, width_out: int, kernel: int, **options: int) -> list[nn.Module]:
        convolution = nn.Conv2d(width_in, width_out, kernel, bias=False, **options)
        return [convolution, nn.BatchNorm2d(width_out), nn.ReLU()]

    layers = [*layer(3, 16, 4, stride=4), *layer(16, 32, 4, stride=2, padding=1)]
    for reach in (1, 2, 4, 2):
        layers += layer(32, 32, 3, padding=reach, dilation=reach)
    return nn.Sequential(*layers, nn.Conv2d(32, 1, 1))


def window(images: list[np.ndarray], rng: Generator, by_brightness: bool) -> Crop:
    """Its labels hold the darkest band before any change."""
    crops = []
    for _ in range(4 if by_brightness else 1):
        rgb = images[rng.integers(len(images))]
        side = min(*rgb.shape[:2], round(SIZE / log_uniform(rng, 0.6, 2.2)))
        top, left = (rng.integers(length - side + 1) for length in rgb.shape[:2])
        crops.append(rgb[top : top + side, left : left + side])
    rgb = max(crops, key=lambda crop: np.mean(crop[::8, ::8].min(axis=2) > 170))
    side = min(SIZE, len(rgb) * 2)
    rgb = mirrored(
        turned(resized(Crop(rgb, np.zeros_like(rgb[..., 0])), side, side), rng), SIZE
    ).rgb
    return Crop(rgb, np.minimum.reduce(np.moveaxis(rgb, -1, 0)))


def made_up_cloud(image: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    shape = fractal(rng, SIZE, rng.integers(2, 12), rng.uniform(0.1, 0.65))
    cover = np.clip((shape - rng.uniform(-1.2, 0.8)) * log_uniform(rng, 0.8, 4), 0, 1)
    shadow = np.roll(cover, rng.integers(-50, 50, 2), axis=(0, 1)) * max(0, rng.uniform(-0.5, 0.7))
    billows = fractal(rng, SIZE, rng.integers(6, 50), 0.4) * rng.uniform(0, 0.05)
    white = rng.uniform(0.82, 1.15) * tint(rng, 0.015) + billows
    labels = np.select([cover[..., 0] > 0.55, cover[..., 0] < 0.15], [CLOUD, CLEAR], UNSURE)
    return image * (1 - shadow) * (1 - cover) + white * cover, labels


def snow_in_gullies(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Drifts in branching lines, with edges a pixel or two wide."""
    height = np.abs(fractal(rng, SIZE, rng.integers(3, 12), rng.uniform(0.5, 0.8)))
    cover = np.clip((rng.uniform(0.1, 0.7) - height) * log_uniform(rng, 5, 25), 0, 1)
    return image * rng.uniform(0.4, 1) * (1 - cover) + rng.uniform(0.85, 1.3) * cover


def example(
    cloudy: list[np.ndarray], clear: list[list[np.ndarray]], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    kind = rng.choice(list(KINDS), p=list(KINDS.values()))
    images = cloudy if kind == "real cloud" else clear[rng.integers(len(clear))]
    rgb, darkest = window(images, rng, by_brightness=kind in ("real cloud", "clear"))
    image = rgb / np.float32(255)
    labels = np.full((SIZE, SIZE), CLEAR)
    if kind == "real cloud":
        labels = np.select([darkest > 185, darkest < 100], [CLOUD, CLEAR], UNSURE)
    elif kind == "made-up cloud":
        image, labels = made_up_cloud(
            image * min(1, rng.uniform(0.3, 0.65) / (image.mean() + 1e-3)), rng
        )
    elif kind == "snow":
        image = ground.winter(image * 0.5, rng) if rng.integers(2) else snow_in_gullies(image, rng)
    elif kind == "white water":
        outline = rng.choice([shapes.lake, shapes.lake_district, shapes.ponds])(rng, SIZE)
        outline = outline if rng.integers(3) else ~footprint(SIZE, rng)
        image = paste(image, rng.uniform(0.8, 1.05) * tint(rng, 0.03), outline, rng)
    gain = log_uniform(rng, 0.85, 1.6 if kind == "clear" else 1.25) * tint(rng, 0.025)
    image = np.clip(image * gain, 0, 1) ** log_uniform(rng, 0.8, 1.2)
    return to_bytes(image if rng.integers(4) else image + grain(rng, SIZE, 0.02)), labels


def read_folder(folder: Path) -> list[np.ndarray]:
    return [np.asarray(Image.open(path).convert("RGB")) for path in sorted(folder.iterdir())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cloudy", type=Path, required=True)
    parser.add_argument("--clear", type=Path, required=True, action="append")
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    cloudy = read_folder(options.cloudy)
    clear = [read_folder(folder) for folder in options.clear]
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = network().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=options.steps)
    recent = []  # making a crop costs more than learning from it, so each is used a few times
    for _ in range(options.steps):
        recent = recent[-2000:] + [example(cloudy, clear, rng) for _ in range(BATCH // 3)]
        chosen = [recent[index] for index in rng.integers(len(recent), size=BATCH)]
        pixels = torch.from_numpy(np.stack([rgb for rgb, _ in chosen])).permute(0, 3, 1, 2) / 255
        middles = np.s_[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
        labels = torch.from_numpy(np.stack([labels[middles] for _, labels in chosen]))
        bright = pixels.amin(1)[:, middles[0], middles[1]] > 0.5
        # Ground taken for cloud is the worse mistake, and dark ground is never in question.
        weights = (labels != UNSURE) * torch.where(bright, 1 + 0.5 * (labels == CLEAR), 0.1)
        logits = model(pixels - 0.5)[:, 0]
        loss = F.binary_cross_entropy_with_logits(logits, (labels == CLOUD).float(), weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rates.step()
    sides = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(model.eval(), (pixels[:1].contiguous(),), dynamic_shapes=(sides,))
    without_provenance(program.model)
    program.save(options.out, external_data=False)


if __name__ == "__main__":
    main()
