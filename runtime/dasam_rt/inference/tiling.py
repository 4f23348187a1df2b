"""One grid of overlapping tiles for a scene, and the weights that blend them."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from dasam_rt.geo.window import Window

MAX_ZOOM = 4  # the most that training enlarges anything
LEAST_CONTEXT = 576  # smaller tiles would fit some scenes better, but more of them go wholly wrong


def zoom_for(longest: int, tile: int) -> int:
    return max(1, min(MAX_ZOOM, tile // longest))


@dataclass(frozen=True)
class Axis:
    """Tiles along one side of a scene, spread evenly from edge to edge."""

    length: int
    span: int  # pixels a tile covers: its size, or the whole side if that is less
    starts: tuple[int, ...]

    @staticmethod
    @lru_cache(maxsize=32)
    def cover(length: int, tile: int, overlap: int) -> "Axis":
        if length <= tile:
            return Axis(length, length, (0,))
        gaps = math.ceil((length - tile) / (tile - overlap))
        return Axis(length, tile, tuple(i * (length - tile) // gaps for i in range(gaps + 1)))

    def touching(self, start: int, stop: int) -> range:
        """The tiles that cover any of these pixels."""
        return range(bisect_right(self.starts, start - self.span), bisect_left(self.starts, stop))

    def end_of_own(self, index: int) -> int:
        """A tile owns the pixels from its start to the next one's: it is the last to cover them."""
        return self.starts[index + 1] if index + 1 < len(self.starts) else self.length

    @cached_property
    def weights(self) -> np.ndarray:
        """(tiles, span).

        A tile counts by the distance from its edge; a pixel's weights sum to 1.
        """
        ramp = np.minimum(np.arange(self.span), np.arange(self.span)[::-1]) + 0.5
        total = np.zeros(self.length)
        for start in self.starts:
            total[start : start + self.span] += ramp
        return np.array(
            [ramp / total[start : start + self.span] for start in self.starts], np.float32
        )


@dataclass(frozen=True)
class Grid:
    """Its axes count the pixels of the scene after shrinking."""

    rows: Axis
    columns: Axis
    tile: int
    shrink: int
    zoom: int  # an image much smaller than a tile is enlarged this many times

    def __len__(self) -> int:
        return len(self.rows.starts) * len(self.columns.starts)

    def window(self, row: int, column: int) -> Window:
        top, left = self.rows.starts[row], self.columns.starts[column]
        return Window(top, left, top + self.rows.span, left + self.columns.span)

    def owned(self, row: int, column: int) -> Window:
        top, left = self.rows.starts[row], self.columns.starts[column]
        return Window(top, left, self.rows.end_of_own(row), self.columns.end_of_own(column))

    def touching(self, window: Window) -> list[tuple[int, int]]:
        """The row and column of each tile that covers any of `window`, in reading order."""
        rows = self.rows.touching(window.top, window.bottom)
        return list(product(rows, self.columns.touching(window.left, window.right)))


@dataclass(frozen=True)
class Tiling:
    """The square tiles that a model takes, smallest first, and their least overlap."""

    sizes: tuple[int, ...]
    overlap: int

    def best_size(self, shape: tuple[int, int]) -> int:
        """One tile if that can hold `shape`, and otherwise the size that covers it most cheaply."""
        if max(shape) <= self.sizes[-1]:
            return next(size for size in self.sizes if size >= max(shape))

        def cost(size: int) -> int:
            rows, columns = (Axis.cover(side, size, self.overlap) for side in shape)
            return len(rows.starts) * len(columns.starts) * size**2

        roomy = [size for size in self.sizes if size >= min(LEAST_CONTEXT, self.sizes[-1])]
        return min(reversed(roomy), key=cost)

    def grid(self, shape: tuple[int, int], shrink: int = 1, fast: bool = False) -> Grid:
        # Shrinking below the smallest tile would only swap detail for padding.
        shrink = max(1, min(shrink, max(shape) // self.sizes[0]))
        # Shrinking to half of the smallest tile would only be undone by the zoom.
        most = (max(shape) - 1) // (self.sizes[0] // 2)
        shrink = max(1, min(shrink * (2 if fast else 1), most))
        height, width = (math.ceil(side / shrink) for side in shape)
        tile = self.best_size((height, width))
        rows, columns = (Axis.cover(side, tile, self.overlap) for side in (height, width))
        return Grid(rows, columns, tile, shrink, zoom_for(max(height, width), tile))
