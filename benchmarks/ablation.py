"""The paper's experiments on a short budget.

Each variant trains on one sensor, and is scored on it and on others.
After a stop, the same command carries on.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from baselines import BaselineTrainer, DeepLab, pvt_v2, segformer
from dasam.model.backend import TorchBackend
from dasam.model.config import ModelConfig
from dasam.training.data.datasets import evaluation_sets
from dasam.training.evaluation import Candidate, estimates, resampled, score
from dasam.training.loop import Trainer
from dasam.training.settings import DataSettings, resolve
from dasam_rt import Segmenter
from dasam_rt.files import write_text
from harness import save_json, show

MOST_CHIPS = 150
Scores = dict[str, list[list[float]]]  # for each set, each image's pixel counts


@dataclass(frozen=True)
class Variant:
    name: str
    paper: str  # its IoU there: on GID, then on the Kaggle set
    without: tuple[str, ...] = ()
    recipe: dict[str, Any] = field(default_factory=dict)
    baseline: Callable[[ModelConfig], nn.Module] | None = None


ALONE = {"coarse_share": 1}
FULL = Variant("DASAM", "0.832 / 0.537")
FOREIGN = Variant("DASAM, no Sentinel-2", "0.537")
GROUPS = {
    "parts": [
        Variant("DASAM, another seed", "", recipe={"seed": 1}),
        Variant("without points", "0.804", ("points",)),
        Variant("without box", "0.605", ("box",)),
        Variant("without mask", "0.822", ("mask",)),
        Variant("without fusion", "0.807", ("fusion",)),
        Variant("without adapters", "0.770", ("adapters",)),
        Variant("without contrastive", "0.761", ("contrastive",)),
    ],
    "baselines": [
        Variant("SegFormer", "0.823 / 0.503", recipe=ALONE, baseline=segformer),
        Variant(
            "SAM-Adapter",
            "0.806 / 0.487",
            ("points", "box", "mask", "fusion", "contrastive"),
            {"coarse_share": 0},
        ),
        Variant("UVSAM", "0.764 / 0.271", ("fusion", "adapters", "contrastive")),
        Variant("DeepLabv3+", "0.798 / 0.460", recipe=ALONE, baseline=DeepLab),
        Variant("PVTv2", "0.829 / 0.512", recipe=ALONE, baseline=pvt_v2),
    ],
    "temperatures": [
        Variant(f"temperature {temperature}", paper, recipe={"temperature": temperature})
        for temperature, paper in ((0.05, "0.834"), (0.15, "0.830"), (0.2, "0.823"))
    ],
}


def carry_out(
    variant: Variant, train: list[str], test: list[str], options: argparse.Namespace
) -> Scores:
    """Trains, and scores the last weights: none is chosen on the images that are scored."""
    budget = {"steps": options.steps, "crop": options.crop, "batch": options.batch}
    recipe = (
        budget
        | {"wide_share": 0, "small_share": 0, "contrastive_every": 4, "validations": 1}
        | variant.recipe
    )
    settings = resolve(
        model=dict.fromkeys(variant.without, False), train=recipe, data={"folders": train}
    )
    folder = options.out / variant.name.lower().replace(",", "").replace(" ", "-")
    kept = folder / "counts.json"
    trainer = (
        BaselineTrainer(settings, folder, variant.baseline)
        if variant.baseline
        else Trainer(settings, folder)
    )
    print(f"{variant.name}: {trainer.done} of {options.steps} steps are done.", flush=True)
    scores: Scores = (
        json.loads(kept.read_text()) if kept.exists() and trainer.done == options.steps else {}
    )
    for _ in trainer.train():
        pass
    segmenter = Segmenter(backend=TorchBackend(trainer.model.eval(), coarse=bool(variant.baseline)))
    for name in (name for name in test if name not in scores):
        (examples,) = evaluation_sets(DataSettings((name,))).values()
        examples = examples[:: -(-len(examples) // MOST_CHIPS)] if examples[0].is_chip else examples
        scores[name] = [
            [*astuple(image.counts), image.area]
            for image in score(Candidate(segmenter, set()), examples)
        ]
        write_text(kept, json.dumps(scores))
    return {name: scores[name] for name in test}


def cell(
    images: list[list[float]], full: list[list[float]] | None = None, equal: bool = False
) -> str:
    """IoU, or for dry chips the share called water.

    A star: it differs from `full` on 95% of resamples.
    """
    counts = np.array(images)[:, :4] / (np.array(images)[:, 4:] if equal else 1)
    metric = "iou" if counts[:, [0, 2]].any() else "false_water"
    value, low, high = estimates(counts)[metric].values()
    text = f"{value:.3f} ({low:.3f} to {high:.3f})"
    if full:
        mine, theirs = (
            [getattr(c, metric) for c in resampled(part)]
            for part in (counts, np.array(full)[:, :4])
        )
        least, most = np.nanpercentile(np.subtract(mine, theirs), [2.5, 97.5])
        text += " *" if least > 0 or most < 0 else ""
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--train", required=True, metavar="DIR", help="one sensor's labelled images"
    )
    parser.add_argument(
        "--score", action="append", default=[], metavar="DIR", help="another sensor's, or dry chips"
    )
    parser.add_argument(
        "--foreign-train", action="append", metavar="DIR", help="for Table 7: no Sentinel-2 imagery"
    )
    parser.add_argument(
        "--foreign-score", action="append", metavar="DIR", help="for Table 7: the Kaggle set"
    )
    parser.add_argument(
        "--group", action="append", choices=list(GROUPS), help="parts and baselines if left out"
    )
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--crop", type=int, default=192)
    parser.add_argument("--out", "-o", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if bool(options.foreign_train) != bool(options.foreign_score):
        parser.error("--foreign-train and --foreign-score go together")
    variants = [
        FULL,
        *(
            variant
            for group in options.group or ("parts", "baselines")
            for variant in GROUPS[group]
        ),
    ]
    sets = [options.train, *options.score]
    results = {
        variant.name: carry_out(variant, [options.train], sets, options) for variant in variants
    }
    rows = [
        [
            variant.name,
            *(cell(results[variant.name][name], results[FULL.name][name]) for name in sets),
            variant.paper,
        ]
        for variant in variants
    ]
    title = f"{options.steps} steps of {options.batch} crops of {options.crop}², with 95% intervals"
    header = ["", *(Path(name).name for name in sets), "the paper, on its own data"]
    show(
        f"{title}: pooled IoU, or the share of dry chips called water. *: differs from DASAM.",
        header,
        rows,
    )
    if options.foreign_train:
        results[FOREIGN.name] = scores = carry_out(
            FOREIGN, options.foreign_train, options.foreign_score, options
        )
        rows = [
            [name, cell(images, equal=True), cell(images), FOREIGN.paper]
            for name, images in scores.items()
        ]
        show(
            f"{FOREIGN.name}: IoU after {title}",
            ["", "equal-weighted", "pooled", "the paper"],
            rows,
        )
    save_json(options.json, results)


if __name__ == "__main__":
    main()
