"""The options that name labelled data."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dasam_rt.cli.options import numbers

Data = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="DIR", help="images/ and masks/, or train/ and val/ with those. Repeatable."
    ),
]
Images = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="A scene, or a folder of them, with --labels or --masks."),
]
Masks = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Their masks, matched by name; or one raster.")
]
Labels = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Polygons of water and dry land over --images.")
]
LabelField = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The field that says water or dry.", show_default="class"),
]
LabelledArea = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="All --labels are water, and the rest of this area is dry."),
]
Water = Annotated[
    list[str] | None,
    typer.Option(metavar="COLOUR_OR_CLASS", help="Water in the masks: 5, or 0,0,255. Repeatable."),
]


def data_flags(
    data: list[Path] | None = None,
    water: list[str] | None = None,
    bands: str | None = None,
    stretch: str | None = None,
    **named: str | Path | None,
) -> dict[str, Any]:
    """As `DataSettings` takes them. `named` is those of its fields that hold a path or a name."""
    flags = {
        "folders": tuple(map(str, data or ())),
        "water": tuple(water or ()),
        "bands": numbers(bands, int, "--bands"),
        "stretch": numbers(stretch, float, "--stretch"),
    }
    return {name: value for name, value in flags.items() if value} | {
        name: str(value) for name, value in named.items() if value
    }
