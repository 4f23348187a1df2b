"""The options that several commands take, each declared once."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dasam_rt.errors import UsageError

if TYPE_CHECKING:
    from dasam_rt.scene.options import ReadOptions


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


Out = Annotated[
    Path, typer.Option("--out", "-o", metavar="OUT", help="The folder for the results.")
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="BUNDLE", help="A bundle from `dasam export`.", show_default="the default model"
    ),
]
BackendName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="tensorrt, cuda, torch, openvino or onnxruntime.",
        show_default="the fastest here",
    ),
]
Bands = Annotated[
    str | None,
    typer.Option(
        metavar="R,G,B[,NIR[,SWIR]]", help="Band numbers of red, green, blue and infrared, from 1."
    ),
]
Stretch = Annotated[
    str | None, typer.Option(metavar="LOW,HIGH", help="The values that become black and white.")
]
NoInfrared = Annotated[bool, flag("--no-infrared", "Use only red, green and blue.")]
NoCloudMask = Annotated[
    bool, flag("--no-cloud-mask", "Map the ground under cloud too, as best it can.")
]
Fast = Annotated[
    bool, flag("--fast", "Work at half the resolution: quicker, but misses small water.")
]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="P", help="Water is above this probability.", show_default="0.5"),
]
Overwrite = Annotated[
    bool, flag("--overwrite", "Replace results that were made from anything else, or edited.")
]
Aoi = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Map only the ground in these polygons.")
]
Zones = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write zones.csv, with the areas in each of these polygons."),
]
ZoneField = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The field that names a zone.", show_default="the first of text"
    ),
]
Smooth = Annotated[bool, flag("--smooth", "Write polygons without the pixels' steps.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


def numbers(text: str | None, kind: Callable[[str], Any], option: str) -> Any:
    try:
        return None if text is None else tuple(map(kind, text.split(",")))
    except ValueError as error:
        raise UsageError(
            f"{option} takes numbers with commas between them, not '{text}'."
        ) from error


def read_options(
    bands: str | None, stretch: str | None, no_infrared: bool, no_cloud_mask: bool
) -> "ReadOptions":
    from dasam_rt.scene.options import ReadOptions

    return ReadOptions(
        numbers(bands, int, "--bands"),
        numbers(stretch, float, "--stretch"),
        infrared=not no_infrared,
        cloud_mask=not no_cloud_mask,
    )
