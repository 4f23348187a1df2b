"""From planned work to finished files: the one consumer of the pipeline's patches."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dasam_rt.cores import bookkeeping_threads
from dasam_rt.geo.window import Window
from dasam_rt.inference.blending import Patch
from dasam_rt.inference.cutting import Job
from dasam_rt.inference.pipeline import Finished, Notice
from dasam_rt.inference.segmenter import Segmenter
from dasam_rt.inputs.dates import DATE_TAG
from dasam_rt.jobs.ledger import SETTINGS_TAG, TAGGED, outline_of, probability_name, stamp
from dasam_rt.jobs.plan import Plan, Work, failure, prepare
from dasam_rt.jobs.task import Task, opening_threads
from dasam_rt.outputs.bodies import Reader, repainted, too_small
from dasam_rt.outputs.draft import Draft
from dasam_rt.outputs.preview import Thumbnail, encode_overlay, encode_picture
from dasam_rt.outputs.result import Result, Tally
from dasam_rt.outputs.styles import GREY, MASK, PROBABILITY
from dasam_rt.pixels import DRY, UNOBSERVED, WATER
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.masks import CELL, Masks
from dasam_rt.scene.source import BandSource
from dasam_rt.threads import in_order

# Rounded up to so many steps, a probability packs well and stays on its side of 0.5.
PROBABILITY_STEPS = 1024


class Progress(NamedTuple):
    share: float  # of the scene that is being mapped


Events = Generator[Result | Progress, None, None]


class Writer:
    """The rasters of one piece of work, with areas and previews tallied as they are written."""

    def __init__(self, work: Work, plan: Plan) -> None:
        self.work = work
        self.plan = plan
        self.place = work.source.place
        self.started = time.time()
        self.written = 0  # pixels
        self.error: Exception | None = None
        self.picture = Thumbnail(work.window, plan.preview_side, GREY)
        self.probability = (
            Draft(self.place, PROBABILITY, plan.ledger.scratch) if work.probability else None
        )
        self.start_mask()

    def start_mask(self) -> None:
        self.mask = Draft(self.place, MASK, self.plan.ledger.scratch)
        self.tally = Tally(self.place)
        self.overlay = Thumbnail(self.work.window, self.plan.preview_side)

    def add_mask(self, window: Window, values: np.ndarray, inside: np.ndarray | None) -> None:
        self.mask.write(window, values)
        self.tally.add(window, values, inside)
        self.overlay.add(window, values)

    def add(self, patch: Patch) -> None:
        """A full disk abandons the scene, and is reported when that finishes."""
        if self.error:
            return
        try:
            self.add_mask(patch.window, patch.mask(self.plan.threshold), patch.inside)
            if patch.picture is not None:
                self.picture.add(patch.window, patch.picture)
            if self.probability:
                steps = np.ceil(patch.probability() * PROBABILITY_STEPS)
                self.probability.write(patch.window, steps / PROBABILITY_STEPS)
        except (OSError, MemoryError) as error:
            self.error = error
            patch.job.abandoned = True
        self.written += patch.window.area

    def copy_mask(self, read: Reader, part: Window) -> None:
        area = self.work.area
        for window in part.cells(CELL, CELL):
            inside = area.covers(window) if area else None
            if inside is None:
                self.add_mask(window, read(window), None)
            elif inside.any():
                self.add_mask(window, np.where(inside, read(window), np.uint8(UNOBSERVED)), inside)

    def erase_small_bodies(self) -> None:
        least, window = self.plan.options.min_area, self.work.window
        with closing(self.mask) as first:
            small = too_small(first.read, window, self.place, lambda values: values == WATER, least)
            self.start_mask()
            self.copy_mask(repainted(first.read, small, DRY), window)

    def tags(self) -> dict[str, str]:
        record, date = self.work.record, self.work.task.date
        stated = {f"DASAM_{name.upper()}": getattr(record.result, name) for name in TAGGED}
        stated |= {RESULT_TAG: record.fingerprint, SETTINGS_TAG: record.settings, DATE_TAG: date}
        return {key: str(value) for key, value in stated.items() if value}

    def orientation(self) -> int:
        """How viewers turn the photo."""
        source = self.work.source
        tags = source.rasters[0].header.tags if isinstance(source, BandSource) else {}
        stated = tags.get("EXIF_Orientation", "1")
        return int(stated) if stated in set("12345678") else 1

    def publish(self) -> Result:
        work, ledger = self.work, self.plan.ledger
        work.source.check_unchanged()
        if self.plan.options.min_area:
            self.erase_small_bodies()
        name = work.record.result.mask
        if work.replaces:
            ledger.remove(work.replaces)
        if self.probability:
            self.probability.publish(ledger.folder / probability_name(name), self.tags())
        self.mask.publish(ledger.folder / name, self.tags(), self.orientation())
        seconds = round(time.time() - self.started, 3)
        result = self.tally.added_to(replace(work.record.result, status="done", seconds=seconds))
        names = [name, *[probability_name(name)] * work.probability]
        stamps = {each: stamp(ledger.folder / each) for each in names}
        record = replace(
            work.record, result=result, stamps=stamps, outline=outline_of(self.place, work.window)
        )
        picture = encode_picture(self.picture.values) if work.job else ""
        ledger.keep(record, [picture, encode_overlay(self.overlay.values, MASK)])
        return result

    def finish(self, error: Exception | None = None) -> Result:
        try:
            if cause := self.error or error:
                raise cause
            if isinstance(self.work.source, Masks):
                self.copy_mask(self.work.source.read, self.work.window)
            return self.publish()
        except Exception as raised:  # whatever is wrong with one input must not stop the others
            return failure(self.work.task, raised)
        finally:
            self.close()

    def close(self) -> None:
        for part in (self.mask, self.probability, self.work.source):
            if part:
                part.close()


def planned(tasks: list[Task], plan: Plan) -> Iterator[Work | Result]:
    """In order, a few ahead of the pipeline."""
    threads = opening_threads([task.inputs[0] for task in tasks])
    return in_order(partial(prepare, plan=plan), tasks, threads)


def finish_unmapped(item: Work | Result, plan: Plan) -> Result:
    """What needs no model: a mask to copy, or a result that is already known."""
    return Writer(item, plan).finish() if isinstance(item, Work) else item


def map_scenes(
    segmenter: Segmenter, items: Iterable[Work | Result], plan: Plan, remote: bool = False
) -> Events:
    """The result of each item, in order, and between them how far the current scene is."""
    works: dict[Job, Work] = {}
    finishing: deque[Future[Result]] = deque()
    writer: Writer | None = None

    def jobs() -> Iterator[Job | Notice]:
        for item in items:
            if isinstance(item, Work) and item.job:
                works[item.job] = item
                yield item.job
            else:
                yield Notice(item)

    threads = bookkeeping_threads()
    events = segmenter.stream(jobs(), remote)
    with ThreadPoolExecutor(threads, "dasam-finish") as finishers, closing(events):
        try:
            for event in events:
                if isinstance(event, Notice):
                    finishing.append(finishers.submit(finish_unmapped, event.value, plan))
                    continue
                writer = writer or Writer(works[event.job], plan)
                if isinstance(event, Finished):
                    finishing.append(finishers.submit(writer.finish, event.error))
                    del works[event.job]
                    writer = None
                else:
                    writer.add(event)
                    yield Progress(writer.written / event.job.window.area)
                while finishing and (finishing[0].done() or len(finishing) > 8 * threads):
                    yield finishing.popleft().result()
            while finishing:
                yield finishing.popleft().result()
        finally:
            if writer:
                writer.close()
