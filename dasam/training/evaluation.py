"""Scoring a model on labelled images, through the runtime's pipeline: `dasam evaluate`."""

import json
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dasam.training.data.examples import Example, marks_in
from dasam_rt.bundle import MANIFEST, Bundle
from dasam_rt.inference.blending import Patch
from dasam_rt.inference.pipeline import Finished
from dasam_rt.inference.segmenter import Segmenter
from dasam_rt.metrics import Confusion
from dasam_rt.outputs.preview import Thumbnail
from dasam_rt.outputs.styles import GREY
from dasam_rt.outputs.tables import write_csv
from dasam_rt.ownership import OwnFiles
from dasam_rt.pixels import UNOBSERVED

METRICS = ("iou", "f1", "recall", "precision", "false_water")
SCORES, IMAGES, WORST_PICTURE = "scores.json", "images.csv", "worst.png"
RESAMPLES = 1000
WORST = 8
PICTURE_SIDE = 256


@dataclass(frozen=True)
class Scored:
    image: str
    area: int
    counts: Confusion
    pictures: tuple[np.ndarray, ...]  # small copies of the image, the truth and the result
    ndwi: Confusion | None = None  # of NDWI > 0, where the image has infrared
    trained_on: bool = False

    @property
    def error_share(self) -> float:
        return (self.counts.false + self.counts.missed) / self.area


@dataclass(frozen=True)
class Candidate:
    """A model to score, and the marks of the images that it learnt from."""

    segmenter: Segmenter
    trained_on: set[str]

    @classmethod
    def open(
        cls, model: str | None, backend: str | None = None, fast: bool = False, coarse: bool = False
    ) -> "Candidate":
        """A bundle or a checkpoint. `coarse` scores a checkpoint's SegFormer alone."""
        if not coarse and (model in (None, "default") or Path(str(model), MANIFEST).exists()):
            bundle = Bundle.open(model)
            return cls(Segmenter(bundle, backend, fast=fast), marks_in(bundle.manifest.trained_on))
        from dasam.model.backend import TorchBackend, on_best_device
        from dasam.model.checkpoint import load_checkpoint

        network = on_best_device(load_checkpoint(model or "default"))
        marks = marks_in(network.trained_on) or marks_by_settings(Path(model or ""))
        return cls(Segmenter(backend=TorchBackend(network, coarse=coarse), fast=fast), marks)


def marks_by_settings(model: Path) -> set[str]:
    """A run of 0.3.0 names its data only in its settings."""
    from dasam.training.data.datasets import load_datasets
    from dasam.training.run import is_of_the_last_version, settings_in

    folder = model if model.is_dir() else model.parent
    settings = settings_in(folder) if is_of_the_last_version(folder) else None
    try:
        datasets = load_datasets(settings.data) if settings else []
    except (ValueError, OSError):  # the data has been moved
        return set()
    return {piece.example.mark for dataset in datasets for piece in dataset.train}


def ndwi_mask(example: Example, patch: Patch) -> np.ndarray | None:
    """The plain index, on the ground that the model saw."""
    infrared = example.scene.rendering.infrared
    if not infrared:
        return None
    _, green, _, near, *_ = infrared.in_units(example.scene.source.read(patch.window).bands)
    return (green > near) & patch.valid


def score(candidate: Candidate, examples: list[Example]) -> Iterator[Scored]:
    segmenter = candidate.segmenter
    with closing(segmenter.stream(segmenter.job(example.scene) for example in examples)) as events:
        for example in examples:
            whole = example.scene.place.whole
            thumbnails = [
                Thumbnail(whole, PICTURE_SIDE, fill) for fill in (GREY, UNOBSERVED, UNOBSERVED)
            ]
            scored = Scored(
                example.scene.label,
                whole.area,
                Confusion(),
                (),
                None,
                example.mark in candidate.trained_on,
            )
            labels = LabelRows(example)
            while isinstance(patch := next(events), Patch):
                mask, truth = patch.mask(segmenter.threshold), labels.read(patch)
                scored = replace(scored, counts=scored.counts + Confusion.of(mask, truth))
                if (baseline := ndwi_mask(example, patch)) is not None:
                    scored = replace(
                        scored, ndwi=(scored.ndwi or Confusion()) + Confusion.of(baseline, truth)
                    )
                for thumbnail, values in zip(thumbnails, (patch.picture, truth, mask), strict=True):
                    if values is not None:
                        thumbnail.add(patch.window, values)
            example.scene.close()
            if isinstance(patch, Finished) and patch.error:
                raise patch.error
            yield replace(scored, pictures=tuple(thumbnail.values for thumbnail in thumbnails))


