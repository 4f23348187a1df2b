"""Pictures of a run: its curves, and results beside their labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dasam_rt.pixels import DRY, UNOBSERVED, WATER


class Shown(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray
    mask: np.ndarray


def plot_curves(history: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, title in zip(figure.subplots(1, 2), ("loss", "validation"), strict=True):
        rows = [row for row in history if title in row]
        for name in dict.fromkeys(name for row in rows for name in row[title]):
            points = [(row["step"], row[title][name]) for row in rows if name in row[title]]
            axes.plot(*zip(*points, strict=True), marker=".", label=name.replace("$", r"\$"))
        axes.set(
            title=title.capitalize(), xlabel="step", ylim=(0, 1 if title == "validation" else None)
        )
        axes.grid(alpha=0.3)
        if rows:
            axes.legend()
    figure.savefig(path, dpi=100)


def painted(mask: np.ndarray) -> np.ndarray:
    colours = np.zeros((256, 3), np.uint8)
    colours[[DRY, WATER, UNOBSERVED]] = (240, 236, 226), (30, 110, 220), (150, 150, 150)
    return colours[mask]


def errors(item: Shown) -> np.ndarray:
    picture = painted(item.labels) // 4 + 190
    picture[(item.mask == WATER) & (item.labels == DRY)] = 215, 48, 39
    picture[(item.mask != WATER) & (item.labels == WATER)] = 20, 60, 160
    return picture


def plot_results(
    shown: Sequence[Shown], path: Path, titles: Sequence[str] = (), before: Sequence[Shown] = ()
) -> None:
    """A column for each. `before` is the same ground by the model that training started from."""
    rows = {
        "image": [item.rgb for item in shown],
        "truth": [painted(item.labels) for item in shown],
        "before": [painted(item.mask) for item in before],
        "result": [painted(item.mask) for item in shown],
        "false (red), missed (blue)": [errors(item) for item in shown],
    }
    rows = {name: pictures for name, pictures in rows.items() if pictures}
    figure = Figure(figsize=(2.6 * len(shown) + 0.4, 2.6 * len(rows)), layout="constrained")
    grid = figure.subplots(
        len(rows), len(shown), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for line, (name, pictures) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, picture in zip(line, pictures, strict=True):
            axes.imshow(picture)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, fontsize=9, parse_math=False)
    figure.savefig(path, dpi=100)
