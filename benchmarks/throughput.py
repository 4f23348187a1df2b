"""File to file through `dasam-rt infer`, in seconds per 1024² of scene, beside two baselines in the same run.

The plain export is a straightforward compact DASAM: six Hiera blocks and SegFormer at full size, FP32, tiles of 448
with 64 of overlap. The other baseline is SAM ViT-B's encoder alone in PyTorch, which SAM-based mapping tools run.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from dasam_rt.blending import Mosaic
from transformers import SamVisionModel, logging

from dasam.model.config import MODELS, ModelConfig
from dasam.model.layout import enlarge
from dasam.model.pretrained import from_pretrained
from dasam_export.exporting import ExportOptions, write_bundle
from dasam_rt.backends import obstacle
from dasam_rt.bundle import MANIFEST, Bundle
from dasam_rt.inference.tiling import Tiling
from dasam_rt.scene import open_scene
from harness import KEPT, SAMPLE, save_json, show, timed, write_scene


class PlainConfig(ModelConfig):
    shrink = 1
    tiling = Tiling((448,), 64)


class NoDetail(torch.nn.Module):
    def forward(
        self, pixels: torch.Tensor, features: torch.Tensor, logits: torch.Tensor
    ) -> torch.Tensor:
        return enlarge(logits, 4)


def plain_export() -> Path:
    if not ((folder := KEPT / "plain") / MANIFEST).exists():
        model: Any = from_pretrained(
            PlainConfig("compact", MODELS["compact"].sam, "scratch", 8, 64, hiera_blocks=6)
        )
        model.decoder.detail = NoDetail()
        model.encoder.backbone.blocks[4].sam.window_size = 14
        write_bundle(model.eval(), "the plain export", folder, ExportOptions())
    return folder


def vit_b_seconds() -> float:
    logging.set_verbosity_error()  # the file also holds the decoder
    model, times = SamVisionModel.from_pretrained(MODELS["paper"].sam).eval(), []
    for _ in range(2):
        started = time.perf_counter()
        with torch.no_grad():
            model(torch.zeros(1, 3, 1024, 1024))
        times.append(time.perf_counter() - started)
    return min(times)


def skipped_share(scene: Path) -> float:
    """Of the default model's tiles. The runtime's one shortcut is to skip those with no observed pixel."""
    with closing(open_scene(scene)) as source:
        mosaic = Mosaic(source, Bundle.open().manifest.tiling.grid(source.shape))
        return 1 - sum(len(mosaic.read(index)[0].columns) for index in mosaic.tile_rows) / len(
            mosaic.grid
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pictures",
        nargs="*",
        type=Path,
        default=[SAMPLE],
        help="8-bit; each is mirrored into a scene",
    )
    parser.add_argument(
        "--side", type=int, default=4288, help="the default fits the plain export's tiles exactly"
    )
    parser.add_argument("--json", type=Path)
    options, plain = parser.parse_args(), plain_export()
    cases: dict[str, list[object]] = {
        "default": ["--backend", "openvino"],
        "--fast": ["--backend", "openvino", "--fast"],
    }
    for name in (name for name in ("openvino", "onnxruntime") if not obstacle(name)):
        cases[f"plain export, {name}"] = ["--model", plain, "--backend", name]
    seconds: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        warm_up = write_scene(Path(scratch, "warm.tif"), 2100)
        scenes = [
            write_scene(Path(scratch, f"{i}.tif"), options.side, path)
            for i, path in enumerate(options.pictures)
        ]
        for i, (name, flags) in enumerate(cases.items()):
            runs = [
                timed("infer", scene, "-o", Path(scratch, str(i)), *flags)
                for scene in (warm_up, *scenes)
            ]
            seconds[name] = [
                run.seconds * (1024 / options.side) ** 2 for run in runs[1:]
            ]  # the first fills a cache
        for picture, scene in zip(options.pictures, scenes, strict=True):
            print(f"{picture.name}: {skipped_share(scene):.0%} of tiles skipped.")
    best_plain, vit_b = (
        min(min(times) for name, times in seconds.items() if "plain" in name),
        vit_b_seconds(),
    )
    seconds["SAM ViT-B's encoder alone, PyTorch"] = [vit_b] * len(scenes)
    rows = [
        [
            name,
            *(f"{value:.3f}" for value in times),
            *(f"{other / max(times):.1f}×" for other in (best_plain, vit_b)),
        ]
        for name, times in seconds.items()
    ]
    title = f"Seconds per 1024² of a {options.side}² scene, start-up and overlap included. Ratios are of the slowest."
    show(title, ["", *(picture.name for picture in options.pictures), "to plain", "to ViT-B"], rows)
    save_json(options.json, seconds)


if __name__ == "__main__":
    main()
