"""Tables for spreadsheets."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path

from dasam_rt.outputs.result import Result

SUMMARY_COLUMNS = [field.name for field in fields(Result)]


def as_text(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Excel reads a file as UTF-8 only if it has a byte order mark.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([as_text(value) for value in row] for row in rows)


def write_summary(path: Path, results: Iterable[Result]) -> None:
    write_csv(path, SUMMARY_COLUMNS, (list(vars(result).values()) for result in results))
