"""The fixed squares in which fill and cloud are judged.

A verdict on a pixel then does not depend on which window of the scene was asked for.
"""

from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise

import numpy as np

from dasam_rt.geo.window import Shape, Window

SIDE = 1024
LATTICE = 4  # a window is first glanced at through every fourth pixel


@lru_cache(maxsize=64)
def edges(length: int) -> tuple[int, ...]:
    """A short side is one region, and a thin remainder joins its neighbour."""
    inner = range(SIDE, length - SIDE // 4, SIDE) if length > 2 * SIDE else ()
    return (0, *inner, length)


def spans(length: int, start: int, stop: int) -> list[tuple[int, int]]:
    lines = edges(length)
    return list(pairwise(lines[bisect_right(lines, start) - 1 : bisect_right(lines, stop - 1) + 1]))


def regions(shape: Shape, window: Window) -> list[Window]:
    """Those that `window` touches, whole."""
    columns = spans(shape[1], window.left, window.right)
    rows = spans(shape[0], window.top, window.bottom)
    return [Window(top, left, bottom, right) for top, bottom in rows for left, right in columns]


def glance(plane: np.ndarray, window: Window) -> np.ndarray:
    """The pixels of `plane`, which holds `window`, that lie on the scene's lattice."""
    return plane[-window.top % LATTICE :: LATTICE, -window.left % LATTICE :: LATTICE]
