"""Mapping the water in files, folders and URLs: what `dasam-rt infer` does."""

import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import InputError
from dasam_rt.geo.place import Place
from dasam_rt.jobs.executor import Executor, OnProgress, executor_for, gather_results, was_refused
from dasam_rt.jobs.mapping import planned
from dasam_rt.jobs.options import MapOptions
from dasam_rt.jobs.plan import Work
from dasam_rt.jobs.renaming import note_new_names, rename_results
from dasam_rt.jobs.request import (
    Paths,
    check_reached,
    found_in,
    make_plan,
    protect_inputs,
    read_zones,
)
from dasam_rt.jobs.story import POLYGONS, REPORT, SUMMARY, ZONES, Story
from dasam_rt.jobs.task import Task, named_apart, opening_threads
from dasam_rt.outputs.frames import read_polygons, read_table
from dasam_rt.outputs.result import Result
from dasam_rt.threads import in_order

log = logging.getLogger("dasam")


class Run:
    """Finds the inputs under `paths` at once, and maps them into `out` on `execute()`."""

    def __init__(
        self,
        paths: Paths,
        out: str | Path = "water",
        options: MapOptions | None = None,
        model: str | Path | None = None,
    ) -> None:
        self.options = options or MapOptions()
        self.inputs = found_in(paths)
        self.bundle = Bundle.open(model)
        scenes = 1 if self.options.mosaic else len(self.inputs)
        self.plan = make_plan(out, self.options, self.bundle, scenes)
        self.ledger = self.plan.ledger
        self.zones = read_zones(self.options)
        if self.options.mosaic:
            self.tasks = [Task.mosaic(self.inputs)]
        else:
            self.tasks = [Task.of(found) for found in named_apart(self.inputs)]
        if self.plan.aoi or self.zones:
            self.keep_what_is_reached()
        stems = [task.name for task in self.tasks]
        protect_inputs(self.plan, self.inputs, stems, [SUMMARY, REPORT, POLYGONS, ZONES])
        self.story: Story | None = None  # of the folder, once the run is over

    def place_of(self, task: Task) -> Place | None:
        """None if it has no coordinate system, or cannot be opened."""
        try:
            task.opened = task.open(self.options.read)
        except Exception:  # it fails again in its turn, by name
            return None
        task.opened.close()
        return task.opened.place if task.opened.place.metres else None

    def keep_what_is_reached(self) -> None:
        """Leaves out the inputs that lie outside the area of interest."""
        places = list(in_order(self.place_of, self.tasks, opening_threads(self.inputs)))
        known = [place for place in places if place]
        if not known and all(task.opened for task in self.tasks):
            vectors = self.options.aoi or self.options.zones
            raise InputError(f"{vectors} cannot be laid over images with no coordinate system.")
        check_reached(self.plan, self.zones, known)
        reached = zip(self.tasks, places, strict=True)
        kept = [task for task, place in reached if not place or self.plan.reaches(place)]
        if left_out := len(self.tasks) - len(kept):
            log.info(f"Outside the area of interest, and left out: {left_out:,} of the inputs.")
        self.tasks = kept

    def dry_run(self) -> Iterator[Result]:
        """What would be done with each input. Neither loads the model nor writes."""
        for item in planned(self.tasks, self.plan):
            if isinstance(item, Work):
                item.source.close()
            yield item.record.result if isinstance(item, Work) else item

    def folder_files(self) -> list[str]:
        """Those that this run keeps true. Polygons that are there stay so, asked for or not."""
        polygons = self.options.wants_polygons or self.ledger.files.is_own(POLYGONS)
        wanted = {SUMMARY: True, REPORT: True, POLYGONS: polygons, ZONES: self.zones}
        return [name for name, needed in wanted.items() if needed]

    def check_folder(self) -> None:
        """Before any work. Polygons that the user has edited can stay if no mask is to change."""
        files, overwrite = self.ledger.files, self.options.overwrite
        names = self.folder_files()
        if POLYGONS in names and not overwrite and not files.is_free(POLYGONS):
            origin = Story(self.ledger).polygons_origin(self.options.smooth)
            has_work = any(result.status == "planned" for result in self.dry_run())
            if files.was_made_from(POLYGONS, origin) and not has_work:
                names.remove(POLYGONS)
        files.claim(names, overwrite)

    def execute(
        self,
        backend: str | Backend | Executor | None = None,
        batch: int | None = None,
        progress: OnProgress = lambda done: None,
    ) -> list[Result]:
        """A result for each input, in order. `progress` is told how many are done."""
        if not self.ledger.state.exists():
            self.check_folder()  # so that a refusal leaves not even a lock
        with closing(executor_for(self.bundle, backend, batch)) as executor, self.ledger.locked():
            self.check_folder()
            log.info(f"Mapping with the {self.bundle} on {executor}.")
            refused = rename_results(self.tasks, self.plan)
            results = list(refused.values())
            for refusal in results:
                log.warning(f"Failed: {refusal.cause}")
            tasks = [task for task in self.tasks if task not in refused]
            try:
                gather_results(executor, tasks, self.plan, results, progress)
            finally:  # after Ctrl-C too, so that the folder tells of all that was finished
                by_label = {result.input: result for result in results}
                by_task = {t: by_label[t.label] for t in self.tasks if t.label in by_label}
                if not was_refused(results):
                    self.tell(by_task)
        return list(by_task.values())

    def tell(self, results: dict[Task, Result]) -> None:
        """Writes the files that are about the whole folder."""
        note_new_names(results, self.ledger)
        story = Story(self.ledger, list(results.values()), [task.identity for task in results])
        self.story = story
        self.ledger.commit()
        story.write_summary()
        story.write_report(story.page())
        self.update_polygons(story)
        if self.zones:
            story.write_zones(self.zones)
        else:
            story.drop_stale_zones(story.origin)

    def update_polygons(self, story: Story) -> None:
        files, options = self.ledger.files, self.options
        markers = files.markers_of(POLYGONS)
        were_smooth = any(marker.name.endswith("smooth") for marker in markers)
        smooth = options.smooth if options.wants_polygons else were_smooth
        current = files.was_made_from(POLYGONS, story.polygons_origin(smooth))
        if current and (files.is_own(POLYGONS) or not options.overwrite):
            return
        if POLYGONS in self.folder_files():
            story.write_polygons(smooth)
        elif markers and not current and (files.folder / POLYGONS).exists():
            log.warning(
                f"{files.folder / POLYGONS} has been edited, "
                "so it is left as it is, without this run's changes."
            )

    def polygons(self) -> Any:
        """`water.gpkg` as a GeoDataFrame."""
        return read_polygons(self.ledger.folder / POLYGONS)

    def zone_table(self) -> Any:
        """`zones.csv` as a GeoDataFrame."""
        return read_table(self.ledger.folder / ZONES, self.zones)

    def summary(self) -> Any:
        """`summary.csv` as a DataFrame."""
        return read_table(self.ledger.folder / SUMMARY)
