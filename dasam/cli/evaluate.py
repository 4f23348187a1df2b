"""`dasam evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dasam.cli.data_options import Data, Images, Masks, Water, data_flags
from dasam_rt.cli.common import BackendName, Bands, Fast, Stretch, progress_bar, say


def line(estimate: dict[str, Any]) -> str:
    return "-" if estimate["value"] is None else "{value:.4f} ({low:.4f} to {high:.4f})".format(**estimate)


def evaluate(
    model: Annotated[
        str | None, typer.Argument(help="A checkpoint, a run or a bundle.", show_default="the default model")
    ] = None,
    data: Data = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Write scores.json, images.csv and worst.png.")
    ] = None,
    backend: BackendName = None,
    fast: Fast = False,
    coarse: Annotated[bool, typer.Option("--coarse", help="Score a checkpoint's SegFormer alone.")] = False,
    images: Images = None,
    masks: Masks = None,
    water: Water = None,
    bands: Bands = None,
    stretch: Stretch = None,
) -> None:
    """Score a model on labelled images: a folder's test/, or else its val/, or else all of it."""
    from dasam.training.data.datasets import evaluation_sets
    from dasam.training.evaluation import METRICS, Evaluation, score, segmenter_for
    from dasam.training.settings import data_settings

    sets = evaluation_sets(data_settings(data_flags(data, images, masks, water, bands, stretch)))
    segmenter = segmenter_for(model, backend, fast, coarse)
    for number, (name, examples) in enumerate(sets.items(), 1):
        evaluation = Evaluation()
        with progress_bar("images") as bar:
            for scored in bar.track(score(segmenter, examples), len(examples), description=name):
                evaluation.add(scored)
        figures = evaluation.figures()
        say(f"{name}: {len(examples)} images on {segmenter.backend.name}; {examples[0].convention or 'chips'}")
        say(f"  {'':<13}{'pooled (95% interval)':<29}equal-weighted")
        for metric in METRICS:
            say(f"  {metric:<13}{line(figures['pooled'][metric]):<29}{line(figures['equal_weighted'][metric])}")
        if out:
            evaluation.write(folder := out / str(number) if len(sets) > 1 else out)
            say(f"  Scores, a row an image and the worst cases are in {folder}")
