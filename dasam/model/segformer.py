"""The first graph: SegFormer-B0, which gives the coarse mask and the features for fusion."""

from torch import Tensor, nn
from transformers import SegformerConfig, SegformerModel

from dasam.model.config import ModelConfig
from dasam.model.layout import Normalise, enlarge


class SegFormer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        # The defaults are B0.
        shape = SegformerConfig(drop_path_rate=0.0, attn_implementation="sdpa")
        self.normalise = Normalise(config.shrink)
        self.backbone = SegformerModel(shape)
        # SegFormer's head projects, enlarges, joins and projects again. All are linear: one
        # projection a stage.
        self.project = nn.ModuleList(
            nn.Conv2d(size, config.head_width, 1, bias=False) for size in shape.hidden_sizes
        )
        self.classify = nn.Sequential(
            nn.BatchNorm2d(config.head_width), nn.ReLU(), nn.Conv2d(config.head_width, 1, 1)
        )

    def forward(self, pixels: Tensor, masks: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Coarse logits at stride 4 (of the first `masks`), and stages 3 and 4."""
        stages = self.backbone(self.normalise(pixels), output_hidden_states=True).hidden_states
        wanted = stages if masks is None else [stage[:masks] for stage in stages]
        merged = self.project[0](wanted[0])
        for level in (1, 2, 3):
            merged = merged + enlarge(self.project[level](wanted[level]), 2**level)
        return self.classify(merged), stages[2], stages[3]
