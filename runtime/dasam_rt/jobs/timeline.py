"""Dates of one place, mapped alike. A change and a series both start here.

Whatever differs between two dates but the ground would be taken for change. So all are mapped at
the coarsest resolution, with the same tiles and, where it is measured, the same stretch.
"""

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import InputError
from dasam_rt.geo import crs as systems
from dasam_rt.geo.grids import extent_on, joined, upright
from dasam_rt.geo.place import Place
from dasam_rt.inputs.describe import describe
from dasam_rt.inputs.input import IMAGE, Input
from dasam_rt.jobs.executor import Executor, OnProgress, executor_for, gather_results
from dasam_rt.jobs.mapping import finish_unmapped
from dasam_rt.jobs.plan import Plan, prepare
from dasam_rt.jobs.task import Task
from dasam_rt.outputs.result import Result
from dasam_rt.scene.masks import MaskFile, Masks
from dasam_rt.scene.mosaic import Mosaic, mosaic_grid
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.raster import FileRaster
from dasam_rt.scene.source import BandSource
from dasam_rt.scene.survey import survey

log = logging.getLogger("dasam")
ALIKE = 1.2  # pixels that differ in size by less are of one resolution
Opened = BandSource | MaskFile


def open_image_or_mask(found: Input, options: ReadOptions) -> Opened:
    """Holding no file. One band that is not a water mask is an error."""
    if IMAGE in found.files and not found.problem:
        with closing(FileRaster(found.files[IMAGE])) as raster:
            if 0 < raster.header.count <= 2:
                mask = MaskFile(raster)
                mask.check()
                return mask
    with closing(describe(found, options)) as source:
        return source


def tags_of(opened: Opened) -> dict[str, str]:
    return (opened.header if isinstance(opened, MaskFile) else opened.rasters[0].header).tags


def dated_task(name: str, parts: Sequence[tuple[Input, Opened]], date: str | None = None) -> Task:
    """The inputs of one date are a mosaic."""
    inputs = tuple(found for found, _ in parts)
    label = inputs[0].label + (f" and {len(inputs) - 1} more" if len(inputs) > 1 else "")
    masks = [opened for _, opened in parts if isinstance(opened, MaskFile)]
    images = [opened for _, opened in parts if isinstance(opened, BandSource)]
    if masks and images:
        raise InputError(
            f"{masks[0].label} is a mask and {images[0].label} an image of one date. "
            "Give one of them."
        )
    source: Any
    if masks:
        places = [mask.place for mask in masks]
        source = Masks(masks, mosaic_grid(places, [m.label for m in masks]) if masks[1:] else None)
    else:
        source = Mosaic(images, label) if images[1:] else images[0]
    return Task(name, label, f"date {name}", inputs, source, date)


def check_comparable(places: Sequence[Place], labels: Sequence[str]) -> None:
    for place, label in zip(places, labels, strict=True):
        both_placed = systems.on_a_globe(place.crs) and systems.on_a_globe(places[0].crs)
        one_site = place.crs and place.transform and systems.same(place.crs, places[0].crs)
        if not (both_placed or one_site or place.same_as(places[0])):
            raise InputError(
                f"{labels[0]} and {label} are not on one grid, "
                "and cannot be lined up without coordinate systems."
            )


def coarsest(places: Sequence[Place]) -> Place:
    """The first of those with the largest pixels."""
    largest = max(place.metres or 1 for place in places)
    return next(place for place in places if (place.metres or 1) * ALIKE > largest)


def line_up(
    tasks: Sequence[Task], reference: Place, options: ReadOptions, only_within: Place | None = None
) -> None:
    """Has each image mapped on the lattice of `reference`: over both, or `only_within` one."""
    first = None
    for task in tasks:
        source = task.opened
        if source is None or isinstance(source, Masks):
            continue
        grid = reference
        if only_within and not only_within.same_as(reference):
            lattice = upright(reference)
            grid = lattice.cropped(extent_on(lattice, only_within) & lattice.whole)
        elif not only_within and not source.place.same_as(reference):
            grid = joined(
                reference,
                [reference, source.place],
                f"The ground under {task.label} and the other dates",
            )
        if not grid.same_as(source.place):
            task.onto = grid if grid.transform else upright(grid)
        ratio = (grid.metres or 1) / (source.place.metres or 1)
        task.shared_with = round(ratio, 1) if ratio > ALIKE else None
        if (
            not source.radiometry.reflectance
            and source.radiometry.dtype != "uint8"
            and not options.stretch
        ):
            if first is None:
                with closing(source):
                    first = survey(source, options)
            task.like = first


def map_dates(
    tasks: list[Task],
    plan: Plan,
    bundle: Bundle,
    backend: str | Backend | Executor | None,
    progress: OnProgress,
) -> list[Result]:
    """A result for each task, in order. Masks need no model."""
    results: dict[Task, Result] = {}
    images = [task for task in tasks if not isinstance(task.opened, Masks)]
    for task in (task for task in tasks if isinstance(task.opened, Masks)):
        results[task] = finish_unmapped(prepare(task, plan), plan)
        if results[task].cause:
            log.warning(f"Failed: {results[task].cause}")
    if images:
        mapped: list[Result] = []
        with closing(executor_for(bundle, backend, None)) as executor:
            log.info(f"Mapping with the {bundle} on {executor}.")
            gather_results(
                executor, images, plan, mapped, lambda done: progress(len(results) + done)
            )
        for task in images:  # two dates may be one file, and a cluster answers in any order
            own = (
                r
                for r in mapped
                if r.mask.startswith(f"{task.name}_") or (not r.mask and r.input == task.label)
            )
            results[task] = next(own)
    return [results[task] for task in tasks]
