"""Finding labelled images in folders, and splitting them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from dasam.training.data.labels import Convention, pieces
from dasam.training.settings import DataSettings
from dasam_rt.errors import InputError, UsageError
from dasam_rt.pixels import DRY, UNOBSERVED, WATER, Pixels
from dasam_rt.scene import Input, ReadOptions, Scene, find_images, open_scene
from dasam_rt.scene.raster import open_raster

ROLE = re.compile(r"[_\-.](sat|img|image|rgb|mask|masks|label|labels|gt|water)$", re.IGNORECASE)
SHORE_DISTANCE = 14  # in a chip of water, a pixel this far from the usual colour may be shore
Item = TypeVar("Item")


class Counts(NamedTuple):
    water: int
    dry: int


class Labelled(NamedTuple):
    pixels: Pixels
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Example:
    """An image with a label file, or a chip that is all of one class."""

    scene: Scene
    labels: Path | int
    convention: Convention | None = None

    @property
    def is_chip(self) -> bool:
        return self.convention is None

    def read_labels(self, rows: slice, columns: slice) -> np.ndarray:
        if isinstance(self.labels, int):
            return np.full((rows.stop - rows.start, columns.stop - columns.start), self.labels, np.uint8)
        assert self.convention
        return self.convention.read(self.labels, rows, columns)


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of an example that is small enough to hold."""

    example: Example
    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def counts(self) -> Counts:
        labels = self.example.read_labels(self.rows, self.columns)
        return Counts(np.count_nonzero(labels == WATER), np.count_nonzero(labels == DRY))

    @property
    def is_sparse(self) -> bool:
        return sum(self.counts) < self.area / 2

    def read(self) -> Labelled:
        scene = self.example.scene
        try:
            pixels = scene.read(self.rows, self.columns)
        finally:
            scene.close()
        labels = self.example.read_labels(self.rows, self.columns)
        labels[~pixels.valid] = UNOBSERVED
        if self.example.labels == WATER:
            labels[np.abs(pixels.rgb - np.median(pixels.rgb, axis=(0, 1))).max(axis=2) > SHORE_DISTANCE] = UNOBSERVED
        return Labelled(pixels, labels)


