"""Steps a second of `dasam train`, the share spent waiting for data, and peak memory.

On a GPU, the `paper` preset also runs as a plain FP16 PyTorch loop: transformers' own attention,
no gradient checkpointing, and the largest batch that then fits.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from dasam.model.vit import ViTBlock
from dasam.training.loop import Trainer
from dasam.training.settings import resolve
from harness import mirrored, save_json, show
from memory import peak_megabytes

WARM_UP = 2  # steps: one of each kind, which a GPU then replays


def make_plain(trainer: Trainer) -> None:
    """Each block becomes transformers' own forward pass, with the adapters hooked on."""
    for block in trainer.model.modules():
        if isinstance(block, ViTBlock):
            block.sam.layer_norm1.register_forward_hook(
                lambda _, __, out, block=block: block.before(out)
            )
            block.sam.attn.register_forward_hook(
                lambda _, __, out, block=block: (block.after(out[0]), None)
            )
            block.forward = block.sam.forward  # type: ignore[method-assign]


def measure(
    flags: dict[str, Any], steps: int, scratch: Path, plain: bool = False
) -> dict[str, Any]:
    gpu = torch.cuda.is_available()
    memory = torch.cuda.get_device_properties(0).total_memory if gpu else 0
    trainer = Trainer(resolve(None, memory, **flags), scratch / "run")
    if plain:
        make_plain(trainer)
    if gpu:
        torch.cuda.reset_peak_memory_stats()
    batches, waits, totals = iter(trainer.batches()), [], []
    for step in trainer.steps[: steps + WARM_UP]:
        started = time.perf_counter()
        batch = next(batches)
        waits.append(time.perf_counter() - started)
        terms = trainer.learner.learn(step, batch)
        totals.append(time.perf_counter() - started)
    started = time.perf_counter()
    terms["total"].item()  # waits for the GPU
    totals[-1] += time.perf_counter() - started
    seconds, peak = (
        sum(totals[WARM_UP:]),
        torch.cuda.max_memory_reserved() / 1e6 if gpu else peak_megabytes(),
    )
    rates = {"steps/s": steps / seconds, "crops/s": steps * trainer.recipe.batch / seconds}
    return {
        "loop": "plain" if plain else "dasam",
        "batch": trainer.recipe.batch,
        **rates,
        "waiting": sum(waits[WARM_UP:]) / seconds,
        "peak MB": peak,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--preset",
        choices=("compact", "paper"),
        default="paper" if torch.cuda.is_available() else "compact",
    )
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for i in range(4):
            rgb = mirrored(1024, 1024, top=99 * i)
            for part, values in (("images", rgb), ("masks", rgb[..., 2] > rgb[..., 0] + 30.0)):
                Path(scratch, part).mkdir(exist_ok=True)
                Image.fromarray(values).save(Path(scratch, part, f"{i}.png"))
        flags: dict[str, Any] = {
            "model": {"preset": options.preset, "segformer": "scratch"},
            "data": {"folders": [scratch]},
        }
        rows = [measure(flags | {"train": {"coarse_share": 0}}, options.steps, Path(scratch))]
        for batch in (
            (16, 8, 4, 2, 1) if options.preset == "paper" and torch.cuda.is_available() else ()
        ):
            torch.cuda.empty_cache()
            recipe = {"coarse_share": 0, "batch": batch, "gradient_checkpointing": False}
            try:
                rows.append(
                    measure(flags | {"train": recipe}, options.steps, Path(scratch), plain=True)
                )
                break
            except torch.OutOfMemoryError:
                print(f"The plain loop does not fit a batch of {batch}.")
    formats = ("", "", ".2f", ".1f", ".0%", ",.0f")
    lines = [
        [format(value, style) for value, style in zip(row.values(), formats, strict=True)]
        for row in rows
    ]
    show(f"Training the {options.preset} preset", list(rows[0]), lines)
    save_json(options.json, rows)


if __name__ == "__main__":
    main()
