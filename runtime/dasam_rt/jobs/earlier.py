"""Output folders of version 0.3.0, which kept no digests of its files."""

import csv
import hashlib
import json
import os
import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from dasam_rt.outputs.result import Result
from dasam_rt.outputs.tables import SUMMARY_COLUMNS, as_text
from dasam_rt.ownership import STATE, database, user_tables

SETTINGS = "0.3.0"  # stands for the settings of its results, which only its fingerprint holds
COLUMNS = {
    "summary.csv": SUMMARY_COLUMNS[: SUMMARY_COLUMNS.index("cause") + 1],
    "change.csv": ["class", "value", "area_m2", "pixels"],
}


def read_record(text: str) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `Record`, and its pictures."""
    stored = json.loads(text)
    result = Result(**stored["result"], infrared="none")
    identity = os.path.realpath(result.input)
    fields = {"result": result, "fingerprint": stored["fingerprint"], "identity": identity}
    return fields | {"settings": SETTINGS}, stored["preview"]


def stored_results(folder: Path) -> dict[Path, dict[str, Any]]:
    """By the path of each record, whether or not it has since been written in today's format."""
    found = {}
    for path in (folder / STATE / "records").glob("[!.]*.json"):
        lines = path.read_text(encoding="ascii").splitlines()
        found[path] = json.loads(lines[min(1, len(lines) - 1)])["result"]
    return found


def table_is_untouched(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    if header != COLUMNS.get(path.name) or any(len(row) != len(header) for row in rows):
        return False
    if path.name != "summary.csv":
        return len(rows) == 5
    by_mask = {as_text(result["mask"]): result for result in stored_results(path.parent).values()}
    figures = header[header.index("water_pixels") :]
    listed = (dict(zip(header, row, strict=True)) for row in rows)
    return all(
        row["status"] == "failed"
        or all(row[name] == str(by_mask.get(row["mask"], row)[name]) for name in figures)
        for row in listed
    )


def polygons_are_untouched(path: Path) -> bool:
    """It kept each scene's rings beside its record, so the layer can be counted against those."""
    with database(path) as opened:
        columns = [row[1] for row in opened.execute("pragma table_info(water)")]
        if user_tables(opened) != ["water"] or columns != ["fid", "geom", "source", "area_m2"]:
            return False
        present = Counter(opened.execute("select area_m2, length(geom) from water"))
        (highest,) = opened.execute("select max(fid) from water").fetchone()
    for saved in (path.parent / STATE / "records").glob("[!.]*.npz"):
        with np.load(saved) as stored:
            rings, parts = stored["rings"], stored["parts"]
            sizes = 49 + 4 * np.diff(parts) + 16 * np.diff(rings[parts])  # as GeoPackage stores one
            expected = Counter(zip(stored["areas"].tolist(), sizes.tolist(), strict=True))
        if expected & present and not expected <= present:
            return False
        highest = (highest or 0) - (expected & present).total()
        present -= expected
    return not present and not highest


def is_untouched(path: Path) -> bool:
    """Of a file about the whole folder.

    That version marked a name before it had written the file.
    """
    if not (path.parent / STATE / f"made-{path.name}").exists():
        return False
    try:
        if path.suffix == ".html":
            page = path.read_bytes()
            return b"<title>Water report</title>" in page[:600] and page.rstrip().endswith(
                b"</html>"
            )
        return polygons_are_untouched(path) if path.suffix == ".gpkg" else table_is_untouched(path)
    except (OSError, ValueError, KeyError, IndexError, csv.Error, sqlite3.Error):
        return False


def fingerprint(source: Any, paths: list[str], settings: tuple[Any, ...]) -> str:
    """What that version made of a single image, a model and its settings."""
    files = [
        (Path(path).name, Path(path).stat().st_size, Path(path).stat().st_mtime_ns)
        for path in paths
    ]
    bands = zip(source.layout.bands[:3], source.radiometry.scalings, strict=False)
    layers = [(band.number, *scaling, band.nodata) for band, scaling in bands]
    place = source.place
    where = place.crs, place.transform and tuple(place.transform), place.gcps
    return hashlib.sha256(repr((files, layers, where, settings)).encode()).hexdigest()[:24]