def spread(items: list[Item], count: int) -> list[Item]:
    """At most `count` of them: the middle one of each even part."""
    return items if len(items) <= count else [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def pieces_of(examples: list[Example]) -> list[Piece]:
    return [Piece(example, *part) for example in examples for part in pieces(example.scene.shape)]


@dataclass(frozen=True)
class Dataset:
    name: str
    train: list[Piece]
    val: list[Piece]

    @property
    def is_chips(self) -> bool:
        return (self.train or self.val)[0].example.is_chip

    def __str__(self) -> str:
        labels = "one label a chip" if self.is_chips else self.train[0].example.convention
        return f"{self.name}: {len(self.train)} images to train on, {len(self.val)} to validate; {labels}"


def by_name(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    files: dict[str, Path] = {}
    for path in find_images(folder):
        name = path.relative_to(folder).with_suffix("").as_posix()
        if files.setdefault(name, path) != path:
            raise InputError(f"{files[name]} and {path} have one name, so cannot be paired. Rename one.")
    if not files:
        raise InputError(f"There are no images in {folder}.")
    return files


def pair(images: Path, masks: Path) -> list[tuple[Path, Path]]:
    pictures, labels = by_name(images), by_name(masks)
    if images.resolve() == masks.resolve():  # x_sat.jpg beside x_mask.png
        labels = {name: path for name, path in labels.items() if re.search(r"(?i)[_\-.](masks?|labels?|gt)$", name)}
        pictures = {name: path for name, path in pictures.items() if name not in labels}
    by_stem = {ROLE.sub("", name): path for name, path in labels.items()}
    pairs = {
        image: labels.get(name) or by_stem.get(name) or by_stem.get(ROLE.sub("", name))
        for name, image in pictures.items()
    }
    if alone := [image for image, mask in pairs.items() if mask is None]:
        raise InputError(f"{alone[0]} has no mask in {masks} ({len(alone)} of {len(pairs)} images have none).")
    if alone := sorted(set(labels.values()) - set(pairs.values())):
        raise InputError(f"{alone[0]} has no image in {images} ({len(alone)} of {len(labels)} masks have none).")
    return [(image, mask) for image, mask in pairs.items() if mask]


def read_options(data: DataSettings) -> ReadOptions:
    return ReadOptions(data.bands, data.stretch, guess_fourth_band=False)


def with_masks(splits: list[tuple[Path, Path]], data: DataSettings) -> list[list[Example]]:
    """The examples of each pair of folders, under one convention."""
    paired = [
        [(open_scene(Input(image, image.stem), read_options(data)), mask) for image, mask in pair(*folders)]
        for folders in splits
    ]
    files = [(mask, scene.shape) for split in paired for scene, mask in split]
    for scene, mask in (item for split in paired for item in split):
        with open_raster(mask) as file:
            if file.shape != scene.shape:
                raise InputError(
                    f"{mask} is {file.width} × {file.height}, but {scene.path} is {scene.shape[1]} × {scene.shape[0]}."
                )
    convention = Convention.decide(files, data.water)
    return [[Example(scene, mask, convention) for scene, mask in split] for split in paired]


def examples_in(folder: Path, data: DataSettings, training: bool) -> list[list[Example]]:
    """For training one list of examples, or two if the folder has its own `val/`. For evaluation, one."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    names = (("train", "val") if (folder / "train").is_dir() else ()) if training else ("test", "val")
    parts = [folder / name for name in names if (folder / name).is_dir()][: 2 if training else 1] or [folder]
    if (parts[0] / "images").is_dir():
        return with_masks([(part / "images", part / "masks") for part in parts], data)
    classes = {folder / "dry": DRY, folder / "water": WATER}
    chips = [(path, label) for part, label in classes.items() if part.is_dir() for path in find_images(part)]
    if not chips:
        raise InputError(
            f"{folder} needs images/ and masks/, or train/ and val/ that hold those, or chips in dry/ and water/. "
            "For other layouts, use --images and --masks."
        )
    return [[Example(open_scene(Input(path, path.stem), read_options(data)), label) for path, label in chips]]


def find_examples(data: DataSettings, training: bool) -> list[tuple[str, list[list[Example]]]]:
    """The name and the splits of each source of data."""
    if bool(data.images) != bool(data.masks):
        raise UsageError("--images and --masks go together.")
    if not data.folders and not data.images:
        raise UsageError("Name the labelled images with --data, or with --images and --masks.")
    names = [Path(folder).resolve().name for folder in data.folders]
    names = names if len(set(names)) == len(names) else list(data.folders)
    found = [
        (name, examples_in(Path(folder), data, training)) for name, folder in zip(names, data.folders, strict=True)
    ]
    if data.images and data.masks:
        found.append((data.images, with_masks([(Path(data.images), Path(data.masks))], data)))
    return found


def evaluation_sets(data: DataSettings) -> dict[str, list[Example]]:
    return {name: examples for name, (examples,) in find_examples(data, training=False)}


def load_datasets(data: DataSettings) -> list[Dataset]:
    datasets = []
    for name, (train, *val) in find_examples(data, training=True):
        if not val:
            if len(train) < 2:
                raise InputError(f"{name} has one image, and validation needs another. Add one, or cut it in two.")
            count = min(len(train) - 1, max(1, round(len(train) * data.val_share)))
            held = set(np.random.RandomState(data.split_seed).permutation(len(train))[:count])
            val = [[example for i, example in enumerate(train) if i in held]]
            train = [example for i, example in enumerate(train) if i not in held]
        datasets.append(Dataset(name, pieces_of(train), pieces_of(val[0])))
    if all(dataset.is_chips for dataset in datasets):
        raise InputError("Chips have no shores to learn from. Add a --data folder with images/ and masks/.")
    if data.shares and len(data.shares) != len(datasets):
        raise UsageError(f"Setting data.shares has {len(data.shares)} numbers for {len(datasets)} sets of data.")
    return datasets
