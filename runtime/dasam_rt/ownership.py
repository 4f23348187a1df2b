"""Which files in a folder are DASAM's own: made by it, and not changed since.

Only those are replaced without `--overwrite`. Each has an empty marker whose name holds its digest,
so there is no record to damage, and a kill at any moment leaves a marker for what is on the disk.
"""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dasam_rt.errors import UsageError
from dasam_rt.files import atomic, plain_name, sha256

STATE = ".dasam"
# What a GIS writes into a GeoPackage that it only shows: indexes, extents and counts.
BOOKKEEPING = ("gpkg_", "rtree_", "sqlite_")


@contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    """For reading. Edits that a GIS has saved may still be in a log beside the file."""
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{Path(plain_name(path)).as_uri()}?{mode}", uri=True)) as opened:
        yield opened


def user_tables(opened: sqlite3.Connection) -> list[str]:
    names = opened.execute("select name from sqlite_master where type in ('table', 'view')")
    return sorted(name for (name,) in names if not name.startswith(BOOKKEEPING))


def digest(path: Path) -> str:
    """Of a GeoPackage's layers and rows, and of any other file's bytes."""
    if path.suffix != ".gpkg":
        return sha256(path)[:24]
    found = hashlib.sha256()
    try:
        with database(path) as opened:
            for table in user_tables(opened):
                rows = opened.execute('select * from "{}"'.format(table.replace('"', '""')))
                found.update(repr((table, rows.description)).encode())
                while batch := rows.fetchmany(4096):
                    for column in zip(*batch, strict=True):
                        binary = all(isinstance(value, bytes) for value in column)
                        found.update(b"".join(column) if binary else repr(column).encode())
    except sqlite3.Error:
        return sha256(path)[:24]
    return found.hexdigest()[:24]


class OwnFiles:
    """`from_before` tells whether a file with no marker is an earlier version's, untouched."""

    def __init__(
        self, folder: Path, from_before: Callable[[Path], bool] = lambda path: False
    ) -> None:
        self.folder = folder
        self.markers = folder / STATE / "own"
        self.from_before = from_before
        self.digests: dict[tuple[str, int, int], str] = {}

    def markers_of(self, name: str) -> list[Path]:
        return list(self.markers.glob(f"{name}.*"))

    def digest(self, name: str) -> str:
        path = self.folder / name
        status = path.stat()
        key = name, status.st_size, status.st_ctime_ns
        if key not in self.digests or Path(f"{path}-wal").exists():
            self.digests[key] = digest(path)
        return self.digests[key]

    def is_own(self, name: str) -> bool:
        if not (self.folder / name).is_file():
            return False
        if markers := self.markers_of(name):
            return any(marker.name.startswith(f"{name}.{self.digest(name)}.") for marker in markers)
        return self.from_before(self.folder / name)

    def is_free(self, name: str) -> bool:
        return not os.path.lexists(self.folder / name) or self.is_own(name)

    def was_made_from(self, name: str, origin: str) -> bool:
        """Whether or not it has been edited since."""
        made = any(marker.name.endswith(f".{origin}") for marker in self.markers_of(name))
        return made and (self.folder / name).exists()

    def refusal(self, name: str) -> UsageError:
        why = (
            "has been changed since DASAM made it" if self.markers_of(name) else "is not from DASAM"
        )
        return UsageError(
            f"{self.folder / name} {why}. "
            "Move it, choose another -o, or replace it with --overwrite."
        )

    def claim(self, names: Iterable[str], overwrite: bool) -> None:
        for name in names:
            if (self.folder / name).is_dir() or not (overwrite or self.is_free(name)):
                raise self.refusal(name)

    @contextmanager
    def writing(self, name: str, origin: str = "made") -> Iterator[Path]:
        """A hidden name to write to. `origin` stands for what the file is made from."""
        path = self.folder / name
        earlier = self.markers_of(name)
        with atomic(path) as partial:
            yield partial
            self.markers.mkdir(parents=True, exist_ok=True)
            marker = self.markers / f"{name}.{digest(partial)}.{origin}"
            marker.touch()
            for log in (f"{path}-wal", f"{path}-shm") * (path.suffix == ".gpkg"):
                Path(log).unlink(missing_ok=True)
        for stale in set(earlier) - {marker}:
            stale.unlink()

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as partial:
            partial.write_text(text, encoding="utf-8")

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        for marker in self.markers_of(name):
            marker.unlink()
