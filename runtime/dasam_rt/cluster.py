"""Mapping on a dask.distributed cluster. Workers read and write the files; only plans and results travel."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any

from dasam_rt.bundle import DEFAULT_BUNDLE, Bundle
from dasam_rt.errors import BackendError, DasamError, first_line
from dasam_rt.mapping import join_blocks, map_block, map_scenes, what_is_left
from dasam_rt.outputs.folder import OutputFolder
from dasam_rt.outputs.result import Result
from dasam_rt.planning import Plan, Work, failure
from dasam_rt.scene import Input
from dasam_rt.segmenter import Segmenter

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
        loaded[model] = Segmenter(bundle, model.backend, model.batch)
    return loaded[model]


def problem_here(model: Model, release: str, paths: list[Path], token: Path, gpu: int) -> str | None:
    """Why this worker cannot take part. Loads the model."""
    if version("dasam") != release:
        return f"it has DASAM {version('dasam')}, not {release}"
    if not token.exists() or not os.access(token.parent, os.W_OK):
        return f"it cannot see and write {token.parents[2]}"
    if unseen := next((path for path in paths if not os.access(path, os.R_OK)), None):
        return f"it cannot see {unseen}"
    os.environ.setdefault("DASAM_GPU", str(gpu))
    try:
        with busy:
            segmenter_for(model)
    except DasamError as error:
        return str(error).rstrip(".")
    return None


def map_files(model: Model, inputs: list[Input], plan: Plan, split: bool) -> list[Result | Work]:
    """Maps the small scenes, and hands back the plans of the large."""
    large: list[Result | Work] = []

    def small() -> Iterator[Work | Result]:
        for item in (what_is_left(source, plan) for source in inputs):
            if split and isinstance(item, Work) and len(item.grid) > SPLIT_TILES and len(blocks_of(item, 2)) > 1:
                large.append(item)
            else:
                yield item

    with busy:
        return [event for event in map_scenes(segmenter_for(model), small(), plan) if isinstance(event, Result)] + large


def run_block(model: Model, work: Work, block: range, plan: Plan) -> list[str]:
    with busy:
        return map_block(segmenter_for(model), work, block, plan)


def blocks_of(work: Work, workers: int) -> list[range]:
    rows = len(work.grid.rows.starts)
    count = max(1, min(rows // BLOCK_ROWS[0], workers * -(-rows // (BLOCK_ROWS[1] * workers))))
    return [range(*pair) for pair in pairwise(i * rows // count for i in range(count + 1))]


def absolute(source: Input) -> Input:
    return replace(source, path=source.path.absolute(), root=source.root and source.root.absolute())


class Cluster:
    """An executor for `Run.execute`."""

    def __init__(self, address: str, bundle: Bundle, backend: str | None = None, batch: int | None = None) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise BackendError("--scheduler needs Dask. Install it with: pip install 'dasam[cluster]'") from error
        self.address = address
        self.model = Model(
            None if bundle.folder == DEFAULT_BUNDLE else bundle.folder.absolute(), bundle.digest, backend, batch
        )
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            self.client.wait_for_workers(1, timeout=2 * CONNECT_SECONDS)
        except Exception as error:
            raise BackendError(f"No Dask scheduler with workers answers at {address} ({first_line(error)}).") from error
        self.workers = list(self.client.nthreads())

    def __str__(self) -> str:
        return f"{len(self.workers)} worker{'s' * (len(self.workers) > 1)} at {self.address}"

    def check_workers(self, inputs: list[Input], plan: Plan) -> None:
        (token := plan.folder.scratch / uuid.uuid4().hex).touch()
        paths = list(
            {path.parent: path for path in (source.root or source.path for source in inputs) if path.exists()}.values()
        )
        on_host, checks = Counter[str](), {}
        for worker in self.workers:
            host = worker.rsplit(":", 1)[0]
            arguments = self.model, version("dasam"), paths, token, on_host[host]  # each on a host takes the next GPU
            checks[worker] = self.client.submit(problem_here, *arguments, workers=[worker], pure=False)
            on_host[host] += 1
        for worker, check in checks.items():
            try:
                problem = check.result()
            except Exception as error:
                problem = first_line(error)
            if problem:
                raise BackendError(f"Worker {worker} cannot take part: {problem}. Nothing was mapped.")

    def map(self, inputs: list[Input], plan: Plan) -> Iterator[Result | float]:
        from distributed import as_completed

        known_as = {str(source.path.absolute()): str(source.path) for source in inputs}
        inputs, plan = list(map(absolute, inputs)), replace(plan, folder=OutputFolder(plan.folder.path.absolute()))
        self.check_workers(inputs, plan)
        workers = len(self.workers)
        size = max(1, min(MAX_FILES, len(inputs) // (8 * workers)))
        waiting = [inputs[start : start + size] for start in range(0, len(inputs), size)][::-1]
        running, names = as_completed(loop=self.client.loop), {}

        def submit(paths: list[str], function: Any, *arguments: Any) -> None:
            names[future := self.client.submit(function, *arguments, pure=False)] = paths
            running.add(future)

        while waiting or names:
            while waiting and len(names) < QUEUED * workers:
                files = waiting.pop()
                few_left = len(waiting) < QUEUED * workers  # splitting costs a little, and pays only at the end
                submit(
                    [str(source.path) for source in files], map_files, self.model, files, plan, workers > 1 and few_left
                )
            paths = names.pop(future := next(running))
            try:
                outcome = future.result()
            except Exception as error:
                if self.client.status != "running":
                    raise BackendError(
                        f"The scheduler at {self.address} was lost. The same command carries on."
                    ) from error
                outcome = [failure(path, error) for path in paths]
            for item in outcome if isinstance(outcome, list) else [outcome]:
                if isinstance(item, Result):
                    name = known_as[item.input]
                    yield replace(item, input=name, cause=item.cause.replace(item.input, name))
                    continue
                blocks = [
                    self.client.submit(run_block, self.model, item, block, plan, pure=False)
                    for block in blocks_of(item, workers)
                ]
                submit([item.result.input], join_blocks, item, blocks, plan, time.time())

    def close(self) -> None:
        self.client.close()
