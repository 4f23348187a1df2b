"""One layer of polygons in a GeoPackage, written a batch at a time."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from dasam_rt.errors import first_line
from dasam_rt.files import AWKWARD, private_folder
from dasam_rt.geo import crs as systems
from dasam_rt.geo.place import Place
from dasam_rt.outputs.bodies import Bodies
from dasam_rt.outputs.outlines import on_the_map, outlines, smoothed
from dasam_rt.threads import Stage

MOST_RUNS = 100_000  # that are outlined at a time
WRITTEN_BYTES = 24 << 20  # at a time, since each write opens the file again
FEATURE_BYTES = 500  # what a feature costs beside its points


class Batch(NamedTuple):
    shapes: np.ndarray  # WKB
    labels: np.ndarray
    areas: np.ndarray  # square metres


def shared_crs(crs_of_each: Sequence[str]) -> str:
    """Their own if they share one, and otherwise degrees."""
    distinct = list(dict.fromkeys(crs_of_each))
    shared = distinct and all(systems.same(crs, distinct[0]) for crs in distinct)
    return distinct[0] if shared else systems.DEGREES


def batches(bodies: Bodies, place: Place, crs: str, labels: Any, smooth: bool) -> Iterator[Batch]:
    """`labels` is one value for all, or an array with one for each body."""
    count = len(bodies)
    every_label = np.broadcast_to(
        np.array(labels, object if isinstance(labels, str) else None), count
    )
    turns = np.cumsum(np.bincount(bodies.labels, minlength=count)) // MOST_RUNS
    for turn in np.unique(turns):
        wanted = turns == turn
        part = bodies.chosen(wanted)
        names, areas = every_label[wanted], part.areas(place)
        if place.transform and systems.same(place.crs, crs) and not smooth:
            yield Batch(outlines(part, place.transform), names, areas)
            continue
        polygons = shapely.from_wkb(outlines(part))
        polygons, owners = on_the_map(smoothed(polygons) if smooth else polygons, place, crs)
        areas = areas[owners]
        if len(owners) > len(part):  # the pieces of one that was cut share its area
            latitudes = shapely.get_y(shapely.centroid(polygons))
            weights = shapely.area(polygons) * np.cos(np.radians(latitudes))
            areas *= weights / np.bincount(owners, weights)[owners]
        yield Batch(shapely.to_wkb(polygons), names[owners], areas)


def gathered(parts: Iterable[Batch], label_type: type) -> Iterator[Batch]:
    """Small batches joined. There is at least one, so that an empty layer is written too."""
    empty = Batch(np.empty(0, object), np.empty(0, label_type), np.zeros(0))
    held = [empty]
    size = 0
    for part in parts:
        held.append(part)
        size += sum(map(len, part.shapes)) + FEATURE_BYTES * len(part.shapes)
        if size >= WRITTEN_BYTES:
            yield Batch(*map(np.concatenate, zip(*held, strict=True)))
            held, size = [empty], 0
    yield Batch(*map(np.concatenate, zip(*held, strict=True)))


def write_layer(
    path: Path, layer: str, field: str, crs: str, parts: Iterable[Batch], label_type: type = object
) -> int:
    """With the fields `field` and `area_m2`. Gives the number of polygons."""
    from pyogrio import errors, raw

    total = 0
    traced = Stage("trace", gathered(parts, label_type), ahead=1)
    with closing(traced), tempfile.TemporaryDirectory(dir=private_folder()) as spare:
        target = Path(spare, path.name) if AWKWARD.search(str(path.absolute())) else path.absolute()
        for shapes, labels, areas in traced:
            try:
                raw.write(
                    str(target),
                    shapes,
                    [labels, areas],
                    [field, "area_m2"],
                    layer=layer,
                    driver="GPKG",
                    geometry_type="Polygon",
                    crs=crs,
                    append=target.exists(),
                    dataset_options={"VERSION": "1.3"},  # older QGIS warns of 1.4
                )
            except (errors.DataSourceError, errors.DataLayerError) as error:
                raise OSError(
                    f"Cannot write {layer}.gpkg ({first_line(error)}). Is the disk full?"
                ) from error
            total += len(areas)
        if target != path.absolute():
            shutil.copyfile(target, path)
    return total
