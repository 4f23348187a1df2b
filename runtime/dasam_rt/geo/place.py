"""A grid of pixels, and where on the ground it lies."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from affine import Affine

from dasam_rt.geo import crs as systems
from dasam_rt.geo.window import Shape, Window

Points = tuple[np.ndarray, np.ndarray]  # x and y, or columns and rows
NODE_METRES = 20_000  # pixel area is measured about this far apart, and interpolated between
MAX_NODES = 256
OUTLINE_POINTS = 16  # a side


def applied(transform: Affine, x: np.ndarray, y: np.ndarray) -> Points:
    a, b, c, d, e, f = tuple(transform)[:6]
    return a * x + b * y + c, d * x + e * y + f


@dataclass(frozen=True, eq=False)
class Place:
    shape: Shape
    crs: str | None = None
    transform: Affine | None = None
    gcps: tuple[tuple[float, ...], ...] = ()  # row, column, x, y, z
    rpcs: Any = None

    @classmethod
    def of(cls, file: Any) -> "Place":
        """Of a raster that rasterio has open."""
        if not file.transform.is_identity:
            crs = file.crs.to_wkt() if file.crs else None
            return cls(file.shape, crs, file.transform, (), file.rpcs)
        points, points_crs = file.gcps
        gcps = tuple((each.row, each.col, each.x, each.y, each.z or 0.0) for each in points)
        if gcps:
            return cls(
                file.shape, points_crs.to_wkt() if points_crs else None, None, gcps, file.rpcs
            )
        return cls(file.shape, systems.DEGREES if file.rpcs else None, None, (), file.rpcs)

    @property
    def whole(self) -> Window:
        return Window.whole(self.shape)

    @property
    def georeferenced(self) -> bool:
        return bool(self.transform or self.gcps or self.rpcs)

    @property
    def terms(self) -> tuple[Any, ...]:
        """All of it but the coordinate system, as plain values."""
        transform = tuple(self.transform)[:6] if self.transform else None
        return self.shape, transform, self.gcps, self.rpcs.to_gdal() if self.rpcs else None

    def same_as(self, other: "Place") -> bool:
        return self.terms == other.terms and systems.same(self.crs, other.crs)

    def cropped(self, window: Window) -> "Place":
        """`window` may reach beyond this grid, which must have a transform."""
        assert self.transform
        corner = Affine.translation(window.left, window.top)
        return Place(window.shape, self.crs, self.transform @ corner)

    def through_gdal(self, first: np.ndarray, second: np.ndarray, to_map: bool) -> Points:
        """By ground control points or RPCs. The latter are taken at their mean height."""
        from rasterio.control import GroundControlPoint
        from rasterio.transform import GCPTransformer, RPCTransformer

        if self.gcps:
            points = np.array(self.gcps)
            points[:, 2] = systems.nearest_turn(points[:, 2], points[0, 2], self.period)
            transformer = GCPTransformer([GroundControlPoint(*point) for point in points])
        else:
            precision = {"RPC_PIXEL_ERROR_THRESHOLD": 1e-5, "RPC_MAX_ITERATIONS": 50}
            transformer = RPCTransformer(self.rpcs, **precision)
        height = np.full(first.size, 0 if self.gcps else self.rpcs.height_off)
        with transformer:
            if to_map:
                x, y = transformer.xy(second.ravel(), first.ravel(), height, offset="ul")
            else:
                y, x = transformer.rowcol(first.ravel(), second.ravel(), height, op=np.positive)
        return np.reshape(x, first.shape), np.reshape(y, first.shape)

    def to_map(self, columns: np.ndarray, rows: np.ndarray) -> Points:
        if self.transform:
            return applied(self.transform, columns, rows)
        return self.through_gdal(columns, rows, to_map=True)

    def to_pixels(self, x: np.ndarray, y: np.ndarray) -> Points:
        x = systems.nearest_turn(x, self.centre[0], self.period)
        with np.errstate(invalid="ignore"):
            if self.transform:
                return applied(~self.transform, x, y)
            return self.through_gdal(x, y, to_map=False)

    def to_crs(self, columns: np.ndarray, rows: np.ndarray, crs: str | None) -> Points:
        x, y = self.to_map(columns, rows)
        return (
            (x, y)
            if systems.same(self.crs, crs)
            else systems.transformer(self.crs, crs).transform(x, y)
        )

    def from_crs(self, x: np.ndarray, y: np.ndarray, crs: str | None) -> Points:
        if not systems.same(self.crs, crs):
            x, y = systems.transformer(crs, self.crs).transform(x, y)
        return self.to_pixels(x, y)

    @property
    def period(self) -> float | None:
        return systems.x_period(self.crs)

    @cached_property
    def centre(self) -> tuple[float, float]:
        x, y = self.to_map(np.array([self.shape[1] / 2]), np.array([self.shape[0] / 2]))
        return float(x[0]), float(y[0])

    def edge(self, inset: float = 0) -> Points:
        """Columns and rows along the grid's edge."""
        height, width = self.shape
        corners = np.array([0, 1, 2, 3, 4])
        steps = np.arange(4 * OUTLINE_POINTS) / OUTLINE_POINTS
        columns = np.interp(steps, corners, [inset, width - inset, width - inset, inset, inset])
        rows = np.interp(steps, corners, [inset, inset, height - inset, height - inset, inset])
        return columns, rows

    def pole(self) -> float | None:
        """The latitude of a pole that lies on this grid, if its system has it as one point."""
        if self.period or not systems.on_a_globe(self.crs):
            return None
        latitudes = np.array([90.0, -90.0])
        columns, rows = self.from_crs(np.zeros(2), latitudes, systems.DEGREES)
        inside = (columns >= 0) & (columns <= self.shape[1]) & (rows >= 0) & (rows <= self.shape[0])
        return float(latitudes[inside][0]) if inside.any() else None

    def pixel_area(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Square metres of a pixel centred at each position. Positions off the globe have none."""
        assert self.crs
        across, down = np.array([[-0.5, 0.5, 0, 0], [0, 0, -0.5, 0.5]])
        with np.errstate(invalid="ignore"):
            x, y = self.to_map(columns[..., None] + across, rows[..., None] + down)
            points = systems.in_space(self.crs, x, y)
            width = points[..., 1, :] - points[..., 0, :]
            height = points[..., 3, :] - points[..., 2, :]
            squares = (width**2).sum(-1) * (height**2).sum(-1) - (width * height).sum(-1) ** 2
            areas = np.sqrt(squares)
        return np.where(np.isfinite(areas), areas, 0)

    @cached_property
    def metres(self) -> float | None:
        """The side of a pixel, or None if the raster cannot be measured."""
        if not self.crs or (not self.transform and not self.rpcs and len(self.gcps) < 3):
            return None
        middle = np.array([self.shape[1] / 2]), np.array([self.shape[0] / 2])
        return math.sqrt(self.pixel_area(*middle)[0]) or None

    @cached_property
    def area_table(self) -> np.ndarray:
        """Pixel area on an even lattice, from the first pixel's centre to the last one's."""
        spacing = NODE_METRES / (self.metres or 1)
        counts = (min(side, MAX_NODES, math.ceil(side / spacing)) + 1 for side in self.shape)
        rows, columns = (
            np.linspace(0.5, s - 0.5, n) for s, n in zip(self.shape, counts, strict=True)
        )
        return self.pixel_area(*np.meshgrid(columns, rows))

    def area_at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """As `pixel_area`, but quick: from the table. The arguments broadcast."""
        table = self.area_table

        def between(positions: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
            last = table.shape[axis] - 1
            scaled = (positions - 0.5) * (last / max(1, self.shape[axis] - 1))
            index = np.minimum(scaled.astype(np.intp), last - 1)
            return index, scaled - index

        row, down = between(rows, 0)
        column, across = between(columns, 1)
        upper = table[row, column] * (1 - across) + table[row, column + 1] * across
        lower = table[row + 1, column] * (1 - across) + table[row + 1, column + 1] * across
        return upper * (1 - down) + lower * down

    def areas(self, window: Window) -> "PixelAreas":
        rows = np.arange(window.top, window.bottom) + 0.5
        columns = np.arange(window.left, window.right) + 0.5
        across = self.area_at(columns, rows[[len(rows) // 2]])
        middle = len(columns) // 2
        return PixelAreas(self.area_at(columns[[middle]], rows), across - across[middle])


class PixelAreas(NamedTuple):
    """Within a window, a pixel's square metres are as good as its row's part plus its column's."""

    rows: np.ndarray
    columns: np.ndarray

    def of(self, weights: np.ndarray) -> float:
        """`weights` is flags, or float32 shares, for each pixel of the window."""
        flags = weights.dtype == bool
        values, depth = (weights.view(np.uint8), cv2.CV_32S) if flags else (weights, cv2.CV_64F)
        in_rows, in_columns = (cv2.reduce(values, n, cv2.REDUCE_SUM, dtype=depth) for n in (1, 0))
        return float(
            (in_rows.ravel() * self.rows).sum() + (in_columns.ravel() * self.columns).sum()
        )
