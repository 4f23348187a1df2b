"""Labelled scenes, and the pieces of them that are small enough to hold."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from dasam.training.data.labels import ChipLabels, Labels
from dasam_rt.geo.window import Window
from dasam_rt.inputs.input import Address
from dasam_rt.pixels import DRY, UNOBSERVED, WATER, Pixels
from dasam_rt.scene.raster import stamp
from dasam_rt.scene.scene import Scene

PIECE = 2048
SHORE_DISTANCE = 14  # in a chip of water, a pixel this far from the usual colour may be shore
MARK_LENGTH = 10
Item = TypeVar("Item")


def spread(items: list[Item], count: int) -> list[Item]:
    """At most `count` of them: the middle one of each even part."""
    if len(items) <= count:
        return items
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def marks_in(trained_on: str) -> set[str]:
    return {
        trained_on[start : start + MARK_LENGTH] for start in range(0, len(trained_on), MARK_LENGTH)
    }


class Counts(NamedTuple):
    water: int
    dry: int

    @classmethod
    def of(cls, labels: np.ndarray) -> "Counts":
        return cls(int(np.count_nonzero(labels == WATER)), int(np.count_nonzero(labels == DRY)))


@dataclass(frozen=True, eq=False)
class Example:
    scene: Scene
    labels: Labels
    file: Address  # the scene's main one

    @property
    def is_chip(self) -> bool:
        return isinstance(self.labels, ChipLabels)

    @cached_property
    def mark(self) -> str:
        """Stands for the image, wherever it is copied and whatever it is called."""
        content = self.file.identity if self.file.is_remote else stamp(self.file)[::2]
        return hashlib.sha256(repr((content, self.file.member)).encode()).hexdigest()[:MARK_LENGTH]

    def pieces(self) -> list["Piece"]:
        """Even parts, none longer than PIECE."""
        rows, columns = (
            np.linspace(0, side, math.ceil(side / PIECE) + 1).astype(int).tolist()
            for side in self.scene.shape
        )
        return [
            Piece(self, Window(top, left, bottom, right))
            for top, bottom in pairwise(rows)
            for left, right in pairwise(columns)
        ]


@dataclass(frozen=True, eq=False)
class Piece:
    example: Example
    window: Window

    @property
    def name(self) -> str:
        return Path(self.example.scene.label).name

    @property
    def shape(self) -> tuple[int, int]:
        return self.window.shape

    @property
    def area(self) -> int:
        return self.window.area

    @cached_property
    def summary(self) -> tuple[Counts, bytes]:
        """Its labels' counts and digest."""
        labels = self.example.labels.read(self.window)
        return Counts.of(labels), hashlib.sha256(np.ascontiguousarray(labels).data).digest()

    @property
    def counts(self) -> Counts:
        return self.summary[0]

    @property
    def is_sparse(self) -> bool:
        return sum(self.counts) < self.area / 3

    def read(self) -> tuple[Pixels, np.ndarray]:
        """What was not observed is unlabelled too."""
        scene = self.example.scene
        try:
            pixels = scene.read(self.window)
        finally:
            scene.close()
        labels = self.example.labels.read(self.window)
        labels[~pixels.valid] = UNOBSERVED
        if self.example.labels == ChipLabels(WATER):
            distance = np.abs(pixels.rgb - np.median(pixels.rgb, axis=(0, 1))).max(axis=2)
            labels[distance > SHORE_DISTANCE] = UNOBSERVED
        return pixels, labels


def pieces_of(examples: list[Example]) -> list[Piece]:
    """Those that have any label."""
    return [piece for example in examples for piece in example.pieces() if any(piece.counts)]
