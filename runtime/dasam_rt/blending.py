"""From a scene to its tiles, and from their logits back to rows of the scene."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dasam_rt.pixels import Pixels, Source, Strip
from dasam_rt.tiling import Grid

CHUNK_PIXELS = 1 << 22  # how much of a shrunk scene is held at its full resolution
MARGIN = 1  # rows on either side that enlarging needs


def reduce(plane: np.ndarray, factor: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).reduce(factor))


@dataclass
class TileRow:
    """A row of tiles that has been read, and waits for its logits."""

    index: int
    columns: list[int]  # the tiles that hold an observed pixel; the others are never computed
    valid: np.ndarray | None  # the rows it covers at full resolution, eight pixels to a byte; None if none is


class Mosaic:
    """Cuts and blends one block of a scene: a range of its rows of tiles, or all of them.

    A block owns the pixels from its first row of tiles to the next block's first. It also computes the rows of
    tiles above that reach into those, so that its result does not depend on how the scene was divided.
    """

    def __init__(self, source: Source, grid: Grid, block: range | None = None) -> None:
        self.source, self.grid = source, grid
        starts = grid.rows.starts
        self.block = block or range(len(starts))
        self.margin = MARGIN if grid.shrink > 1 else 0
        needed_from = self.boundary(self.block.start) - self.margin
        first = next(i for i, start in enumerate(starts) if start + grid.rows.span > needed_from)
        self.tile_rows = range(first, self.block.stop)
        self.row_weights, self.column_weights = grid.rows.weights(), grid.columns.weights()
        self.top = starts[first]  # the row at which `sum` and `valid` begin
        self.sum = np.zeros((0, grid.columns.length), np.float32)
        self.valid = np.zeros((0, (source.shape[1] + 7) // 8), np.uint8)

    def boundary(self, index: int) -> int:
        """The rows above this one can be given out once the rows of tiles before `index` are in."""
        rows = self.grid.rows
        return rows.length if index == len(rows.starts) else max(0, rows.starts[index] - self.margin)

    @property
    def height(self) -> int:
        """The rows of the scene that this block gives."""
        top, bottom = (self.boundary(index) * self.grid.shrink for index in (self.block.start, self.block.stop))
        return min(bottom, self.source.shape[0]) - top

    def chunks(self, top: int, bottom: int) -> Iterator[tuple[int, int]]:
        """Rows of the grid, in pieces that are small at full resolution."""
        shrink = self.grid.shrink
        step = max(1, CHUNK_PIXELS // (shrink * self.source.shape[1])) if shrink > 1 else self.grid.rows.length
        return ((start, min(bottom, start + step)) for start in range(top, bottom, step))

    def read(self, index: int) -> tuple[TileRow, Pixels]:
        (height, width), shrink, window = self.source.shape, self.grid.shrink, self.grid.rows.window(index)
        parts, packed = [], []
        for top, bottom in self.chunks(window.start, window.stop):
            part = self.source.read(slice(top * shrink, min(height, bottom * shrink)), slice(0, width))
            packed.append(np.packbits(part.valid, axis=1))
            parts.append(shrunk(part, shrink) if shrink > 1 else part)
        pixels = parts[0] if len(parts) == 1 else Pixels(*map(np.concatenate, zip(*parts, strict=True)))
        axis = self.grid.columns
        columns = [column for column in range(len(axis.starts)) if pixels.valid[:, axis.window(column)].any()]
        return TileRow(index, columns, np.concatenate(packed) if columns else None), pixels

    def cut(self, pixels: Pixels, column: int) -> np.ndarray:
        """A whole tile: enlarged if the image is small, and mirrored outwards where the image ends."""
        rgb, zoom, size = (
            pixels.crop(slice(None), self.grid.columns.window(column)).filled(),
            self.grid.zoom,
            self.grid.tile,
        )
        if zoom > 1:
            enlarged = (rgb.shape[1] * zoom, rgb.shape[0] * zoom)
            rgb = np.asarray(Image.fromarray(rgb).resize(enlarged, Image.Resampling.BILINEAR))
        return np.pad(rgb, ((0, size - rgb.shape[0]), (0, size - rgb.shape[1]), (0, 0)), mode="symmetric")

    def blend(self, row: TileRow, logits: Iterator[np.ndarray]) -> Iterator[Strip]:
        """Takes one item of `logits` for each tile of `row`, and gives the rows that are then final."""
        grid, window = self.grid, self.grid.rows.window(row.index)
        offset, bottom = window.start - self.top, min(self.source.shape[0], window.stop * grid.shrink)
        self.sum = np.pad(self.sum, ((0, offset + grid.rows.span - len(self.sum)), (0, 0)))
        self.valid = np.pad(self.valid, ((0, bottom - self.top * grid.shrink - len(self.valid)), (0, 0)))
        if row.valid is not None:
            self.valid[offset * grid.shrink :] = row.valid
        for column in row.columns:
            tile = next(logits)[: grid.rows.span * grid.zoom, : grid.columns.span * grid.zoom]
            if grid.zoom > 1:
                tile = reduce(tile, grid.zoom)
            weighted = tile * self.row_weights[row.index][:, None] * self.column_weights[column]
            self.sum[offset:, grid.columns.window(column)] += weighted
        finished = self.boundary(row.index + 1)
        if row.index in self.block:
            yield from (self.strip(*rows) for rows in self.chunks(self.boundary(row.index), finished))
        dropped = max(0, finished - self.margin - self.top)
        self.top += dropped
        self.sum, self.valid = self.sum[dropped:].copy(), self.valid[dropped * grid.shrink :].copy()

    def strip(self, top: int, bottom: int) -> Strip:
        shrink, width = self.grid.shrink, self.source.shape[1]
        first, last = top - self.top, bottom - self.top
        valid = np.unpackbits(self.valid[first * shrink : last * shrink], axis=1, count=width).view(bool)
        if shrink == 1:
            return Strip(top, self.sum[first:last], valid)
        above = min(self.margin, top)
        small = Image.fromarray(self.sum[first - above : last + self.margin])
        logits = np.asarray(small.resize((small.width * shrink, small.height * shrink), Image.Resampling.BILINEAR))
        return Strip(top * shrink, logits[above * shrink :][: len(valid), :width], valid)


def shrunk(pixels: Pixels, factor: int) -> Pixels:
    """The mean of the observed pixels in each square of `factor`."""
    if pixels.valid.all():
        rgb = reduce(np.ascontiguousarray(pixels.rgb), factor)
        return Pixels(rgb, np.ones(rgb.shape[:2], bool))
    share = reduce(pixels.valid.astype(np.float32), factor)
    sums = [reduce((pixels.rgb[..., band] * pixels.valid).astype(np.float32), factor) for band in range(3)]
    return Pixels((np.dstack(sums) / np.maximum(share, 1e-9)[..., None]).round().astype(np.uint8), share > 0)
