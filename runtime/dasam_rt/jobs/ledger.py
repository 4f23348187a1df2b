"""The ledger: an output folder's record of each result, and of the input that it came from.

Skipping, refusing, replacing and summing all ask it. A mask carries its own origin and digest in
its tags, so a record only saves reading it, and can be rebuilt.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dasam_rt.errors import InputError, UsageError
from dasam_rt.files import remove_partials, write_text
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Window
from dasam_rt.jobs import earlier
from dasam_rt.outputs.draft import SIDECARS, inspect
from dasam_rt.outputs.preview import Thumbnail, encode_overlay
from dasam_rt.outputs.result import Result, Tally
from dasam_rt.outputs.styles import MASK, is_ours
from dasam_rt.ownership import STATE, OwnFiles
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.masks import CELL, MaskFile, Masks

FORMAT = 2
# The fields of a result that its mask's tags hold too.
TAGGED = ("input", "model", "bands", "stretch", "threshold", "infrared", "clouds")
SETTINGS_TAG = "DASAM_SETTINGS"
Stamp = list[int]


def probability_name(mask: str) -> str:
    return mask.rsplit("_water.", 1)[0] + "_probability.tif"


def stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def digest_of(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:24]


def outline_of(place: Place, window: Window) -> list[list[float]]:
    """On the map, a little inside the edge, so that neighbours do not count as overlapping."""
    if not place.crs:
        return []
    columns, rows = Place(window.shape).edge(inset=0.25)
    return [
        values[::4].tolist() for values in place.to_map(columns + window.left, rows + window.top)
    ]


def result_in_tags(mask: str, tags: dict[str, str]) -> Result:
    stated: dict[str, Any] = {name: tags.get(f"DASAM_{name.upper()}", "") for name in TAGGED}
    stated["input"] = stated["input"] or mask
    stated["threshold"] = float(stated["threshold"]) if stated["threshold"] else None
    return Result(status="done", mask=mask, **stated)


@dataclass(frozen=True)
class Record:
    result: Result
    fingerprint: str  # of the input, the model and the settings
    settings: str  # of the last two
    identity: str  # of the input, whatever it is called
    stamps: dict[str, Stamp | None] = field(default_factory=dict)  # of the files made from it
    content: Stamp | None = None  # the input's size and time, by which it is known once moved
    members: list[str] = field(default_factory=list)  # the identities in a mosaic
    crs: str | None = None
    outline: list[list[float]] = field(default_factory=list)
    edited: bool = False  # the figures are of the mask as someone has changed it
    rebuilt: bool = False  # from the mask alone, so it has no picture

    @property
    def name(self) -> str:
        return self.result.mask.rsplit("_water.", 1)[0]


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = folder / STATE
        self.scratch = self.state / "scratch"
        self.repairs: dict[str, tuple[Record, list[str]]] = {}  # kept only if the run goes ahead
        self.void: list[Path] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (self.folder.absolute(),)

    @cached_property
    def files(self) -> OwnFiles:
        """Those that are about the whole folder, such as the summary."""
        return OwnFiles(self.folder, earlier.is_untouched)

    def record_path(self, mask: str) -> Path:
        return self.state / "records" / f"{hashlib.sha256(os.fsencode(mask)).hexdigest()[:24]}.json"

    def keep(self, record: Record, preview: list[str]) -> None:
        """Three lines: a checksum, the record and its pictures."""
        body = json.dumps(vars(record) | {"result": vars(record.result), "format": FORMAT})
        pictures = json.dumps(preview)
        seals = f"{digest_of(body)} {hashlib.sha256(pictures.encode()).hexdigest()[:24]}"
        write_text(self.record_path(record.result.mask), f"{seals}\n{body}\n{pictures}\n")

    def read(self, path: Path) -> tuple[Record, str] | None:
        """A record and its pictures as JSON. None if it is absent or damaged."""
        try:
            text = path.read_text(encoding="ascii")
            if text.startswith("{"):
                fields, preview = earlier.read_record(text)
                return Record(**fields), json.dumps(preview)
            seals, body, pictures = text.splitlines()
            stored = json.loads(body)
            if stored.pop("format") > FORMAT:
                raise UsageError(
                    f"{self.folder} is from a newer DASAM. Upgrade, or choose another -o."
                )
            if seals != f"{digest_of(body)} {hashlib.sha256(pictures.encode()).hexdigest()[:24]}":
                return None
            return Record(**stored | {"result": Result(**stored["result"])}), pictures
        except UsageError:
            raise
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def preview(self, result: Result) -> list[str]:
        if result.mask in self.repairs:
            return self.repairs[result.mask][1]
        found = self.read(self.record_path(result.mask))
        return json.loads(found[1]) if found else []

    def record(self, mask: str) -> Record | None:
        """True of the mask as it now is. None if there is no mask of DASAM's under that name."""
        if (now := stamp(self.folder / mask)) is None:
            return None
        if mask in self.repairs and self.repairs[mask][0].stamps[mask] == now:
            return self.repairs[mask][0]
        found = self.read(self.record_path(mask))
        if found and found[0].stamps.get(mask) == now:
            return found[0]
        state, tags = inspect(self.folder / mask)
        if state == "foreign" or "DASAM_MODEL" not in tags:
            return None
        known, preview = (found[0], json.loads(found[1])) if found else (None, [""])
        if known and known.fingerprint != tags[RESULT_TAG]:
            known, preview = None, [""]
        if known and state == "own" and known.stamps and not known.edited:
            record = replace(known, stamps=known.stamps | {mask: now})
        else:
            record, overlay = self.from_mask(mask, tags, known, state == "edited")
            preview = preview if len(preview) > 1 and not record.edited else [preview[0], overlay]
        self.repairs[mask] = replace(record, stamps=record.stamps | {mask: now}), preview
        return self.repairs[mask][0]

    def from_mask(
        self, mask: str, tags: dict[str, str], known: Record | None, edited: bool
    ) -> tuple[Record, str]:
        """A record with the figures of the mask itself, and its overlay."""
        stated = result_in_tags(mask, tags)
        with closing(Masks([MaskFile.at(self.folder / mask)])) as source:
            place = source.place
            tally, thumbnail = Tally(place), Thumbnail(place.whole, 640)
            for window in place.whole.cells(CELL, CELL):
                values = source.read(window)
                tally.add(window, values)
                thumbnail.add(window, values)
        if not known:
            settings = tags.get(SETTINGS_TAG, earlier.SETTINGS)
            identity = os.path.realpath(stated.input)
            known = Record(
                tally.added_to(stated), tags[RESULT_TAG], settings, identity, rebuilt=True
            )
        before = replace(known.result, model=stated.model, threshold=stated.threshold)
        now = tally.added_to(before)
        differs = (now.water_pixels, now.observed_pixels) != (
            before.water_pixels,
            before.observed_pixels,
        )
        if known.settings == earlier.SETTINGS:  # it has no digest, so only counts show an edit
            edited = differs or known.edited
        outline = outline_of(place, place.whole)
        result = now if edited or differs else before
        record = replace(known, result=result, crs=place.crs, outline=outline, edited=edited)
        return record, encode_overlay(thumbnail.values, MASK)

    def records(self) -> list[Record]:
        """Of every mask in the folder, by name. Nothing is written."""
        masks, self.void = set(), []
        damaged = False
        for path in (self.state / "records").glob("[!.]*.json"):
            found = self.read(path)
            damaged |= not found
            if found and stamp(self.folder / found[0].result.mask):
                masks.add(found[0].result.mask)
            else:
                self.void.append(path)
        if damaged:
            names = (
                path for ending in ("tif", "png") for path in self.folder.rglob(f"*_water.{ending}")
            )
            own = (path for path in names if self.owner_of(path) == self.folder)
            masks |= {path.relative_to(self.folder).as_posix() for path in own}
        return [record for mask in sorted(masks) if (record := self.readable(mask))]

    def owner_of(self, path: Path) -> Path:
        """Another output folder may lie inside this one."""
        return next(parent for parent in path.parents if (parent / STATE).is_dir())

    def readable(self, mask: str) -> Record | None:
        with suppress(InputError):
            return self.record(mask)
        return None

    def commit(self) -> None:
        """Stores what was repaired, and clears away what belonged to masks that are gone."""
        for path in self.void:
            if found := self.read(path):
                if stamp(self.folder / found[0].result.mask):
                    continue
                self.remove(found[0].result.mask)
            path.unlink(missing_ok=True)
        for mask, (record, preview) in self.repairs.items():
            if record.stamps[mask] == stamp(self.folder / mask):
                self.keep(record, preview)
        self.repairs, self.void = {}, []

    def companions(self, name: str) -> list[Path]:
        path = self.folder / name
        return [path, path.with_suffix(".qml"), *(Path(f"{path}{ending}") for ending in SIDECARS)]

    def remove(self, mask: str) -> None:
        """A result and all that goes with it, but for a probability or a style that was edited."""
        probability = probability_name(mask)
        unedited = inspect(self.folder / probability)[0] == "own"
        for name in (mask, probability)[: 1 + unedited]:
            for path in self.companions(name):
                if path.suffix != ".qml" or is_ours(path):
                    path.unlink(missing_ok=True)
        self.record_path(mask).unlink(missing_ok=True)

    def rename(self, record: Record, name: str) -> None:
        """The record moves first: after a kill, the next run then maps what is missing."""
        old = record.result.mask
        new = name + old.removeprefix(record.name)
        moved = replace(record, result=replace(record.result, mask=new), stamps={new: None})
        self.keep(moved, self.preview(record.result))
        (self.folder / new).parent.mkdir(parents=True, exist_ok=True)
        for before, after in ((probability_name(old), probability_name(new)), (old, new)):
            for source, target in zip(self.companions(before), self.companions(after), strict=True):
                with suppress(FileNotFoundError):
                    source.replace(target)
        self.record_path(old).unlink(missing_ok=True)
        self.repairs.pop(old, None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One run at a time writes here; another waits its turn. Clears what a killed run left."""
        if self.folder.is_file():
            raise UsageError(f"{self.folder} is a file. Give -o a folder.")
        self.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.state / "lock")
        running = self.state / "running"
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logging.getLogger("dasam").info(
                f"Waiting for another run that is writing to {self.folder}."
            )
            lock.acquire()
        try:
            if running.exists():
                remove_partials(self.folder)
            running.touch()
            self.scratch.mkdir(exist_ok=True)
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            running.unlink(missing_ok=True)
            lock.release()
