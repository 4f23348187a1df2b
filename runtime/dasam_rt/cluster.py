"""Mapping on a Dask cluster. Workers read and write the files; only plans and results travel."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from dasam_rt.backends import open_backend
from dasam_rt.bundle import DEFAULT_BUNDLE, Bundle
from dasam_rt.errors import BackendError, DasamError, first_line
from dasam_rt.geo.window import Window
from dasam_rt.inference.blending import Patch
from dasam_rt.inference.pipeline import Finished
from dasam_rt.inference.segmenter import Segmenter
from dasam_rt.inputs.input import Input
from dasam_rt.jobs.mapping import Events, Writer, map_scenes, planned
from dasam_rt.jobs.plan import Plan, Work, failure
from dasam_rt.jobs.task import Task
from dasam_rt.outputs.result import Result
from dasam_rt.scene.masks import CELL, MaskFile

CONNECT_SECONDS = 5
MAX_FILES = 64  # in one task
SPLIT_TILES = 48  # a scene with more is divided among the workers
BLOCK_ROWS = 3, 32  # rows of tiles in a block, which computes one more than it gives
QUEUED = 4  # tasks submitted ahead for each worker


@dataclass(frozen=True)
class Model:
    """What a worker needs to load the client's model."""

    folder: Path | None  # None for the default model, which each worker has installed
    digest: str
    backend: str | None
    batch: int | None
    precision: str | None = None  # of a CPU backend; left out, each worker's own choice


class Block(NamedTuple):
    """Some rows of a scene, in scratch files on the shared disk."""

    window: Window
    mask: Path
    probability: Path
    picture: np.ndarray


loaded: dict[Model, Segmenter] = {}
busy = Lock()  # a segmenter uses all of a worker's threads, so its tasks take turns


def segmenter_for(model: Model) -> Segmenter:
    if model not in loaded:
        from distributed import get_worker

        bundle = Bundle.open(model.folder)
        if bundle.digest != model.digest:
            raise BackendError(f"it has another model, the {bundle}")
        os.environ["DASAM_THREADS"] = str(get_worker().state.nthreads)
        while loaded:
            loaded.popitem()[1].backend.close()
        loaded[model] = Segmenter(
            backend=open_backend(bundle, model.backend, model.batch, model.precision)
        )
    return loaded[model]


def check_here(
    model: Model, release: str, paths: list[Path], token: Path, gpu: int
) -> tuple[str, str]:
    """Raises if this worker cannot take part.

    Loads the model, and gives its backend and precision.
    """
    if version("dasam") != release:
        raise BackendError(f"it has DASAM {version('dasam')}, not {release}")
    if not token.exists() or not os.access(token.parent, os.W_OK):
        raise BackendError(f"it cannot see and write {token.parents[2]}")
    if unseen := next((path for path in paths if not os.access(path, os.R_OK)), None):
        raise BackendError(f"it cannot see {unseen}")
    os.environ.setdefault("DASAM_GPU", str(gpu))
    with busy:
        backend = segmenter_for(model).backend
    return backend.name, backend.precision


def map_files(model: Model, tasks: list[Task], plan: Plan, split: bool) -> list[Result | Work]:
    """Maps the small scenes, and hands back the plans of the large."""
    large: list[Result | Work] = []

    def small() -> Iterator[Work | Result]:
        for item in planned(tasks, plan):
            is_large = isinstance(item, Work) and (item.record.result.tiles or 0) > SPLIT_TILES
            if split and isinstance(item, Work) and is_large and len(blocks_of(item, 2)) > 1:
                item.source.close()
                large.append(item)
            else:
                yield item

    with busy:
        events = map_scenes(segmenter_for(model), small(), plan)
        return [event for event in events if isinstance(event, Result)] + large


