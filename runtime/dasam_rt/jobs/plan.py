"""Deciding what is to be done for each task, without the model. Nothing here writes."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from dasam_rt.errors import InputError, InTheWayError, cause_of
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Window
from dasam_rt.inference.cutting import Job
from dasam_rt.inference.tiling import Tiling
from dasam_rt.jobs import earlier
from dasam_rt.jobs.ledger import Ledger, Record, digest_of, probability_name, stamp
from dasam_rt.jobs.options import MapOptions
from dasam_rt.jobs.task import Task
from dasam_rt.outputs.draft import inspect
from dasam_rt.outputs.result import Result
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.masks import Masks
from dasam_rt.scene.mosaic import Mosaic
from dasam_rt.scene.scene import Scene
from dasam_rt.scene.source import BandSource, Source
from dasam_rt.scene.survey import survey

if TYPE_CHECKING:
    from dasam_rt.geo.vectors import Area, Features

ADVICE = "Replace it with --overwrite, or choose another -o."


@dataclass(frozen=True)
class Plan:
    """All that a run's tasks have in common. It travels to a cluster's workers."""

    ledger: Ledger
    options: MapOptions
    threshold: float
    model_id: str
    tiling: Tiling
    preview_side: int
    aoi: "Features | None" = None

    @property
    def basic_settings(self) -> tuple[object, ...]:
        options = self.options
        return (
            self.model_id,
            self.threshold,
            options.read.stretch,
            float(options.min_area),
            options.fast,
        )

    @cached_property
    def settings(self) -> str:
        """The choice of bands is not among them: it shows in what a source says of itself."""
        return digest_of(
            self.basic_settings, self.options.read.cloud_mask, self.aoi and self.aoi.digest
        )

    def area_on(self, place: Place) -> "Area | None":
        if not self.aoi:
            return None
        from dasam_rt.geo.vectors import Area

        return Area(self.aoi, place)

    def reaches(self, place: Place) -> bool:
        area = self.area_on(place)
        return not area or bool(area.window.area)


@dataclass(eq=False)
class Work:
    """A mask that has yet to be made."""

    task: Task
    source: Source | Masks
    job: Job | None  # None where the source is itself a mask
    area: "Area | None"
    record: Record  # as planned
    probability: bool
    replaces: str | None = None  # a mask of the same input with the other ending

    @property
    def window(self) -> Window:
        return self.area.window if self.area else self.source.place.whole


def failure(task: Task, error: Exception) -> Result:
    """A refusal names the mask that is in the way."""
    mask = getattr(error, "mask", "")
    return Result(task.label, "failed", mask, cause=cause_of(error, task.label))


def in_the_way(plan: Plan, name: str, why: str) -> InTheWayError:
    return InTheWayError(f"{plan.ledger.folder / name} {why}. {ADVICE}", name)


def mask_name(task: Task, place: Place) -> str:
    return f"{task.name}_water.{'tif' if place.georeferenced else 'png'}"


def is_of_this_input(record: Record, task: Task) -> bool:
    """Or of one that is no longer where it was, as after a folder has been moved."""
    return record.identity == task.identity or record.rebuilt or not os.path.exists(record.identity)  # noqa: PTH110


def is_from_the_last_version(
    record: Record, task: Task, source: Source | Masks, plan: Plan
) -> bool:
    """Its results stand, though today's would differ, until the user asks for new ones."""
    if record.settings != earlier.SETTINGS or plan.options.overwrite or plan.aoi:
        return False
    if not isinstance(source, BandSource) or source.is_remote:
        return False
    paths = [task.inputs[0].main_file.location]
    return record.fingerprint == earlier.fingerprint(source, paths, plan.basic_settings)


def probability_state(plan: Plan, mask: str, record: Record | None) -> str:
    """One of absent, current, stale (DASAM's, but of another mask) and foreign."""
    name = probability_name(mask)
    if (now := stamp(plan.ledger.folder / name)) is None:
        return "absent"
    if record and record.stamps.get(name) == now:
        return "current"
    state, tags = inspect(plan.ledger.folder / name)
    if state != "own":
        return "foreign"
    return "current" if record and tags[RESULT_TAG] == record.fingerprint else "stale"


