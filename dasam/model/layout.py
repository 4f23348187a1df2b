"""Moving between pixels, feature maps and attention windows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Normalise(nn.Module):
    """uint8 (B, H, W, 3) to the float (B, 3, H / shrink, W / shrink) that SAM takes."""

    mean: Tensor
    gain: Tensor

    def __init__(self, shrink: int) -> None:
        super().__init__()
        self.shrink = shrink
        self.register_buffer(
            "mean", torch.tensor([123.675, 116.28, 103.53]).view(3, 1, 1), persistent=False
        )
        self.register_buffer(
            "gain", 1 / torch.tensor([58.395, 57.12, 57.375]).view(3, 1, 1), persistent=False
        )

    def forward(self, pixels: Tensor) -> Tensor:
        # Cast first: TensorRT cannot transpose uint8.
        image = pixels.to(self.mean.dtype).permute(0, 3, 1, 2)
        if self.shrink > 1:
            image = F.avg_pool2d(image, self.shrink)
        return (image - self.mean) * self.gain


def convolution(width_in: int, width_out: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(width_in, width_out, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(width_out), nn.ReLU())


def of_both(layer: Any, first: Tensor, second: Tensor, factor: int = 1) -> Tensor:
    """A 1 × 1 `convolution` of `first` joined with `second` enlarged, with less work and memory."""
    weight = layer[0].weight
    width = first.shape[1]
    mixed = F.conv2d(first, weight[:, :width]) + enlarge(
        F.conv2d(second, weight[:, width:]), factor
    )
    return layer[2](layer[1](mixed))


def enlarge(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear") if factor > 1 else x


def to_windows(x: Tensor, window: int) -> Tensor:
    """(B, H, W, C) to (B × windows, window, window, C). A window of 0 is the whole map."""
    if not window:
        return x
    width, channels = x.shape[2:]
    x = x.reshape(-1, window, width // window, window * channels)
    return x.transpose(1, 2).reshape(-1, window, window, channels)


def from_windows(x: Tensor, window: int, height: int, width: int) -> Tensor:
    """(B × windows, tokens, C) to (B, H, W, C)."""
    channels = x.shape[-1]
    if window:
        x = x.reshape(-1, width // window, window, window * channels).transpose(1, 2)
    return x.reshape(-1, height, width, channels)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(N, h, w, C) to (N, heads, h × w, C / heads)."""
    return x.reshape(-1, x.shape[1] * x.shape[2], heads, x.shape[3] // heads).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
