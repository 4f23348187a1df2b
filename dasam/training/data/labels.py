"""Labels on a scene's own grid: 0 dry, 1 water and 255 unlabelled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from dasam.training.data.masks import Convention
from dasam_rt.errors import InputError
from dasam_rt.geo import crs as systems
from dasam_rt.geo.place import Place
from dasam_rt.geo.warp import Warp
from dasam_rt.geo.window import Window
from dasam_rt.pixels import UNOBSERVED, Stored
from dasam_rt.scene.gdal import open_raster
from dasam_rt.scene.scene import Scene


class Labels(Protocol):
    def read(self, window: Window) -> np.ndarray: ...


@dataclass(frozen=True)
class ChipLabels:
    """All of one class."""

    value: int

    def __str__(self) -> str:
        return "one label a chip"

    def read(self, window: Window) -> np.ndarray:
        return np.full(window.shape, self.value, np.uint8)


class RasterLabels:
    """Placed by its georeferencing where both it and the scene have any, or else pixel by pixel."""

    def __init__(self, path: Path, convention: Convention, scene: Scene) -> None:
        self.path = path
        self.convention = convention
        with open_raster(path) as file:
            place = Place.of(file)
        theirs = scene.place
        in_one_system = place.transform and theirs.transform and systems.same(place.crs, theirs.crs)
        placed = in_one_system or (systems.on_a_globe(place.crs) and systems.on_a_globe(theirs.crs))
        self.warp = (
            Warp(place, theirs, smooth=False) if placed and not place.same_as(theirs) else None
        )
        if not self.warp and place.shape != scene.shape:
            raise InputError(
                f"{path} is {place.shape[1]} × {place.shape[0]}, but {scene.label} is "
                f"{scene.shape[1]} × {scene.shape[0]}, and they are not both georeferenced."
            )

    def __str__(self) -> str:
        return str(self.convention)

    def read(self, window: Window) -> np.ndarray:
        if not self.warp:
            return self.convention.read(self.path, window)

        def stored(part: Window) -> Stored:
            return Stored(self.convention.read(self.path, part)[None], np.ones(part.shape, bool))

        found = Stored.empty(1, window.shape, np.uint8)
        self.warp.read(window, stored, found)
        return np.where(found.valid, found.bands[0], np.uint8(UNOBSERVED))


@dataclass(frozen=True, eq=False)
class BlockLabels:
    """Only those of some squares of the ground."""

    labels: Labels
    side: int
    blocks: frozenset[tuple[int, int]]  # rows and columns

    def __str__(self) -> str:
        return str(self.labels)

    def read(self, window: Window) -> np.ndarray:
        labels = self.labels.read(window)
        for part in window.cells(self.side, self.side):
            if (part.top // self.side, part.left // self.side) not in self.blocks:
                labels[part.within(window)] = UNOBSERVED
        return labels
