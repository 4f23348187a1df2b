"""Bodies: pixels of one value that share an edge, held as runs along rows.

The work follows the length of the shores and not the area, and only unfinished bodies are held.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Window
from dasam_rt.pixels import UNOBSERVED

Reader = Callable[[Window], np.ndarray]
Chooser = Callable[[np.ndarray], np.ndarray]
BAND_ROWS, BAND_COLUMNS = 512, 8192  # read at a time
BATCH_RUNS = 100_000
STRIDE = 1 << 20  # wider than any raster: a row and a column make one sortable key


class Runs(NamedTuple):
    """Sorted. A key is `row * STRIDE + column`."""

    starts: np.ndarray
    stops: np.ndarray
    cut: np.ndarray  # it touches the raster's edge, or ground that was not observed

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        if not parts:
            return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, bool))
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def chosen(self, which: np.ndarray | slice) -> "Runs":
        return Runs(self.starts[which], self.stops[which], self.cut[which])

    def sorted(self) -> "Runs":
        return self.chosen(np.argsort(self.starts, kind="stable"))

    def areas(self, place: Place) -> np.ndarray:
        rows, lefts = np.divmod(self.starts, STRIDE)
        lengths = self.stops - self.starts
        return lengths * place.area_at(lefts + lengths / 2, rows + 0.5)

    def spans_in(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which reach into `window`, and where each starts and stops in that array, flattened."""
        first, last = np.searchsorted(self.starts, [window.top * STRIDE, window.bottom * STRIDE])
        rows = self.starts[first:last] // STRIDE
        starts, stops = (
            (rows - window.top) * window.shape[1]
            + np.clip(keys[first:last] - rows * STRIDE - window.left, 0, window.shape[1])
            for keys in (self.starts, self.stops)
        )
        inside = np.flatnonzero(stops > starts)
        return inside + first, starts[inside], stops[inside]


