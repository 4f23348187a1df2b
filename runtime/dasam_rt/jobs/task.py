"""A task: the inputs that give one mask, and the name of that mask."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from dasam_rt.cores import bookkeeping_threads
from dasam_rt.errors import UsageError
from dasam_rt.geo.place import Place
from dasam_rt.inputs.describe import describe
from dasam_rt.inputs.input import Input
from dasam_rt.scene.masks import Masks
from dasam_rt.scene.mosaic import Mosaic
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.source import Source
from dasam_rt.scene.survey import Rendering
from dasam_rt.threads import side_by_side

REMOTE_THREADS = 8


def open_closed(found: Input, options: ReadOptions) -> Source:
    """Described, but holding no file: there may be thousands."""
    source = describe(found, options)
    source.close()
    return source


def opening_threads(inputs: list[Input] | tuple[Input, ...]) -> int:
    remote = any(found.main_file.is_remote for found in inputs)
    return REMOTE_THREADS if remote else bookkeeping_threads()


@dataclass(eq=False)
class Task:
    name: str  # the mask's path under the output folder, without its ending
    label: str
    identity: str
    inputs: tuple[Input, ...]
    opened: Source | Masks | None = None
    # For one date of several:
    date: str | None = None
    onto: Place | None = None  # the grid on which all are mapped
    like: Rendering | None = None  # the first date's
    shared_with: object = None  # what it has in common with the others, for its fingerprint

    @classmethod
    def of(cls, found: Input) -> "Task":
        return cls(found.name, found.label, found.identity, (found,))

    @classmethod
    def mosaic(cls, inputs: list[Input]) -> "Task":
        return cls("mosaic", f"mosaic of {len(inputs):,} inputs", "mosaic", tuple(inputs))

    def open(self, options: ReadOptions) -> Source | Masks:
        if self.opened:
            return self.opened
        if len(self.inputs) == 1:
            return describe(self.inputs[0], options)
        calls = (partial(open_closed, found, options) for found in self.inputs)
        return Mosaic(side_by_side(calls, opening_threads(self.inputs)), self.label)

    @property
    def content(self) -> list[int] | None:
        """The size and time of its file, which stay when that is moved."""
        try:
            status = os.stat(self.inputs[0].main_file.location)  # noqa: PTH116
        except (OSError, ValueError):
            return None
        return [status.st_size, status.st_mtime_ns]


def named_apart(inputs: list[Input]) -> list[Input]:
    """Inputs whose results would share a name get their folder, or else their ending, added."""

    def with_folder(found: Input) -> str:
        remote = found.main_file.is_remote
        parents = (PurePosixPath(found.label) if remote else Path(found.label).resolve()).parents
        depth = min(len(PurePosixPath(found.name).parts), len(parents))
        return (
            f"{parents[depth - 1].name.replace(':', '_')}/{found.name}".lstrip("/")
            if depth
            else found.name
        )

    def with_ending(found: Input) -> str:
        return f"{found.name}_{PurePosixPath(found.label).suffix.lstrip('.') or 'product'}"

    def clashes(names: list[str]) -> list[bool]:
        counts = Counter(name.casefold() for name in names)
        return [counts[name.casefold()] > 1 for name in names]

    names = [found.name for found in inputs]
    for rename in (with_folder, with_ending):
        each = zip(inputs, names, clashes(names), strict=True)
        tried = [rename(found) if clash else name for found, name, clash in each]
        names = [
            old if clash else new
            for old, new, clash in zip(names, tried, clashes(tried), strict=True)
        ]
    if stuck := [found.label for found, clash in zip(inputs, clashes(names), strict=True) if clash]:
        raise UsageError(
            f"{stuck[0]} and {stuck[1]} would give results of one name. "
            "Rename one, or map them apart."
        )
    return [
        found if found.name == name else replace(found, name=name)
        for found, name in zip(inputs, names, strict=True)
    ]
