"""From a scene to its tiles. Each part of the scene is read once, however many tiles it is in."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, Future
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from dasam_rt.geo.window import Window
from dasam_rt.inference.shrinking import Readable, Shrunk
from dasam_rt.inference.tiling import Grid
from dasam_rt.pixels import Pixels, filled, mirror_padded
from dasam_rt.scene.regions import regions

PANEL_WIDTH = 16_384  # a wider scene is done in panels, so that memory does not grow with its width


class Wanted(Protocol):
    """An area of interest."""

    window: Window

    def touches(self, window: Window) -> bool: ...

    def covers(self, window: Window) -> np.ndarray: ...


@dataclass(eq=False)
class Job:
    """The logits of one window of a scene. They do not depend on how the scene is divided."""

    scene: Readable
    grid: Grid
    window: Window
    area: Wanted | None = None
    abandoned: bool = False  # it has failed, so nothing more of it need be read

    def __post_init__(self) -> None:
        shrink = self.grid.shrink
        self.shrunk = Shrunk(self.scene, shrink) if shrink > 1 else None
        self.window &= self.area.window if self.area else self.window

    def read(self, cell: Window) -> Pixels:
        if self.abandoned:
            raise CancelledError
        return (self.shrunk or self.scene).read(cell)

    def panels(self) -> list[Window]:
        parts = self.window.cells(self.window.bottom, PANEL_WIDTH * self.grid.shrink)
        return list(parts) if self.window.area else []

    def tiles_of(self, panel: Window) -> list[tuple[int, int]]:
        # Enlarging a pixel's logit needs those of its neighbours.
        return self.grid.touching(panel.shrunk(self.grid.shrink).grown(1 if self.shrunk else 0))

    def needs(self, tile: tuple[int, int]) -> bool:
        window = self.grid.window(*tile).grown(1 if self.shrunk else 0)
        return not self.area or self.area.touches(window.enlarged(self.grid.shrink))

    @property
    def tile_count(self) -> int:
        return sum(self.needs(tile) for panel in self.panels() for tile in self.tiles_of(panel))


class Cut(NamedTuple):
    pixels: Pixels  # as read
    image: np.ndarray | None  # as the model takes it; None if nothing in it was observed


class Ticket(NamedTuple):
    """A tile's identity, which travels with it."""

    job: Job
    panel: Window
    row: int
    column: int
    cut: Future[Cut] | None  # None if it lies outside the area of interest


def cut(window: Window, cells: list[tuple[Window, Future[Pixels]]], grid: Grid) -> Cut:
    parts = [(cell & window, cell, future.result()) for cell, future in cells]
    pixels = Pixels.empty(window.shape, infrared=parts[0][2].infrared is not None)
    for shared, cell, read in parts:
        pixels.paste(shared.within(window), read.crop(shared.within(cell)))
    return Cut(pixels, model_image(pixels, grid))


def model_image(pixels: Pixels, grid: Grid) -> np.ndarray | None:
    """A whole tile: its holes filled, enlarged if the scene is tiny, and mirrored beyond it."""
    if not pixels.valid.any():
        return None
    image = filled(pixels.rgb, pixels.valid)
    if grid.zoom > 1:
        image = cv2.resize(image, None, fx=grid.zoom, fy=grid.zoom, interpolation=cv2.INTER_LINEAR)
    return mirror_padded(image, grid.tile)


def cells_under(window: Window, readable: Readable, extent: Window) -> list[Window]:
    """The pieces in which `extent` is read that `window` touches."""
    found = regions(readable.shape, window)
    if readable.striped:
        found = list(
            dict.fromkeys(cell._replace(left=extent.left, right=extent.right) for cell in found)
        )
    return [cell & extent for cell in found]


def tickets(job: Job, readers: Executor, cutters: Executor) -> Iterator[Ticket]:
    """Sets each tile on its way, without waiting for any."""
    readable = job.shrunk or job.scene
    for panel in job.panels():
        tiles = job.tiles_of(panel)
        needed = {tile: job.grid.window(*tile) for tile in tiles if job.needs(tile)}
        extent = Window.around(needed.values()) if needed else panel
        reads: dict[Window, Future[Pixels]] = {}
        for tile in tiles:
            if job.abandoned:
                return
            if (window := needed.get(tile)) is None:
                yield Ticket(job, panel, *tile, None)
                continue
            reads = {cell: read for cell, read in reads.items() if cell.bottom > window.top}
            cells = cells_under(window, readable, extent)
            for cell in cells:
                if cell not in reads:
                    reads[cell] = readers.submit(job.read, cell)
            under = [(cell, reads[cell]) for cell in cells]
            yield Ticket(job, panel, *tile, cutters.submit(cut, window, under, job.grid))
