"""File to file through `dasam-rt infer`, beside what else maps water, in the same run.

The U-Net on ConvNeXtV2-nano is the kind of network in OmniWaterMask, run as that tool runs it: in
eager PyTorch, on tiles of 1,000 with 300 of overlap. SAM ViT-B's encoder is what SAM-based tools
run. Of both, only the network is timed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import ConvNextV2Config, ConvNextV2Model, SamVisionModel, logging

from dasam.model.config import MODELS
from dasam.model.layout import convolution
from dasam_rt.inference.tiling import Axis
from harness import SAMPLE, infer, save_json, show, write_scene

NANO = {"depths": [2, 2, 8, 2], "hidden_sizes": [80, 160, 320, 640]}
DECODER_WIDTHS = (256, 128, 64, 32, 16)  # the usual ones of segmentation_models.pytorch


class UNet(nn.Module):
    """Its weights are random, which changes no time."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = ConvNextV2Model(ConvNextV2Config(**NANO))
        deepest, *skips = NANO["hidden_sizes"][::-1]
        widths = zip((deepest, *DECODER_WIDTHS), (*skips, 0, 0), DECODER_WIDTHS, strict=False)
        self.blocks = nn.ModuleList(
            nn.Sequential(convolution(below + skip, width, 3), convolution(width, width, 3))
            for below, skip, width in widths
        )
        self.classify = nn.Conv2d(DECODER_WIDTHS[-1], 2, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        _, *skips, features = self.encoder(image, output_hidden_states=True).hidden_states
        for block in self.blocks:
            if skips:
                skip = skips.pop()
                features = torch.cat([F.interpolate(features, skip.shape[2:]), skip], dim=1)
            else:
                features = F.interpolate(features, scale_factor=2)
            features = block(features)
        return self.classify(features)


def tile_seconds(network: Callable[[Tensor], object], side: int) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        with torch.inference_mode():
            network(torch.zeros(1, 3, side, side))
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=SAMPLE, help="mirrored into the scene")
    parser.add_argument("--side", type=int, default=8000, help="the default fits the U-Net's tiles")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        scene = write_scene(Path(scratch, "scene.tif"), options.side, options.picture)
        for name, flags in (("DASAM", ()), ("DASAM --fast", ("--fast",))):
            seconds[name] = min(infer(scene, *flags).seconds for _ in range(2))
    logging.set_verbosity_error()  # SAM's file also holds its decoder
    rivals = {
        "U-Net on ConvNeXtV2-nano": (UNet(), 1000, 300),
        "SAM ViT-B's encoder alone": (SamVisionModel.from_pretrained(MODELS["paper"].sam), 1024, 0),
    }
    for name, (network, tile, overlap) in rivals.items():
        tiles = len(Axis.cover(options.side, tile, overlap).starts) ** 2
        seconds[name] = tiles * tile_seconds(network.eval(), tile)
    share = (1024 / options.side) ** 2
    rows = [
        [name, f"{value:.1f}", f"{value * share:.3f}", f"{value / seconds['DASAM']:.1f}×"]
        for name, value in seconds.items()
    ]
    show(f"A scene of {options.side}²", ["", "seconds", "per 1024²", "DASAM's time"], rows)
    save_json(options.json, seconds)


if __name__ == "__main__":
    main()
