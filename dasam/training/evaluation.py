"""Scoring a model on labelled images, through the runtime's own pipeline: what `dasam evaluate` does."""

import json
import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dasam.training.data.datasets import Example
from dasam_rt.blending import Mosaic
from dasam_rt.bundle import MANIFEST
from dasam_rt.errors import InputError
from dasam_rt.files import write_text
from dasam_rt.metrics import Confusion
from dasam_rt.outputs.preview import Previewed, Thumbnail
from dasam_rt.outputs.summary import write_csv
from dasam_rt.inference.segmenter import Segmenter

METRICS = ("iou", "f1", "recall", "precision", "false_water")
RESAMPLES = 1000
WORST = 8


@dataclass(frozen=True)
class Scored:
    image: str
    area: int
    counts: Confusion
    pictures: tuple[np.ndarray, ...]  # small copies of the image, the truth and the result

    @property
    def error_share(self) -> float:
        return (self.counts.false + self.counts.missed) / self.area


def segmenter_for(model: str | None, backend: str | None = None, fast: bool = False, coarse: bool = False) -> Segmenter:
    """For a bundle or a checkpoint. `coarse` scores a checkpoint's SegFormer alone."""
    if not coarse and backend != "torch" and (model in (None, "default") or Path(str(model), MANIFEST).exists()):
        return Segmenter(model, backend, fast=fast)
    from dasam.model.backend import TorchBackend
    from dasam.model.checkpoint import load_checkpoint

    network = load_checkpoint(model or "default")
    return Segmenter(backend=TorchBackend(network, coarse=True) if coarse else TorchBackend.fastest(network), fast=fast)


def score(segmenter: Segmenter, examples: list[Example]) -> Iterator[Scored]:
    active: dict[Mosaic, tuple[Example, Thumbnail, Thumbnail, Thumbnail]] = {}

    def mosaics() -> Iterator[Mosaic]:
        for example in examples:
            source = Previewed(example.scene, 256)
            mosaic = Mosaic(source, segmenter.grid(source))
            active[mosaic] = example, source.thumbnail, Thumbnail(source.shape, 256), Thumbnail(source.shape, 256)
            yield mosaic

    counts = Confusion()
    for mosaic, strip in segmenter.stream(mosaics()):
        if isinstance(strip, InputError):
            raise strip
        example, (height, width) = active[mosaic][0], mosaic.source.shape
        if strip is None:
            yield Scored(
                str(example.scene.path), height * width, counts, tuple(small.values for small in active.pop(mosaic)[1:])
            )
            counts = Confusion()
            continue
        mask = strip.mask(segmenter.threshold)
        truth = example.read_labels(slice(strip.top, strip.top + len(mask)), slice(0, width))
        counts += Confusion.of(mask, truth)
        for thumbnail, rows in zip(active[mosaic][2:], (truth, mask), strict=True):
            thumbnail.add(strip.top, rows)


def resampled(counts: np.ndarray) -> list[Confusion]:
    """`counts` (images, 4) pooled over images drawn with replacement. The draws depend only on their number."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    return [Confusion(*counts[draw].sum(axis=0).tolist()) for draw in draws]


def estimates(counts: np.ndarray) -> dict[str, dict[str, float | None]]:
    """Each metric of the pooled `counts` (images, 4), with its 95% interval over resampled images."""
    pooled, samples, found = Confusion(*counts.sum(axis=0).tolist()), resampled(counts), {}
    for name in METRICS:
        values = [value for sample in samples if not math.isnan(value := getattr(sample, name))]
        numbers = [getattr(pooled, name), *np.percentile(values, [2.5, 97.5]).tolist()] if values else [None] * 3
        found[name] = dict(zip(("value", "low", "high"), numbers, strict=True))
    return found


class Evaluation:
    """Collects scored images. Only the worst keep their pictures."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, int, Confusion]] = []
        self.worst: list[Scored] = []

    def add(self, scored: Scored) -> None:
        self.rows.append((scored.image, scored.area, scored.counts))
        self.worst = sorted([*self.worst, scored], key=lambda item: -item.error_share)[:WORST]

    def figures(self) -> dict[str, Any]:
        """Pooled over pixels, and with each image's counts divided by its area, as resizing all to one size would."""
        counts = np.array([astuple(counts) for _, _, counts in self.rows], float)
        areas = np.array([area for _, area, _ in self.rows])
        return {"images": len(areas), "pooled": estimates(counts), "equal_weighted": estimates(counts / areas[:, None])}

    def write(self, folder: Path) -> None:
        from dasam.training.plots import Shown, plot_results

        write_text(folder / "scores.json", json.dumps(self.figures(), indent=1) + "\n")
        rows = (
            [
                image,
                area,
                *astuple(counts),
                *(None if math.isnan(v := getattr(counts, name)) else round(v, 5) for name in METRICS),
            ]
            for image, area, counts in self.rows
        )
        write_csv(folder / "images.csv", ["image", "pixels", "hit", "false", "missed", "dry", *METRICS], rows)
        titles = [f"{Path(item.image).name}\n{item.error_share:.1%} of pixels wrong" for item in self.worst]
        plot_results([Shown(*item.pictures) for item in self.worst], folder / "worst.png", titles)
