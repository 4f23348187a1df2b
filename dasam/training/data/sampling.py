"""Plain windows of the training data: which piece, where in it, and how it is scaled and turned."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from dasam.training.augment.noise import log_uniform
from dasam.training.data.datasets import Dataset
from dasam.training.data.examples import Piece
from dasam.training.data.windows import Chooser, on_a_label
from dasam_rt.pixels import DRY, UNOBSERVED, WATER, filled, mirror_padded

CACHE_BYTES = 2 << 30  # decoded pieces, over all loading processes
SMALL_SIDE = 128  # a set of images no larger is also laid out as patchworks
SHORE_WEIGHT = 4  # how much more often a small image is drawn if it has both water and land
LARGEST_CHIP = 512


class Crop(NamedTuple):
    rgb: np.ndarray  # uint8 (H, W, 3)
    labels: np.ndarray  # uint8 (H, W)


def turned(crop: Crop, rng: Generator) -> Crop:
    turns = int(rng.integers(4))
    step = rng.choice([1, -1])
    return Crop(np.rot90(crop.rgb, turns)[::step], np.rot90(crop.labels, turns)[::step])


def warped(crop: Crop, warp: Callable[[Image.Image], Image.Image]) -> Crop:
    def move(array: np.ndarray) -> np.ndarray:
        return np.asarray(warp(Image.fromarray(array)))

    def mostly(label: int) -> np.ndarray:
        return move((crop.labels == label).view(np.uint8) * 255) > 127

    labels = mostly(WATER).view(np.uint8)
    if (crop.labels == UNOBSERVED).any():
        labels[~(mostly(WATER) | mostly(DRY))] = UNOBSERVED
    return Crop(move(crop.rgb), labels)


def resized(crop: Crop, height: int, width: int) -> Crop:
    if crop.labels.shape == (height, width):
        return crop
    return warped(crop, lambda image: image.resize((width, height), Image.Resampling.BILINEAR))


def mirrored(crop: Crop, size: int) -> Crop:
    return Crop(mirror_padded(crop.rgb, size), mirror_padded(crop.labels, size))


def weight(piece: Piece) -> float:
    """The root of its labelled area, so that a few large scenes do not crowd out the rest."""
    water, dry = piece.counts
    small_with_shore = water and dry and piece.area <= SMALL_SIDE**2
    return math.sqrt(water + dry) * (SHORE_WEIGHT if small_with_shore else 1)


class Sampler:
    def __init__(self, datasets: list[Dataset], shares: Sequence[float] = ()) -> None:
        self.pieces = [dataset.train for dataset in datasets]
        self.weights = [np.cumsum([weight(piece) for piece in pieces]) for pieces in self.pieces]
        self.shares = np.array(shares or [1.0] * len(datasets))
        self.is_chips = np.array([dataset.is_chips for dataset in datasets])
        self.is_small = [
            np.median([piece.area for piece in pieces]) <= SMALL_SIDE**2 for pieces in self.pieces
        ]
        self.cache: OrderedDict[Piece, Crop] = OrderedDict()
        self.room = CACHE_BYTES

    def share_among(self, workers: int, forked: bool) -> None:
        """Forked processes share one copy of all the data, if it fits.

        Or each has part of the room.
        """
        every_piece = [piece for pieces in self.pieces for piece in pieces]
        if forked and 4 * sum(piece.area for piece in every_piece) <= CACHE_BYTES:
            for piece in every_piece:
                self.load(piece)
        else:
            self.room -= CACHE_BYTES - CACHE_BYTES // workers

    def load(self, piece: Piece) -> Crop:
        if piece not in self.cache:
            pixels, labels = piece.read()
            self.cache[piece] = Crop(np.ascontiguousarray(filled(pixels.rgb, pixels.valid)), labels)
            self.room -= 4 * piece.area
            while self.room < 0 and len(self.cache) > 1:
                oldest, _ = self.cache.popitem(last=False)
                self.room += 4 * oldest.area
        self.cache.move_to_end(piece)
        return self.cache[piece]

    @cached_property
    def wooded(self) -> list[list[Piece]]:
        """For each set that has any, its chips that are named as forest."""
        sets = (self.pieces[index] for index in np.flatnonzero(self.is_chips))
        named = ([chip for chip in chips if "forest" in chip.name.lower()] for chips in sets)
        return [chips for chips in named if chips]

    def pick_set(self, rng: Generator, chips: bool = True) -> int:
        shares = self.shares if chips else self.shares * ~self.is_chips
        return int(rng.choice(len(shares), p=shares / shares.sum()))

    def pick(self, index: int, rng: Generator, only_dry: bool = False) -> Piece:
        weights = self.weights[index]
        for _ in range(50):
            piece = self.pieces[index][np.searchsorted(weights, rng.uniform(0, weights[-1]))]
            if not only_dry or not piece.counts.water:
                break
        return piece

    def scene_crop(
        self, index: int, size: int, rng: Generator, scale: float, choose: Chooser
    ) -> Crop:
        """A window, enlarged `scale` times."""
        piece = self.pick(index, rng)
        rgb, labels = self.load(piece)
        scale /= piece.example.scene.shrink
        wanted = max(1, round(size / scale))
        sides = [min(side, wanted) for side in labels.shape]
        window = (on_a_label if piece.is_sparse else choose)(labels, sides[0], sides[1], rng)
        height, width = (size if n == wanted else max(1, round(n * scale)) for n in sides)
        crop = resized(Crop(rgb[window], labels[window]), height, width)
        return mirrored(turned(crop, rng), size)

    def rotated_crop(
        self, index: int, size: int, rng: Generator, scale: float, choose: Chooser
    ) -> Crop:
        """A window at any angle."""
        angle = rng.uniform(-math.pi / 4, math.pi / 4)
        margin = math.ceil(size * (math.cos(angle) + abs(math.sin(angle)) - 1) / 2) + 1
        crop = self.scene_crop(index, size + 2 * margin, rng, scale, choose)

        def rotated(image: Image.Image) -> Image.Image:
            image = image.rotate(math.degrees(angle), Image.Resampling.BILINEAR)
            return image.crop((margin, margin, margin + size, margin + size))

        return warped(crop, rotated)

    def laid_out(self, pieces: list[Piece], side: int, size: int, rng: Generator) -> Crop:
        """A window of a square number of `pieces`, each `side` pixels across."""
        count = math.isqrt(len(pieces))
        rgb = np.empty((count * side, count * side, 3), np.uint8)
        labels = np.empty(rgb.shape[:2], np.uint8)
        for number, piece in enumerate(pieces):
            row, column = divmod(number, count)
            cell = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
            rgb[cell], labels[cell] = turned(resized(self.load(piece), side, side), rng)
        top, left = rng.integers(max(0, len(labels) - size) + 1, size=2)
        return mirrored(Crop(rgb[top:, left:], labels[top:, left:]), size)

    def patchwork(
        self, index: int, size: int, rng: Generator, scale: float, only_dry: bool = False
    ) -> Crop:
        """Small images side by side."""
        first = self.pick(index, rng, only_dry)
        side = max(16, round(min(*first.shape, LARGEST_CHIP) * scale))
        others = [self.pick(index, rng, only_dry) for _ in range(math.ceil(size / side) ** 2 - 1)]
        return self.laid_out([first, *others], side, size, rng)

    def chip_crop(
        self, index: int, size: int, rng: Generator, only_dry: bool = False, small: bool = False
    ) -> Crop:
        """One chip mirrored outwards, or as often a patchwork of several."""
        scale = 1 if small else log_uniform(rng, *((1, 3) if self.is_small[index] else (0.3, 2.5)))
        if rng.integers(2):
            return self.patchwork(index, size, rng, scale, only_dry)
        chip = self.pick(index, rng, only_dry)
        side = max(16, round(min(*chip.shape, LARGEST_CHIP) * scale))
        return self.laid_out([chip], side, size, rng)
