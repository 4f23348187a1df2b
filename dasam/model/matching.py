"""Finds more water by its colour: a stream too narrow for SAM looks like the lake that it feeds."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dasam.model.layout import convolution, enlarge, of_both

CELL, REACH = 8, 5  # "near" is REACH × REACH cells, each of CELL half-size pixels a side
FAINT = 2e-3  # a share of water so small that its colour means little


def colour_near(colours: Tensor, weights: Tensor, otherwise: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean colour around each pixel, and how much weight it rests on, from 0 to 1."""
    cells = F.avg_pool2d(torch.cat([colours * weights, weights], dim=1), CELL)
    total, share = F.avg_pool2d(
        cells, REACH, stride=1, padding=REACH // 2, count_include_pad=False
    ).split(3, dim=1)
    mean = (total + FAINT * otherwise) / (share + FAINT)
    return enlarge(mean, CELL), enlarge(share / (share + 10 * FAINT), CELL)


def likeness(image: Tensor, logits: Tensor) -> Tensor:
    """(B, 16, h, w): how each pixel compares with the water and land that `logits` is sure of.

    `logits` is (B, 1, h, w), at half the size of `image`.
    """
    red, green, blue = F.pixel_unshuffle(image, 2).chunk(3, dim=1)  # the four pixels of each
    colours = torch.cat([band.mean(1, keepdim=True) for band in (red, green, blue)], dim=1)
    water, land = (2 * logits - 2).sigmoid(), (-2 * logits - 2).sigmoid()
    share = water.mean((2, 3), keepdim=True)

    def over_water(values: Tensor) -> Tensor:
        return (values * water).mean((2, 3), keepdim=True) / (share + FAINT / 10)

    usual = over_water(colours)
    distance = (colours - usual).abs()
    in_tile = (-distance / (3 * over_water(distance) + 0.05)).exp() * (share / (share + FAINT))
    near_water, support = colour_near(colours, water, usual)
    near_land, _ = colour_near(colours, land, colours.mean((2, 3), keepdim=True))
    nearby = (-6 * (colours - near_water).abs()).exp()
    # Each of the four pixels, on the line from the land's colour (-1) to the water's (1).
    line = near_water - near_land
    line = 2 * line / (line.square().sum(1, keepdim=True) + 0.02)
    middle = ((near_water + near_land) / 2 * line).sum(1, keepdim=True)
    side = (red * line[:, :1] + green * line[:, 1:2] + blue * line[:, 2:] - middle).tanh()
    alike = [bands[:, :1] * bands[:, 1:2] * bands[:, 2:] for bands in (in_tile, nearby)]
    parts = [in_tile, nearby, *alike, side, support, water, land, (logits / 6).tanh()]
    return torch.cat(parts, dim=1)


class ColourMatch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(convolution(32, 16, 1), convolution(16, 16, 3))
        self.correct = nn.Conv2d(16, 4, 3, padding=1)
        for parameter in self.correct.parameters():  # it starts by changing nothing
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        """(B, 4, h, w): a correction for the four pixels of `image` under each of `logits`."""
        compared = likeness(image, logits.detach()).contiguous(memory_format=torch.channels_last)
        return 4 * self.correct(self.mix[1](of_both(self.mix[0], features, compared)))
