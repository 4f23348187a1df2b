"""Ways to choose where in a labelled image a crop is taken."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from dasam_rt.pixels import DRY, WATER

Window = tuple[slice, slice]
Chooser = Callable[[np.ndarray, int, int, Generator], Window]  # labels, height, width


def anywhere(labels: np.ndarray, height: int, width: int, rng: Generator) -> Window:
    top, left = (
        rng.integers(labels.shape[0] - height + 1),
        rng.integers(labels.shape[1] - width + 1),
    )
    return slice(top, top + height), slice(left, left + width)


def on_a_shore(labels: np.ndarray, height: int, width: int, rng: Generator) -> Window:
    """The first of a few windows that has both water and land, or else the last."""
    for _ in range(8):
        window = anywhere(labels, height, width, rng)
        if 0.025 < np.mean(labels[window][::4, ::4] == WATER) < 0.96:
            break
    return window


def wettest(labels: np.ndarray, height: int, width: int, rng: Generator) -> Window:
    windows = (anywhere(labels, height, width, rng) for _ in range(20))
    return max(windows, key=lambda window: np.count_nonzero(labels[window][::4, ::4] == WATER))


def around_water(labels: np.ndarray, height: int, width: int, rng: Generator) -> Window:
    """As someone would crop a lake: with much water inside, and little on the edge."""

    def fit(window: Window) -> float:
        water = labels[window] == WATER
        edge = np.concatenate([water[0], water[-1], water[:, 0], water[:, -1]])
        return (np.count_nonzero(water) / water.size) - 0.9 * np.count_nonzero(edge) / edge.size

    return max((anywhere(labels, height, width, rng) for _ in range(20 + 4000 // height)), key=fit)


def on_a_label(labels: np.ndarray, height: int, width: int, rng: Generator) -> Window:
    """Where few pixels are labelled: a window around one of them, as often water as dry."""
    step = max(1, min(labels.shape) // 256)
    for classes in ([rng.choice([DRY, WATER])], [DRY, WATER]):
        found = np.argwhere(np.isin(labels[::step, ::step], classes)) * step
        if len(found):
            row, column = found[rng.integers(len(found))]
            top = np.clip(row - rng.integers(height), 0, labels.shape[0] - height)
            left = np.clip(column - rng.integers(width), 0, labels.shape[1] - width)
            return slice(top, top + height), slice(left, left + width)
    return anywhere(labels, height, width, rng)
