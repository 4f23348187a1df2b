"""The whole of DASAM (the paper's Figure 1)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dasam.model.config import ModelConfig
from dasam.model.decoder import Decoder
from dasam.model.encoder import Encoder
from dasam.model.layout import enlarge
from dasam.model.segformer import SegFormer
from dasam_rt.prompts import sample_prompts
from dasam_rt.stages import Stage

# Coarse logits to mask, points and labels.
Prompter = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def fixed_prompts(coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    points, labels = sample_prompts(coarse.float().cpu().numpy())
    return (
        coarse,
        torch.from_numpy(points).to(coarse.device),
        torch.from_numpy(labels).to(coarse.device),
    )


class Output(NamedTuple):
    coarse: Tensor  # SegFormer's logits, (B, H, W)
    logits: Tensor | None = None  # DASAM's
    projected: Tensor | None = None  # (2, B, 128): the source and the synthetic view


class ContrastiveHead(nn.Module):
    """Pools fused features and projects them to unit vectors (equations 8 and 9)."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 128))

    def forward(self, fused: Tensor) -> Tensor:
        return F.normalize(self.project(fused.mean(dim=(2, 3))).float(), dim=-1)


class DASAM(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.trained_on = ""  # a short digest of each image that it learnt from, end to end
        self.segformer = SegFormer(config)
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.contrastive = ContrastiveHead() if config.contrastive else None

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The three modules by name, with the names of what each takes and gives."""
        fine = ("fine8", "fine4") if self.config.compact else ()
        detail = (*fine, "pixels") if fine else ()
        return (
            Stage("segformer", ("pixels",), ("coarse", "stage3", "stage4")),
            Stage("encoder", ("pixels", "stage3", "stage4"), ("embedding", *fine)),
            Stage("decoder", ("coarse", "points", "labels", "embedding", *detail), ("logits",)),
        )

    def checkpoint_gradients(self) -> None:
        """Recompute the encoders' activations in the backward pass, so that a batch fits."""
        for module in (*self.encoder.backbone.blocks, self.segformer.backbone):
            module.forward = partial(checkpoint, module.forward, use_reentrant=False)

    def forward(
        self,
        pixels: Tensor,
        synthetic: Tensor | None = None,
        prompter: Prompter = fixed_prompts,
        coarse_only: bool = False,
    ) -> Output:
        """`pixels` and their restyled `synthetic` view are (B, H, W, 3), from 0 to 255."""
        batch = len(pixels)
        views = pixels if synthetic is None else torch.cat([pixels, synthetic])
        coarse, stage3, stage4 = self.segformer(views, batch)
        coarse_logits = enlarge(coarse, 4 * self.config.shrink)[:, 0]
        if coarse_only:
            return Output(coarse_logits)
        fused, *fine = self.encoder(views, stage3, stage4)
        detail = [features[:batch] for features in (*fine, views)] if fine else []
        logits = self.decoder(*prompter(coarse.detach()), fused[:batch], *detail)
        if synthetic is None or self.contrastive is None:
            return Output(coarse_logits, logits)
        return Output(coarse_logits, logits, self.contrastive(fused).view(2, batch, -1))
