"""Random prompts for training, drawn on the model's own device.

They follow the same rules as `dasam_rt.prompts`, which gives the fixed prompts of inference.
"""

import torch
from torch import Tensor

from dasam_rt.prompts import ABSENT, BOTTOM_RIGHT, BOX_TRIM, DRY, POINTS, TOP_LEFT, WATER


def reaching(weights: Tensor, shares: Tensor | float) -> Tensor:
    """The first place along the last axis at which the running weight passes a share of it all."""
    running = weights.cumsum(-1)
    return (running <= shares * running[..., -1:]).sum(-1).clamp(max=weights.shape[-1] - 1)


def random_prompts(coarse: Tensor, draws: Tensor, wrong: float) -> tuple[Tensor, Tensor, Tensor]:
    """Mask, points and labels. A share `wrong` of the crops get their neighbour's prompts."""
    swapped = (draws[:, POINTS] < wrong)[:, None, None, None]
    coarse = torch.where(swapped, coarse.roll(1, 0), coarse).float()
    height, width = coarse.shape[2:]
    confidence = (coarse[:, 0] / 2).tanh()
    water, dry = confidence.clamp(min=0), (-confidence).clamp(min=0)

    weights = torch.stack([water, water, water, dry], dim=1).flatten(2)  # (B, POINTS, cells)
    cells = reaching(weights, draws[:, :POINTS, None])
    points = torch.stack([(cells % width + 0.5) / width, (cells // width + 0.5) / height], dim=2)
    box = [
        torch.stack([(reaching(water.sum(1), share) + 0.5) / width,
                     (reaching(water.sum(2), share) + 0.5) / height], dim=1)
        for share in (BOX_TRIM, 1 - BOX_TRIM)
    ]  # fmt: skip

    has_water, has_land = water.sum((1, 2)) >= 1, dry.sum((1, 2)) >= 1
    kinds = [WATER, WATER, WATER, DRY, TOP_LEFT, BOTTOM_RIGHT]
    labels = [torch.where(has_land if kind == DRY else has_water, kind, ABSENT) for kind in kinds]
    label_tensor = torch.stack(labels, dim=1).int()
    every_point = torch.cat([points, torch.stack(box, dim=1)], dim=1)
    return coarse, every_point * (label_tensor != ABSENT)[..., None], label_tensor
