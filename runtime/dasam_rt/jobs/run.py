"""Mapping the water in files, folders and URLs: what `dasam-rt infer` does."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import InputError, UsageError
from dasam_rt.inference.segmenter import Segmenter
from dasam_rt.inputs.discovery import find_inputs
from dasam_rt.inputs.input import Address, Input
from dasam_rt.jobs.ledger import Ledger, Record
from dasam_rt.jobs.mapping import Events, Progress, map_scenes, planned
from dasam_rt.jobs.options import MapOptions
from dasam_rt.jobs.plan import Plan, Work, failure, in_the_way
from dasam_rt.jobs.story import POLYGONS, REPORT, SUMMARY, ZONES, Story
from dasam_rt.jobs.task import Task, named_apart, open_closed, opening_threads
from dasam_rt.outputs.frames import read_polygons, read_table
from dasam_rt.outputs.preview import preview_side
from dasam_rt.outputs.result import Result
from dasam_rt.threads import in_order

if TYPE_CHECKING:
    from dasam_rt.geo.vectors import Features
    from dasam_rt.outputs.zones import Zones

Paths = str | Path | Iterable[str | Path]
OnProgress = Callable[[float], object]
log = logging.getLogger("dasam")


class Executor(Protocol):
    """Who calls the planning, segmenting and writing code: this process, or a cluster."""

    def map(self, tasks: list[Task], plan: Plan) -> Events: ...

    def close(self) -> None: ...


class Local:
    def __init__(self, segmenter: Segmenter) -> None:
        self.segmenter = segmenter

    def __str__(self) -> str:
        return f"{self.segmenter.backend.name} ({self.segmenter.backend.precision})"

    def map(self, tasks: list[Task], plan: Plan) -> Events:
        remote = any(task.inputs[0].main_file.is_remote for task in tasks)
        return map_scenes(self.segmenter, planned(tasks, plan), plan, remote)

    def close(self) -> None:
        self.segmenter.backend.close()


def executor_for(
    bundle: Bundle, backend: "str | Backend | Executor | None", batch: int | None
) -> Executor:
    if backend is None or isinstance(backend, str | Backend):
        return Local(Segmenter(bundle, backend, batch))
    return backend


def found_in(paths: Paths, masks: bool = False) -> list[Input]:
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    found = find_inputs(given, masks)
    if names := found.passed_over:
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        log.warning(
            f"Passed over, as previews, second renderings or other formats: {', '.join(names[:5])}{more}. "
            "To map one, name it."
        )
    if not found.inputs:
        raise UsageError(
            f"There are no images in {', '.join(str(Address(str(each))) for each in given)}."
        )
    return found.inputs


def make_plan(out: str | Path, options: MapOptions, bundle: Bundle, scenes: int) -> Plan:
    aoi = None
    if options.aoi:
        from dasam_rt.geo.vectors import Features

        aoi = Features.read(options.aoi)
    manifest = bundle.manifest
    threshold = options.threshold or manifest.threshold
    return Plan(
        Ledger(Path(out)),
        options,
        threshold,
        manifest.model_id,
        manifest.tiling,
        preview_side(scenes),
        aoi,
    )


def read_zones(options: MapOptions) -> "Zones | None":
    if not options.zones:
        return None
    from dasam_rt.outputs.zones import Zones

    return Zones.read(options.zones, options.zone_field)


def protect_inputs(
    plan: Plan, inputs: Iterable[Input], stems: Iterable[str], names: Iterable[str]
) -> None:
    """No option lets a result replace an input. `stems` are of tasks, and `names` of other files."""
    folder = os.path.realpath(plan.ledger.folder)
    endings = ("_water.tif", "_water.png", "_probability.tif")
    results = {
        os.path.join(folder, name)
        for name in (*names, *(stem + end for stem in stems for end in endings))
    }  # noqa: PTH118
    files = [
        address.location
        for found in inputs
        for address in found.files.values()
        if not address.is_remote
    ]
    for file in (*files, *(str(path) for path in (plan.options.aoi, plan.options.zones) if path)):
        if os.path.realpath(file) in results:
            raise UsageError(f"A result would replace the input {file}. Choose another -o.")


def check_reached(features: "Features", places: Sequence[Any]) -> None:
    if places and all(polygon.is_empty for place in places for polygon in features.on(place)):
        raise features.misses(places)


def gather_results(
    executor: Executor, tasks: list[Task], plan: Plan, results: list[Result], progress: OnProgress
) -> None:
    """Adds to `results` as they come, so that the caller has them after Ctrl-C too."""
    with closing(executor.map(tasks, plan)) as events:
        for event in events:
            if isinstance(event, Progress):
                progress(len(results) + min(event.share, 0.99))
                continue
            results.append(event)
            if event.cause:
                log.warning(f"Failed: {event.cause}")
            progress(len(results))


def was_refused(results: Sequence[Result]) -> bool:
    """Something was in the way, and nothing was mapped: the folder must stay as it was."""
    in_the_way = any(result.status == "failed" and result.mask for result in results)
    return in_the_way and not any(result.status == "done" for result in results)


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

    def keep_what_is_reached(self) -> None:
        """Leaves out the inputs that lie outside the area of interest."""

        def place_of(task: Task) -> Any:
            try:
                task.opened = (
                    task.open(self.options.read)
                    if self.options.mosaic
                    else open_closed(task.inputs[0], self.options.read)
                )
            except Exception:  # it fails again in its turn, by name
                return None
            return task.opened.place if task.opened.place.metres else None

        places = list(in_order(place_of, self.tasks, opening_threads(self.inputs)))
        known = [place for place in places if place]
        for features in (self.plan.aoi, self.zones and self.zones.features):
            if features and not known and all(task.opened for task in self.tasks):
                raise InputError(
                    f"{features.path} cannot be laid over images with no coordinate system."
                )
            if features:
                check_reached(features, known)
        areas = [self.plan.area_on(place) if place else None for place in places]
        kept = [
            task
            for task, area in zip(self.tasks, areas, strict=True)
            if not area or area.window.area
        ]
        if len(kept) < len(self.tasks):
            log.info(
                f"Outside the area of interest, and left out: {len(self.tasks) - len(kept):,} of the inputs."
            )
        self.tasks = kept

    def dry_run(self) -> Iterator[Result]:
        """What would be done with each input. Neither loads the model nor writes."""
        for item in planned(self.tasks, self.plan):
            if isinstance(item, Work):
                item.source.close()
            yield item.record.result if isinstance(item, Work) else item

    def folder_files(self) -> list[str]:
        """Those that this run keeps true. Polygons that are there are, whether or not it asks."""
        polygons = (
            self.options.polygons or self.options.smooth or self.ledger.files.is_own(POLYGONS)
        )
        return [SUMMARY, REPORT, *[POLYGONS] * polygons, *[ZONES] * bool(self.zones)]

    def check_folder(self) -> None:
        """Before any work. Polygons that the user has edited can stay if no mask is to change."""
        files, overwrite = self.ledger.files, self.options.overwrite
        names = self.folder_files()
        if POLYGONS in names and not overwrite and not files.is_free(POLYGONS):
            origin = Story(self.ledger).polygons_origin(self.options.smooth)
            if files.was_made_from(POLYGONS, origin) and all(
                r.status != "planned" for r in self.dry_run()
            ):
                names.remove(POLYGONS)
        files.claim(names, overwrite)

    def former_records(self) -> dict[Task, Record]:
        """The results that inputs of this run already have here under another name."""
        records = self.ledger.records()
        by_identity = {record.identity: record for record in records}
        moved = {
            tuple(record.content): record
            for record in records
            if record.content
            and os.path.isabs(record.identity)
            and not os.path.exists(record.identity)  # noqa: PTH110, PTH117
        }
        claimed = {task.identity for task in self.tasks}
        names = {task.name for task in self.tasks}
        former = {}
        for task in self.tasks:
            record = by_identity.get(task.identity)
            if not record and moved and (record := moved.pop(tuple(task.content or ()), None)):
                record = None if record.identity in claimed or record.name in names else record
            if record and record.name != task.name:
                former[task] = record
        return former

    def rename_results(self) -> dict[Task, Result]:
        """So that no input is counted under two names. Gives the refusals."""
        refused = {}
        waiting = self.former_records()
        while waiting:

            def target(task: Task, record: Record) -> Path:
                return self.ledger.folder / (
                    task.name + record.result.mask.removeprefix(record.name)
                )

            free = [
                task
                for task, record in waiting.items()
                if not os.path.lexists(target(task, record))
            ]
            for task in free or list(waiting):
                record = waiting.pop(task)
                unchanged = record.settings in (self.plan.settings, "0.3.0") and not record.edited
                if free and (unchanged or self.options.overwrite):
                    self.ledger.rename(record, task.name)
                elif self.options.overwrite:
                    self.ledger.remove(record.result.mask)
                else:
                    refused[task] = failure(
                        task,
                        in_the_way(
                            self.plan, record.result.mask, "is an earlier result of this input"
                        ),
                    )
        return refused

    def execute(
        self,
        backend: str | Backend | Executor | None = None,
        batch: int | None = None,
        progress: OnProgress = lambda done: None,
    ) -> list[Result]:
        """A result for each input, in order. `progress` is told how many are done, with fractions."""
        if not self.ledger.state.exists():
            self.check_folder()  # so that a refusal leaves not even a lock
        with closing(executor_for(self.bundle, backend, batch)) as executor, self.ledger.locked():
            self.check_folder()
            log.info(f"Mapping with the {self.bundle} on {executor}.")
            refused = self.rename_results()
            for refusal in refused.values():
                log.warning(f"Failed: {refusal.cause}")
            results = list(refused.values())
            try:
                gather_results(
                    executor,
                    [task for task in self.tasks if task not in refused],
                    self.plan,
                    results,
                    progress,
                )
            finally:  # after Ctrl-C too, so that the folder tells of all that was finished
                order = {task.label: (number, task) for number, task in enumerate(self.tasks)}
                results.sort(key=lambda result: order[result.input][0])
                tasks = [order[result.input][1] for result in results]
                if not was_refused(results):
                    self.adopt(tasks, results)
                    self.story = Story(self.ledger, results, [task.identity for task in tasks])
                    self.tell(self.story)
        return results

    def adopt(self, tasks: list[Task], results: list[Result]) -> None:
        """Notes where the inputs that were already done now are, and what they are called."""
        for task, result in zip(tasks, results, strict=True):
            record = self.ledger.record(result.mask) if result.status == "skipped" else None
            if record and (record.identity, record.result.input) != (task.identity, task.label):
                renamed = replace(
                    record, identity=task.identity, result=replace(record.result, input=task.label)
                )
                self.ledger.repairs[result.mask] = renamed, self.ledger.preview(result)

    def tell(self, story: Story) -> None:
        files, names = self.ledger.files, self.folder_files()
        self.ledger.commit()
        story.write_summary()
        story.write_report(story.page())
        asked = self.options.polygons or self.options.smooth
        smooth = (
            self.options.smooth
            if asked
            else any(m.name.endswith("smooth") for m in files.markers_of(POLYGONS))
        )
        current = files.was_made_from(POLYGONS, story.polygons_origin(smooth))
        if POLYGONS in names and not (
            current and (files.is_own(POLYGONS) or not self.options.overwrite)
        ):
            story.write_polygons(smooth)
        elif not current and files.markers_of(POLYGONS) and (files.folder / POLYGONS).exists():
            log.warning(
                f"{files.folder / POLYGONS} has been edited, so it is left as it is, without this run's changes."
            )
        if self.zones:
            story.write_zones(self.zones)
        elif files.is_own(ZONES) and not files.was_made_from(ZONES, story.origin):
            files.remove(ZONES)
            log.warning(
                f"{files.folder / ZONES} was of the masks before this run. Add --zones to make it again."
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
