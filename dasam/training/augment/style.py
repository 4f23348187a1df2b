"""The paper's synthetic domain: colour jitter and sensor noise (section 3.1)."""

import torch
from torch import Tensor

JITTER, HUE, NOISE = 0.4, 0.1, 0.05


def grey(image: Tensor) -> Tensor:
    return (image * image.new_tensor([0.299, 0.587, 0.114])).sum(-1, keepdim=True)


def turn_hue(image: Tensor, turns: Tensor) -> Tensor:
    """Adds `turns` of the colour wheel to the hue of HSV."""
    high, band = image.max(-1, keepdim=True)
    chroma = high - image.amin(-1, keepdim=True)
    lean = (image.roll(-1, -1) - image.roll(1, -1)).gather(-1, band)
    sixths = 2 * band + lean / chroma.clamp(min=1e-8) + 6 * turns
    phase = (sixths + image.new_tensor([5, 3, 1])) % 6
    return high - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)


def restyle(pixels: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """(B, H, W, 3) from 0 to 255, with each image changed on its own."""
    draws = torch.rand(4, len(pixels), 1, 1, 1, generator=generator, device=pixels.device) * 2 - 1
    brightness, contrast, saturation = 1 + JITTER * draws[:3]
    image = (pixels / 255 * brightness).clamp(0, 1)
    image = torch.lerp(grey(image).mean((1, 2), keepdim=True), image, contrast).clamp(0, 1)
    image = torch.lerp(grey(image), image, saturation).clamp(0, 1)
    image = turn_hue(image, HUE * draws[3])
    return (
        image + NOISE * torch.randn(image.shape, generator=generator, device=image.device)
    ).clamp(0, 1) * 255
