"""Polygons from the user's vector files: areas of interest, zones and labels."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine

from dasam_rt.errors import InputError, UsageError, first_line
from dasam_rt.files import plain_name
from dasam_rt.geo import crs as systems
from dasam_rt.geo.grids import covering, degrees_box
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Window

SEGMENTS = 200  # across a polygon: enough for a straight edge to bend in another system
Box = tuple[float, float, float, float]


def polygonal(geometries: Any) -> np.ndarray:
    """Valid, and without any points or lines."""
    result = np.array(shapely.force_2d(geometries), object)
    result[shapely.is_missing(result)] = shapely.Polygon()
    plain = np.isin(shapely.get_type_id(result), (3, 6)) & shapely.is_valid(result)
    for index in np.flatnonzero(~plain):
        repaired = shapely.make_valid(result[index], method="structure", keep_collapsed=False)
        parts = shapely.get_parts(shapely.get_parts(repaired))
        result[index] = shapely.union_all(
            [shapely.Polygon(), *parts[shapely.get_type_id(parts) == 3]]
        )
    return result


def dense(geometries: np.ndarray) -> np.ndarray:
    west, south, east, north = np.nan_to_num(shapely.bounds(geometries)).T
    return shapely.segmentize(geometries, np.hypot(east - west, north - south) / SEGMENTS + 1e-12)


def box_text(box: Box) -> str:
    west, south, east, north = box
    return f"longitude {west:.5g} to {east:.5g}, latitude {south:.5g} to {north:.5g}"


@dataclass(frozen=True, eq=False)
class Features:
    path: Path
    crs: str
    polygons: np.ndarray
    fields: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: str | Path, layer: str | None = None) -> "Features":
        """`layer` is preferred where a file has several layers of polygons."""
        import pyogrio
        from pyogrio import raw

        path = Path(path)
        if not path.exists():
            raise UsageError(f"There is no file {path}.")
        try:
            name = plain_name(path)
            drawn = [each for each, kind in pyogrio.list_layers(name) if kind]
            layers = [raw.read(name, layer=each) for each in ([layer] if layer in drawn else drawn)]
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise InputError(
                f"{path} is damaged or not a vector file ({first_line(error)})."
            ) from error
        found = []
        for meta, _, geometry, values in layers:
            polygons = polygonal(shapely.from_wkb(geometry, on_invalid="fix"))
            kept = ~shapely.is_empty(polygons)
            fields = {key: column[kept] for key, column in zip(meta["fields"], values, strict=True)}
            if kept.any() and not kept.all():
                logging.getLogger("dasam").warning(
                    f"Left out of {path}: {np.count_nonzero(~kept):,} of {len(kept):,} features, "
                    f"from number {np.argmin(kept) + 1}. They are points, lines, empty or damaged."
                )
            if kept.any():
                found.append(cls(path, meta["crs"], polygons[kept], fields))
        if not found:
            raise InputError(f"{path} holds no polygons: only points, lines or damaged outlines.")
        if len(found) > 1:
            raise InputError(
                f"{path} has several layers of polygons ({', '.join(drawn)}). Save one."
            )
        found[0].check_crs()
        return found[0]

    def check_crs(self) -> None:
        if not self.crs or "Undefined" in self.crs:
            raise InputError(
                f"{self.path} has no coordinate system. Save it with one, or its .prj."
            )
        _, south, _, north = shapely.total_bounds(self.polygons)
        if systems.parsed(self.crs).is_geographic and max(-south, north) > 90.001:
            raise InputError(
                f"{self.path} is marked as degrees, "
                f"but has a latitude of {max(south, north, key=abs):g}. "
                "Save it with its true coordinate system."
            )

    @property
    def digest(self) -> str:
        stored = b"".join(shapely.to_wkb(self.polygons)) + self.crs.encode()
        return hashlib.sha256(stored).hexdigest()[:16]

    def in_degrees(self) -> np.ndarray:
        """Longitudes run on past 180 where a polygon crosses that meridian."""
        if systems.same(self.crs, systems.DEGREES):
            return dense(self.polygons)
        to_degrees = systems.transformer(self.crs, systems.DEGREES).transform
        polygons = dense(self.polygons)
        points, owners = shapely.get_coordinates(polygons, return_index=True)
        longitudes, latitudes = to_degrees(*points.T)
        first = longitudes[np.searchsorted(owners, owners)]
        longitudes = systems.nearest_turn(longitudes - first, 0, 360) + first
        return shapely.set_coordinates(polygons, np.stack([longitudes, latitudes], axis=1))

    def true_areas(self) -> np.ndarray:
        """Square metres, as half the length of the summed cross products along each ring."""
        parts, owners = shapely.get_parts(
            shapely.orient_polygons(dense(self.polygons)), return_index=True
        )
        rings, ring_owners = shapely.get_rings(parts, return_index=True)
        if not systems.on_a_globe(self.crs):
            metres = systems.parsed(self.crs).axis_info[0].unit_conversion_factor
            return shapely.area(self.polygons) * metres**2
        globe = systems.parsed(self.crs).get_geod()
        to_degrees = systems.transformer(self.crs, systems.DEGREES).transform
        areas = [
            globe.polygon_area_perimeter(*to_degrees(*shapely.get_coordinates(ring).T))[0]
            for ring in rings
        ]
        return np.abs(np.bincount(owners[ring_owners], areas, len(self.polygons)))

    def on(self, place: Place) -> np.ndarray:
        """The polygons in the pixel coordinates of `place`, cut to its edges."""
        if not place.crs:
            raise InputError(f"{self.path} cannot be laid over an image with no coordinate system.")
        polygons, crs = self.polygons, self.crs
        if systems.on_a_globe(crs) and systems.on_a_globe(place.crs):
            if place.pole() is None and (not systems.same(crs, place.crs) or place.period):
                # Far from its own ground a projection gives nonsense, so first cut in degrees.
                polygons, crs = near(self.in_degrees(), degrees_box(place)), systems.DEGREES
        elif not systems.same(crs, place.crs):
            raise InputError(f"{self.path} and the imagery have systems that cannot be lined up.")

        def to_pixels(points: np.ndarray) -> np.ndarray:
            if not len(points):
                return points
            return np.nan_to_num(
                np.stack(place.from_crs(points[:, 0], points[:, 1], crs), axis=1),
                posinf=1e9,
                neginf=-1e9,
            )

        straight = place.transform and systems.same(crs, place.crs)
        moved = polygonal(shapely.transform(polygons if straight else dense(polygons), to_pixels))
        return polygonal(shapely.intersection(moved, shapely.box(0, 0, *place.shape[::-1])))

    def misses(self, places: Sequence[Place]) -> InputError:
        placed = [place for place in places if systems.on_a_globe(place.crs)]
        if not placed or not systems.on_a_globe(self.crs):
            return InputError(f"{self.path} lies outside the imagery.")
        boxes = np.array([degrees_box(place) for place in placed])
        imagery = (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))
        return InputError(
            f"{self.path} lies outside the imagery. It covers "
            f"{box_text(shapely.total_bounds(self.in_degrees()))}; "
            f"the imagery covers {box_text(imagery)}."
        )


def near(polygons: np.ndarray, box: Box) -> np.ndarray:
    """What lies in and just around `box`, on whichever turn of the globe it is drawn."""
    west, south, east, north = box
    margin = min(0.1 * (east - west + north - south), max(0, 359.999 - (east - west)) / 2)
    result = np.full(len(polygons), shapely.Polygon(), object)
    for turn in (-360, 0, 360):
        frame = shapely.box(
            west - margin + turn, south - margin, east + margin + turn, north + margin
        )
        touched = shapely.intersects(polygons, frame)
        parts = shapely.intersection(polygonal(polygons[touched]), frame)
        back = shapely.transform(parts, lambda points, turn=turn: points - (turn, 0))
        result[touched] = shapely.union(result[touched], polygonal(back))
    return result


def window_around(polygon: Any) -> Window:
    return covering(*np.reshape(polygon.bounds, (2, 2)).T)


def frame(window: Window) -> Any:
    return shapely.box(window.left, window.top, window.right, window.bottom)


class Area:
    """An area of interest on one grid. It holds every pixel that it covers any part of."""

    def __init__(self, features: Features, place: Place) -> None:
        # Shrunk by a hair, so that an edge along a grid line does not take the pixels beyond it.
        self.polygon = shapely.buffer(
            shapely.union_all(features.on(place)), -1e-3, join_style="mitre"
        )
        self.window = window_around(self.polygon) & place.whole

    def touches(self, window: Window) -> bool:
        return bool(self.polygon.intersects(frame(window)))

    def covers(self, window: Window) -> np.ndarray:
        from rasterio.features import rasterize

        part = shapely.clip_by_rect(self.polygon, *frame(window.grown(1)).bounds)
        if part.is_empty or part.area == window.grown(1).area:
            return np.full(window.shape, not part.is_empty)
        corner = Affine.translation(window.left, window.top)
        drawn = rasterize([part], window.shape, transform=corner, all_touched=True, dtype="uint8")
        return drawn.view(bool)
