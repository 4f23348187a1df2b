"""The report: one page that works offline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dasam_rt.outputs.result import Result, water_text
from dasam_rt.outputs.styles import Style


@dataclass(frozen=True)
class Figure:
    """The map at the top of the report of a change or a series."""

    title: str
    picture: str  # the imagery under it, or nothing
    overlay: str
    style: Style


@dataclass(frozen=True)
class Page:
    title: str
    totals: dict[str, str]
    notes: list[str] = field(default_factory=list)
    figure: Figure | None = None
    dates: list[str] = field(default_factory=list)  # of a series, in the order of its scenes
    # Each a title, and for every date its square metres of water, dry and unobserved ground.
    charts: list[dict[str, Any]] = field(default_factory=list)


def scene_entry(result: Result, pictures: list[str]) -> dict[str, Any]:
    water = "Nothing observed"
    if result.water_share is not None:
        water = f"{water_text([result])} of water ({result.water_share:.1%})"
    facts = {
        "Bands": result.bands,
        "stretch": result.stretch,
        "infrared": result.infrared,
        "clouds": result.clouds,
        "model": result.model,
    }
    details = "; ".join(f"{name} {value}" for name, value in facts.items() if value)
    return {
        "name": result.input,
        "share": result.water_share or 0,
        "water": water,
        "details": f"{details}. Mask: {result.mask}".lstrip(". "),
        "pictures": pictures,
    }


def write_report(
    path: Path, page: Page, results: Sequence[Result], preview: Callable[[Result], list[str]]
) -> None:
    from jinja2 import Environment, FileSystemLoader

    # Made as the page is written, so that the previews are never all in memory.
    scenes = (
        scene_entry(result, preview(result)) for result in results if result.status != "failed"
    )
    failures = [result for result in results if result.cause]
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    stream = templates.get_template("report.html").stream(
        page=page, failures=failures, scenes=scenes
    )
    with path.open("wb") as file:
        stream.dump(file, "utf-8", "replace")