def check_replaceable(
    plan: Plan, task: Task, mask: str, record: Record | None, same: bool, remote: bool
) -> None:
    if not record:
        if os.path.lexists(plan.ledger.folder / mask):
            raise in_the_way(plan, mask, "is damaged, or is not from DASAM")
    elif record.edited:
        raise in_the_way(plan, mask, "has been changed since DASAM made it")
    elif not same:
        # Nobody sees a file change on a server, and a date of a series gains tiles as a matter of
        # course.
        follows_input = (remote or task.date) and record.identity == task.identity
        if not (follows_input and record.settings == plan.settings):
            raise in_the_way(plan, mask, "is from another input, model or settings")


def decide(task: Task, source: Source | Masks, plan: Plan) -> Work | Result:
    options, ledger = plan.options, plan.ledger
    place = task.onto or source.place
    if options.min_area and not place.metres:
        raise InputError(f"{task.label} has no coordinate system, so --min-area cannot measure it.")
    mask = mask_name(task, place)
    fingerprint = digest_of(source.fingerprint(), task.shared_with, plan.settings)
    record = ledger.record(mask)
    same = False
    if record and is_of_this_input(record, task):
        same = record.fingerprint == fingerprint or is_from_the_last_version(
            record, task, source, plan
        )
    probability = probability_state(plan, mask, record)
    probability_is_right = probability == "current" or (
        probability != "stale" and not options.probability
    )
    if record and same and probability_is_right and not (record.edited or record.rebuilt):
        return replace(record.result, status="skipped", input=task.label)

    other_name = mask[:-3] + ("png" if mask.endswith("tif") else "tif")
    other = ledger.record(other_name)
    replaces = other_name if other and other.identity == task.identity else None
    if not options.overwrite:
        check_replaceable(plan, task, mask, record, same, source.is_remote)
        if replaces:
            raise in_the_way(plan, replaces, "is from this input as it was placed before")
        if probability == "foreign":
            raise in_the_way(plan, probability_name(mask), "has been changed, or is not from DASAM")

    planned = Result(task.label, "planned", mask, model=plan.model_id, threshold=plan.threshold)
    area = plan.area_on(place)
    job = None
    if isinstance(source, Masks):
        planned = replace(planned, model="given as a mask", threshold=None)
    else:
        rendering = survey(source, options.read, task.like)
        if task.onto:
            source = Mosaic([source], task.label, task.onto)
        scene = Scene(source, rendering)
        job = Job(
            scene, plan.tiling.grid(scene.shape, scene.shrink, options.fast), place.whole, area
        )
        marked = source.radiometry.clouds_marked
        planned = replace(
            planned,
            tiles=job.tile_count,
            bands=source.radiometry.words,
            stretch=str(rendering.stretch),
            clouds="masked" if marked else "detected" if rendering.detect_clouds else "not masked",
            infrared=str(rendering.infrared or "none"),
        )
    members = [found.identity for found in task.inputs] if task.identity == "mosaic" else []
    new = Record(
        planned, fingerprint, plan.settings, task.identity, {}, task.content, members, place.crs
    )
    # A probability that is there is made again, so that it never belongs to another mask.
    return Work(
        task,
        source,
        job,
        area,
        new,
        bool(job) and (options.probability or probability != "absent"),
        replaces,
    )


def prepare(task: Task, plan: Plan) -> Work | Result:
    """The work that is left for a task, or its result if there is none."""
    source = None
    try:
        source = task.open(plan.options.read)
        outcome = decide(task, source, plan)
    except Exception as error:  # whatever is wrong with one input must not stop the others
        outcome = failure(task, error)
    if source and isinstance(outcome, Result):
        source.close()
    return outcome
