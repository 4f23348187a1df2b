"""Point and box prompts from SegFormer's coarse mask."""

from functools import cache

import numpy as np

DRY, WATER, TOP_LEFT, BOTTOM_RIGHT, ABSENT = range(5)  # SAM's labels; ABSENT is its "not a point"
POINTS = 4  # three on water and one on land, followed by the box's two corners
# The share of the water left outside each side, so that stray cells cannot move the box.
BOX_TRIM = 0.01


@cache
def fixed_race(cells: int) -> np.ndarray:
    # RandomState's stream is frozen, so a tile gets the same prompts under every numpy.
    return np.random.RandomState(0).standard_exponential((POINTS, cells)).astype(np.float32)


def extent(weights: np.ndarray) -> np.ndarray:
    """Where the middle 98% of the weight begins and ends, from 0 to 1."""
    total = np.concatenate([[0], np.cumsum(weights, dtype=np.float64)])
    return np.interp([BOX_TRIM, 1 - BOX_TRIM], total / total[-1], np.linspace(0, 1, len(total)))


def sample_prompts(coarse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logits (B, 1, h, w) to points (B, 6, 2), as x and y from 0 to 1, and their labels (B, 6).

    A point is the cell whose confidence, over an exponential draw, is largest: a sample in
    proportion to confidence. The draws are fixed, so a point moves only if another cell wins.
    """
    batch, _, height, width = coarse.shape
    points = np.zeros((batch, POINTS + 2, 2), np.float32)
    labels = np.full((batch, POINTS + 2), ABSENT, np.int32)
    race = fixed_race(height * width) + 1e-12
    for index, logits in enumerate(coarse[:, 0]):
        confidence = np.tanh(logits.astype(np.float32) / 2)  # 2p - 1
        water, dry = np.maximum(confidence, 0), np.maximum(-confidence, 0)
        for slots, weights, label in ((slice(0, 3), water, WATER), (slice(3, 4), dry, DRY)):
            if weights.sum() >= 1:
                rows, columns = np.divmod((weights.ravel() / race[slots]).argmax(axis=1), width)
                points[index, slots, 0] = (columns + 0.5) / width
                points[index, slots, 1] = (rows + 0.5) / height
                labels[index, slots] = label
        if labels[index, 0] == WATER:
            points[index, POINTS:, 0] = extent(water.sum(axis=0))
            points[index, POINTS:, 1] = extent(water.sum(axis=1))
            labels[index, POINTS:] = TOP_LEFT, BOTTOM_RIGHT
    return points, labels
