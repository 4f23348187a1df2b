"""How a model's masks hold when the same ground is shown another way, on a labelled folder.

Each change is scored against the labels, and against the mask of the unchanged image.
"""

import argparse
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from dasam.training.data.datasets import evaluation_sets
from dasam.training.data.examples import pieces_of, spread
from dasam.training.data.sampling import Crop, resized
from dasam.training.evaluation import Candidate
from dasam.training.settings import DataSettings
from dasam_rt import Segmenter
from dasam_rt.metrics import Confusion
from dasam_rt.pixels import UNOBSERVED, WATER, filled
from dasam_rt.scene.options import ReadOptions
from harness import save_json, show

Change = Callable[[np.ndarray], np.ndarray]
# A name, an image, its labels and its first mask.
Trial = tuple[str, np.ndarray, np.ndarray, np.ndarray]
LAKES = 8  # from each image
PIECE = 271, 342
COLOUR_ONLY = ReadOptions(infrared=False, cloud_mask=False)


def scaled(factor: float) -> Change:
    def change(values: np.ndarray) -> np.ndarray:
        shape = (max(1, round(side * factor)) for side in values.shape[:2])
        if values.ndim == 2:
            return resized(Crop(values, values), *shape).labels
        return resized(Crop(values, values[..., 0]), *shape).rgb

    return change


def toned(gain: float = 1, gamma: float = 1) -> Change:
    return lambda rgb: np.clip((rgb / 255) ** gamma * gain * 255 + 0.5, 0, 255).astype(np.uint8)


def hazy(rgb: np.ndarray) -> np.ndarray:
    """Like a picture made at the top of the atmosphere, and saved as JPEG."""
    Image.fromarray((rgb * (0.42, 0.36, 0.3) + (30, 45, 62)).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG"
    )
    return np.asarray(Image.open(file))


MOVES: dict[str, Change] = {  # of the image, its labels and its mask alike
    "unchanged": lambda values: values,
    "flipped": lambda values: values[::-1],
    "turned": np.rot90,
    "another tile grid": lambda values: values[len(values) // 7 :, values.shape[1] // 7 :],
    "pixels 4× as large": scaled(0.25),
    "pixels half as large": scaled(2),
}
TONES: dict[str, Change] = {
    "brightness × 0.6": toned(gain=0.6),
    "brightness × 1.3": toned(gain=1.3),
    "gamma 0.7": toned(gamma=0.7),
    "gamma 1.4": toned(gamma=1.4),
    "haze and JPEG": hazy,
}


def lakes(labels: np.ndarray) -> Iterator[tuple[slice, ...]]:
    """Close crops of water bodies, from 12 to 500 pixels a side."""
    boxes = [
        box
        for box in ndimage.find_objects(ndimage.label(labels == WATER)[0])
        if min(labels[box].shape) >= 12
    ]
    boxes = [
        box
        for box in boxes
        if max(labels[box].shape) <= 500 and np.mean(labels[box] == WATER) > 0.25
    ]
    for box in spread(sorted(boxes, key=lambda box: labels[box].size), LAKES):
        yield tuple(slice(max(0, side.start - 3), side.stop + 3) for side in box)


def offshore(labels: np.ndarray) -> np.ndarray:
    """From 0 on the shore to 1 well inside the water, (H, W, 1)."""
    return np.clip(ndimage.distance_transform_edt(labels == WATER) / 6, 0, 1)[..., None]


def with_waves(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Crossing swells with white crests on the real water. Training draws its waves another way."""
    rows, columns = np.indices(labels.shape)
    wander = 60 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=labels.shape), 9)
    height = np.sin((rows + columns / 3) / 2.3 + wander) + 0.6 * np.sin((columns - rows / 4) / 1.4)
    light = 10 * height + 70 * np.maximum(height - 1.2, 0)
    return np.clip(rgb + light[..., None] * offshore(labels), 0, 255).astype(np.uint8)


def with_shallows(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mottled sandy bed shows through the real water."""
    bed = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=labels.shape), 4)
    sand = (1 + 0.12 * bed / bed.std())[..., None] * (115, 112, 80)
    return (rgb + (sand - rgb) * 0.5 * (labels == WATER)[..., None]).astype(np.uint8)


def trials(rgb: np.ndarray, labels: np.ndarray, mask: np.ndarray) -> Iterator[Trial]:
    yield from ((name, move(rgb), move(labels), move(mask)) for name, move in MOVES.items())
    yield from ((name, tone(rgb), labels, mask) for name, tone in TONES.items())
    yield "made-up waves", with_waves(rgb, labels), labels, mask
    yield "made-up shallows", with_shallows(rgb, labels), labels, mask
    for box in lakes(labels):
        yield "close crops of lakes", rgb[box], labels[box], mask[box]
        yield "close crops, haze and JPEG", hazy(rgb[box]), labels[box], mask[box]


def piece_agreements(segmenter: Segmenter, rgb: np.ndarray, whole: np.ndarray) -> Iterator[float]:
    """The IoU of pieces, mapped alone, with the same ground in the `whole`."""
    tops, lefts = (
        np.unique(np.linspace(0, max(0, side - length), 3).astype(int))
        for side, length in zip(whole.shape, PIECE, strict=True)
    )
    for top, left in product(tops, lefts):
        part = np.s_[top : top + PIECE[0], left : left + PIECE[1]]
        if np.mean(whole[part] == WATER) > 0.02:
            yield Confusion.of(segmenter.segment(rgb[part], options=COLOUR_ONLY), whole[part]).iou


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a checkpoint or a bundle, if not the default")
    parser.add_argument("--data", required=True, help="images/ and masks/, or a val/ with them")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    segmenter = Candidate.open(options.model).segmenter
    (examples,) = evaluation_sets(DataSettings((options.data,)), COLOUR_ONLY).values()
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, 4)))
    agreements: list[float] = []
    for pixels, labels in (piece.read() for piece in pieces_of(examples)):
        rgb = filled(pixels.rgb, pixels.valid)
        whole = segmenter.segment(rgb, options=COLOUR_ONLY)
        agreements += piece_agreements(segmenter, rgb, whole)
        first = np.where(labels == UNOBSERVED, labels, whole)
        for name, changed, *expected in trials(rgb, labels, first):
            mask = segmenter.segment(changed, options=COLOUR_ONLY)
            weight = 1 / mask.size if name.startswith("close") else 1
            counts[name] += weight * np.array(
                [astuple(Confusion.of(mask, each)) for each in expected]
            )
    results = {name: [Confusion(*row).iou for row in both] for name, both in counts.items()}
    rows = [[name, *(f"{iou:.3f}" for iou in both)] for name, both in results.items()]
    for name, summary in (("mean", np.mean), ("worst", np.min)) if agreements else ():
        rows.append(
            [f"pieces of {PIECE[1]} × {PIECE[0]}, {name}", "", f"{summary(agreements):.3f}"]
        )
    header = ["", "with the labels", "with the first mask"]
    show("Pooled IoU; the close crops are equal-weighted", header, rows)
    save_json(options.json, results | {"pieces": agreements})


if __name__ == "__main__":
    main()
