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
    coarse_only: bool = False
    contrastive: bool = False
    paired: bool = False  # crops 0 and 1 overlap, as do 2 and 3, and so on
    freeze_norm: bool = False
    validate: bool = False


def warm_cosine(step: int, steps: int, warmup_share: float) -> float:
    warmup = round(steps * warmup_share)
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def schedule(settings: Settings, tile: int | None = None, processes: int = 1) -> list[Step]:
    """`tile` is the only size that the model takes, if there is one."""
    recipe, model = settings.train, settings.model
    from_scratch = model.segformer == "scratch" and not settings.init
    alone = int(recipe.steps * recipe.coarse_share) if from_scratch else 0  # SegFormer's own steps
    joint = recipe.steps - alone
    checks = {
        alone + math.ceil(joint * n / recipe.validations) for n in range(recipe.validations + 1)
    }
    first_late = recipe.steps - (0 if tile else int(joint * 2 * recipe.wide_share))
    first_frozen = recipe.steps * (1 - recipe.freeze_norm)
    steps = []
    for number in range(recipe.steps):
        coarse_only = number < alone
        place, of = (number, alone) if coarse_only else (number - alone, joint)
        late = number >= first_late and not coarse_only
        crop = recipe.crops[number % len(recipe.crops)]
        batch = max(1, round(recipe.batch * (recipe.crops[0] / crop) ** 2))
        if late and (recipe.steps - number) % 2 == 1:
            crop, batch = recipe.wide_crop, math.ceil(recipe.batch / 2)
        paired = bool(recipe.paired_every) and place % recipe.paired_every == 0 and not coarse_only
        unit = processes * (2 if paired else 1)
        steps.append(
            Step(
                number,
                rate=warm_cosine(place, of, recipe.warmup_share),
                crop=tile or crop,
                batch=math.ceil(batch / unit) * unit,
                coarse_only=coarse_only,
                contrastive=model.contrastive
                and not coarse_only
                and place % recipe.contrastive_every == 0,
                paired=paired,
                freeze_norm=number >= first_frozen or late,  # a few crops give poor statistics
                validate=number + 1 in checks,
            )
        )
    return steps
