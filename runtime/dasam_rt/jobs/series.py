"""A place through time: what `dasam-rt series` does."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import InputError, UsageError, cause_of
from dasam_rt.geo.grids import joined
from dasam_rt.geo.place import Place
from dasam_rt.inputs import stac
from dasam_rt.inputs.dates import date_of
from dasam_rt.inputs.input import Input
from dasam_rt.jobs.executor import Executor, OnProgress, was_refused
from dasam_rt.jobs.ledger import Record
from dasam_rt.jobs.occurrence import Occurrence
from dasam_rt.jobs.options import MapOptions
from dasam_rt.jobs.plan import in_the_way
from dasam_rt.jobs.request import (
    Paths,
    check_reached,
    found_in,
    make_plan,
    protect_inputs,
    read_zones,
)
from dasam_rt.jobs.story import REPORT, SUMMARY, ZONES, Story
from dasam_rt.jobs.task import Task, opening_threads
from dasam_rt.jobs.timeline import (
    Opened,
    check_comparable,
    coarsest,
    dated_task,
    line_up,
    map_dates,
    open_image_or_mask,
    tags_of,
)
from dasam_rt.outputs.bodies import Bodies
from dasam_rt.outputs.draft import inspect
from dasam_rt.outputs.frames import read_polygons, read_table
from dasam_rt.outputs.geopackage import batches, write_layer
from dasam_rt.outputs.preview import encode_overlay, preview_side
from dasam_rt.outputs.report import Figure, Page
from dasam_rt.outputs.result import Result, Tally, area_text
from dasam_rt.outputs.styles import OCCURRENCE, is_ours, polygon_style, write_style
from dasam_rt.outputs.tables import write_csv
from dasam_rt.outputs.zones import COLUMNS, Zones
from dasam_rt.pixels import DRY, UNOBSERVED, WATER
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.masks import MaskFile
from dasam_rt.threads import in_order

log = logging.getLogger("dasam")
TABLE, BODIES, BODY_TABLE = "series.csv", "bodies.gpkg", "bodies.csv"
SHARES, COUNTS = "occurrence.tif", "observations.tif"
DATED_MASK = re.compile(r"dates/([\d-]+)_water\.tif")
CHARTED_BODIES = 12
MOSTLY_SEEN = 0.95


class Catalogue(NamedTuple):
    """A search of a STAC API, over the area of interest."""

    url: str
    collection: str
    dates: str | None = None  # such as 2024-01-01/2024-12-31


class DateAreas(NamedTuple):
    """A row of `series.csv`."""

    date: str
    water_m2: float
    observed_m2: float
    unobserved_m2: float

    @classmethod
    def of(cls, date: str, tally: Tally) -> "DateAreas":
        kinds = [WATER], [DRY, WATER], [UNOBSERVED]
        return cls(date, *(tally.square_metres(*values) or 0 for values in kinds))


@dataclass(frozen=True)
class History:
    folder: Path
    dates: list[DateAreas]  # all that the folder holds
    results: list[Result]  # of this run's dates, and of inputs that failed before they had one
    zones: Zones | None = field(default=None, repr=False)

    def table(self) -> Any:
        """`series.csv` as a DataFrame."""
        return read_table(self.folder / TABLE)

    def bodies(self) -> Any:
        """A GeoDataFrame with a row for each water body and date."""
        return read_polygons(self.folder / BODIES).merge(
            read_table(self.folder / BODY_TABLE), on="body"
        )

    def zone_table(self) -> Any:
        """`zones.csv` as a GeoDataFrame."""
        return read_table(self.folder / ZONES, self.zones)


class Series:
    """Finds and dates the inputs at once. `execute()` adds them to the series in `out`."""

    def __init__(
        self,
        paths: Paths | Catalogue,
        out: str | Path = "series",
        options: MapOptions | None = None,
        model: str | Path | None = None,
    ) -> None:
        self.options = options or MapOptions()
        self.bundle = Bundle.open(model)
        self.zones = read_zones(self.options)
        # A body that shrank under --min-area would vanish, so that is for the list of bodies.
        plan = make_plan(out, replace(self.options, min_area=0), self.bundle, 1)
        self.ledger = plan.ledger
        if not isinstance(paths, Catalogue):
            inputs = found_in(paths, masks=True)
            own = os.path.realpath(self.ledger.folder / "dates") + os.sep
            inputs = [found for found in inputs if not found.identity.startswith(own)] or inputs
        elif plan.aoi:
            inputs = stac.search(*paths, plan.aoi)
        else:
            raise UsageError("--stac needs --aoi, the area to search.")
        self.plan = plan
        self.failures: list[Result] = []
        self.tasks = self.dated_tasks(inputs)
        self.plan = replace(plan, preview_side=preview_side(len(self.tasks)))
        names = [SUMMARY, REPORT, TABLE, BODIES, BODY_TABLE, SHARES, COUNTS, ZONES]
        protect_inputs(plan, inputs, [task.name for task in self.tasks], names)

    def fail(self, label: str, error: Exception) -> None:
        self.failures.append(Result(label, "failed", cause=cause_of(error, label)))
        log.warning(f"Failed: {self.failures[-1].cause}")

    def dated_tasks(self, inputs: list[Input]) -> list[Task]:
        def opened(found: Input) -> tuple[str, Opened] | Exception:
            try:
                source = open_image_or_mask(found, self.options.read)
                if not source.place.metres:
                    raise InputError(
                        f"{found.label} has no coordinate system, which a series needs."
                    )
                return date_of(found, tags_of(source)), source
            except Exception as error:  # whatever is wrong with one input must not stop the others
                return error

        by_date = defaultdict(list)
        places = []
        for found, outcome in zip(
            inputs, in_order(opened, inputs, opening_threads(inputs)), strict=True
        ):
            if isinstance(outcome, Exception):
                self.fail(found.label, outcome)
                continue
            date, source = outcome
            places.append(source.place)
            if self.plan.reaches(source.place):
                by_date[date].append((found, source))
        check_reached(self.plan, self.zones, places)
        tasks = []
        for date, parts in sorted(by_date.items()):
            try:
                tasks.append(dated_task(f"dates/{date}", parts, date))
            except InputError as error:
                self.fail(parts[0][0].label, error)
        if not tasks:
            raise InputError(
                self.failures[0].cause if len(self.failures) == 1 else "No input can be used."
            )
        return tasks

    def dated_masks(self, records: list[Record]) -> dict[str, MaskFile]:
        masks = {}
        for record in records:
            if found := DATED_MASK.fullmatch(record.result.mask):
                masks[found[1]] = MaskFile.at(self.ledger.folder / record.result.mask)
                masks[found[1]].close()
        return dict(sorted(masks.items()))

    def check_folder(self) -> None:
        overwrite = self.options.overwrite
        self.ledger.files.claim(
            [SUMMARY, REPORT, TABLE, BODIES, BODY_TABLE, *[ZONES] * bool(self.zones)], overwrite
        )
        for name in (SHARES, COUNTS) * (not overwrite):
            path = self.ledger.folder / name
            if os.path.lexists(path) and inspect(path)[0] != "own":
                raise in_the_way(self.plan, name, "has been changed, or is not from DASAM")

    def execute(
        self,
        backend: str | Backend | Executor | None = None,
        progress: OnProgress = lambda done: None,
    ) -> History:
        """Maps the dates that the folder lacks, and sums up all that it then holds."""
        self.check_folder()
        with self.ledger.locked():
            # The dates that are here come first, so that a new one does not move the grid.
            masks = self.dated_masks(self.ledger.records())
            if self.options.overwrite:
                masks = {
                    date: mask
                    for date, mask in masks.items()
                    if all(task.date != date for task in self.tasks)
                }
            sources = [*masks.values(), *(task.opened for task in self.tasks if task.opened)]
            places = [source.place for source in sources]
            check_comparable(places, [source.label for source in sources])
            line_up(self.tasks, coarsest(places), self.options.read)
            results = map_dates(self.tasks, self.plan, self.bundle, backend, progress)
            if was_refused(results):
                raise InputError("Nothing was changed, since earlier results are in the way.")
            identities = [task.identity for task in self.tasks] + [""] * len(self.failures)
            results += self.failures
            story = Story(self.ledger, results, identities)
            self.ledger.commit()
            story.write_summary()
            masks = self.dated_masks(story.records)
            if not masks:
                raise InputError("No date could be mapped.")
            return History(self.ledger.folder, self.sum_up(masks, story), results, self.zones)

    def grid(self, places: list[Place]) -> Place:
        """Over all the dates, or else over the area of interest."""
        grid = joined(coarsest(places), places, "The ground under all the dates")
        area = self.plan.area_on(grid)
        return grid.cropped(area.window) if area else grid

    def sum_up(self, masks: dict[str, MaskFile], story: Story) -> list[DateAreas]:
        dates = list(masks)
        place = self.grid([mask.place for mask in masks.values()])
        area = self.plan.area_on(place)
        occurrence = Occurrence(list(masks.values()), place, area, self.ledger.scratch)
        with closing(occurrence):
            occurrence.count(self.zones)
            self.write_rasters(occurrence, story.origin)
            bodies = occurrence.bodies(self.options.min_area)
            charts = self.write_bodies(bodies, occurrence, dates)
        rows = list(map(DateAreas.of, dates, occurrence.tallies))
        with self.ledger.files.writing(TABLE) as partial:
            write_csv(partial, DateAreas._fields, rows)
        if self.zones:
            self.write_zones(self.zones, dates, occurrence.zone_areas, story.origin)
        else:
            story.drop_stale_zones(story.origin)

        whole = [[row.water_m2, row.observed_m2 - row.water_m2, row.unobserved_m2] for row in rows]
        charts = [{"title": "The whole area", "rows": whole}, *charts]
        overlay = encode_overlay(occurrence.thumbnail.values, OCCURRENCE)
        figure = Figure("How often it was water", "", overlay, OCCURRENCE)
        totals = headline(rows) | {"Water bodies": f"{len(bodies):,}"}
        by_mask = {row.mask: row for row in story.rows}
        scenes = [by_mask[f"dates/{date}_water.tif"] for date in dates]
        scenes += [row for row in story.rows if row.status == "failed"]
        story.write_report(Page("Water through time", totals, [], figure, dates, charts), scenes)
        return rows

    def write_rasters(self, occurrence: Occurrence, origin: str) -> None:
        folder = self.ledger.folder
        if is_ours(style := (folder / COUNTS).with_suffix(".qml")):
            style.unlink()  # its scale ends at the number of dates
        occurrence.shares.publish(folder / SHARES, {RESULT_TAG: origin})
        occurrence.counts.publish(folder / COUNTS, {RESULT_TAG: origin})

    def write_zones(self, zones: Zones, dates: list[str], areas: np.ndarray, origin: str) -> None:
        rows = (
            [name, date, *figures]
            for date, sums in zip(dates, areas, strict=True)
            for name, *figures in zones.rows(sums[:, WATER], sums.sum(axis=1))
        )
        with self.ledger.files.writing(ZONES, origin) as partial:
            write_csv(partial, ("zone", "date", *COLUMNS), rows)

    def write_bodies(
        self, bodies: Bodies, occurrence: Occurrence, dates: list[str]
    ) -> list[dict[str, Any]]:
        """Gives the charts of the largest."""
        place = occurrence.place
        crs = str(place.crs)
        with self.ledger.files.writing(BODIES) as partial:
            outlines = batches(bodies, place, crs, np.arange(len(bodies)) + 1, self.options.smooth)
            write_layer(partial, "bodies", "body", crs, outlines, int)
        write_style(self.ledger.folder / BODIES, polygon_style("Ever water"))
        largest = bodies.areas(place)[:CHARTED_BODIES]
        charts: list[dict[str, Any]] = [
            {"title": f"Body {number}, {area_text(area)} ever under water", "rows": []}
            for number, area in enumerate(largest, 1)
        ]

        def rows() -> Iterator[list[Any]]:
            for index, date in enumerate(dates):
                areas = occurrence.body_areas(bodies, index).round(2).tolist()
                for chart, figures in zip(charts, areas, strict=False):
                    chart["rows"].append(figures)
                yield from ([number, date, *figures] for number, figures in enumerate(areas, 1))

        with self.ledger.files.writing(BODY_TABLE) as partial:
            write_csv(partial, ("body", "date", "water_m2", "dry_m2", "unobserved_m2"), rows())
        return charts


def headline(rows: list[DateAreas]) -> dict[str, str]:
    """The least is of dates that saw nearly as much as any did: cloud hides water."""
    most_seen = max(row.observed_m2 for row in rows)
    least = min(
        (row for row in rows if row.observed_m2 >= MOSTLY_SEEN * most_seen),
        key=lambda row: row.water_m2,
    )
    most = max(rows, key=lambda row: row.water_m2)
    return {
        "Dates": f"{len(rows):,}",
        f"Least water, on {least.date}": area_text(least.water_m2),
        f"Most water, on {most.date}": area_text(most.water_m2),
    }
