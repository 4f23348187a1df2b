"""Sets of labelled images, split into what is trained on and what is held out."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from dasam.training.data.examples import Counts, Example, Piece, pieces_of
from dasam.training.data.finding import Finder
from dasam.training.data.labels import BlockLabels
from dasam.training.settings import DataSettings
from dasam_rt.errors import InputError, UsageError
from dasam_rt.scene.options import ReadOptions

BLOCKS = 36  # the least squares that each class of the labelled ground is cut into
SMALLEST_BLOCK = 16
BLOCK_SHARE = 0.2  # held out, at least: a tenth of a few polygons would say too little
TRIES = 300
CHECKED_PIECES = 16  # a set of no more is read, to see that its labels lie on observed ground


@dataclass(frozen=True)
class Dataset:
    name: str
    train: list[Piece]
    val: list[Piece]
    by_blocks: bool = False

    @property
    def is_chips(self) -> bool:
        return self.train[0].example.is_chip

    def __str__(self) -> str:
        labels = self.train[0].example.labels
        if self.by_blocks:
            train, val = (
                sum(sum(piece.counts) for piece in part) for part in (self.train, self.val)
            )
            split = f"{train:,} pixels to train on, {val:,} in other blocks to validate"
            return f"{self.name}: {split}; {labels}"
        train, val = (len({piece.example for piece in part}) for part in (self.train, self.val))
        return f"{self.name}: {train} images to train on, {val} to validate; {labels}"


def total(pieces: list[Piece]) -> Counts:
    return Counts(
        sum(piece.counts.water for piece in pieces), sum(piece.counts.dry for piece in pieces)
    )


def check_overlap(name: str, pieces: list[Piece]) -> None:
    if not pieces:
        raise InputError(
            f"No label of {name} lies over the imagery. "
            "Check that both are of one place, in their true "
            "coordinate systems."
        )


def check_teachable(name: str, pieces: list[Piece]) -> None:
    counts = total(pieces)
    if len(pieces) <= CHECKED_PIECES:
        counts = Counts(*np.sum([Counts.of(piece.read()[1]) for piece in pieces], axis=0))
    if not any(counts):
        raise InputError(f"The labels of {name} lie only on ground that was not observed.")
    if not counts.water:
        raise InputError(
            f"The labels of {name} mark no water, so there is nothing to learn. Label some."
        )
    if not counts.dry:
        raise InputError(
            f"The labels of {name} mark no dry land, so a model would call everything water. "
            "Label some as dry, or give --labelled-area."
        )


def block_counts(pieces: list[Piece], side: int) -> dict[tuple[Example, int, int], np.ndarray]:
    counts: dict[tuple[Example, int, int], np.ndarray] = {}
    for piece in pieces:
        labels = piece.example.labels.read(piece.window)
        for part in piece.window.cells(side, side):
            if any(found := Counts.of(labels[part.within(piece.window)])):
                key = piece.example, part.top // side, part.left // side
                counts[key] = counts.get(key, 0) + np.array(found)
    return counts


def block_side(pieces: list[Piece]) -> int:
    """So that each class lies in many squares, however far apart those are.

    With few, all the water that is held out could be one odd patch, and hide any gain.
    """

    def blocks_of_the_rarer(side: int) -> int:
        by_class = np.count_nonzero(list(block_counts(pieces, side).values()), axis=0)
        return int(by_class[by_class > 0].min())

    side = max(SMALLEST_BLOCK, round(math.sqrt(sum(piece.area for piece in pieces) / BLOCKS)))
    while side > SMALLEST_BLOCK and blocks_of_the_rarer(side) < BLOCKS:
        side = max(SMALLEST_BLOCK, side * 2 // 3)
    return side


def split_by_blocks(name: str, pieces: list[Piece], data: DataSettings) -> Dataset:
    """Squares of ground are held out: of many draws, the one nearest its share of both classes."""
    side = block_side(pieces)
    by_block = block_counts(pieces, side)
    counts = np.array(list(by_block.values()))
    share = max(data.val_share, BLOCK_SHARE)
    draws = np.random.RandomState(data.split_seed).random_sample((TRIES, len(counts))) < share
    shares = draws @ counts / np.maximum(counts.sum(axis=0), 1)
    usable = draws.any(axis=1) & (shares < 1).all(axis=1)
    if not usable.any():
        raise InputError(
            f"{name} labels too little ground to hold any out. Label some elsewhere too."
        )
    held = draws[np.where(usable, np.abs(shares - share).max(axis=1), np.inf).argmin()]

    def part(wanted: np.ndarray) -> list[Piece]:
        chosen = [key for key, is_wanted in zip(by_block, wanted, strict=True) if is_wanted]
        examples = []
        for example in dict.fromkeys(key[0] for key in chosen):
            blocks = frozenset((row, column) for owner, row, column in chosen if owner is example)
            examples.append(replace(example, labels=BlockLabels(example.labels, side, blocks)))
        return pieces_of(examples)

    return Dataset(name, part(~held), part(held), by_blocks=True)


def split_by_images(name: str, examples: list[Example], data: DataSettings) -> Dataset:
    count = min(len(examples) - 1, max(1, round(len(examples) * data.val_share)))
    held = set(np.random.RandomState(data.split_seed).permutation(len(examples))[:count])
    train = [example for index, example in enumerate(examples) if index not in held]
    return Dataset(name, pieces_of(train), pieces_of([examples[index] for index in sorted(held)]))


def load_datasets(data: DataSettings) -> list[Dataset]:
    # The model learns from colour alone, and from ground under cloud where that is labelled.
    options = ReadOptions(
        data.bands, data.stretch, bool(data.labels), infrared=False, cloud_mask=bool(data.labels)
    )
    datasets = []
    for name, (examples, *held) in Finder(data, options, training=True).sets().items():
        if held:
            dataset = Dataset(name, pieces_of(examples), pieces_of(held[0]))
        elif len(examples) == 1 or (
            data.labels and name not in data.folders and len(examples) < 10
        ):
            pieces = pieces_of(examples)
            check_overlap(name, pieces)
            dataset = split_by_blocks(name, pieces, data)
        else:
            dataset = split_by_images(name, examples, data)
            if not dataset.val or not dataset.train:  # most of the images have no labels
                check_overlap(name, dataset.train + dataset.val)
                dataset = split_by_blocks(name, dataset.train + dataset.val, data)
        check_overlap(name, dataset.train)
        datasets.append(dataset)
    if all(dataset.is_chips for dataset in datasets):
        raise InputError(
            "Chips have no shores to learn from. Add a --data folder with images/ and masks/."
        )
    check_teachable(
        ", ".join(each.name for each in datasets),
        [piece for each in datasets for piece in each.train],
    )
    if data.shares and len(data.shares) != len(datasets):
        raise UsageError(
            f"Setting data.shares has {len(data.shares)} numbers for {len(datasets)} sets of data."
        )
    return datasets


def evaluation_sets(
    data: DataSettings, options: ReadOptions | None = None
) -> dict[str, list[Example]]:
    options = replace(
        options or ReadOptions(),
        bands=data.bands,
        stretch=data.stretch,
        guess_fourth_band=bool(data.labels),
    )
    sets = {
        name: examples for name, (examples,) in Finder(data, options, training=False).sets().items()
    }
    for name in sets if data.labels or data.masks else ():
        labelled = {piece.example for piece in pieces_of(sets[name])}
        sets[name] = [example for example in sets[name] if example in labelled]
        check_overlap(name, pieces_of(sets[name][:1]))
    return sets


def data_digest(datasets: list[Dataset]) -> str:
    """Changes with any image or label."""
    digest = hashlib.sha256()
    for piece in (piece for dataset in datasets for piece in (*dataset.train, *dataset.val)):
        digest.update(piece.example.mark.encode() + piece.summary[1])
    return digest.hexdigest()[:16]
