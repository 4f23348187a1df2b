"""The small head with which `compact` restores shores and streams at the tile's full resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dasam.model.layout import Normalise, convolution, enlarge, of_both
from dasam.model.matching import ColourMatch


class DetailHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.normalise = Normalise(1)
        self.down2 = convolution(3, 16, 4, stride=2)
        self.down4 = convolution(16, 32, 4, stride=2)
        self.context = convolution(33, 32, 1)
        self.mix4 = nn.Sequential(
            convolution(64, 32, 1), convolution(32, 32, 3), convolution(32, 16, 3)
        )
        self.mix2 = convolution(32, 16, 1)
        self.correct = nn.Conv2d(16, 4, 3, padding=1)
        nn.init.zeros_(self.correct.weight)
        self.match = ColourMatch()

    def forward(self, pixels: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        """Enlarges SAM's `logits` from stride 8, and corrects them by the pixels and `features`."""
        image = self.normalise(pixels)
        at2 = self.down2(image)
        joined = torch.cat([features, logits], dim=1).contiguous(memory_format=torch.channels_last)
        at4 = of_both(self.mix4[0], self.down4(at2), self.context(joined), 2)
        at2 = of_both(self.mix2, at2, self.mix4[2](self.mix4[1](at4)), 2)
        # Until the last step, the four pixels under each half-size one are channels.
        corrections = self.correct(at2)
        so_far = enlarge(logits, 4) + corrections.mean(1, keepdim=True)
        corrections = corrections + self.match(image, at2, so_far)
        return enlarge(logits, 8) + F.pixel_shuffle(corrections, 2)
