"""The batch of each step. A crop depends only on the seed, the step and its place in the batch."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dasam.training.augment.crops import Composer
from dasam.training.augment.odds import happens
from dasam.training.augment.style import restyle
from dasam.training.data.sampling import Crop, Sampler
from dasam.training.data.windows import anywhere
from dasam.training.losses import pair_shift
from dasam.training.schedule import Step
from dasam.training.settings import Recipe
from dasam_rt.prompts import POINTS


class Batch(NamedTuple):
    """All the chance in a step is drawn here, so that a GPU needs neither the host nor a seed."""

    pixels: Tensor  # uint8 (B, H, W, 3)
    labels: Tensor  # uint8 (B, H, W)
    draws: Tensor  # (B, POINTS + 1), from 0 to 1: for each point, and for a wrong prompt
    synthetic: Tensor | None  # the paper's restyled view, on the steps that use it

    def to(self, device: torch.device) -> "Batch":
        moved = (None if part is None else part.to(device, non_blocking=True) for part in self)
        return Batch(*moved)  # type: ignore[arg-type]


class Batches:
    """A dataset for PyTorch's loader.

    Its keys are a step, and one process's places in the batch.
    """

    def __init__(self, sampler: Sampler, recipe: Recipe) -> None:
        self.sampler = sampler
        self.recipe = recipe

    def crop(self, size: int, rng: Generator) -> Crop:
        sampler, recipe = self.sampler, self.recipe
        index = sampler.pick_set(rng)
        if not recipe.augment:
            if sampler.is_chips[index]:
                return sampler.chip_crop(index, size, rng)
            return sampler.scene_crop(index, size, rng, 1, anywhere)
        if happens(rng, recipe.odds.open_water):
            return Composer(sampler, recipe.odds, rng).open_water(size)
        if size <= recipe.crops[0] and happens(rng, recipe.small_share):
            return Composer(sampler, recipe.odds, rng, small=True).small_image(index, size)
        return Composer(sampler, recipe.odds, rng).augmented(index, size)

    def luck(self, step: Step, place: int, purpose: int) -> Generator:
        return np.random.default_rng([self.recipe.seed, step.number, place, purpose])

    def crops(self, step: Step, places: range) -> list[Crop]:
        size = step.crop
        if not step.paired:
            return [self.crop(size, self.luck(step, place, 0)) for place in places]
        shift = pair_shift(size)
        windows = np.s_[:size, :size], np.s_[shift:, shift:]
        grounds = [self.crop(size + shift, self.luck(step, place, 0)) for place in places[::2]]
        return [Crop(rgb[part], labels[part]) for rgb, labels in grounds for part in windows]

    def __getitem__(self, order: tuple[Step, range]) -> Batch:
        step, places = order
        crops = self.crops(step, places)
        pixels = torch.from_numpy(np.stack([crop.rgb for crop in crops]))
        labels = torch.from_numpy(np.stack([crop.labels for crop in crops]))
        rngs = [self.luck(step, place, 1) for place in places]
        draws = torch.from_numpy(np.stack([rng.random(POINTS + 1, np.float32) for rng in rngs]))
        if not step.contrastive:
            return Batch(pixels, labels, draws, None)
        views = [
            restyle(crop[None], torch.Generator().manual_seed(int(rng.integers(2**62))))
            for crop, rng in zip(pixels, rngs, strict=True)
        ]
        return Batch(pixels, labels, draws, torch.cat(views).round().to(torch.uint8))
