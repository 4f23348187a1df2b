"""Plain windows of the training data: which piece, where in it, and how it is scaled and turned."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image

from dasam.training.augment.noise import log_uniform
from dasam.training.datasets import Dataset, Piece, pieces_of
from dasam.training.settings import Recipe
from dasam.training.windows import Chooser
from dasam_rt.pixels import DRY, UNOBSERVED, WATER

CACHE_BYTES = 1 << 30  # decoded pieces, over all loading processes
Crop = tuple[np.ndarray, np.ndarray]  # uint8 colours and labels


def turned(crop: Crop, rng: Generator) -> Crop:
    turns, step = int(rng.integers(4)), rng.choice([1, -1])
    return np.rot90(crop[0], turns)[::step], np.rot90(crop[1], turns)[::step]


def warped(crop: Crop, warp: Callable[[Image.Image], Image.Image]) -> Crop:
    def move(array: np.ndarray) -> np.ndarray:
        return np.asarray(warp(Image.fromarray(array)))

    def share(region: np.ndarray) -> np.ndarray:
        return move(region.view(np.uint8) * 255) > 127

    labels, unlabelled = share(crop[1] == WATER).view(np.uint8), crop[1] == UNOBSERVED
    return move(crop[0]), np.where(share(unlabelled), np.uint8(UNOBSERVED), labels) if unlabelled.any() else labels


def resized(crop: Crop, height: int, width: int) -> Crop:
    if crop[1].shape == (height, width):
        return crop
    return warped(crop, lambda image: image.resize((width, height), Image.Resampling.BILINEAR))


def mirrored(crop: Crop, size: int) -> Crop:
    """Cut or mirrored to a square, as the runtime pads a small image."""
    rgb, labels = crop[0][:size, :size], crop[1][:size, :size]
    padding = [(0, size - side) for side in labels.shape]
    return np.pad(rgb, [*padding, (0, 0)], mode="symmetric"), np.pad(labels, padding, mode="symmetric")


class Sampler:
    def __init__(self, datasets: list[Dataset], shares: Sequence[float], recipe: Recipe) -> None:
        self.recipe = recipe
        self.pieces = [pieces_of(dataset.train) for dataset in datasets]
        self.areas = [np.cumsum([piece.area for piece in pieces]) for pieces in self.pieces]
        self.shares = np.array(shares or [1.0] * len(datasets))
        self.is_chips = np.array([dataset.is_chips for dataset in datasets])
        self.cache: OrderedDict[Piece, Crop] = OrderedDict()
        self.room = CACHE_BYTES

    def share_among(self, workers: int, forked: bool) -> None:
        """Forked processes can share one copy of all the data, if it fits. Otherwise each has a part of the room."""
        if forked and 4 * sum(areas[-1] for areas in self.areas) <= CACHE_BYTES:
            for piece in (piece for pieces in self.pieces for piece in pieces):
                self.load(piece)
        else:
            self.room -= CACHE_BYTES - CACHE_BYTES // workers

    def load(self, piece: Piece) -> Crop:
        if piece not in self.cache:
            pixels, labels = piece.read()
            self.cache[piece] = np.ascontiguousarray(pixels.filled()), labels
            self.room -= 4 * piece.area
            while self.room < 0 and len(self.cache) > 1:
                self.room += 4 * self.cache.popitem(last=False)[0].area
        self.cache.move_to_end(piece)
        return self.cache[piece]

    def pick_set(self, rng: Generator, among: np.ndarray | bool = True) -> int:
        shares = self.shares * among
        return int(rng.choice(len(shares), p=shares / shares.sum()))

    def pick(self, index: int, rng: Generator, only_dry: bool = False) -> Piece:
        areas = self.areas[index]
        for _ in range(50):
            piece = self.pieces[index][np.searchsorted(areas, rng.uniform(0, areas[-1]))]
            if not only_dry or piece.example.labels == DRY:
                break
        return piece

    def scene_crop(self, index: int, size: int, rng: Generator, scale: float, choose: Chooser) -> Crop:
        """A window, enlarged `scale` times."""
        piece = self.pick(index, rng)
        rgb, labels = self.load(piece)
        scale /= piece.example.scene.shrink
        height, width = (max(1, min(side, round(size / scale))) for side in labels.shape)
        window = choose(labels, height, width, rng)
        shape = (size if side == round(size / scale) else max(1, round(side * scale)) for side in (height, width))
        return mirrored(turned(resized((rgb[window], labels[window]), *shape), rng), size)

    def rotated_crop(self, index: int, size: int, rng: Generator, scale: float, choose: Chooser) -> Crop:
        """A window at any angle."""
        angle = rng.uniform(-math.pi / 4, math.pi / 4)
        margin = math.ceil(size * (math.cos(angle) + abs(math.sin(angle)) - 1) / 2) + 1
        crop = self.scene_crop(index, size + 2 * margin, rng, scale, choose)
        middle = margin, margin, margin + size, margin + size
        return warped(crop, lambda image: image.rotate(math.degrees(angle), Image.Resampling.BILINEAR).crop(middle))

    def chip_crop(self, index: int, size: int, rng: Generator, only_dry: bool = False, small: bool = False) -> Crop:
        """One chip mirrored outwards, or a patchwork of several."""
        first = self.pick(index, rng, only_dry)
        native = min(self.load(first)[1].shape)
        scale = 1 if small else log_uniform(rng, *((1, 3) if native < 128 else (0.5, 2.5)))
        side = max(16, round(min(native, 2 * max(size, self.recipe.crop)) * scale))
        count = -(-size // side) if self.recipe.augment and rng.random() < (0.5 if native < 128 else 0.25) else 1
        chips = [first] + [self.pick(index, rng, only_dry) for _ in range(count * count - 1)]
        cells = [turned(resized(self.load(chip), side, side), rng) for chip in chips]
        rows = [[np.hstack(part) for part in zip(*cells[i::count], strict=True)] for i in range(count)]
        rgb, labels = (np.vstack(part) for part in zip(*rows, strict=True))
        top, left = rng.integers(max(0, len(labels) - size) + 1, size=2)
        return mirrored((rgb[top:, left:], labels[top:, left:]), size)
