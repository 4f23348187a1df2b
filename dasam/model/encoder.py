"""The second graph: the adapted SAM encoder, fused with SegFormer's features (equations 1 to 3)."""

import torch
from torch import Tensor, nn

from dasam.model.config import ModelConfig
from dasam.model.hiera import Hiera
from dasam.model.layout import Normalise, enlarge
from dasam.model.vit import ViT


class Fusion(nn.Module):
    """Batch-normalises three feature maps and adds them."""

    def __init__(self) -> None:
        super().__init__()
        self.project3 = nn.Conv2d(160, 256, 1, bias=False)
        self.norm_sam, self.norm3, self.norm4 = (nn.BatchNorm2d(256) for _ in range(3))
        nn.init.constant_(self.norm3.weight, 0.02)
        nn.init.constant_(self.norm4.weight, 0.02)

    @torch.no_grad()
    def start_as_identity(self, embedding: Tensor) -> None:
        """Make the SAM branch keep `embedding`'s scale: unit variance would swamp SAM's decoder."""
        variance, mean = torch.var_mean(embedding.float(), dim=(0, 2, 3))
        norm = self.norm_sam
        state = {
            "weight": (variance + norm.eps).sqrt(),
            "bias": mean,
            "running_mean": mean,
            "running_var": variance,
        }
        norm.load_state_dict(norm.state_dict() | state)

    def forward(self, embedding: Tensor, stage3: Tensor, stage4: Tensor) -> Tensor:
        return (
            self.norm_sam(embedding)
            + self.norm3(self.project3(stage3))
            + enlarge(self.norm4(stage4), 2)
        )


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.normalise = Normalise(config.shrink)
        self.backbone = ViT(config, config.vit) if config.vit else Hiera(config)
        self.fusion = Fusion() if config.fusion else None

    def forward(self, pixels: Tensor, stage3: Tensor, stage4: Tensor) -> tuple[Tensor, ...]:
        """The fused embedding (B, 256, h, w), followed by any finer features of the backbone."""
        embedding, *fine = self.backbone(self.normalise(pixels))
        if self.fusion:
            embedding = self.fusion(embedding, stage3, stage4)
        return embedding, *fine
