"""`dasam-rt change`."""

from pathlib import Path
from typing import Annotated

import typer

from dasam_rt.cli import options as given
from dasam_rt.cli.common import say


def change(
    before: Annotated[
        str, typer.Argument(help="An image, a product, a URL, a STAC item or a water mask.")
    ],
    after: Annotated[str, typer.Argument(help="The same place, later.")],
    out: given.Out = Path("change"),
    polygons: Annotated[bool, given.flag("--polygons", "Also write change.gpkg.")] = False,
    smooth: given.Smooth = False,
    aoi: given.Aoi = None,
    zones: given.Zones = None,
    zone_field: given.ZoneField = None,
    min_area: Annotated[
        float, typer.Option(metavar="M2", help="Smaller patches of change are undone.")
    ] = 0,
    threshold: given.Threshold = None,
    bands: given.Bands = None,
    stretch: given.Stretch = None,
    no_infrared: given.NoInfrared = False,
    no_cloud_mask: given.NoCloudMask = False,
    fast: given.Fast = False,
    model: given.Model = None,
    backend: given.BackendName = None,
    overwrite: given.Overwrite = False,
) -> None:
    """Map the water gained, lost and kept between two dates, where both were observed."""
    from dasam_rt import MapOptions, compare
    from dasam_rt.jobs.change import TABLE

    options = MapOptions(
        given.read_options(bands, stretch, no_infrared, no_cloud_mask),
        threshold=threshold,
        min_area=min_area,
        fast=fast,
        polygons=polygons,
        overwrite=overwrite,
        aoi=aoi,
        zones=zones,
        zone_field=zone_field,
        smooth=smooth,
    )
    found = compare(before, after, out, options, model, backend)
    amounts = ", ".join(f"{name} {found.amount(name)}" for name in ("gained", "lost", "kept"))
    unseen = f" Not observed on both dates: {found.amount('not observed')}." * bool(
        found.pixels["not observed"]
    )
    say(f"Water {amounts}.{unseen} The map is {found.map}, and the areas are in {out / TABLE}")
