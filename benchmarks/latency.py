"""Seconds for a 1024² image, from uint8 pixels on the host to the mask on the host.

Each preset runs on every backend that works here and in eager PyTorch, each in its own process.
"""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from dasam_rt import Segmenter
from dasam_rt.backends import BACKENDS, ON_GPU, obstacle
from dasam_rt.backends.base import Backend
from dasam_rt.backends.hardware import gpu_present
from harness import bundle_of, hardware, mirrored, save_json, show, untrained_paper
from memory import peak_megabytes

PAPER_SECONDS = 0.34
EAGER, BASELINE = "torch eager", "torch bf16 compiled"
STAGES = ("segformer", "encoder", "decoder")


def torch_backend(checkpoint: Path | str, name: str) -> Backend:
    """Eager FP32, or on a GPU the usual way to make PyTorch quick: bf16, compiled."""
    import torch

    from dasam.model.backend import TorchBackend, on_best_device
    from dasam.model.checkpoint import load_checkpoint

    model = on_best_device(load_checkpoint(checkpoint))
    for stage in model.stages if name == BASELINE else ():
        module = model.get_submodule(stage.name)
        module.forward = torch.autocast("cuda", torch.bfloat16)(torch.compile(module.forward))
    return TorchBackend(model)


def repeat(action: Callable[[], object], seconds: float, least: int) -> dict[str, float]:
    times: list[float] = []
    while len(times) < least or (sum(times) < seconds and len(times) < 200):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return {
        "median": float(np.median(times)),
        "p95": float(np.percentile(times, 95)),
        "runs": len(times),
    }


def measure(model: Path | str, name: str, seconds: float, least: int) -> dict[str, Any]:
    segmenter = Segmenter(model, name if name in BACKENDS else torch_backend(model, name), batch=1)
    image, backend = mirrored(1024, 1024), segmenter.backend
    for _ in range(3 if gpu_present() else 1):
        segmenter.segment(image)
    row: dict[str, Any] = {
        "backend": name,
        "precision": "bf16" if name == BASELINE else backend.precision,
    }
    row |= {
        "total": repeat(lambda: segmenter.segment(image), seconds, least),
        "peak_mb": peak_megabytes(),
    }
    grid = backend.tiling.grid((1024, 1024))
    tensors, samples = backend.tensors(image[None, : grid.tile, : grid.tile].copy()), {}
    for index, stage in enumerate(STAGES):
        samples[stage] = repeat(partial(backend.run_stage, index, tensors), seconds / 4, 1)
    backend.close()
    return row | {"tile": grid.tile, "tiles": len(grid)} | samples


def chart(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.3 + 0.4 * len(rows)), layout="constrained")
    axes, times = figure.subplots(), [row["total"]["median"] for row in rows]
    bars = axes.barh(
        [f"{row['preset']}, {row['backend']}" for row in rows], times, color="#1e6edc", log=True
    )
    axes.bar_label(bars, fmt=" %.3g s")
    axes.axvline(PAPER_SECONDS, color="#d73027", linestyle="--", label="the paper, on an A100")
    axes.set(
        xlabel="seconds a 1024² image",
        title=hardware(),
        xlim=(min(*times, PAPER_SECONDS) / 3, max(*times, PAPER_SECONDS) * 2),
    )
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=100)


def report(rows: list[dict[str, Any]]) -> None:
    def cell(times: dict[str, float]) -> str:
        return f"{times['median'] * 1000:,.1f} / {times['p95'] * 1000:,.1f}"

    def speed_up(row: dict[str, Any], other: str) -> str:
        same = [
            r["total"]["median"]
            for r in rows
            if (r["preset"], r["backend"]) == (row["preset"], other)
        ]
        return f"{same[0] / row['total']['median']:.2f}×" if same else "-"

    header = [
        "preset",
        "backend",
        "tiles",
        *(f"{stage}, a tile" for stage in STAGES),
        "whole image",
        "runs",
        "peak MB",
        "to eager",
        "0.34 s",
    ]
    lines = [
        [
            row["preset"],
            row["backend"],
            f"{row['tiles']} × {row['tile']}²",
            *(cell(row[part]) for part in (*STAGES, "total")),
            row["total"]["runs"],
            f"{row['peak_mb']:,.0f}",
            speed_up(row, EAGER),
            "met" if row["meets_paper"] else "missed",
        ]
        for row in rows
    ]
    show(
        "Milliseconds, median / p95. "
        "A stage is timed alone, with its copies; memory is the host's.",
        header,
        lines,
    )
    for row in (
        row for row in rows if row["preset"] == "paper" and row["backend"] in (*ON_GPU, "torch")
    ):
        print(f"{row['backend']}: {speed_up(row, BASELINE)} {BASELINE}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--preset", choices=("compact", "paper"), action="append", help="both if left out"
    )
    parser.add_argument(
        "--backend", choices=list(BACKENDS), action="append", help="all that work here if left out"
    )
    parser.add_argument("--seconds", type=float, default=8, help="how long to time each")
    parser.add_argument("--runs", type=int, default=3, help="the least number of runs")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    options, rows = parser.parse_args(), []
    names = [name for name in options.backend or BACKENDS if not obstacle(name)]
    if not gpu_present():
        names = [name for name in names if name != "torch"]  # there it is the eager one
    else:
        import torch

        os.environ.setdefault("DASAM_COMPILE", "1")
        names += [BASELINE] * torch.cuda.is_available()
    presets = options.preset or ("compact", "paper")
    checkpoints: dict[str, Path | str] = {
        name: untrained_paper() if name == "paper" else "default" for name in presets
    }
    for preset, checkpoint in checkpoints.items():
        for name in (*names, EAGER):
            print(f"Timing {preset} on {name}.", flush=True)
            model = bundle_of(checkpoint) if name in BACKENDS else checkpoint
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                row = pool.submit(measure, model, name, options.seconds, options.runs).result()
            rows.append(
                {"preset": preset, **row, "meets_paper": row["total"]["median"] <= PAPER_SECONDS}
            )
    report(rows)
    save_json(options.json, rows)
    if options.chart:
        chart(rows, options.chart)


if __name__ == "__main__":
    main()
