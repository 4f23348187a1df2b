"""The crops of each training step. A crop depends only on the seed, the step and its place in the batch."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image

from dasam.training import augment
from dasam.training.datasets import Dataset, Labelled, Piece, pieces_of
from dasam.training.settings import Recipe
from dasam.training.windows import Chooser, anywhere, around_water, on_a_shore, wettest
from dasam_rt.pixels import DRY, UNOBSERVED, WATER, Pixels
from dasam_rt.tiling import zoom_for

CACHE_BYTES = 1 << 30  # decoded pieces, over all loading processes
SMALLEST = 16  # the side of the smallest image that is made
Crop = tuple[np.ndarray, np.ndarray]  # uint8 colours and labels


def turned(crop: Crop, rng: Generator) -> Crop:
    turns, step = int(rng.integers(4)), rng.choice([1, -1])
    return np.rot90(crop[0], turns)[::step], np.rot90(crop[1], turns)[::step]


def resized(crop: Crop, height: int, width: int) -> Crop:
    rgb, labels = crop
    if labels.shape == (height, width):
        return crop

    def resize(array: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(array).resize((width, height), Image.Resampling.BILINEAR))

    water, unlabelled = (resize((labels == value).view(np.uint8) * 255) > 127 for value in (WATER, UNOBSERVED))
    return resize(rgb), np.where(unlabelled, np.uint8(UNOBSERVED), water.view(np.uint8))


def mirrored(crop: Crop, size: int) -> Crop:
    """Cut or mirrored to a square, as the runtime pads a small image."""
    rgb, labels = crop[0][:size, :size], crop[1][:size, :size]
    padding = [(0, size - side) for side in labels.shape]
    return np.pad(rgb, [*padding, (0, 0)], mode="symmetric"), np.pad(labels, padding, mode="symmetric")


class Crops:
    def __init__(self, datasets: list[Dataset], shares: Sequence[float], recipe: Recipe, workers: int = 1) -> None:
        self.recipe = recipe
        self.pieces = [pieces_of(dataset.train) for dataset in datasets]
        self.areas = [np.cumsum([piece.area for piece in pieces]) for pieces in self.pieces]
        self.shares = np.array(shares or [1.0] * len(datasets))
        self.is_chips = np.array([dataset.is_chips for dataset in datasets])
        self.cache: OrderedDict[Piece, Crop] = OrderedDict()
        self.room = CACHE_BYTES // workers

    def load(self, piece: Piece) -> Crop:
        if piece not in self.cache:
            labelled: Labelled = piece.read()
            self.cache[piece] = labelled.pixels.filled(), labelled.labels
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

    def chip_crop(self, index: int, size: int, rng: Generator, only_dry: bool = False, small: bool = False) -> Crop:
        """One chip mirrored outwards, or a patchwork of several."""
        first = self.pick(index, rng, only_dry)
        native = min(self.load(first)[1].shape)
        scale = 1 if small else augment.log_uniform(rng, *((1, 3) if native < 128 else (0.5, 2.5)))
        side = max(16, round(min(native, 2 * max(size, self.recipe.crop)) * scale))
        count = -(-size // side) if self.recipe.augment and rng.random() < (0.5 if native < 128 else 0.25) else 1
        chips = [first] + [self.pick(index, rng, only_dry) for _ in range(count * count - 1)]
        cells = [turned(resized(self.load(chip), side, side), rng) for chip in chips]
        rows = [[np.hstack(part) for part in zip(*cells[i::count], strict=True)] for i in range(count)]
        rgb, labels = (np.vstack(part) for part in zip(*rows, strict=True))
        top, left = rng.integers(max(0, len(labels) - size) + 1, size=2)
        return mirrored((rgb[top:, left:], labels[top:, left:]), size)

    def shore(self, size: int, rng: Generator) -> Crop:
        return self.scene_crop(
            self.pick_set(rng, ~self.is_chips), size, rng, augment.log_uniform(rng, 0.45, 4), on_a_shore
        )

    def composed(self, index: int, size: int, rng: Generator, small: bool) -> tuple[np.ndarray, np.ndarray]:
        """Chips as the ground, with real water on top, and perhaps other ground in the shape of water."""
        with_shore = rng.random() < (0.25 if small else 0.55)
        rgb, labels = self.chip_crop(index, size, rng, with_shore, small)
        image = rgb / np.float32(255)
        if not (labels == WATER).any() and rng.random() < 0.2:
            image = augment.dull_ground(image, labels, rng)
        if rng.random() < 0.25:  # or else anything pasted would be water
            ground, ground_labels = self.chip_crop(index, size, rng, only_dry=True, small=small)
            region = self.shore(size, rng)[1] == WATER
            image = augment.paste(image, ground / np.float32(255), region, rng)
            labels = np.where(region, ground_labels, labels)
        if with_shore:
            rgb, shore = self.shore(size, rng)
            water = rgb / np.float32(255)
            water = augment.other_water(water, shore, rng) if rng.random() < 0.6 else water
            image = augment.paste(image, water, shore == WATER, rng)
            labels = np.where(shore == WATER, shore, labels)
        return image, labels

    def open_water(self, size: int, rng: Generator) -> Crop:
        """Water with no shore in sight. Without such crops, a whole tile of rippled sea passes for land."""
        index, side = self.pick_set(rng, ~self.is_chips), int(rng.integers(size // 3, size + 1))
        for _ in range(12):
            rgb, labels = self.scene_crop(index, side, rng, augment.log_uniform(rng, 0.9, 1.5), wettest)
            if (labels == WATER).all():
                break
        rgb, labels = mirrored((rgb, labels), size)
        image = rgb / np.float32(255)
        if rng.random() < 0.4:
            image = augment.paste(image, augment.other_water(image, labels, rng), labels == WATER, rng)
        return augment.other_sensor(image + augment.grain(rng, size, 0.035) * (rng.random() < 0.6), rng), labels

    def recoloured(self, index: int, size: int, rng: Generator, small: bool) -> tuple[np.ndarray, np.ndarray]:
        """A window of a scene, perhaps with other water or other ground."""
        scale = 1 if small else augment.log_uniform(rng, *((0.7, 1.3) if rng.random() < 0.55 else (0.35, 4)))
        choose = anywhere if rng.random() < 0.2 else around_water if small else on_a_shore
        rgb, labels = self.scene_crop(index, size, rng, scale, choose)
        image = rgb / np.float32(255)
        water = augment.other_water(image, labels, rng) if rng.random() < 0.33 else image
        ground = augment.dull_ground(image, labels, rng) if rng.random() < 0.12 else image
        return image if water is ground else augment.paste(ground, water, labels == WATER, rng), labels

    def augmented(self, index: int, size: int, rng: Generator, small: bool = False) -> Crop:
        image, labels = (self.composed if self.is_chips[index] else self.recoloured)(index, size, rng, small)
        if not small and rng.random() < (0.15 if self.is_chips[index] else 0.04):
            image, labels = augment.road(image, labels, rng)
        if rng.random() < 0.1:
            image = augment.shade(image, rng)
        if rng.random() < 0.05:
            image, labels = augment.clouds(image, labels, rng)
        rgb = augment.other_sensor(image, rng)
        if rng.random() < 0.06:
            valid = augment.footprint(size, rng)
            return Pixels(rgb, valid).filled(), np.where(valid, labels, np.uint8(UNOBSERVED))
        return rgb, labels

    def small_image(self, index: int, size: int, rng: Generator) -> Crop:
        """Enlarged and mirrored as the runtime does it. If only chips looked so, the look would mean "dry"."""
        side = round(SMALLEST + (size - SMALLEST) * rng.random() ** 2)
        rgb, labels = self.augmented(index, side, rng, small=True)
        trim, zoom = int(side * max(0, rng.uniform(-0.1, 0.25))), zoom_for(side, size)
        rows = slice(trim, side - trim)
        return mirrored(turned(resized((rgb[rows], labels[rows]), (side - 2 * trim) * zoom, side * zoom), rng), size)

    def crop(self, size: int, rng: Generator) -> Crop:
        index = self.pick_set(rng)
        if not self.recipe.augment:
            chips = self.is_chips[index]
            return self.chip_crop(index, size, rng) if chips else self.scene_crop(index, size, rng, 1, anywhere)
        if rng.random() < 0.06:
            return self.open_water(size, rng)
        if size <= self.recipe.crop and rng.random() < self.recipe.small_share:
            return self.small_image(index, size, rng)
        return self.augmented(index, size, rng)

    def __getitem__(self, order: tuple[int, int, range]) -> Crop:
        """The crops at `places` in the batch of `step`."""
        step, size, places = order
        crops = [self.crop(size, np.random.default_rng([self.recipe.seed, step, place])) for place in places]
        return np.stack([rgb for rgb, _ in crops]), np.stack([labels for _, labels in crops])