def spelled_out(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts 2, 3: the owners 0 0 1 1 1, and the steps 0 1 0 1 2."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def runs_in(read: Reader, window: Window, whole: Window, choose: Chooser, find_cut: bool) -> Runs:
    around = window.grown(1) & whole if find_cut else window
    values = read(around)
    height, width = window.shape
    flags = np.zeros(height * (width + 1) + 1, bool)  # with a gap before each row, and at the end
    chosen = flags[1:].reshape(height, width + 1)[:, :width]
    chosen[...] = choose(values[window.within(around)])
    rows, columns = np.divmod(np.flatnonzero(flags[1:] != flags[:-1]), width + 1)
    keys = (rows + window.top) * STRIDE + columns + window.left
    runs = Runs(keys[0::2], keys[1::2], np.zeros(len(keys) // 2, bool))
    if find_cut and len(keys):
        unknown = np.ones(window.grown(1).shape, np.uint8)
        unknown[around.within(window.grown(1))] = values == UNOBSERVED
        beside = cv2.dilate(unknown, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))[1:-1, 1:-1]
        rows, columns = np.divmod(np.flatnonzero(chosen & beside.view(bool)), width)
        touching = (rows + window.top) * STRIDE + columns + window.left
        runs.cut[np.searchsorted(runs.starts, touching, "right") - 1] = True
    return runs


def band_runs(read: Reader, band: Window, whole: Window, choose: Chooser, find_cut: bool) -> Runs:
    parts = [
        runs_in(read, part, whole, choose, find_cut) for part in band.cells(BAND_ROWS, BAND_COLUMNS)
    ]
    runs = Runs.joined(parts)
    if len(parts) == 1 or not len(runs.starts):
        return runs
    runs = runs.sorted()
    firsts = np.flatnonzero(np.append(True, runs.starts[1:] != runs.stops[:-1]))
    stops = np.maximum.reduceat(runs.stops, firsts)
    return Runs(runs.starts[firsts], stops, np.logical_or.reduceat(runs.cut, firsts))


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest that links from `first` to `second` join it to."""
    roots = np.arange(count)
    while len(first):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(further := roots[roots], roots):
            roots = further
        first, second = roots[first], roots[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return roots


def numbered(roots: np.ndarray) -> np.ndarray:
    """From 0, in the order of their lowest nodes."""
    return (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]


def label(runs: Runs) -> np.ndarray:
    first_above = np.searchsorted(runs.stops, runs.starts - STRIDE, "right")
    beyond_above = np.searchsorted(runs.starts, runs.stops - STRIDE, "left")
    owners, steps = spelled_out(np.maximum(0, beyond_above - first_above))
    return numbered(components(len(runs.starts), owners, first_above[owners] + steps))


@dataclass(frozen=True)
class Bodies:
    runs: Runs
    labels: np.ndarray  # each run's body, from 0

    def __len__(self) -> int:
        return int(self.labels.max(initial=-1)) + 1

    def areas(self, place: Place) -> np.ndarray:
        """Square metres."""
        return np.bincount(self.labels, self.runs.areas(place), len(self))

    def chosen(self, which: np.ndarray) -> "Bodies":
        """`which` has a flag for each body."""
        kept = which[self.labels]
        return Bodies(self.runs.chosen(kept), (np.cumsum(which) - 1)[self.labels[kept]])

    def flagged(self, runs: np.ndarray) -> np.ndarray:
        """For each body, whether any of its runs is."""
        return np.bincount(self.labels[runs], minlength=len(self)) > 0


def runs_by_rows(
    read: Reader, window: Window, choose: Chooser, find_cut: bool
) -> Iterator[tuple[Runs, int]]:
    """Some rows at a time, each with the row that follows them. Rows with many runs come fewer."""
    for band in window.cells(BAND_ROWS, window.right):
        runs = band_runs(read, band, window, choose, find_cut)
        step = max(1, BAND_ROWS // (1 + len(runs.starts) // (2 * BATCH_RUNS)))
        for rows in band.cells(step, window.right):
            first, last = np.searchsorted(runs.starts, [rows.top * STRIDE, rows.bottom * STRIDE])
            yield runs.chosen(slice(first, last)), rows.bottom


def find_bodies(
    read: Reader, window: Window, choose: Chooser, find_cut: bool = False
) -> Iterator[Bodies]:
    """All in `window`, a batch at a time, from the top. `choose` picks pixels by their values."""
    held: list[Runs] = []
    fresh = carried = 0
    for latest, bottom in runs_by_rows(read, window, choose, find_cut):
        held.append(latest)
        fresh += len(latest.starts)
        is_last = bottom == window.bottom
        if fresh < max(BATCH_RUNS, carried) and not is_last:
            continue
        runs = Runs.joined(held)
        bodies = Bodies(runs, label(runs))
        unfinished = bodies.flagged(runs.starts >= (bottom - 1 + is_last) * STRIDE)
        held = [bodies.chosen(unfinished).runs]
        fresh, carried = 0, len(held[0].starts)
        if not unfinished.all():
            yield bodies.chosen(~unfinished)


def too_small(read: Reader, window: Window, place: Place, choose: Chooser, least: float) -> Runs:
    """The runs of the bodies under `least` square metres. One that is cut may be of any size."""
    batches = find_bodies(read, window, choose, find_cut=True)
    small = (
        each.chosen((each.areas(place) < least) & ~each.flagged(each.runs.cut)) for each in batches
    )
    return Runs.joined([each.runs for each in small]).sorted()


def repainted(read: Reader, runs: Runs, value: int) -> Reader:
    def read_repainted(window: Window) -> np.ndarray:
        values = np.array(read(window), order="C")
        _, starts, stops = runs.spans_in(window)
        owners, steps = spelled_out(stops - starts)
        values.reshape(-1)[starts[owners] + steps] = value
        return values

    return read_repainted
