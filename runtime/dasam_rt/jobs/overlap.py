"""Whether results share ground, so that their areas must not be added up."""

from collections.abc import Iterator, Sequence

import numpy as np

from dasam_rt.geo import crs as systems
from dasam_rt.jobs.ledger import Record


def earlier_neighbours(records: Sequence[Record]) -> Iterator[list[int]]:
    """For each record in turn, those before it whose outlines overlap its own."""
    import shapely

    placed = [record for record in records if record.outline]
    shared = all(systems.same(record.crs, placed[0].crs) for record in placed)
    shapes = np.full(len(records), shapely.Polygon(), object)
    for index, record in enumerate(records):
        if record.outline and record.crs and (shared or systems.on_a_globe(record.crs)):
            x, y = np.array(record.outline)
            if not shared:
                x, y = np.array(systems.transformer(record.crs, systems.DEGREES).transform(x, y))
                x = np.unwrap(x, period=360)
                if abs(x[-1] - x[0]) > 180:  # it runs round a pole
                    x, y = np.append(x, [x[-1], x[0]]), np.append(y, [90 * np.sign(y[0])] * 2)
            known = np.isfinite(x) & np.isfinite(y)
            shapes[index] = (
                shapely.polygons(np.stack([x, y], axis=1)[known])
                if known.sum() > 3
                else shapes[index]
            )
    period = systems.x_period(placed[0].crs) if shared and placed else 360
    tree = shapely.STRtree(shapes)
    for index, shape in enumerate(shapes):
        turns = [
            shapely.transform(shape, lambda xy, by=by: xy + (by, 0))
            for by in ((-period, period) if period else ())
        ]
        found = tree.query([shape, *turns], "intersects")[1]
        yield sorted(set(found[found < index].tolist()))


def any_overlap(records: Sequence[Record]) -> bool:
    return len(records) > 1 and any(earlier_neighbours(records))
