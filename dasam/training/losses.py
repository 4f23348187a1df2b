"""The paper's losses (equations 10 to 15).

Each is of the whole batch, however many processes share it.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from dasam.model.network import Output
from dasam.training.settings import Recipe
from dasam_rt.pixels import UNOBSERVED, WATER

GAMMA = 2


class SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, value: Tensor) -> Tensor:
        total = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> Tensor:
        # Every process computes the same loss from the sum, and their gradients are then averaged.
        return gradient * dist.get_world_size()


def everywhere(value: Tensor) -> Tensor:
    """`value` from every process, stacked, with the gradient that `gather` would drop."""
    if not dist.is_initialized():
        return value[None]
    slots = [
        value if rank == dist.get_rank() else torch.zeros_like(value)
        for rank in range(dist.get_world_size())
    ]
    return SumOverProcesses.apply(torch.stack(slots))


def focal_and_dice(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Over all labelled pixels. Dice pools them, so that a dry crop has a gradient too."""
    logits, water, labelled = (
        logits.float(),
        (labels == WATER).float(),
        (labels != UNOBSERVED).float(),
    )
    probability = logits.sigmoid() * labelled
    entropy = F.binary_cross_entropy_with_logits(logits, water, reduction="none")
    parts = (
        (probability - water) ** GAMMA * entropy,
        labelled,
        probability * water,
        probability + water,
    )
    focal, count, shared, both = everywhere(torch.stack([part.sum() for part in parts])).sum(0)
    return focal / count.clamp(min=1), 1 - (2 * shared + 1) / (both + 1)


def info_nce(projected: Tensor, temperature: float) -> Tensor:
    """Both directions, for unit vectors (2, B, D) of the source and the synthetic view."""
    source, synthetic = everywhere(projected).transpose(0, 1).flatten(1, 2)
    similarity = source @ synthetic.T / temperature
    pairs = torch.arange(len(source), device=source.device)
    return (F.cross_entropy(similarity, pairs) + F.cross_entropy(similarity.T, pairs)) / 2


def pair_shift(size: int) -> int:
    """How far down and to the right the second crop of a pair lies. No stride divides it."""
    return size // 4 + 5


def disagreement(logits: Tensor) -> Tensor:
    """How far the two crops of each pair differ about the ground that they share, as 1 - Dice."""
    shift = pair_shift(logits.shape[-1])
    first = logits[0::2, shift:, shift:].float().sigmoid()
    second = logits[1::2, :-shift, :-shift].float().sigmoid()
    parts = torch.stack([(first - second).square().sum(), (first + second).detach().sum()])
    difference, water = everywhere(parts).sum(0)
    return difference / (water + 0.02 * first.numel())


def losses(
    output: Output, labels: Tensor, recipe: Recipe, paired: bool = False
) -> dict[str, Tensor]:
    """Each term, and their `total`. Prompts pass no gradient, so the coarse mask has its own."""
    terms = {"coarse": torch.add(*focal_and_dice(output.coarse, labels))}
    if output.logits is not None:
        terms["focal"], terms["dice"] = focal_and_dice(output.logits, labels)
    total = torch.stack(list(terms.values())).sum()
    if output.projected is not None:
        terms["contrastive"] = info_nce(output.projected, recipe.temperature)
        total = total + recipe.contrastive_weight * terms["contrastive"]
    if paired and output.logits is not None:
        terms["agreement"] = disagreement(output.logits)
        total = total + recipe.agreement_weight * terms["agreement"]
    return terms | {"total": total}
