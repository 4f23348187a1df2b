"""`dasam evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dasam.cli.data_options import (
    Data,
    Images,
    LabelField,
    LabelledArea,
    Labels,
    Masks,
    Water,
    data_flags,
)
from dasam_rt.cli.common import progress_bar, say
from dasam_rt.cli.options import (
    BackendName,
    Bands,
    Fast,
    NoCloudMask,
    NoInfrared,
    Overwrite,
    Stretch,
    read_options,
)


def line(estimate: dict[str, Any]) -> str:
    return (
        "-"
        if estimate["value"] is None
        else "{value:.4f} ({low:.4f} to {high:.4f})".format(**estimate)
    )


def evaluate(
    model: Annotated[
        str | None,
        typer.Argument(help="A checkpoint, a run or a bundle.", show_default="the default model"),
    ] = None,
    data: Data = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="Write scores.json, images.csv and worst.png."
        ),
    ] = None,
    backend: BackendName = None,
    fast: Fast = False,
    coarse: Annotated[
        bool, typer.Option("--coarse", help="Score a checkpoint's SegFormer alone.")
    ] = False,
    images: Images = None,
    masks: Masks = None,
    labels: Labels = None,
    label_field: LabelField = None,
    labelled_area: LabelledArea = None,
    water: Water = None,
    bands: Bands = None,
    stretch: Stretch = None,
    no_infrared: NoInfrared = False,
    no_cloud_mask: NoCloudMask = False,
    overwrite: Overwrite = False,
) -> None:
    """Score a model on labelled images: a folder's test/, or else its val/, or else all of it."""
    from dasam.training import evaluation as scoring
    from dasam.training.data.datasets import evaluation_sets
    from dasam.training.settings import data_settings
    from dasam_rt.ownership import OwnFiles

    sources = {"images": images, "masks": masks, "labels": labels, "labelled_area": labelled_area}
    settings = data_settings(
        data_flags(data, water, bands, stretch, label_field=label_field, **sources)
    )
    sets = evaluation_sets(settings, read_options(None, None, no_infrared, no_cloud_mask))
    folders = {}
    for number, name in enumerate(sets if out else (), 1):
        folder = Path(str(out), str(number) if len(sets) > 1 else "")
        folders[name] = OwnFiles(folder, scoring.is_an_earlier_score)
        folders[name].claim([scoring.SCORES, scoring.IMAGES, scoring.WORST_PICTURE], overwrite)
    candidate = scoring.Candidate.open(model, backend, fast, coarse)
    for name, examples in sets.items():
        evaluation = scoring.Evaluation()
        with progress_bar("images") as bar:
            for scored in bar.track(
                scoring.score(candidate, examples), len(examples), description=name
            ):
                evaluation.add(scored)
        say(
            f"{name}: {len(examples)} images on {candidate.segmenter.backend.name}; "
            f"{examples[0].labels}"
        )
        show(evaluation.figures(), scoring.METRICS)
        if out:
            evaluation.write(folders[name])
            say(f"  Scores, a row an image and the worst cases are in {folders[name].folder}")


def show(figures: dict[str, Any], metrics: tuple[str, ...]) -> None:
    if seen := figures["trained_on"]:
        say(
            f"  The model was trained on {seen} of these {figures['images']} images, "
            "which flatters it."
        )
    columns = {
        "pooled": "pooled (95% interval)",
        "equal_weighted": "equal-weighted",
        "unseen": "pooled, of the others",
        "ndwi": f"NDWI > 0 ({figures.get('ndwi', {}).get('images')} images)",
    }
    columns = {key: title for key, title in columns.items() if key in figures}
    say(f"  {'':<13}{''.join(f'{title:<29}' for title in columns.values())}".rstrip())
    for metric in metrics:
        cells = "".join(f"{line(figures[key][metric]):<29}" for key in columns)
        say(f"  {metric:<13}{cells}".rstrip())
