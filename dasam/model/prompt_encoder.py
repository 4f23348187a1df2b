"""SAM's prompt encoder (equations 4 and 5), with prompts of a fixed shape."""

import math

import torch
from torch import Tensor, nn
from transformers.models.sam.configuration_sam import SamPromptEncoderConfig
from transformers.models.sam.modeling_sam import SamMaskEmbedding

from dasam.model.config import ModelConfig
from dasam_rt.prompts import ABSENT, POINTS


class PromptEncoder(nn.Module):
    frequencies: Tensor
    enabled: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.randn(2, 128))
        self.register_buffer(
            "enabled", torch.tensor([config.points] * POINTS + [config.box] * 2), persistent=False
        )
        self.label_embed = nn.Embedding(ABSENT + 1, 256)
        self.mask_embed = SamMaskEmbedding(SamPromptEncoderConfig()) if config.mask else None
        self.no_mask_embed = None if config.mask else nn.Embedding(1, 256)

    def position(self, xy: Tensor) -> Tensor:
        """Fourier features of points in the unit square.

        No matrix product, so autocast leaves it in FP32.
        """
        xy = (2 * xy - 1) * (2 * math.pi)
        angles = xy[..., :1] * self.frequencies[0] + xy[..., 1:] * self.frequencies[1]
        return torch.cat([angles.sin(), angles.cos()], dim=-1)

    def grid(self, height: int, width: int) -> Tensor:
        """The position of every cell of an embedding: (1, 256, height, width)."""
        y, x = (
            (torch.arange(size, device=self.frequencies.device) + 0.5) / size
            for size in (height, width)
        )
        xy = torch.stack([x.expand(height, width), y[:, None].expand(height, width)], dim=-1)
        return self.position(xy).permute(2, 0, 1)[None]

    def forward(self, coarse: Tensor, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        labels = torch.where(self.enabled, labels, ABSENT)
        sparse = self.position(points) * (labels != ABSENT)[..., None] + self.label_embed(labels)
        if self.no_mask_embed:
            return sparse, self.no_mask_embed.weight.view(1, -1, 1, 1)
        assert self.mask_embed
        return sparse, self.mask_embed(coarse)
