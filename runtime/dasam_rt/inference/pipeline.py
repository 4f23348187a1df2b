"""The pipeline: read, cut, model and blend run side by side, with bounded queues between them.

    jobs ─▶ [read: a pool] ─▶ [cut: a pool] ─▶ [model] ─▶ [blend] ─▶ the caller, who writes

The tiles of all jobs form one stream, so a GPU's batches fill across files.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.cores import usable_cores
from dasam_rt.inference.blending import Blender, Patch
from dasam_rt.inference.cutting import Job, Ticket, tickets
from dasam_rt.pixels import Pixels
from dasam_rt.threads import Stage

TILES_AHEAD = 48  # at least: enough to read the next row of tiles while this one is computed
PATCHES_AHEAD = 16
LEAST_READERS = 4  # over a network they mostly wait


class Finished(NamedTuple):
    """A job has given all its patches, or has failed to be read."""

    job: Job
    error: Exception | None = None


class Notice(NamedTuple):
    """Something of the caller's that keeps its place among the jobs."""

    value: Any


Between = Finished | Notice


class Passed(NamedTuple):
    """A tile on its way through the model. Its logits follow if it has pixels."""

    ticket: Ticket
    pixels: Pixels | None


def cutting(
    jobs: Iterable[Job | Notice], stack: ExitStack, threads: int
) -> Iterator[Ticket | Between]:
    readers = ThreadPoolExecutor(threads, "dasam-read")
    cutters = ThreadPoolExecutor(threads, "dasam-cut")
    for pool in (cutters, readers):
        stack.callback(pool.shutdown, cancel_futures=True)

    def every_ticket() -> Iterator[Ticket | Between]:
        for job in jobs:
            if isinstance(job, Notice):
                yield job
            else:
                yield from tickets(job, readers, cutters)
                yield Finished(job)

    return every_ticket()


def modelling(
    backend: Backend, cuts: Iterable[Ticket | Between], order: SimpleQueue[Passed | Between | None]
) -> Iterator[np.ndarray]:
    """The logits of the tiles. `order` is told of everything that passes, and ends with None."""

    def images() -> Iterator[np.ndarray]:
        failed = None
        for item in cuts:
            if not isinstance(item, Notice) and item.job is failed:
                continue
            if not isinstance(item, Ticket):
                order.put(item)
                continue
            try:
                pixels, image = item.cut.result() if item.cut else (None, None)
            except Exception as error:  # whatever is wrong with one scene must not stop the others
                failed = item.job
                failed.abandoned = True
                order.put(Finished(item.job, error))
                continue
            # A run of empty tiles meets no bounded queue, so they must not hold their pixels.
            order.put(Passed(item._replace(cut=None), None if image is None else pixels))
            if image is not None:
                yield image

    try:
        yield from backend.run(images())
    finally:
        order.put(None)


def blending(
    order: SimpleQueue[Passed | Between | None], logits: Iterator[np.ndarray]
) -> Iterator[Patch | Between]:
    blender = None
    while (item := order.get()) is not None:
        if not isinstance(item, Passed):
            blender = None
            yield item
            continue
        job, panel, row, column, _ = item.ticket
        if not blender or blender.panel != panel:
            blender = Blender(job, panel)
        yield from blender.add(row, column, item.pixels, next(logits) if item.pixels else None)
    next(logits, None)  # raises whatever ended the model early


def stream(
    backend: Backend, jobs: Iterable[Job | Notice], remote: bool = False
) -> Iterator[Patch | Between]:
    """The patches of each job in turn, and then its end.

    Outside an area of interest there may be none.
    """
    cores = usable_cores()
    order: SimpleQueue[Passed | Between | None] = SimpleQueue()
    with ExitStack() as stack:
        threads = max(cores, LEAST_READERS) if remote else cores
        ahead = max(TILES_AHEAD, 8 * cores, 2 * backend.batch)
        cuts = stack.enter_context(closing(Stage("plan", cutting(jobs, stack, threads), ahead)))
        logits = stack.enter_context(
            closing(Stage("model", modelling(backend, cuts, order), ahead // 2))
        )
        yield from stack.enter_context(
            closing(Stage("blend", blending(order, iter(logits)), PATCHES_AHEAD))
        )
