"""Whether results share ground, so that their areas must not be added up."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dasam_rt.geo import crs as systems
from dasam_rt.jobs.ledger import Record


def footprint(record: Record, in_degrees: bool) -> Any:
    """Empty if the result has no place on the map."""
    import shapely

    if not record.outline or (in_degrees and not systems.on_a_globe(record.crs)):
        return shapely.Polygon()
    x, y = np.array(record.outline)
    if in_degrees:
        x, y = np.array(systems.transformer(record.crs, systems.DEGREES).transform(x, y))
        x = np.unwrap(x, period=360)
        if abs(x[-1] - x[0]) > 180:  # it runs round a pole
            x, y = np.append(x, [x[-1], x[0]]), np.append(y, [90 * np.sign(y[0])] * 2)
    points = np.stack([x, y], axis=1)[np.isfinite(x) & np.isfinite(y)]
    return shapely.Polygon(points if len(points) > 3 else None)


def earlier_neighbours(records: Sequence[Record]) -> Iterator[list[int]]:
    """For each record in turn, those before it whose outlines overlap its own."""
    import shapely
    from shapely.affinity import translate

    placed = [record.crs for record in records if record.outline]
    shared = bool(placed) and all(systems.same(crs, placed[0]) for crs in placed)
    shapes = [footprint(record, in_degrees=not shared) for record in records]
    period = systems.x_period(placed[0]) if shared else 360
    tree = shapely.STRtree(shapes)
    for index, shape in enumerate(shapes):
        turns = [translate(shape, -period), translate(shape, period)] if period else []
        _, found = tree.query([shape, *turns], "intersects")
        yield sorted(set(found[found < index].tolist()))


def any_overlap(records: Sequence[Record]) -> bool:
    return len(records) > 1 and any(earlier_neighbours(records))
