"""How a model's masks hold when the same ground is shown another way, on a labelled folder.

Each change is scored against the labels, and against the mask of the unchanged image.
"""

import argparse
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from dasam.training.data.datasets import evaluation_sets, pieces_of, spread
from dasam.training.data.sampling import resized
from dasam.training.evaluation import segmenter_for
from dasam.training.settings import DataSettings
from dasam_rt.metrics import Confusion
from dasam_rt.pixels import UNOBSERVED, WATER
from harness import save_json, show

Change = Callable[[np.ndarray], np.ndarray]
Trial = tuple[
    str, np.ndarray, np.ndarray, np.ndarray
]  # a name, an image, its labels and its first mask
LAKES = 8  # from each image


def scaled(factor: float) -> Change:
    def change(values: np.ndarray) -> np.ndarray:
        shape = (max(1, round(side * factor)) for side in values.shape[:2])
        return resized((values, values if values.ndim == 2 else values[..., 0]), *shape)[
            values.ndim == 2
        ]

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


def trials(rgb: np.ndarray, labels: np.ndarray, mask: np.ndarray) -> Iterator[Trial]:
    yield from ((name, move(rgb), move(labels), move(mask)) for name, move in MOVES.items())
    yield from ((name, tone(rgb), labels, mask) for name, tone in TONES.items())
    for box in lakes(labels):
        yield "close crops of lakes", rgb[box], labels[box], mask[box]
        yield "close crops, haze and JPEG", hazy(rgb[box]), labels[box], mask[box]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", help="a checkpoint or a bundle; the default model if left out"
    )
    parser.add_argument(
        "--data", required=True, help="images/ and masks/, or a val/ that holds them"
    )
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    segmenter, (examples,) = (
        segmenter_for(options.model),
        evaluation_sets(DataSettings((options.data,))).values(),
    )
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, 4)))
    for pixels, labels in (piece.read() for piece in pieces_of(examples)):
        first = np.where(labels == UNOBSERVED, labels, segmenter.segment(pixels.filled()))
        for name, rgb, *expected in trials(pixels.filled(), labels, first):
            mask = first if name == "unchanged" else segmenter.segment(np.ascontiguousarray(rgb))
            weight = 1 / mask.size if name.startswith("close") else 1
            counts[name] += weight * np.array(
                [astuple(Confusion.of(mask, other)) for other in expected]
            )
    results = {name: [Confusion(*row).iou for row in both] for name, both in counts.items()}
    rows = [[name, *(f"{iou:.3f}" for iou in both)] for name, both in results.items()]
    show(
        "Pooled IoU; the close crops are equal-weighted",
        ["", "with the labels", "with the first mask"],
        rows,
    )
    save_json(options.json, results)


if __name__ == "__main__":
    main()
