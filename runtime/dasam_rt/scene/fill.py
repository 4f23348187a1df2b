"""What was not observed, where a file does not say so reliably: fill values, collars and alpha."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce

import cv2
import numpy as np

from dasam_rt.geo.window import Shape, Window
from dasam_rt.pixels import Stored
from dasam_rt.scene.regions import LATTICE, glance, regions

BLACK, WHITE = 0, 255
JPEG_NOISE, JPEG_RINGING = 6, 24  # what compression makes of fill: mostly, and beside its edge
NEARLY = 12  # ground this close to the fill's value is fading into it
LONG_EDGE = 64  # pixels; a shore bends within this
LEAST_EDGE = {BLACK: 32, WHITE: 64}  # a smaller shape with straight sides is a pond or a roof
LEAST_LINE, LEAST_AREA = 12, 32  # of a shape that is looked at
SURE_EDGE = 200  # an edge this long and straight is no shore, whatever lies beside it


def is_alpha(band: np.ndarray, colours: np.ndarray) -> bool:
    """Real alpha is nearly all 0 or full.

    Infrared, which GDAL tags as alpha, is anything between.
    """
    top = band.max()
    full = np.count_nonzero(band == top) if top in (1, 255, 32767, 65535) else 0
    between = np.count_nonzero(band > 0) - full
    return bool(between <= 0.1 * full and (full or (colours == colours[:, :1, :1]).all()))


def marked_missing(colours: np.ndarray, nodata: list[float | None], any_band: bool) -> np.ndarray:
    """By each band's nodata value. Dark water often has one band at 0, and cloud one at the top."""
    whole_numbers = colours.dtype.kind != "f"
    ends = (0, np.iinfo(colours.dtype).max) if whole_numbers else (0,)
    with np.errstate(over="ignore"):
        matches = [
            band == value for band, value in zip(colours, nodata, strict=True) if value is not None
        ]
    every_band = not any_band and len(matches) == 3 and nodata[0] in ends
    return (np.logical_and if every_band else np.logical_or).reduce(matches)


def fill_values(colours: np.ndarray) -> np.ndarray | None:
    """Of more than 8 bits: the values that stand for nothing, whether or not they are tagged."""
    lowest, highest = colours.min(), colours.max()
    found = []
    if not (lowest > -9999 and highest < 1e30):  # so also where there is a NaN
        with np.errstate(invalid="ignore"):
            absurd = ~(np.abs(colours) < 1e30) if colours.dtype.kind == "f" else colours < -32766
            found.append((absurd | (colours == -9999) | (colours == -32768)).any(axis=0))
    for value in (0, 32767, 65535):
        if not (lowest > value or highest < value) and (first := colours[0] == value).any():
            found.append(first & (colours[1] == value) & (colours[2] == value))
    return np.logical_or.reduce(found) if found else None


def distance_from(colours: np.ndarray, value: int) -> np.ndarray:
    """Of the band that is furthest from black or white."""
    return reduce(np.maximum, colours) if value == BLACK else ~reduce(np.minimum, colours)


def edge_lengths(
    shape: np.ndarray, box: Window, region: Shape, slack: float
) -> tuple[np.ndarray, np.ndarray]:
    """The straight pieces of an outline, off the region's sides: lengths, and which are level."""
    outlines, _ = cv2.findContours(
        shape, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(box.left, box.top)
    )
    corners = [cv2.approxPolyDP(outline, slack, closed=True)[:, 0] for outline in outlines]
    starts = np.concatenate(corners)
    ends = np.concatenate([np.roll(ring, 1, axis=0) for ring in corners])
    last = np.array([region[1] - 1, region[0] - 1])
    on_a_side = ((np.maximum(starts, ends) <= 1) | (np.minimum(starts, ends) >= last - 1)).any(
        axis=1
    )
    steps = np.abs(ends - starts)[~on_a_side]
    return np.hypot(*steps.T), steps.min(axis=1, initial=9) <= 1


def long_shapes(flags: np.ndarray) -> Iterator[tuple[Window, np.ndarray]]:
    """Each connected shape that has a straight line in it, within a box that has a margin."""
    whole = Window.whole(flags.shape)
    if np.count_nonzero(flags) < LEAST_AREA:
        return
    lines = (np.ones(shape, np.uint8) for shape in ((1, LEAST_LINE), (LEAST_LINE, 1)))
    seeds = np.bitwise_or(*(cv2.erode(flags, line, borderValue=0) for line in lines))
    seeds[:, 1:] &= ~seeds[:, :-1]  # the first of each run is enough
    left_over = flags.copy()
    filled = np.zeros(whole.grown(1).shape, np.uint8)
    for seed in np.flatnonzero(seeds.view(bool)).tolist():
        row, column = divmod(seed, whole.right)
        if left_over[row, column]:
            area, _, _, (left, top, width, height) = cv2.floodFill(
                left_over, filled, (column, row), 2
            )
            box = Window(top, left, top + height, left + width).grown(4) & whole
            shape = left_over[box.slices] == 2
            left_over[box.slices][shape] = 0
            if area >= LEAST_AREA:
                yield box, shape.view(np.uint8)


