"""The paper's baselines without SAM, from transformers' parts, trained by DASAM's own loop.

They see a tile at its full size. DeepLabv3+ starts from ImageNet weights, the others from scratch.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import PvtV2Config, PvtV2Model, ResNetModel

from dasam.model.checkpoint import without_optimizer
from dasam.model.config import ModelConfig
from dasam.model.layout import Normalise, convolution, enlarge
from dasam.model.network import Output
from dasam.model.segformer import SegFormer
from dasam.training.loop import Trainer
from dasam.training.settings import Settings

RESNET = "microsoft/resnet-18"


def segformer(config: ModelConfig) -> nn.Module:
    network = SegFormer(config)
    network.normalise = Normalise(1)
    return network


def pvt_v2(config: ModelConfig) -> nn.Module:
    """PVTv2-B0 has SegFormer-B0's widths, and takes its head."""
    network = segformer(config)
    network.backbone = PvtV2Model(PvtV2Config())
    return network


class DeepLab(nn.Module):
    """DeepLabv3+ on ResNet-18 as far as stride 16, with a head as wide as SegFormer's."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, resnet = config.head_width, ResNetModel.from_pretrained(RESNET)
        self.normalise, self.stem, self.stages = (
            Normalise(1),
            resnet.embedder,
            resnet.encoder.stages[:3],
        )
        atrous = (
            nn.Conv2d(256, width, 3, padding=rate, dilation=rate, bias=False) for rate in (3, 6, 9)
        )
        self.pyramid = nn.ModuleList([nn.Conv2d(256, width, 1, bias=False), *atrous])
        self.whole = nn.Conv2d(256, width, 1)
        self.join = nn.Sequential(
            nn.BatchNorm2d(5 * width), nn.ReLU(), convolution(5 * width, width, 1)
        )
        self.low = convolution(64, 16, 1)
        self.head = nn.Sequential(convolution(width + 16, width, 3), convolution(width, width, 3))
        self.classify = nn.Conv2d(width, 1, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        low = self.stages[0](self.stem(self.normalise(pixels)))
        high = self.stages[2](self.stages[1](low))
        levels = [branch(high) for branch in self.pyramid]
        levels.append(self.whole(high.mean((2, 3), keepdim=True)).expand_as(levels[0]))
        context = enlarge(self.join(torch.cat(levels, dim=1)), 4)
        return (self.classify(self.head(torch.cat([context, self.low(low)], dim=1))),)


class Baseline(nn.Module):
    """A network that gives logits at stride 4, in the place of DASAM's coarse mask."""

    stages = ()
    trained_on = ""

    def __init__(self, config: ModelConfig, network: nn.Module) -> None:
        super().__init__()
        self.config, self.network = config, network

    def forward(self, pixels: Tensor, *unused: object, coarse_only: bool = True) -> Output:
        return Output(enlarge(self.network(pixels)[0], 4)[:, 0])


class BaselineTrainer(Trainer):
    def __init__(
        self, settings: Settings, folder: Path, build: Callable[[ModelConfig], nn.Module]
    ) -> None:
        self.build = build
        super().__init__(settings, folder)

    def make_model(self, start: Path | str | None) -> Any:
        model = Baseline(self.settings.model, self.build(self.settings.model))
        if start:
            model.load_state_dict(without_optimizer(load_file(start)))
        return model
