"""What is asked of pyproj. A coordinate system travels as its WKT."""

from functools import lru_cache
from typing import Any

import numpy as np

DEGREES = "EPSG:4326"


@lru_cache(maxsize=64)
def parsed(crs: str) -> Any:
    import pyproj

    return pyproj.CRS(crs)


@lru_cache(maxsize=256)
def transformer(source: str, target: str | None) -> Any:
    """With no `target`, to the source's own longitude and latitude."""
    import pyproj

    to = parsed(target) if target else parsed(source).geodetic_crs
    return pyproj.Transformer.from_crs(parsed(source), to, always_xy=True)


@lru_cache(maxsize=256)
def same(first: str | None, second: str | None) -> bool:
    if first == second or not (first and second):
        return first == second
    return bool(parsed(first).equals(parsed(second), ignore_axis_order=True))


@lru_cache(maxsize=64)
def on_a_globe(crs: str | None) -> bool:
    """False for a site's own grid, which has no place among others."""
    return bool(crs and parsed(crs).geodetic_crs)


@lru_cache(maxsize=64)
def x_period(crs: str | None) -> float | None:
    """How far x runs before it is back at the same meridian, in degrees and Mercator alike."""
    if not crs or not on_a_globe(crs):
        return None
    x, _ = transformer(crs, None).transform([0, 1, 2, 1], [0, 0, 0, 40], direction="INVERSE")
    step = x[1] - x[0]
    cylindrical = np.isfinite(x).all() and np.allclose([x[2] - x[1], x[3] - x[0]], step, rtol=1e-9)
    return 360 * abs(step) if cylindrical else None


def nearest_turn(x: np.ndarray, centre: float, period: float | None) -> np.ndarray:
    """`x`, moved by whole turns of the globe to lie beside `centre`."""
    with np.errstate(invalid="ignore"):
        return x - np.round((x - centre) / period) * period if period else x


@lru_cache(maxsize=64)
def ellipsoid(crs: str) -> tuple[float, float, float]:
    """The major axis in metres, the squared ratio of the axes, and radians in a unit of angle."""
    system = parsed(crs)
    major, minor = system.ellipsoid.semi_major_metre, system.ellipsoid.semi_minor_metre
    return major, (minor / major) ** 2, system.geodetic_crs.axis_info[0].unit_conversion_factor


def in_space(crs: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Points (..., 3) in metres: on the ellipsoid, or on the plane of a site's own grid."""
    if not on_a_globe(crs):
        metres = parsed(crs).axis_info[0].unit_conversion_factor
        return np.stack([x, y, np.zeros_like(x)], axis=-1) * metres
    major, squash, radians = ellipsoid(crs)
    longitude, latitude = np.multiply(transformer(crs, None).transform(x, y), radians)
    normal = major / np.sqrt(1 - (1 - squash) * np.sin(latitude) ** 2)
    from_axis = normal * np.cos(latitude)
    height = normal * squash * np.sin(latitude)
    return np.stack([from_axis * np.cos(longitude), from_axis * np.sin(longitude), height], -1)
