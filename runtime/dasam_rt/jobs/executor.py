"""Who calls the planning, segmenting and writing code: this process, or a cluster."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Protocol

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.inference.segmenter import Segmenter
from dasam_rt.jobs.mapping import Events, Progress, map_scenes, planned
from dasam_rt.jobs.plan import Plan
from dasam_rt.jobs.task import Task
from dasam_rt.outputs.result import Result

OnProgress = Callable[[float], object]
log = logging.getLogger("dasam")


class Executor(Protocol):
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