class Collars:
    """Finds black or white fill in 8-bit imagery.

    A stretch also clips deep water to black and cloud to white. Those have winding edges and fade
    into the ground; fill has straight edges, or else surrounds the scene, and ends abruptly.
    """

    def __init__(self, read: Callable[[Window], Stored], shape: Shape, lossy: bool) -> None:
        self.read = read
        self.shape = shape
        self.lossy = lossy
        self.noise = JPEG_NOISE if lossy else 0
        self.in_region = lru_cache(maxsize=32)(lambda region: self.judge(region, read(region)))
        self.black_corners = cache(self.count_black_corners)

    def count_black_corners(self) -> int:
        height, width = self.shape
        corners = [Window(0, 0, 1, 1).moved(y, x) for y in (0, height - 1) for x in (0, width - 1)]
        return sum(bool(self.read(corner).bands[:3].max() <= self.noise) for corner in corners)

    def remove(self, window: Window, stored: Stored) -> None:
        """Makes the fill in `stored`, which holds `window`, not valid."""
        for region in regions(self.shape, window):
            part = region & window
            here = stored.crop(part.within(window))
            if self.suspects(part, here):
                fill = self.judge(region, here) if part == region else self.in_region(region)
                here.valid[fill[part.within(region)]] = False

    def suspects(self, window: Window, stored: Stored) -> bool:
        """Whether a line of black or white shows at a glance."""
        green = glance(stored.bands[1], window)
        pure = ((green <= self.noise) | (green >= 255 - self.noise)) & glance(stored.valid, window)
        length = max(2, min(24, min(self.shape) // 2) // LATTICE)
        if np.count_nonzero(pure) < length:
            return False
        lines = (np.ones(shape, np.uint8) for shape in ((1, length), (length, 1)))
        return any(cv2.erode(pure.view(np.uint8), line, borderValue=0).any() for line in lines)

    def judge(self, region: Window, stored: Stored) -> np.ndarray:
        fill = np.zeros(region.shape, bool)
        for value in (BLACK, WHITE):
            distance = distance_from(stored.bands[:3], value)
            pure = (distance <= self.noise).view(np.uint8)
            if self.lossy:
                pure = cv2.medianBlur(pure, 5)
            if pure.all():
                return np.full(region.shape, self.blank_is_fill(region))
            for box, shape in long_shapes(pure):
                if self.is_fill(shape, box, region, distance[box.slices], value):
                    if self.lossy:
                        shape = grown(shape, 3) & (distance[box.slices] <= JPEG_RINGING)
                    fill[box.slices] |= shape.view(bool)
        return fill

    def blank_is_fill(self, region: Window) -> bool:
        """A region with no edge in it is what its neighbour towards the scene's middle makes it."""
        middle = self.shape[0] // 2, self.shape[1] // 2
        row = min(max(middle[0], region.top - 1), region.bottom)
        column = min(max(middle[1], region.left - 1), region.right)
        point = Window(row, column, row + 1, column + 1)
        if (point & region).area:
            return True
        (neighbour,) = regions(self.shape, point)
        return bool(
            self.in_region(neighbour)[(region.grown(1) & neighbour).within(neighbour)].any()
        )

    def is_fill(
        self, shape: np.ndarray, box: Window, region: Window, distance: np.ndarray, value: int
    ) -> bool:
        lengths, level = edge_lengths(shape, box, region.shape, 2.0 if self.lossy else 1.3)
        if not lengths.sum():
            return True
        sides = [shape[0].any(), shape[:, 0].any(), shape[-1].any(), shape[:, -1].any()]
        inner = [
            mine != scenes for mine, scenes in zip(region, Window.whole(self.shape), strict=True)
        ]
        runs_on = any(side and is_inner for side, is_inner in zip(sides, inner, strict=True))
        straight = (lengths >= LONG_EDGE) | ((lengths >= 12) & (level | (len(lengths) <= 4)))
        least = LEAST_EDGE[value] * min(1, min(self.shape) / 160)
        ruled = lengths[straight].sum() >= 0.7 * lengths.sum() and (
            runs_on or lengths.max() >= least
        )
        if ruled and lengths.max() >= SURE_EDGE:
            return True
        if not ruled and not (value == BLACK and any(sides) and self.black_corners() >= 3):
            return False
        reach = 3 if self.lossy else 2
        shore = (grown(shape, reach) > grown(shape, reach - 1)).astype(bool)
        return bool(np.count_nonzero(distance[shore] <= NEARLY) <= 0.25 * np.count_nonzero(shore))


def grown(shape: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(shape, np.ones((2 * reach + 1, 2 * reach + 1), np.uint8))
