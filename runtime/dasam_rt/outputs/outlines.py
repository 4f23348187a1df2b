"""The outlines of bodies as valid polygons: along the pixels' edges, smoothed, and on the map."""

from itertools import pairwise

import numpy as np
import shapely
from affine import Affine

from dasam_rt.geo import crs as systems
from dasam_rt.geo.place import Place, applied
from dasam_rt.geo.vectors import polygonal
from dasam_rt.outputs.bodies import STRIDE, Bodies, components, numbered

LONGEST_EDGE = 32  # pixels, where an edge bends on its way to the map
SLIT = 1e-3  # pixels: half the width of the cut along the meridian of 180° that frees a pole
LITTLE_ENDIAN, POLYGON = b"\1", 3  # as WKB marks them
AREA_TOLERANCE = 0.002  # of a smoothed polygon


def successors(bodies: Bodies) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each run's left side goes down, and its right side up. Sides 2n and 2n + 1 are of run n.

    Gives the side that follows each, the corner at which each begins and ends, and each one's body.
    """
    order = np.argsort(bodies.labels, kind="stable")
    tops = np.stack([bodies.runs.starts[order], bodies.runs.stops[order]], axis=1).ravel()
    owners = np.repeat(bodies.labels[order], 2)
    is_right = np.arange(len(tops)) % 2
    begins = tops + STRIDE * is_right
    ends = tops + STRIDE * (1 - is_right)

    # Along each line between two rows, a body's ends and beginnings pair off from left to right.
    # Where it touches itself at a corner, the left sides come first: the rings then only touch.
    def in_order(corners: np.ndarray) -> np.ndarray:
        return np.argsort(((owners << 40) + corners) * 2 + is_right, kind="stable")

    following = np.empty(len(tops), np.intp)
    following[in_order(ends)] = in_order(begins)
    return following, begins, ends, owners


def as_wkb(corners: np.ndarray, lengths: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Open rings of these `lengths`, as the polygons of their `owners`. Shapely is far slower."""
    ends = np.cumsum(lengths)
    closed = np.insert(corners, ends, corners[ends - lengths], axis=0).astype("<f8")
    # In words of four bytes: a polygon starts with its type and its rings, a ring with its points.
    starts = 4 * (ends - lengths + np.arange(len(lengths)))
    is_outer = np.diff(owners, prepend=-1) > 0
    heads = np.stack([np.full_like(owners, POLYGON), np.bincount(owners)[owners], lengths + 1], 1)
    wanted = np.stack([is_outer, is_outer, np.ones_like(is_outer)], axis=1)
    places = np.repeat(starts, wanted.sum(axis=1))
    data = np.insert(closed.view("<u4").ravel(), places, heads[wanted]).tobytes()
    firsts = (places + np.arange(len(places)))[np.flatnonzero(wanted) % 3 == 0]
    edges = [*(4 * firsts).tolist(), len(data)]
    return np.array([LITTLE_ENDIAN + data[start:stop] for start, stop in pairwise(edges)], object)


def outlines(bodies: Bodies, transform: Affine | None = None) -> np.ndarray:
    """A polygon for each body as WKB, in pixel coordinates unless there is a `transform`."""
    following, begins, ends, owners = successors(bodies)
    sides = np.arange(len(following))
    firsts = components(len(sides), sides, following)  # a body's first side is on its outer ring
    rings = numbered(firsts)

    # How far each side is from the end of its ring, by doubling the reach of each link.
    is_last = following == firsts
    links = np.where(is_last, sides, following)
    distances = (~is_last).astype(np.intp)
    while not is_last[links].all():
        distances += distances[links]
        links = links[links]
    order = np.empty_like(sides)
    order[np.cumsum(np.bincount(rings))[rings] - 1 - distances] = sides

    # Where the next side does not go straight on, there are two corners.
    turns = order[(ends != begins[following])[order]]
    rows, columns = np.divmod(
        np.stack([ends[turns], begins[following[turns]]], axis=1).ravel(), STRIDE
    )
    corners = np.stack(applied(transform or Affine.identity(), columns, rows), axis=1)
    return as_wkb(corners, 2 * np.bincount(rings[turns]), owners[firsts == sides])


def smoothed(polygons: np.ndarray) -> np.ndarray:
    """Without the pixels' steps, and of the same area. One that cannot be both stays as it was."""
    _, points, (rings, parts) = shapely.to_ragged_array(shapely.segmentize(polygons, 1))
    firsts, lasts = rings[:-1], rings[1:] - 1  # a ring's last point repeats its first
    for _ in range(4):
        points[:-1] = (points[:-1] + points[1:]) / 2
        points[lasts] = points[firsts]
    result = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (rings, parts))
    result = shapely.simplify(result, 0.08)
    wanted = shapely.area(polygons)
    for _ in range(6):
        lacking = wanted - shapely.area(result)
        off = (np.abs(lacking) > AREA_TOLERANCE * wanted) & ~shapely.is_empty(result)
        widths = np.minimum(lacking[off] / shapely.length(result[off]), 0.3)
        result[off] = shapely.buffer(result[off], widths, join_style="mitre")
    good = np.abs(shapely.area(result) - wanted) <= AREA_TOLERANCE * wanted
    return np.where(
        good & shapely.is_valid(result) & (shapely.get_type_id(result) == 3), result, polygons
    )


def cut_at_the_antimeridian(
    polygons: np.ndarray, place: Place, pole: float
) -> tuple[np.ndarray, np.ndarray]:
    """Around a pole no outline is closed in degrees. Gives the pieces, and whose each one is."""
    latitudes = pole - np.sign(pole) * np.linspace(0, 80, 400)
    line = shapely.linestrings(*place.from_crs(np.full(400, 180.0), latitudes, systems.DEGREES))
    crossed = shapely.intersects(polygons, line)
    polygons = polygons.copy()
    polygons[crossed] = shapely.difference(polygons[crossed], shapely.buffer(line, SLIT))
    near = shapely.dwithin(polygons, shapely.get_point(line, 0), 20 * LONGEST_EDGE)
    polygons[near] = shapely.segmentize(polygons[near], 0.25)
    return shapely.get_parts(polygons, return_index=True)


def on_the_map(polygons: np.ndarray, place: Place, crs: str) -> tuple[np.ndarray, np.ndarray]:
    """From pixel coordinates. Also gives the index that each came from: at a pole one may split."""
    owners = np.arange(len(polygons))
    if place.transform and systems.same(place.crs, crs):
        return shapely.transform(polygons, place.to_map, interleaved=False), owners
    period = systems.x_period(crs)
    pole = place.pole() if period else None
    if pole:
        polygons, owners = cut_at_the_antimeridian(polygons, place, pole)
    middle = place.to_crs(np.array([place.shape[1] / 2]), np.array([place.shape[0] / 2]), crs)[0][0]

    def moved(columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = place.to_crs(columns, rows, crs)
        return (x if pole else systems.nearest_turn(x, middle, period)), y

    polygons = shapely.transform(
        shapely.segmentize(polygons, LONGEST_EDGE), moved, interleaved=False
    )
    for index in np.flatnonzero(~shapely.is_valid(polygons)):  # rings that touched may now cross
        polygons[index] = max(shapely.get_parts(polygonal([polygons[index]])), key=shapely.area)
    return polygons, owners
