"""`dasam train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
from dasam_rt.cli.options import Bands, Overwrite, Stretch
from dasam_rt.errors import UsageError

if TYPE_CHECKING:
    from dasam.training.loop import Trainer

LEAST_GAIN = 0.005
PARTS = ("points", "box", "mask", "fusion", "adapters", "contrastive")


def train(
    data: Data = None,
    preset: Annotated[
        str | None, typer.Option(help="compact or paper.", show_default="compact")
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Fine-tune a checkpoint, a run or 'default'."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Steps in all.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="RUN", help="The run's folder.", show_default="in runs/"
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="TOML", help="Settings; flags override them.")
    ] = None,
    batch: Annotated[int | None, typer.Option(help="Crops a step.")] = None,
    rate: Annotated[float | None, typer.Option(help="Peak learning rate.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the weights and the crops.")] = None,
    sam: Annotated[
        str | None, typer.Option(help="SAM's weights: a Hugging Face name, a folder or a .pth.")
    ] = None,
    segformer: Annotated[
        str | None, typer.Option(help="SegFormer-B0's: a name, a folder or 'scratch'.")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="PART", help=f"Leave out: {', '.join(PARTS)}.")
    ] = None,
    images: Images = None,
    masks: Masks = None,
    labels: Labels = None,
    label_field: LabelField = None,
    labelled_area: LabelledArea = None,
    water: Water = None,
    bands: Bands = None,
    stretch: Stretch = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model on labelled images. After a stop, the same command carries on."""
    if unknown := set(without or ()) - set(PARTS):
        raise UsageError(f"--without takes one of {', '.join(PARTS)}, not '{min(unknown)}'.")

    import torch

    from dasam.training.settings import resolve

    sources = {"images": images, "masks": masks, "labels": labels, "labelled_area": labelled_area}
    settings = resolve(
        config,
        torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0,
        init=init,
        model={"preset": preset, "sam": sam, "segformer": segformer}
        | dict.fromkeys(without or (), False),
        train={"steps": steps, "batch": batch, "rate": rate, "seed": seed},
        data=data_flags(data, water, bands, stretch, label_field=label_field, **sources),
    )

    from dasam.training.loop import Trainer

    carry_out(Trainer(settings, out, overwrite))


def figures_text(row: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in row["validation"].items())


def carry_out(trainer: "Trainer") -> None:
    main = trainer.accelerator.is_main_process
    steps = trainer.recipe.steps
    if main:
        preset = trainer.settings.model.preset
        say(
            f"Training the {preset} preset on {trainer.accelerator.device}, "
            f"into {trainer.run.folder}"
        )
        say(
            "\n".join(
                [*(f"  {dataset}" for dataset in trainer.datasets), *trainer.model.config.notices]
            )
        )
        if trainer.done:
            say(f"Carrying on from step {trainer.done} of {steps}.")
    with progress_bar("steps", hidden=not main) as bar:
        task = bar.add_task("Training", total=steps, completed=trainer.done)
        for row in trainer.train():
            loss = f"loss {row['loss']['total']:.3f}" if "loss" in row else None
            bar.update(task, completed=row["step"], description=loss)
            if main and "validation" in row:
                say(
                    f"Step {row['step']}{'' if 'score' in row else ' (SegFormer alone)'}: "
                    f"{figures_text(row)}"
                )
    if main:
        say(conclusion(trainer))


def conclusion(trainer: "Trainer") -> str:
    run = trainer.run
    best = run.best_row
    closing = f"Best validation score {best['score']:.3f}, in {run.best}."
    first = next((row for row in run.history if row["step"] == 0), None)
    following = f"Next: dasam export {run.folder} --fp16"
    if not first:
        return f"{closing} {following}"
    scores = f"On the held-out ground: {first['score']:.3f} before, {best['score']:.3f} after."
    picture = f"See {run.folder / 'predictions.png'}"
    if best["score"] < first["score"] + LEAST_GAIN:
        advice = "Label more of the places where the map is wrong, or add --steps."
        return f"{scores} Nothing was gained. {advice} {picture}\n{closing}"
    return f"{scores} {picture}\n{closing} {following}"
