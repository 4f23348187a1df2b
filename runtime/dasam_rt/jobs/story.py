"""The files about a whole output folder: summary, report, polygons and zones.

All are made from one list of the ledger's records, so they agree with each other and the masks.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dasam_rt.geo import crs as systems
from dasam_rt.jobs.ledger import Ledger, Record, digest_of
from dasam_rt.jobs.overlap import any_overlap, earlier_neighbours
from dasam_rt.outputs.report import Page, write_report
from dasam_rt.outputs.result import Result, area_text, water_text
from dasam_rt.outputs.styles import polygon_style, write_style
from dasam_rt.outputs.tables import write_csv, write_summary
from dasam_rt.pixels import UNOBSERVED, WATER
from dasam_rt.scene.masks import CELL, MaskFile, Masks

if TYPE_CHECKING:
    from dasam_rt.outputs.geopackage import Batch
    from dasam_rt.outputs.zones import Zones

SUMMARY, REPORT, POLYGONS, ZONES = "summary.csv", "report.html", "water.gpkg", "zones.csv"
OVERLAP = (
    "Inputs overlap, so their areas are not added up. "
    "Use --mosaic for one map of them, or `dasam-rt series` if they are dates."
)
log = logging.getLogger("dasam")


def is_water(values: np.ndarray) -> np.ndarray:
    return values == WATER


class Story:
    """Of a folder after a run that gave `results`, for the inputs with these `identities`."""

    def __init__(
        self, ledger: Ledger, results: Sequence[Result] = (), identities: Sequence[str] = ()
    ) -> None:
        self.ledger = ledger
        self.records = ledger.records()
        by_mask = {record.result.mask: record for record in self.records}
        by_identity = {record.identity: record for record in self.records}
        self.rows: list[Result] = []
        for result, identity in zip(results, identities, strict=True):
            standing = by_identity.get(identity) if result.status == "failed" else None
            if standing:  # its mask is still there, so that is what the folder holds
                result = replace(standing.result, status="earlier", cause=result.cause)
            elif result.status == "failed":
                result = replace(result, mask="")
            self.rows.append(result)
        listed = {row.mask for row in self.rows}
        self.rows += [
            replace(r.result, status="earlier") for r in self.records if r.result.mask not in listed
        ]
        # A mosaic stands for its inputs, also where each has a mask of its own here.
        in_a_mosaic = {member for record in self.records for member in record.members}
        self.counted = [
            replace(by_mask[row.mask], result=row)
            for row in self.rows
            if row.mask in by_mask and by_mask[row.mask].identity not in in_a_mosaic
        ]

    @cached_property
    def overlaps(self) -> bool:
        return any_overlap(self.counted)

    @property
    def origin(self) -> str:
        """Stands for the masks that count, as they now are."""
        results = [(record.fingerprint, record.result) for record in self.counted]
        return digest_of(
            sorted((mark, r.input, r.water_pixels, r.observed_pixels) for mark, r in results)
        )

    def page(self) -> Page:
        counted = [record.result for record in self.counted]
        failed = sum(row.status == "failed" for row in self.rows)
        totals = {"Scenes mapped": f"{len(self.rows) - failed:,}", "Failed": f"{failed:,}"}
        if self.overlaps:
            return Page("Water report", totals, [OVERLAP])
        totals["Water"] = water_text(counted)
        if measured := [result for result in counted if result.observed_m2 is not None]:
            totals["Observed"] = area_text(sum(result.observed_m2 or 0 for result in measured))
            totals["Not observed"] = area_text(
                sum(result.unobserved_m2 or 0 for result in measured)
            )
        return Page("Water report", totals)

    def write_summary(self) -> None:
        with self.ledger.files.writing(SUMMARY) as partial:
            write_summary(partial, self.rows)

    def write_report(self, page: Page, rows: Sequence[Result] | None = None) -> None:
        with self.ledger.files.writing(REPORT) as partial:
            write_report(partial, page, self.rows if rows is None else rows, self.ledger.preview)

    def mask_file(self, record: Record) -> MaskFile:
        return MaskFile.at(self.ledger.folder / record.result.mask)

    def polygons_origin(self, smooth: bool) -> str:
        return self.origin + "smooth" * smooth

    def write_polygons(self, smooth: bool) -> None:
        from dasam_rt.outputs.bodies import find_bodies
        from dasam_rt.outputs.geopackage import batches, shared_crs, write_layer

        placed = [
            record for record in self.counted if record.crs and record.result.water_m2 is not None
        ]
        crs = shared_crs([str(record.crs) for record in placed])
        placed = [
            record
            for record in placed
            if systems.same(record.crs, crs) or systems.on_a_globe(record.crs)
        ]

        def traced() -> Iterator["Batch"]:
            for record in (record for record in placed if record.result.water_pixels):
                source = record.result.input.encode(errors="replace").decode()
                with closing(self.mask_file(record)) as file:
                    for bodies in find_bodies(file.values, file.place.whole, is_water):
                        yield from batches(bodies, file.place, crs, source, smooth)

        path = self.ledger.folder / POLYGONS
        with self.ledger.files.writing(POLYGONS, self.polygons_origin(smooth)) as partial:
            count = write_layer(partial, "water", "source", crs, traced())
        write_style(path, polygon_style("Water"))
        unplaced = len(self.counted) - len(placed)
        note = (
            f" Left out, for want of a coordinate system: {unplaced} of the inputs."
            if unplaced
            else ""
        )
        log.info(f"Water bodies in {path}: {count:,}.{note}")

    def write_zones(self, zones: "Zones") -> None:
        """Ground that several masks observed counts once, as the first of them has it."""
        from dasam_rt.outputs.zones import COLUMNS, ZoneGrid, add_areas

        placed = [record for record in self.counted if record.result.water_m2 is not None]
        sums = np.zeros((len(zones.names), 2))
        for record, neighbours in zip(placed, earlier_neighbours(placed), strict=True):
            own = Masks([self.mask_file(record)])
            before = Masks([self.mask_file(placed[index]) for index in neighbours], own.place)
            grid = ZoneGrid(zones, own.place)
            with closing(own), closing(before):
                for window in own.place.whole.cells(CELL // 2, CELL // 2):
                    if covers := list(grid.covers(window)):
                        values = own.read(window)
                        values[before.read(window) != UNOBSERVED] = UNOBSERVED
                        add_areas(sums, covers, values)
        rows = zones.rows(sums[:, WATER], sums.sum(axis=1))
        with self.ledger.files.writing(ZONES, self.origin) as partial:
            write_csv(partial, ("zone", *COLUMNS), rows)

    def drop_stale_zones(self, origin: str) -> None:
        files = self.ledger.files
        if files.is_own(ZONES) and not files.was_made_from(ZONES, origin):
            files.remove(ZONES)
            log.warning(
                f"{files.folder / ZONES} was of the masks before this run. "
                "Add --zones to make it again."
            )
