"""From the logits of overlapping tiles to finished patches of the scene."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from dasam_rt.errors import BackendError
from dasam_rt.geo.window import Window
from dasam_rt.inference.cutting import Job
from dasam_rt.inference.shrinking import reduced
from dasam_rt.pixels import UNOBSERVED, Pixels, sigmoid
from dasam_rt.scene.infrared import joined

ENLARGED_SIDE = 1024  # of the patches that a shrunk tile is given out in


class Patch(NamedTuple):
    """A finished window of a job."""

    job: Job
    window: Window
    logits: np.ndarray  # float32
    valid: np.ndarray
    picture: np.ndarray | None  # its colours, perhaps at a lower resolution
    inside: np.ndarray | None  # the area of interest, if there is one

    def mask(self, threshold: float) -> np.ndarray:
        mask = (self.logits > np.float32(np.log(threshold / (1 - threshold)))).view(np.uint8)
        return (
            mask if self.valid.all() else mask | (~self.valid).view(np.uint8) * np.uint8(UNOBSERVED)
        )

    def probability(self) -> np.ndarray:
        return np.where(self.valid, sigmoid(self.logits), np.float32("nan"))


class Blender:
    """Takes the tiles of one panel in reading order.

    The parts of a tile that later tiles own wait here for those, so little else is ever held.
    """

    def __init__(self, job: Job, panel: Window) -> None:
        self.job = job
        self.grid = job.grid
        self.panel = panel
        self.waiting: dict[tuple[int, int], list[tuple[Window, np.ndarray]]] = defaultdict(list)

    def tile_logits(self, logits: np.ndarray, pixels: Pixels) -> np.ndarray:
        """The model's answer on the tile's own pixels, joined with their infrared."""
        height, width = pixels.valid.shape
        zoom = self.grid.zoom
        logits = logits[: height * zoom, : width * zoom]
        if not np.isfinite(cv2.sumElems(logits)[0]):  # NaN is below any threshold, so looks dry
            raise BackendError(
                "The model gave values that are not numbers. Try --backend openvino, on the CPU."
            )
        logits = reduced(logits, zoom) if zoom > 1 else logits
        return logits if pixels.infrared is None else joined(logits, pixels.infrared)

    def add(
        self, row: int, column: int, pixels: Pixels | None, logits: np.ndarray | None
    ) -> Iterator[Patch]:
        """Gives what this tile owns.

        A tile that was not computed has nothing observed or wanted.
        """
        earlier = self.waiting.pop((row, column), [])
        window, own = self.grid.window(row, column), self.grid.owned(row, column)
        if pixels is None or logits is None:
            if self.job.needs((row, column)):
                yield from (self.empty_patch(part) for part in self.parts(own))
            return
        weighted = self.weighted(self.tile_logits(logits, pixels), row, column)
        for other in self.grid.touching(window):
            if other > (row, column) and (part := self.grid.owned(*other) & window).area:
                self.waiting[other].append((part, weighted[part.within(window)].copy()))
        for part, values in earlier:
            weighted[part.within(window)] += values
        here = own.within(window)
        yield from (
            self.patch(part, own, weighted[here], pixels.crop(here)) for part in self.parts(own)
        )

    def weighted(self, logits: np.ndarray, row: int, column: int) -> np.ndarray:
        """In place if it can be. Only the edges that overlap other tiles have a weight under 1."""
        logits = np.require(logits, np.float32, "W")
        for axis, index, values in (
            (self.grid.rows, row, logits),
            (self.grid.columns, column, logits.T),
        ):
            weights = axis.weights[index]
            whole = np.flatnonzero(weights == 1)
            first, last = (whole[0], whole[-1] + 1) if len(whole) else (0, 0)
            values[:first] *= weights[:first, None]
            values[last:] *= weights[last:, None]
        return logits

    def parts(self, own: Window) -> list[Window]:
        """What is wanted of `own` at full resolution, in pieces small enough to hold."""
        shrink = self.grid.shrink
        wanted = own.enlarged(shrink) & self.panel
        if not wanted.area:
            return []
        side = max(1, ENLARGED_SIDE // shrink) * shrink
        return list(wanted.cells(side, side)) if shrink > 1 else [wanted]

    def inside(self, window: Window) -> np.ndarray | None:
        return self.job.area.covers(window) if self.job.area else None

    def empty_patch(self, window: Window) -> Patch:
        nothing = np.zeros(window.shape, np.float32), np.zeros(window.shape, bool)
        return Patch(self.job, window, *nothing, None, self.inside(window))

    def patch(self, window: Window, own: Window, logits: np.ndarray, pixels: Pixels) -> Patch:
        """`logits` and `pixels` hold `own`, at the model's resolution."""
        shrink = self.grid.shrink
        small = window.shrunk(shrink)
        if self.job.shrunk:
            near = small.grown(1) & own
            size = near.enlarged(shrink).shape[::-1]
            large = cv2.resize(logits[near.within(own)], size, interpolation=cv2.INTER_LINEAR)
            logits = large[window.within(near.enlarged(shrink))]
            valid = self.job.shrunk.observed(window)
        else:
            logits = logits[window.within(own)]
            valid = pixels.valid[window.within(own)]
        inside = self.inside(window)
        valid = valid if inside is None else valid & inside
        return Patch(self.job, window, logits, valid, pixels.rgb[small.within(own)], inside)
