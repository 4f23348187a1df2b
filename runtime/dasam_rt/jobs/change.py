"""Water gained, lost and kept between two dates: what `dasam-rt change` does."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import InputError
from dasam_rt.geo.grids import extent_on
from dasam_rt.geo.place import Place
from dasam_rt.inputs.discovery import one_input
from dasam_rt.jobs.ledger import digest_of
from dasam_rt.jobs.options import MapOptions
from dasam_rt.jobs.plan import Plan, in_the_way, prepare
from dasam_rt.jobs.request import check_reached, make_plan, protect_inputs, read_zones
from dasam_rt.jobs.story import REPORT, SUMMARY, ZONES, Story
from dasam_rt.jobs.task import Task
from dasam_rt.jobs.timeline import (
    check_comparable,
    coarsest,
    dated_task,
    line_up,
    map_dates,
    open_image_or_mask,
)
from dasam_rt.outputs.bodies import Reader, find_bodies, repainted, too_small
from dasam_rt.outputs.draft import Draft, inspect
from dasam_rt.outputs.frames import read_polygons, read_table
from dasam_rt.outputs.preview import LARGEST, Thumbnail, encode_overlay
from dasam_rt.outputs.report import Figure, Page
from dasam_rt.outputs.result import Result, Tally, area_text
from dasam_rt.outputs.styles import CHANGE, GAINED, KEPT, LOST
from dasam_rt.outputs.tables import write_csv
from dasam_rt.pixels import DRY, UNOBSERVED
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.masks import MaskFile, Masks

if TYPE_CHECKING:
    from dasam_rt.outputs.geopackage import Batch
    from dasam_rt.outputs.zones import Zones

CLASSES = {"dry": DRY, "kept": KEPT, "gained": GAINED, "lost": LOST, "not observed": UNOBSERVED}
TABLE, POLYGONS = "change.csv", "change.gpkg"
CELL = 1024


@dataclass(frozen=True)
class Change:
    """`pixels` and `square_metres` are by class: dry, kept, gained, lost and "not observed"."""

    map: Path
    pixels: dict[str, int]
    square_metres: dict[str, float] | None
    zones: "Zones | None" = field(default=None, repr=False)

    def amount(self, name: str) -> str:
        return (
            area_text(self.square_metres[name])
            if self.square_metres
            else f"{self.pixels[name]:,} pixels"
        )

    def polygons(self) -> Any:
        """`change.gpkg` as a GeoDataFrame."""
        return read_polygons(self.map.parent / POLYGONS)

    def zone_table(self) -> Any:
        """`zones.csv` as a GeoDataFrame."""
        return read_table(self.map.parent / ZONES, self.zones)


def classes_of(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    table = np.full(16, UNOBSERVED, np.uint8)
    table[[0, 1, 4, 5]] = DRY, GAINED, LOST, KEPT
    return table.take((before & 3) << 2 | (after & 3))


class Comparison:
    """Two dates, on the grid of the first."""

    def __init__(self, tasks: list[Task], place: Place, plan: Plan, options: MapOptions) -> None:
        self.tasks = tasks
        self.place = place
        self.plan = plan
        self.options = options
        self.files = plan.ledger.files
        self.zones = read_zones(options)
        self.area = plan.area_on(place)
        self.window = self.area.window if self.area else place.whole
        self.path = plan.ledger.folder / f"change.{'tif' if place.georeferenced else 'png'}"
        self.images = [task for task in tasks if not isinstance(task.opened, Masks)]
        sources = [task.opened.fingerprint() for task in tasks if task.opened]
        settings = plan.settings if self.images else plan.aoi and plan.aoi.digest
        self.fingerprint = digest_of(sources, settings, float(options.min_area))

    def folder_files(self) -> list[str]:
        polygons = self.options.wants_polygons or self.files.is_own(POLYGONS)
        wanted = {SUMMARY: self.images, POLYGONS: polygons, ZONES: self.zones}
        return [TABLE, REPORT, *(name for name, needed in wanted.items() if needed)]

    def check_folder(self) -> None:
        """Before any work, so that a refusal changes nothing."""
        if os.path.lexists(self.path) and not self.options.overwrite:
            state, tags = inspect(self.path)
            if state != "own":
                raise in_the_way(
                    self.plan, self.path.name, "has been changed, or is not from DASAM"
                )
            if tags[RESULT_TAG] != self.fingerprint:
                raise in_the_way(
                    self.plan, self.path.name, "is from other inputs, model or settings"
                )
        self.files.claim(self.folder_files(), self.options.overwrite)
        for task in (
            self.images if self.plan.ledger.folder.exists() and not self.options.overwrite else ()
        ):
            outcome = prepare(task, self.plan)
            if isinstance(outcome, Result) and outcome.cause:
                raise InputError(outcome.cause)

    def compared(self, masks: list[Masks]) -> Draft:
        draft = Draft(self.place, CHANGE, self.plan.ledger.scratch)
        observed = False
        for window in self.window.cells(CELL, CELL):
            if not self.area or self.area.touches(window):
                classes = classes_of(*(mask.read(window) for mask in masks))
                if self.area:
                    classes[~self.area.covers(window)] = UNOBSERVED
                observed = observed or classes.min() < UNOBSERVED
                draft.write(window, classes)
        if not observed:
            raise nothing_shared(self.tasks)
        return draft

    def without_specks(self, read: Reader) -> Reader:
        """Small gains and losses are undone, and then small water that was kept becomes dry."""
        for value, instead in ((GAINED, DRY), (LOST, KEPT), (KEPT, DRY)):
            small = too_small(read, self.window, self.place, equal_to(value), self.options.min_area)
            read = repainted(read, small, instead)
        return read

    def write(self, masks: list[Masks], results: list[Result], stack: ExitStack) -> Change:
        draft = first = stack.enter_context(closing(self.compared(masks)))
        read: Reader = first.read
        if self.options.min_area:
            read = self.without_specks(read)
            draft = stack.enter_context(
                closing(Draft(self.place, CHANGE, self.plan.ledger.scratch))
            )
        tally = Tally(self.place, tuple(CLASSES.values()))
        thumbnail = Thumbnail(self.window, LARGEST)
        for window in self.window.cells(CELL, CELL):
            classes = read(window)
            tally.add(window, classes, self.area.covers(window) if self.area else None)
            thumbnail.add(window, classes)
            if draft is not first:
                draft.write(window, classes)
        for mask in masks:
            mask.check_unchanged()
        legend = ", ".join(f"{value} {name}" for name, value in CLASSES.items())
        draft.publish(self.path, {RESULT_TAG: self.fingerprint, "DASAM_CLASSES": legend})

        rows = [
            (name, value, tally.square_metres(value), tally.pixels[value])
            for name, value in CLASSES.items()
        ]
        with self.files.writing(TABLE) as partial:
            write_csv(partial, ("class", "value", "area_m2", "pixels"), rows)
        areas = {name: area for name, _, area, _ in rows if area is not None}
        change = Change(
            self.path, {name: pixels for name, _, _, pixels in rows}, areas or None, self.zones
        )
        if POLYGONS in self.folder_files():
            self.write_polygons(draft.read)
        if self.zones:
            self.write_zones(self.zones, draft.read)
        self.write_report(change, thumbnail, results)
        return change

    def write_polygons(self, read: Reader) -> None:
        from dasam_rt.outputs.geopackage import batches, write_layer

        crs = str(self.place.crs)

        def traced() -> Iterator["Batch"]:
            for name in ("gained", "lost", "kept"):
                for bodies in find_bodies(read, self.window, equal_to(CLASSES[name])):
                    yield from batches(bodies, self.place, crs, name, self.options.smooth)

        with self.files.writing(POLYGONS) as partial:
            write_layer(partial, "change", "class", crs, traced())

    def write_zones(self, zones: "Zones", read: Reader) -> None:
        """`water_m2` is that of the later date, on ground that both observed."""
        from dasam_rt.outputs.zones import COLUMNS, ZoneGrid, add_areas

        grid = ZoneGrid(zones, self.place)
        sums = np.zeros((len(zones.names), 4))
        for window in self.window.cells(CELL, CELL):
            if covers := list(grid.covers(window)):
                add_areas(sums, covers, read(window))
        more = sums[:, GAINED], sums[:, LOST], sums[:, KEPT]
        rows = zones.rows(sums[:, KEPT] + sums[:, GAINED], sums.sum(axis=1), *more)
        with self.files.writing(ZONES, self.fingerprint) as partial:
            write_csv(partial, ("zone", *COLUMNS, "gained_m2", "lost_m2", "kept_m2"), rows)

    def remove_earlier_masks(self) -> None:
        """Of images that were compared here before, where a date is now given as a mask."""
        ledger = self.plan.ledger
        given = {found.identity for task in self.tasks for found in task.inputs}
        names = (task.name for task in self.tasks if task not in self.images)
        for mask in (f"{name}_water.{ending}" for name in names for ending in ("tif", "png")):
            record = ledger.record(mask)
            if record and not record.edited and os.path.realpath(ledger.folder / mask) not in given:
                ledger.remove(mask)

    def imagery(self, results: list[Result]) -> str:
        """The latest picture that lies on the map's own grid, if any does."""
        for task, result in reversed(list(zip(self.images, results, strict=True))):
            if task.opened and (task.onto or task.opened.place).same_as(self.place):
                return self.plan.ledger.preview(result)[0]
        return ""

    def write_report(self, change: Change, thumbnail: Thumbnail, results: list[Result]) -> None:
        self.remove_earlier_masks()
        story = Story(self.plan.ledger, results, [task.identity for task in self.images])
        self.plan.ledger.commit()
        if self.images or self.files.is_own(SUMMARY):
            story.write_summary()
        story.drop_stale_zones(self.fingerprint)
        names = ("gained", "lost", "kept", "not observed")
        totals = {name.capitalize(): change.amount(name) for name in names}
        before, after = (task.label for task in self.tasks)
        note = f"From {before} to {after}. Ground under cloud on either date is not observed."
        overlay = encode_overlay(thumbnail.values, CHANGE)
        figure = Figure("Change", self.imagery(results), overlay, CHANGE)
        story.write_report(Page("Change in water", totals, [note], figure), results)


