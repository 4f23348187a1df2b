"""SAM 2's Hiera-T with adapters, cut inside stage 3."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.sam2.configuration_sam2 import Sam2HieraDetConfig
from transformers.models.sam2.modeling_sam2 import Sam2MultiScaleBlock

from dasam.model.adapter import AdaptedBlock
from dasam.model.config import ModelConfig
from dasam.model.layout import from_windows, join_heads, split_heads, to_windows

STAGE_AND_INDEX = [(0, 0), (1, 0), (1, 1)] + [(2, index) for index in range(7)]


def pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


class HieraBlock(AdaptedBlock):
    def forward(self, x: Tensor) -> Tensor:  # (B, H, W, C)
        sam = self.sam
        window, heads = sam.window_size, sam.attn.num_attention_heads
        normed = sam.layer_norm1(x)
        q, k, v = sam.attn.qkv(to_windows(self.before(normed), window)).chunk(3, dim=-1)
        if sam.query_stride:  # a stage's first block halves the map
            x, q, window = pool(sam.proj(normed)), pool(q), window // 2
        # Heads join the batch: TensorRT leaves small windows of several heads unfused.
        q, k, v = (split_heads(part, heads).flatten(0, 1)[:, None] for part in (q, k, v))
        attended = F.scaled_dot_product_attention(q, k, v).reshape(-1, heads, *q.shape[2:])
        x = x + self.after(
            sam.attn.proj(from_windows(join_heads(attended), window, x.shape[1], x.shape[2]))
        )
        return x + sam.mlp(sam.layer_norm2(x))


class Hiera(nn.Module):
    """Gives the embedding at stride 16, and features at strides 8 and 4 for the decoder."""

    spread: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        # A tile is about one of stage 3's windows, so that stage attends to all of it and nothing
        # is padded.
        shape = Sam2HieraDetConfig(global_attention_blocks=list(range(4, 10)))
        self.patches = nn.Conv2d(3, 96, 7, stride=4, padding=3).requires_grad_(False)
        self.pos_embed = nn.Parameter(torch.zeros(1, 96, 7, 7), requires_grad=False)
        self.pos_embed_window = nn.Parameter(torch.zeros(1, 96, 8, 8), requires_grad=False)
        blocks = [
            Sam2MultiScaleBlock(shape, *STAGE_AND_INDEX[i], i) for i in range(config.hiera_blocks)
        ]
        self.blocks = nn.ModuleList(
            HieraBlock(block, block.dim, block.dim_out, config) for block in blocks
        )
        self.project16 = nn.Linear(384, 256)
        self.project8 = nn.Linear(192, 64)
        self.project4 = nn.Linear(96, 32)
        bicubic = F.interpolate(torch.eye(7)[None, None], size=(256, 7), mode="bicubic")[0, 0]
        self.register_buffer("spread", bicubic, persistent=False)

    def positions(self, height: int, width: int) -> Tensor:
        """The corner of SAM's 1024² position embedding, so that any tile has its scale."""
        # Indexing would export as GatherND, which OpenVINO cannot fold: its streams then race to
        # compute a constant.
        rows, columns = (
            self.spread.index_select(0, torch.arange(n, device=self.spread.device))
            for n in (height, width)
        )
        background = rows @ self.pos_embed @ columns.T
        return (background + self.pos_embed_window.repeat(1, 1, height // 8, width // 8)).permute(
            0, 2, 3, 1
        )

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        x = self.patches(image).permute(0, 2, 3, 1)
        x = x + self.positions(x.shape[1], x.shape[2])
        outputs = []
        for block in self.blocks:
            x = block(x)
            outputs.append(x)
        maps = self.project16(x), self.project8(outputs[2]), self.project4(outputs[0])
        return tuple(features.permute(0, 3, 1, 2) for features in maps)
