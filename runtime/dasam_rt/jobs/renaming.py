"""An input that is named another way, or was moved, keeps its result. None is counted twice."""

import os
from dataclasses import replace
from pathlib import Path

from dasam_rt.jobs import earlier
from dasam_rt.jobs.ledger import Ledger, Record
from dasam_rt.jobs.plan import Plan, failure, in_the_way
from dasam_rt.jobs.task import Task
from dasam_rt.outputs.result import Result


def has_moved(record: Record) -> bool:
    return Path(record.identity).is_absolute() and not os.path.exists(record.identity)  # noqa: PTH110


def former_records(tasks: list[Task], ledger: Ledger) -> dict[Task, Record]:
    """The results that `tasks` already have here, under other names."""
    records = ledger.records()
    by_identity = {record.identity: record for record in records}
    names = {task.name for task in tasks}
    by_content = {
        tuple(record.content): record
        for record in records
        if record.content and record.name not in names and has_moved(record)
    }
    former = {}
    for task in tasks:
        record = by_identity.get(task.identity)
        if not record and by_content:
            record = by_content.pop(tuple(task.content or ()), None)
        if record and record.name != task.name:
            former[task] = record
    return former


def rename_results(tasks: list[Task], plan: Plan) -> dict[Task, Result]:
    """Gives the refusals."""
    ledger, overwrite = plan.ledger, plan.options.overwrite
    waiting = former_records(tasks, ledger)
    refused = {}

    def has_room(task: Task) -> bool:
        ending = waiting[task].result.mask.removeprefix(waiting[task].name)
        return not os.path.lexists(ledger.folder / (task.name + ending))

    while waiting:  # one result may have to make way for another
        free = list(filter(has_room, waiting))
        for task in free or list(waiting):
            record = waiting.pop(task)
            unchanged = record.settings in (plan.settings, earlier.SETTINGS) and not record.edited
            if free and (unchanged or overwrite):
                ledger.rename(record, task.name)
            elif overwrite:
                ledger.remove(record.result.mask)
            else:
                error = in_the_way(plan, record.result.mask, "is an earlier result of this input")
                refused[task] = failure(task, error)
    return refused


def note_new_names(results: dict[Task, Result], ledger: Ledger) -> None:
    """Of the inputs that were already done: where they now are, and what they are called."""
    for task, result in results.items():
        record = ledger.record(result.mask) if result.status == "skipped" else None
        if record and (record.identity, record.result.input) != (task.identity, task.label):
            renamed = replace(record.result, input=task.label)
            record = replace(record, identity=task.identity, result=renamed)
            ledger.repairs[result.mask] = record, ledger.preview(result)
