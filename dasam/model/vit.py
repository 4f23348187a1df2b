"""SAM's ViT with adapters."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.sam.configuration_sam import SamVisionConfig
from transformers.models.sam.modeling_sam import SamVisionLayer, SamVisionNeck

from dasam.model.adapter import AdaptedBlock
from dasam.model.config import ModelConfig, ViTShape
from dasam.model.layout import from_windows, join_heads, split_heads, to_windows


def relative_bias(
    q: Tensor, table_rows: Tensor, table_columns: Tensor, side: int
) -> tuple[Tensor, Tensor]:
    """Each query's bias towards each row and column of keys: twice (N, heads, side², side)."""
    steps = torch.arange(side, device=q.device)
    offsets = steps[:, None] - steps + side - 1
    grid = q.reshape(-1, side, side, q.shape[-1])
    rows = grid @ F.embedding(offsets, table_rows).transpose(1, 2)
    columns = (
        grid.transpose(1, 2) @ F.embedding(offsets, table_columns).transpose(1, 2)
    ).transpose(1, 2)
    return rows.reshape(-1, *q.shape[1:3], side), columns.reshape(-1, *q.shape[1:3], side)


def attend_masked(q: Tensor, k: Tensor, v: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The bias as an attention mask: the least arithmetic, which suits a CPU."""
    return F.scaled_dot_product_attention(
        q, k, v, (rows[..., None] + columns[..., None, :]).flatten(-2)
    )


def attend_folded(q: Tensor, k: Tensor, v: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The same result with the bias as extra channels of q and k.

    A GPU then needs no memory for a mask.
    """
    side, width = rows.shape[-1], q.shape[-1]
    index, steps = (
        torch.arange(side * side, device=q.device)[:, None],
        torch.arange(side, device=q.device),
    )
    place = torch.cat([index // side == steps, index % side == steps], dim=1).to(k.dtype)
    # Fused kernels want one head size, a multiple of 16, for q, k and v.
    spare = -(width + 2 * side) % 16
    q = F.pad(torch.cat([q * width**-0.5, rows, columns], dim=-1), (0, spare))
    k = F.pad(k, (0, 2 * side + spare)) + F.pad(place, (width, spare))
    return F.scaled_dot_product_attention(q, k, F.pad(v, (0, 2 * side + spare)), scale=1.0)[
        ..., :width
    ]


class ViTBlock(AdaptedBlock):
    fold_bias = False  # export sets it for the graphs that a GPU runs

    def forward(self, x: Tensor) -> Tensor:  # (B, side, side, C)
        sam, side = self.sam, x.shape[1]
        window, heads = sam.window_size, sam.attn.num_attention_heads
        padding = -side % window if window else 0
        # SAM pads its tokens with zeros, whose q, k and v are the bias: so multiply first and pad
        # after.
        qkv = F.linear(self.before(sam.layer_norm1(x)), sam.attn.qkv.weight)
        if padding:
            qkv = F.pad(qkv, (0, 0, 0, padding, 0, padding))
        qkv = to_windows(qkv + sam.attn.qkv.bias.to(qkv.dtype), window)
        q, k, v = (split_heads(part, heads) for part in qkv.chunk(3, dim=-1))
        bias = relative_bias(q, sam.attn.rel_pos_h, sam.attn.rel_pos_w, window or side)
        if self.fold_bias or q.is_cuda:
            attended = attend_folded(q, k, v, *bias)
        elif window:
            attended = attend_masked(q, k, v, *bias)
        else:  # head by head, since the mask of all heads takes 800 MB
            each = zip(*(part.split(1, dim=1) for part in (q, k, v, *bias)), strict=True)
            attended = torch.cat([attend_masked(*head) for head in each], dim=1)
        attended = from_windows(join_heads(attended), window, side + padding, side + padding)[
            :, :side, :side
        ]
        x = x + self.after(sam.attn.proj(attended))
        return x + sam.mlp(sam.layer_norm2(x))


class ViT(nn.Module):
    def __init__(self, config: ModelConfig, vit: ViTShape) -> None:
        super().__init__()
        shape = SamVisionConfig(
            hidden_size=vit.width,
            num_attention_heads=vit.heads,
            image_size=vit.tile,
            attn_implementation="sdpa",
        )
        side = vit.tile // 16
        self.patches = nn.Conv2d(3, vit.width, 16, stride=16).requires_grad_(False)
        self.pos_embed = nn.Parameter(torch.zeros(1, side, side, vit.width), requires_grad=False)
        windows = [0 if i in vit.global_blocks else vit.window for i in range(vit.depth)]
        self.blocks = nn.ModuleList(
            ViTBlock(SamVisionLayer(shape, w), vit.width, vit.width, config) for w in windows
        )
        self.neck = SamVisionNeck(shape).requires_grad_(False)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        x = self.patches(image).permute(0, 2, 3, 1) + self.pos_embed
        for block in self.blocks:
            x = block(x)
        return (self.neck(x),)
