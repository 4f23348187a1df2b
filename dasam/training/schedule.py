"""What each step of a run does."""

import math
from dataclasses import dataclass

from dasam.training.settings import Settings


@dataclass(frozen=True)
class Step:
    number: int  # from 0
    rate: float  # as a share of the peak
    crop: int
    batch: int
    coarse_only: bool
    contrastive: bool
    freeze_norm: bool
    validate: bool


def warm_cosine(step: int, steps: int, warmup_share: float) -> float:
    warmup = round(steps * warmup_share)
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def schedule(settings: Settings, tile: int | None = None) -> list[Step]:
    """`tile` is the only size that the model takes, if there is one."""
    recipe, model = settings.train, settings.model
    alone = int(recipe.steps * recipe.coarse_share) if model.segformer == "scratch" and not settings.init else 0
    joint = recipe.steps - alone
    checks = {alone + math.ceil(joint * (i + 1) / recipe.validations) for i in range(recipe.validations)} | {alone}
    steps = []
    for number in range(recipe.steps):
        coarse_only = number < alone
        late = not tile and number >= recipe.steps - int(joint * 2 * recipe.wide_share) and not coarse_only
        wide = late and (recipe.steps - number) % 2 == 1
        place = (number, alone) if coarse_only else (number - alone, joint)
        steps.append(
            Step(
                number,
                rate=warm_cosine(*place, recipe.warmup_share),
                crop=tile or (recipe.wide_crop if wide else recipe.crop),
                batch=-(-recipe.batch // 2) if wide else recipe.batch,
                coarse_only=coarse_only,
                contrastive=model.contrastive and not coarse_only and place[0] % recipe.contrastive_every == 0,
                freeze_norm=recipe.freeze_norm or late,  # a few crops give poor statistics
                validate=number + 1 in checks,
            )
        )
    return steps