class LabelRows:
    """Reads labels many whole rows at a time: a PNG is decoded from its top for every read."""

    def __init__(self, example: Example) -> None:
        self.example = example
        self.window = example.scene.place.whole._replace(bottom=0)
        self.values = np.zeros((0, 0), np.uint8)

    def read(self, patch: Patch) -> np.ndarray:
        if patch.window & self.window != patch.window:
            whole = self.example.scene.place.whole
            rows = max(patch.window.shape[0], (1 << 26) // whole.right)
            self.window = (
                whole._replace(top=patch.window.top, bottom=patch.window.top + rows) & whole
            )
            self.values = self.example.labels.read(self.window)
        return self.values[patch.window.within(self.window)]


def resampled(counts: np.ndarray) -> list[Confusion]:
    """`counts` (images, 4) pooled over images drawn with replacement.

    The draws depend only on their number.
    """
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    return [Confusion(*counts[draw].sum(axis=0).tolist()) for draw in draws]


def estimates(counts: np.ndarray) -> dict[str, dict[str, float | None]]:
    """Each metric of the pooled `counts` (images, 4), with its 95% interval over images."""
    pooled, samples, found = Confusion(*counts.sum(axis=0).tolist()), resampled(counts), {}
    for name in METRICS:
        values = [value for sample in samples if not math.isnan(value := getattr(sample, name))]
        numbers = (
            [getattr(pooled, name), *np.percentile(values, [2.5, 97.5]).tolist()]
            if values
            else [None] * 3
        )
        found[name] = dict(zip(("value", "low", "high"), numbers, strict=True))
    return found


class Evaluation:
    """Collects scored images. Only the worst keep their pictures."""

    def __init__(self) -> None:
        self.rows: list[Scored] = []
        self.worst: list[Scored] = []

    def add(self, scored: Scored) -> None:
        self.rows.append(replace(scored, pictures=()))
        self.worst = sorted([*self.worst, scored], key=lambda item: -item.error_share)[:WORST]

    def figures(self) -> dict[str, Any]:
        """Pooled over pixels, and with each image's counts divided by its area first."""
        counts = np.array([astuple(row.counts) for row in self.rows], float)
        areas = np.array([row.area for row in self.rows])
        seen = np.array([row.trained_on for row in self.rows])
        figures = {
            "images": len(areas),
            "trained_on": int(seen.sum()),
            "pooled": estimates(counts),
            "equal_weighted": estimates(counts / areas[:, None]),
        }
        if seen.any() and not seen.all():
            figures["unseen"] = estimates(counts[~seen])
        if baselines := [astuple(row.ndwi) for row in self.rows if row.ndwi]:
            figures["ndwi"] = estimates(np.array(baselines, float)) | {"images": len(baselines)}
        return figures

    def write(self, files: OwnFiles) -> None:
        from dasam.training.plots import Shown, plot_results

        def cells(row: Scored) -> list[Any]:
            metrics = (getattr(row.counts, name) for name in METRICS)
            rounded = (None if math.isnan(value) else round(value, 5) for value in metrics)
            return [row.image, row.area, *astuple(row.counts), *rounded, row.trained_on]

        files.write_text(SCORES, json.dumps(self.figures(), indent=1) + "\n")
        with files.writing(IMAGES) as partial:
            header = ["image", "pixels", "hit", "false", "missed", "dry", *METRICS, "trained_on"]
            write_csv(partial, header, map(cells, self.rows))
        titles = [
            f"{Path(item.image).name}\n{item.error_share:.1%} of pixels wrong"
            for item in self.worst
        ]
        with files.writing(WORST_PICTURE) as partial:
            plot_results([Shown(*item.pictures) for item in self.worst], partial, titles)


def is_an_earlier_score(path: Path) -> bool:
    """Version 0.3.0 left no markers: its three files are known by each other."""
    try:
        scores = json.loads((path.parent / SCORES).read_bytes())
        lines = (path.parent / IMAGES).read_text("utf-8-sig").splitlines()
    except (OSError, ValueError):
        return False
    whole = isinstance(scores, dict) and list(scores) == ["images", "pooled", "equal_weighted"]
    return whole and len(lines) == scores["images"] + 1 and lines[0].endswith(",".join(METRICS))
