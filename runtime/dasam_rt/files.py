"""Writing files so that a final name never holds half a result."""

import atexit
import glob
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

AWKWARD = re.compile("[!\ud800-\udfff]")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A hidden name to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def remove_partials(folder: Path) -> None:
    """Deletes what a killed process was writing. Only the folder's lock holder may call it."""
    with suppress(RecursionError):
        for partial in folder.rglob(".partial-" + "[0-9a-f]" * 12 + "*"):
            partial.unlink()


@cache
def private_folder() -> Path:
    """Under a plain name, and gone when the process ends."""
    folder = tempfile.mkdtemp(prefix="dasam-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def plain_name(path: str | Path) -> str:
    """A name by which GDAL's bindings can open the file and its sidecars.

    It is absolute, or "s3:x.tif" would be taken for an address. They cannot pass on bytes that are
    not UTF-8, and read "!" as the inside of an archive, so such a file is reached through a link.
    """
    name = os.path.abspath(path)  # noqa: PTH100
    if not AWKWARD.search(name):
        return name
    real = Path(name)
    links = private_folder() / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    if not AWKWARD.search(real.name):
        with suppress(FileExistsError):
            links.symlink_to(real.parent, target_is_directory=True)
        return str(links / real.name)
    links.mkdir(exist_ok=True)
    for beside in real.parent.glob(f"{glob.escape(real.stem)}*"):
        with suppress(FileExistsError):
            (links / AWKWARD.sub("_", beside.name)).symlink_to(beside)
    return str(links / AWKWARD.sub("_", real.name))


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            digest.update(chunk)
    return digest.hexdigest()


def cache_folder() -> Path:
    """Where compiled models and engines are kept between runs."""
    return Path(os.environ.get("DASAM_CACHE") or user_cache_path("dasam", appauthor=False))


def trim_cache(folder: Path, limit: int = 1 << 30) -> None:
    """Deletes the oldest files beyond `limit` bytes."""
    for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True):
        if (limit := limit - path.stat().st_size) < 0:
            path.unlink()