def equal_to(value: int) -> Any:
    return lambda values: values == value


def nothing_shared(tasks: list[Task]) -> InputError:
    return InputError(
        f"No ground is observed in both {tasks[0].label} and {tasks[1].label}. "
        "Are they of one place?"
    )


def compare(
    before: str | Path,
    after: str | Path,
    out: str | Path = "change",
    options: MapOptions | None = None,
    model: str | Path | None = None,
    backend: str | Backend | None = None,
) -> Change:
    """Each date is an image, a product, a URL or a water mask.

    The map is on the grid of `before`.
    """
    options = options or MapOptions()
    inputs = {"before": one_input(before), "after": one_input(after)}
    tasks = [
        dated_task(name, [(found, open_image_or_mask(found, options.read))])
        for name, found in inputs.items()
    ]
    places = [task.opened.place for task in tasks if task.opened]
    check_comparable(places, [task.label for task in tasks])
    first = places[0]
    if not (extent_on(first, places[1]) & first.whole).area:
        raise nothing_shared(tasks)
    if (options.min_area or options.wants_polygons) and not first.metres:
        raise InputError(
            f"{tasks[0].label} has no coordinate system, which --min-area and --polygons need."
        )

    bundle = Bundle.open(model)
    # A body that grew past --min-area would be all gain, so that is for the change and not the
    # masks.
    plan = make_plan(out, replace(options, min_area=0), bundle, len(tasks))
    comparison = Comparison(tasks, first, plan, options)
    for place in places:
        check_reached(plan, comparison.zones, [place])
    written = [comparison.path.name, TABLE, POLYGONS, ZONES, SUMMARY, REPORT]
    protect_inputs(plan, inputs.values(), [task.name for task in comparison.images], written)
    line_up(tasks, coarsest(places), options.read, only_within=first)
    for task in tasks:
        task.shared_with = task.onto and task.onto.terms, task.like

    comparison.check_folder()
    with plan.ledger.locked(), ExitStack() as stack:
        results = map_dates(comparison.images, plan, bundle, backend, lambda done: None)
        for result in (result for result in results if result.cause):
            raise InputError(f"Nothing was compared, since {result.input} could not be mapped.")
        mapped = {
            task: plan.ledger.folder / result.mask
            for task, result in zip(comparison.images, results, strict=True)
        }
        files = [
            task.opened.files if isinstance(task.opened, Masks) else [MaskFile.at(mapped[task])]
            for task in tasks
        ]
        return comparison.write(
            [stack.enter_context(closing(Masks(each, first))) for each in files], results, stack
        )
