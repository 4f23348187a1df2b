"""True areas inside each polygon of the user's zones, to a fraction of a pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from dasam_rt.errors import UsageError
from dasam_rt.geo.place import PixelAreas, Place
from dasam_rt.geo.vectors import Features, frame, window_around
from dasam_rt.geo.window import Window

COLUMNS = ("water_m2", "observed_m2", "unobserved_m2")


@dataclass(frozen=True, eq=False)
class Zones:
    features: Features
    names: list[Any]

    @classmethod
    def read(cls, path: str | Path, field: str | None) -> "Zones":
        """Named by `field`, or else by the first field of text, or else numbered from 1."""
        features = Features.read(path)
        fields = {name.casefold(): values for name, values in features.fields.items()}
        if field and field.casefold() not in fields:
            raise UsageError(
                f"{path} has no field '{field}', only: {', '.join(features.fields) or 'none'}."
            )
        texts = (values for values in fields.values() if values.dtype == object)
        names = (
            fields[field.casefold()]
            if field
            else next(texts, np.arange(len(features.polygons)) + 1)
        )
        return cls(features, names.tolist())

    @cached_property
    def areas(self) -> np.ndarray:
        return self.features.true_areas()

    def rows(self, water: np.ndarray, observed: np.ndarray, *more: np.ndarray) -> list[list[Any]]:
        """Each zone's name, its COLUMNS and any `more`. The rest of a zone was not observed."""
        rest = self.areas - observed
        rest[rest < 1e-5 * self.areas] = 0  # the two ways of measuring differ by less
        figures = np.stack([water, observed, rest, *more], axis=1).round(2).tolist()
        return [[name, *each] for name, each in zip(self.names, figures, strict=True)]


def coverage(polygon: Any, window: Window) -> np.ndarray:
    """float32: the share of each pixel of `window` that `polygon` covers."""
    from exactextract import exact_extract
    from exactextract.raster import NumPyRasterSource

    # Its rows count down from the top of a map whose y goes up.
    flipped = shapely.transform(polygon, lambda points: points * (1, -1))
    grid = NumPyRasterSource(
        np.zeros(window.shape, np.uint8), window.left, -window.bottom, window.right, -window.top
    )
    feature = {"type": "Feature", "properties": {}, "geometry": shapely.geometry.mapping(flipped)}
    found = exact_extract(grid, [feature], ["cell_id", "coverage"])[0]["properties"]
    shares = np.zeros(window.area, np.float32)
    shares[np.asarray(found["cell_id"], np.intp)] = found["coverage"]
    return shares.reshape(window.shape)


class Cover(NamedTuple):
    """How one zone covers a part of a window."""

    zone: int
    part: tuple[slice, slice]
    shares: np.ndarray | None  # None where it covers all
    areas: PixelAreas


class ZoneGrid:
    """The zones on one grid."""

    def __init__(self, zones: Zones, place: Place) -> None:
        self.place = place
        self.polygons = zones.features.on(place)
        self.tree = shapely.STRtree(self.polygons)

    def covers(self, window: Window) -> Iterator[Cover]:
        for zone in self.tree.query(frame(window), "intersects").tolist():
            polygon = shapely.clip_by_rect(self.polygons[zone], *frame(window).bounds)
            if polygon.is_empty or not (part := window_around(polygon) & window).area:
                continue
            whole = polygon.area > part.area - 1e-6
            shares = None if whole else coverage(polygon, part)
            yield Cover(zone, part.within(window), shares, self.place.areas(part))


def add_areas(sums: np.ndarray, covers: Sequence[Cover], values: np.ndarray) -> None:
    """To `sums` (zones, classes), the square metres of the values 0, 1 and so on in a window."""
    for zone, part, shares, areas in covers:
        for value in range(sums.shape[1]):
            if (chosen := values[part] == value).any():
                sums[zone, value] += areas.of(chosen if shares is None else chosen * shares)
