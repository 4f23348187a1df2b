"""`dasam-rt series`."""

from pathlib import Path
from typing import Annotated

import typer

from dasam_rt.cli import options as given
from dasam_rt.cli.common import say, showing_progress
from dasam_rt.errors import UsageError


def series(
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Images, products, masks, folders, URLs or STAC items."),
    ] = None,
    out: given.Out = Path("series"),
    stac: Annotated[
        str | None, typer.Option(metavar="URL", help="Search this STAC API over --aoi.")
    ] = None,
    collection: Annotated[
        str | None, typer.Option(metavar="NAME", help="The collection to search.")
    ] = None,
    dates: Annotated[
        str | None, typer.Option(metavar="FROM/TO", help="The dates to search.")
    ] = None,
    aoi: given.Aoi = None,
    zones: given.Zones = None,
    zone_field: given.ZoneField = None,
    min_area: Annotated[
        float, typer.Option(metavar="M2", help="Smaller water bodies are not listed.")
    ] = 0,
    smooth: given.Smooth = False,
    threshold: given.Threshold = None,
    bands: given.Bands = None,
    stretch: given.Stretch = None,
    no_infrared: given.NoInfrared = False,
    no_cloud_mask: given.NoCloudMask = False,
    fast: given.Fast = False,
    model: given.Model = None,
    backend: given.BackendName = None,
    scheduler: given.Scheduler = None,
    overwrite: given.Overwrite = False,
) -> None:
    """Follow one place through any number of dates: its water by date, by pixel and by body."""
    from dasam_rt import Catalogue, MapOptions, Series
    from dasam_rt.jobs.series import headline

    if bool(paths) == bool(stac):
        raise UsageError("Give the dates' images, or else --stac with --collection and --aoi.")
    if bool(stac) != bool(collection) or (dates and not stac):
        raise UsageError("--stac and --collection go together, and --dates with them.")
    options = MapOptions(
        given.read_options(bands, stretch, no_infrared, no_cloud_mask),
        threshold=threshold,
        min_area=min_area,
        fast=fast,
        overwrite=overwrite,
        aoi=aoi,
        zones=zones,
        zone_field=zone_field,
        smooth=smooth,
    )
    job = Series(paths or Catalogue(str(stac), str(collection), dates), out, options, model)
    if scheduler:
        from dasam_rt.cluster import Cluster
    with showing_progress("Mapping", len(job.tasks), "dates") as progress:
        history = job.execute(
            Cluster(scheduler, job.bundle, backend) if scheduler else backend, progress
        )
    statuses = [result.status for result in history.results]
    figures = "; ".join(f"{name}: {value}" for name, value in headline(history.dates).items())
    say(
        f"{figures}. Mapped {statuses.count('done'):,} now; {statuses.count('failed'):,} failed. "
        f"Results are in {out}: open {out / 'report.html'}"
    )
    raise typer.Exit(1 if "failed" in statuses else 0)
