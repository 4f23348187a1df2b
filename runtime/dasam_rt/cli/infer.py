"""`dasam-rt infer`."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dasam_rt.cli import options as given
from dasam_rt.cli.common import say, showing_progress

if TYPE_CHECKING:
    from dasam_rt.jobs.run import Run
    from dasam_rt.outputs.result import Result


def infer(
    paths: Annotated[
        list[str], typer.Argument(help="Images, products, folders, URLs or STAC items.")
    ],
    out: given.Out = Path("water"),
    polygons: Annotated[
        bool, given.flag("--polygons", "Also write water.gpkg, a polygon a water body.")
    ] = False,
    smooth: given.Smooth = False,
    probability: Annotated[
        bool, given.flag("--probability", "Also write the probability of water.")
    ] = False,
    mosaic: Annotated[
        bool, given.flag("--mosaic", "Join all inputs into one scene, with one mask.")
    ] = False,
    aoi: given.Aoi = None,
    zones: given.Zones = None,
    zone_field: given.ZoneField = None,
    min_area: Annotated[
        float, typer.Option(metavar="M2", help="Water bodies under this area become dry.")
    ] = 0,
    threshold: given.Threshold = None,
    bands: given.Bands = None,
    stretch: given.Stretch = None,
    no_infrared: given.NoInfrared = False,
    no_cloud_mask: given.NoCloudMask = False,
    fast: given.Fast = False,
    model: given.Model = None,
    backend: given.BackendName = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Tiles a call on a GPU.")] = None,
    scheduler: given.Scheduler = None,
    overwrite: given.Overwrite = False,
    dry_run: Annotated[
        bool, given.flag("--dry-run", "List what would be done, and write nothing.")
    ] = False,
) -> None:
    """Write a mask for each image (0 dry, 1 water, 255 not observed), a summary and a report."""
    started = time.monotonic()

    from dasam_rt import MapOptions, Run

    options = MapOptions(
        given.read_options(bands, stretch, no_infrared, no_cloud_mask),
        threshold=threshold,
        min_area=min_area,
        fast=fast,
        probability=probability,
        polygons=polygons,
        overwrite=overwrite,
        mosaic=mosaic,
        aoi=aoi,
        zones=zones,
        zone_field=zone_field,
        smooth=smooth,
    )
    run = Run(paths, out, options, model)
    if dry_run:
        raise typer.Exit(list_plan(run))
    if scheduler:
        from dasam_rt.cluster import Cluster
    with showing_progress("Mapping", len(run.tasks), "inputs") as progress:
        executor = Cluster(scheduler, run.bundle, backend, batch) if scheduler else backend
        results = run.execute(executor, batch, progress)
    say(closing_line(run, results, time.monotonic() - started))
    raise typer.Exit(1 if any(result.status == "failed" for result in results) else 0)


def closing_line(run: "Run", results: list["Result"], seconds: float) -> str:
    from dasam_rt.jobs.overlap import any_overlap
    from dasam_rt.jobs.story import OVERLAP, REPORT
    from dasam_rt.outputs.result import water_text

    counts = Counter[str](result.status for result in results)
    words = {"skipped": "already done", "failed": "failed"}
    notes = ", ".join(
        f"{counts[status]:,} {word}" for status, word in words.items() if counts[status]
    )
    inputs = f"{len(results) - counts['failed']:,} of {len(results):,} inputs"
    if run.options.mosaic and not counts["failed"]:
        inputs = f"a {results[0].input}"
    inputs += f" ({notes})" if notes else ""
    out = run.ledger.folder
    if not run.story:
        return f"Mapped nothing new: {inputs}. {out} is as it was."
    masks = {result.mask for result in results if result.status != "failed"}
    own = [record for record in run.story.records if record.result.mask in masks]
    where = f"Results are in {out}: open {out / REPORT}"
    if run.story.overlaps if len(own) == len(run.story.counted) else any_overlap(own):
        return f"Mapped {inputs}, in {seconds:.1f} s. {OVERLAP} {where}"
    return f"Found {water_text(results)} of water in {inputs}, in {seconds:.1f} s. {where}"


def list_plan(run: "Run") -> int:
    counts = Counter[str]()
    tiles = 0
    for result in run.dry_run():
        counts[result.status] += 1
        if result.cause:
            say(f"Problem: {result.cause}")
            continue
        tiles += (result.tiles or 0) if result.status == "planned" else 0
        done = " (already done)" if result.status == "skipped" else ""
        say(
            f"{result.input} -> {result.mask}{done}: bands {result.bands}; "
            f"stretch {result.stretch}; "
            f"clouds {result.clouds}; tiles {result.tiles}; infrared {result.infrared}"
        )
    say(
        f"To map: {counts['planned']:,}, in {tiles:,} tiles. "
        f"Already done: {counts['skipped']:,}. Problems: {counts['failed']:,}."
    )
    return 1 if counts["failed"] else 0