def blocks_of(work: Work, workers: int) -> list[Window]:
    assert work.job
    grid, window = work.job.grid, work.window
    starts = [
        start * grid.shrink
        for start in grid.rows.starts
        if window.top < start * grid.shrink < window.bottom
    ]
    rows = len(starts) + 1
    count = max(1, min(rows // BLOCK_ROWS[0], workers * -(-rows // (BLOCK_ROWS[1] * workers))))
    edges = [
        window.top,
        *(starts[block * rows // count - 1] for block in range(1, count)),
        window.bottom,
    ]
    return [window._replace(top=top, bottom=bottom) for top, bottom in pairwise(edges)]


def run_block(model: Model, work: Work, window: Window, plan: Plan) -> Block:
    assert work.job
    with busy, closing(Writer(work, plan)) as writer:
        for event in segmenter_for(model).stream([replace(work.job, window=window)]):
            if isinstance(event, Patch):
                writer.add(event)
            elif isinstance(event, Finished) and event.error:
                raise event.error
        if writer.error:
            raise writer.error
        work.source.check_unchanged()
        mask, probability = (plan.ledger.scratch / f"{uuid.uuid4().hex}.tif" for _ in range(2))
        writer.mask.publish(mask, {})
        if writer.probability:
            writer.probability.publish(probability, {})
        return Block(window, mask, probability, writer.picture.values)


def join_blocks(work: Work, blocks: list[Block], plan: Plan, started: float) -> Result:
    writer = Writer(work, plan)
    writer.started = started
    for window, mask, probability, picture in blocks:
        rows = slice(
            *(
                -((work.window.top - edge) // writer.picture.step)
                for edge in (window.top, window.bottom)
            )
        )
        writer.picture.values[rows] = picture[rows]
        with closing(MaskFile.at(mask)) as file:
            writer.copy_mask(file.values, window)
        if writer.probability:
            with closing(MaskFile.at(probability)) as file:
                for part in window.cells(CELL, CELL):
                    writer.probability.write(part, file.values(part))
    return writer.finish()


def absolute(task: Task) -> Task:
    """A worker starts in another folder. What was opened here by a relative path, it opens anew."""

    def moved(found: Input) -> Input:
        files = {
            name: address
            if address.is_remote
            else replace(address, location=os.path.abspath(address.location))  # noqa: PTH100
            for name, address in found.files.items()
        }
        return replace(found, files=files)

    return replace(task, inputs=tuple(map(moved, task.inputs)), opened=None)


class Cluster:
    """An executor for `Run.execute` and `Series.execute`."""

    def __init__(
        self, address: str, bundle: Bundle, backend: str | None = None, batch: int | None = None
    ) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise BackendError(
                "--scheduler needs Dask. Install it with: pip install 'dasam[cluster]'"
            ) from error
        self.address = address
        folder = None if bundle.folder == DEFAULT_BUNDLE else bundle.folder.absolute()
        self.model = Model(folder, bundle.digest, backend, batch)
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            self.client.wait_for_workers(1, timeout=2 * CONNECT_SECONDS)
        except Exception as error:
            raise BackendError(
                f"No Dask scheduler with workers answers at {address} ({first_line(error)})."
            ) from error
        self.workers = list(self.client.nthreads())

    def __str__(self) -> str:
        return f"{len(self.workers)} worker{'s' * (len(self.workers) > 1)} at {self.address}"

    def check_workers(self, tasks: list[Task], plan: Plan) -> None:
        """Also settles one precision for all that run on a CPU: FP32, unless all chose the same."""
        token = plan.ledger.scratch.absolute() / uuid.uuid4().hex
        token.touch()
        files = (Path(found.main_file.location) for task in tasks for found in task.inputs)
        paths = list({path.parent: path for path in files if path.exists()}.values())
        on_host: Counter[str] = Counter()
        checks = {}
        for worker in self.workers:
            host = worker.rsplit(":", 1)[0]
            arguments = self.model, version("dasam"), paths, token, on_host[host]
            checks[worker] = self.client.submit(
                check_here, *arguments, workers=[worker], pure=False
            )
            on_host[host] += 1  # each on a host takes the next GPU
        choices = set()
        for worker, check in checks.items():
            try:
                choices.add(check.result())
            except Exception as error:
                problem = (
                    str(error).rstrip(".") if isinstance(error, DasamError) else first_line(error)
                )
                raise BackendError(
                    f"Worker {worker} cannot take part: {problem}. Nothing was mapped."
                ) from None
        if len({precision for backend, precision in choices if backend == "openvino"}) > 1:
            self.model = replace(self.model, precision="fp32")

    def map(self, tasks: list[Task], plan: Plan) -> Events:
        from distributed import as_completed

        here = os.getcwd() + os.sep  # noqa: PTH109
        tasks = list(map(absolute, tasks))
        self.check_workers(tasks, plan)
        workers = len(self.workers)
        size = max(1, min(MAX_FILES, len(tasks) // (8 * workers)))
        waiting = [tasks[start : start + size] for start in range(0, len(tasks), size)][::-1]
        running = as_completed(loop=self.client.loop)
        concerning: dict[Any, list[Task]] = {}

        def submit(about: list[Task], function: Any, *arguments: Any) -> None:
            future = self.client.submit(function, *arguments, pure=False)
            concerning[future] = about
            running.add(future)

        while waiting or concerning:
            while waiting and len(concerning) < QUEUED * workers:
                some = waiting.pop()
                # Splitting costs a little, and pays only at the end.
                split = workers > 1 and len(waiting) < QUEUED * workers
                submit(some, map_files, self.model, some, plan, split)
            future = next(running)
            about = concerning.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                if self.client.status != "running":
                    raise BackendError(
                        f"The scheduler at {self.address} was lost. The same command carries on."
                    ) from error
                outcome = [failure(task, error) for task in about]
            for item in outcome if isinstance(outcome, list) else [outcome]:
                if isinstance(item, Result):
                    relative = not os.path.isabs(item.input)  # noqa: PTH117
                    yield replace(item, cause=item.cause.replace(here, "")) if relative else item
                    continue
                blocks = [
                    self.client.submit(run_block, self.model, item, window, plan, pure=False)
                    for window in blocks_of(item, workers)
                ]
                submit([item.task], join_blocks, item, blocks, plan, time.time())

    def close(self) -> None:
        self.client.close()
