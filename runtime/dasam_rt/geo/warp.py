"""Reading one grid's pixels on another, however either is georeferenced."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from dasam_rt.geo import crs as systems
from dasam_rt.geo.grids import ROUNDING, covering, extent_on
from dasam_rt.geo.place import Place, Points
from dasam_rt.geo.window import Window
from dasam_rt.pixels import Stored

Reader = Callable[[Window], Stored]
NODE_PIXELS = 32  # positions are computed this far apart, and interpolated between
TOLERANCE = 0.05  # pixels; where interpolation errs by more, as at a pole, all are computed
MOST_PIXELS = 1 << 22  # of the source, at a time


def spread_over(nodes: np.ndarray, length: int) -> np.ndarray:
    """(length, nodes): the matrix that interpolates between `nodes`."""
    return np.maximum(0, 1 - np.abs(np.arange(length)[:, None] - nodes) / NODE_PIXELS)


class Warp:
    """From `source` to `target`. `smooth` suits imagery; without it the nearest pixel is taken."""

    def __init__(self, source: Place, target: Place, smooth: bool) -> None:
        self.source = source
        self.target = target
        self.smooth = smooth

    @cached_property
    def extent(self) -> Window:
        """The part of the target that the source can reach."""
        if self.alignment:
            zoom, down, across = self.alignment
            return self.source.whole.enlarged(zoom).moved(-down, -across) & self.target.whole
        return extent_on(self.target, self.source).grown(2) & self.target.whole

    @cached_property
    def alignment(self) -> tuple[int, int, int] | None:
        """Where a source pixel is a whole square of target pixels: its side, and the offset."""
        source, target = self.source, self.target
        if source.same_as(target):
            return 1, 0, 0
        if not (source.transform and target.transform and systems.same(source.crs, target.crs)):
            return None
        a, b, c, d, e, f = tuple(~target.transform @ source.transform)[:6]
        zoom = round(a)
        drift = max(abs(a - zoom), abs(e - zoom), abs(b), abs(d)) * max(source.shape)
        if zoom < 1 or max(drift, abs(c - round(c)), abs(f - round(f))) > 10 * ROUNDING:
            return None
        wraps = target.period and abs(source.centre[0] - target.centre[0]) > target.period / 2
        return None if wraps or (zoom > 1 and self.smooth) else (zoom, -round(f), -round(c))

    def exactly(self, columns: np.ndarray, rows: np.ndarray) -> Points:
        x, y = self.target.to_map(*np.meshgrid(columns + 0.5, rows + 0.5))
        return self.source.from_crs(x, y, self.target.crs)

    def positions(self, window: Window) -> Points:
        """The source's columns and rows at the centre of each pixel of `window`."""
        height, width = window.shape
        down, across = (np.arange(0, n + NODE_PIXELS, NODE_PIXELS) for n in window.shape)
        nodes = self.exactly(window.left + across, window.top + down)
        half = NODE_PIXELS / 2
        middles = self.exactly(window.left + across[:-1] + half, window.top + down[:-1] + half)
        with np.errstate(invalid="ignore"):
            errors = [
                (node[1:, 1:] + node[:-1, 1:] + node[1:, :-1] + node[:-1, :-1]) / 4 - middle
                for node, middle in zip(nodes, middles, strict=True)
            ]
        if not np.abs(errors).max() < TOLERANCE:
            return self.exactly(window.left + np.arange(width), window.top + np.arange(height))
        columns, rows = (
            spread_over(down, height) @ node @ spread_over(across, width).T for node in nodes
        )
        return columns, rows

    @cached_property
    def box(self) -> int:
        """How many source pixels a side are averaged for one of the target."""
        ratio = (self.target.metres or 1) / (self.source.metres or 1)
        return max(1, round(ratio)) if self.smooth else 1

    def read(self, window: Window, read: Reader, into: Stored) -> None:
        """Fills what is not yet valid in `into`, which holds `window` of the target."""
        for part in (
            (window & self.extent).cells(1024, 1024)
            if not self.alignment
            else [window & self.extent]
        ):
            if part.area:
                self.read_part(part, read, into.crop(part.within(window)))

    def read_part(self, window: Window, read: Reader, into: Stored) -> None:
        if into.valid.all():
            return
        if self.alignment:
            into.take(self.copied(window, read, *self.alignment))
            return
        columns, rows = self.positions(window)
        height, width = self.source.shape
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        if not inside.any():
            return
        needed = covering(columns[inside], rows[inside]).grown(self.box + 1) & self.source.whole
        if (needed.area > MOST_PIXELS or max(needed.shape) > 30_000) and window.area > 1:
            halves = ((side + 1) // 2 for side in window.shape)
            for part in Window.whole(window.shape).cells(*halves):
                self.read_part(part.moved(window.top, window.left), read, into.crop(part.slices))
            return
        columns = np.where(inside, columns - needed.left, 0).astype(np.float32)
        rows = np.where(inside, rows - needed.top, 0).astype(np.float32)
        found = (self.averaged if self.smooth else nearest)(read(needed), columns, rows)
        into.take(Stored(found.bands, found.valid & inside))

    def copied(self, window: Window, read: Reader, zoom: int, down: int, across: int) -> Stored:
        wanted = window.moved(down, across)
        needed = wanted.shrunk(zoom)
        stored = read(needed)
        if zoom == 1:
            return stored
        bands, valid = (plane.repeat(zoom, -1).repeat(zoom, -2) for plane in stored)
        return Stored(bands, valid).crop(wanted.within(needed.enlarged(zoom)))

    def averaged(self, stored: Stored, columns: np.ndarray, rows: np.ndarray) -> Stored:
        """Means of observed pixels only. A pixel is observed if all that it stands for was."""
        shift = 0.5 * (self.box % 2)  # an even box is centred on a pixel's corner

        def mean(plane: np.ndarray) -> np.ndarray:
            edge = cv2.BORDER_REPLICATE
            plane = cv2.blur(plane.astype(np.float32), (self.box, self.box), borderType=edge)
            return cv2.remap(
                plane, columns - shift, rows - shift, cv2.INTER_LINEAR, borderMode=edge
            )

        share = mean(stored.valid)
        valid = nearest(stored, columns, rows).valid if self.box == 1 else share > 0.99
        means = np.stack([mean(np.where(stored.valid, band, 0)) for band in stored.bands])
        means /= np.maximum(share, 1e-6)
        whole_numbers = stored.bands.dtype.kind != "f"
        return Stored((means.round() if whole_numbers else means).astype(stored.bands.dtype), valid)


def nearest(stored: Stored, columns: np.ndarray, rows: np.ndarray) -> Stored:
    height, width = stored.valid.shape
    index = np.minimum(rows.astype(np.intp), height - 1) * width
    index += np.minimum(columns.astype(np.intp), width - 1)
    bands = stored.bands.reshape(len(stored.bands), -1).take(index, axis=1)
    return Stored(bands, stored.valid.ravel().take(index))
