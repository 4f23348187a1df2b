"""Choosing a grid on which several others are joined."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from affine import Affine

from dasam_rt.errors import InputError
from dasam_rt.geo import crs as systems
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Shape, Window

MAX_SIDE = 500_000
MAX_PIXELS = 50_000_000_000
ROUNDING = 1e-3  # of a pixel: an edge this near a grid line lies on it


def check_size(shape: Shape, what: object) -> None:
    if max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(
            f"{what} claims {shape[1]:,} × {shape[0]:,} pixels. The limit is {MAX_SIDE:,} a side "
            f"and {MAX_PIXELS:,} in all: map it in parts."
        )


def covering(columns: np.ndarray, rows: np.ndarray) -> Window:
    """The least window that holds the positions. Those off the globe are left out."""
    known = np.isfinite(columns) & np.isfinite(rows)
    if not known.any():
        return Window(0, 0, 0, 0)
    columns, rows = columns[known], rows[known]
    top, left = (math.floor(values.min() + ROUNDING) for values in (rows, columns))
    bottom, right = (math.ceil(values.max() - ROUNDING) for values in (rows, columns))
    return Window(top, left, bottom, right)


def extent_on(grid: Place, other: Place) -> Window:
    """The window of `grid`, perhaps beyond its edges, that covers `other`."""
    if other.same_as(grid):
        return grid.whole
    x, y = other.to_crs(*other.edge(), grid.crs)
    if grid.period and not other.period and (pole := other.pole()):
        # The edge runs round the pole, which is a whole line on this grid.
        longitudes = np.array([-0.4999999, 0.4999999]) * grid.period + grid.centre[0]
        x, y = np.append(x, longitudes), np.append(y, [pole, pole])
    return covering(*grid.to_pixels(x, y))


def upright(place: Place) -> Place:
    """`place`, or for ground control points and RPCs a north-up grid of the same pixel size."""
    if place.transform:
        return place
    columns = place.shape[1] / 2 + np.array([0, 1, 0])
    rows = place.shape[0] / 2 + np.array([0, 0, 1])
    x, y = place.to_map(columns, rows)
    width, height = (math.hypot(*(values[1:] - values[0])) for values in (x, y))
    lattice = Place((1, 1), place.crs, Affine(width, 0, x[0], 0, -height, y[0]))
    return lattice.cropped(extent_on(lattice, place))


def joined(lattice: Place, places: Sequence[Place], what: str) -> Place:
    """The part of the endless grid of `lattice` that covers all of `places`."""
    lattice = upright(lattice)
    window = Window.around(extent_on(lattice, place) for place in places)
    check_size(window.shape, what)
    return lattice.cropped(window)


def finest(places: Sequence[Place]) -> Place:
    """One of `places`, in their commonest coordinate system, with the smallest pixels of any."""
    commonest = Counter(place.crs for place in places).most_common(1)[0][0]
    # Grids cut from one need measuring only once, and that is most of the work for many tiles.
    kinds: dict[object, Place] = {}
    for place in places:
        steps = place.transform and (place.transform.a, place.transform.e)
        kinds.setdefault((place.crs, steps or id(place)), place)
    candidates = (place for place in kinds.values() if place.crs == commonest)
    chosen = upright(min(candidates, key=lambda place: round(place.metres or 1, 3)))
    ratio = min(place.metres or 1 for place in kinds.values()) / (chosen.metres or 1)
    if ratio > 0.8:
        return chosen
    assert chosen.transform
    return Place(chosen.shape, chosen.crs, chosen.transform @ Affine.scale(ratio))


def degrees_box(place: Place) -> tuple[float, float, float, float]:
    """West, south, east and north. East is over 180 where the grid crosses that meridian."""
    longitudes, latitudes = place.to_crs(*place.edge(), systems.DEGREES)
    known = np.isfinite(longitudes)
    longitudes, latitudes = np.unwrap(longitudes[known], period=360), latitudes[known]
    if pole := place.pole():
        return -180, min(pole, latitudes.min()), 180, max(pole, latitudes.max())
    return longitudes.min(), latitudes.min(), longitudes.max(), latitudes.max()
