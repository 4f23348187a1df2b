"""The training loop."""

import multiprocessing
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn
from torch.utils.data import DataLoader

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint, save_checkpoint
from dasam.model.network import DASAM
from dasam.model.pretrained import from_pretrained
from dasam.training.crops import Crops
from dasam.training.datasets import load_datasets
from dasam.training.losses import everywhere, losses
from dasam.training.plots import plot_curves, plot_results
from dasam.training.run import Run
from dasam.training.schedule import Step, schedule
from dasam.training.settings import Recipe, Settings
from dasam.training.style import restyle
from dasam.training.validation import validate
from dasam_rt.cores import usable_cores
from dasam_rt.errors import ModelError, UsageError
from dasam_rt.prompts import sample_prompts

SAVE_SECONDS = 120
LOG_STEPS = 25


def random_prompts(coarse: Tensor, rngs: list[np.random.Generator], wrong: float) -> tuple[Tensor, Tensor, Tensor]:
    swapped = torch.tensor([rng.random() < wrong for rng in rngs], device=coarse.device)
    coarse = torch.where(swapped[:, None, None, None], coarse.roll(1, 0), coarse).float()
    points, labels = sample_prompts(coarse.cpu().numpy(), rngs)
    return coarse, torch.from_numpy(points).to(coarse.device), torch.from_numpy(labels).to(coarse.device)


def synthetic_views(pixels: Tensor, rngs: list[np.random.Generator]) -> Tensor:
    generators = (torch.Generator(pixels.device).manual_seed(int(rng.integers(2**62))) for rng in rngs)
    return torch.cat([restyle(crop[None], generator) for crop, generator in zip(pixels, generators, strict=True)])


def make_optimizer(model: DASAM, recipe: Recipe) -> torch.optim.AdamW:
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            from_sam = name.startswith("decoder.") and not name.startswith("decoder.detail")
            decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
            groups[recipe.decoder_rate if from_sam else recipe.rate, decay].append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "peak": rate, "weight_decay": decay} for (rate, decay), group in groups.items()], fused=True
    )


class Trainer:
    """Sets up a run, or picks it up where it stopped. `train()` then carries it out."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.settings, self.recipe = settings, settings.train
        self.run = Run(settings, folder)
        self.datasets = load_datasets(settings.data)
        gpu = torch.cuda.is_available()
        self.accelerator = Accelerator(
            cpu=not gpu,
            mixed_precision=self.recipe.precision if gpu else "no",
            # SegFormer trains alone at first, and the contrastive head may rest for a step.
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        torch.manual_seed(self.recipe.seed)
        start = self.run.resume if self.run.resume.exists() else settings.init
        self.model = self.make_model(start)
        self.steps = schedule(settings, self.model.config.vit.tile if self.model.config.vit else None)
        processes = self.accelerator.num_processes
        if self.recipe.batch % processes:
            raise UsageError(f"A batch of {self.recipe.batch} cannot be shared by {processes} processes. Set --batch.")
        cores = usable_cores() // processes
        self.workers = min(8, max(0, cores - 1)) if gpu else cores // 4
        self.crops = Crops(self.datasets, settings.data.shares, self.recipe)
        self.model.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not start and not self.steps[-1].coarse_only:
            self.start_fusion()
        if self.recipe.gradient_checkpointing:
            self.model.checkpoint_gradients()
        if gpu and processes > 1:
            nn.SyncBatchNorm.convert_sync_batchnorm(self.model)
        self.wrapped, self.optimizer = self.accelerator.prepare(self.model, make_optimizer(self.model, self.recipe))
        self.done = self.run.load_state(self.optimizer, self.accelerator.scaler) if start == self.run.resume else 0

    def make_model(self, start: Path | str | None) -> DASAM:
        return load_checkpoint(start) if start else from_pretrained(self.settings.model)

    @torch.no_grad()
    def start_fusion(self) -> None:
        encoder, first = self.model.encoder, self.steps[0]
        if encoder.fusion:
            pixels = torch.from_numpy(self.crops[0, first.crop, range(min(first.batch, 8))][0])
            each = [encoder.backbone(encoder.normalise(crop[None].to(self.accelerator.device)))[0] for crop in pixels]
            encoder.fusion.start_as_identity(torch.cat(each))

    def places(self, step: Step) -> range:
        """This process's part of the batch."""
        rank, count = self.accelerator.process_index, -(-step.batch // self.accelerator.num_processes)
        return range(rank * count, (rank + 1) * count)

    def batches(self) -> DataLoader:
        orders = [(step.number, step.crop, self.places(step)) for step in self.steps[self.done :]]
        if self.workers and orders:
            self.crops.share_among(self.workers, forked=multiprocessing.get_start_method() == "fork")
        pin = self.accelerator.device.type == "cuda"
        return DataLoader(self.crops, None, sampler=orders, num_workers=self.workers, pin_memory=pin)  # type: ignore[arg-type]

    def learn(self, step: Step, pixels: Tensor, labels: Tensor) -> dict[str, float]:
        # As with the crops, each place in the batch has its own chance, however many processes share it.
        rngs = [np.random.default_rng([self.recipe.seed, step.number, place, 1]) for place in self.places(step)]
        self.model.train()
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                module.train(not step.freeze_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * step.rate
        pixels, labels = (tensor.to(self.accelerator.device, non_blocking=True) for tensor in (pixels, labels))
        prompter = partial(random_prompts, rngs=rngs, wrong=self.recipe.wrong_prompts)
        output = self.wrapped(
            pixels, synthetic_views(pixels, rngs) if step.contrastive else None, prompter, step.coarse_only
        )
        terms = losses(output, labels, self.recipe)
        self.optimizer.zero_grad()
        self.accelerator.backward(terms["total"])
        self.accelerator.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        if not terms["total"].isfinite():
            raise ModelError(f"The loss is not a number at step {step.number + 1}. Start a run with a lower --rate.")
        return {name: value.item() for name, value in terms.items()}

    def check(self, step: Step) -> dict[str, Any]:
        """Validates, and keeps the model if it is the best so far."""
        for buffer in self.model.buffers():  # every process scores the model that is saved
            buffer.copy_(everywhere(buffer)[0] if buffer.is_floating_point() else buffer)
        figures, shown = validate(
            TorchBackend(self.model.eval(), coarse=step.coarse_only), self.datasets, self.accelerator
        )
        row: dict[str, Any] = {"step": self.done, "validation": figures}
        if not step.coarse_only or self.done == len(self.steps):
            row["score"] = float(np.mean([v if name.startswith("iou/") else 1 - v for name, v in figures.items()]))
        if self.accelerator.is_main_process:
            if row.get("score", -1) > self.run.best_score:
                save_checkpoint(self.model, self.run.best)
            self.run.record(row)
            plot_curves(self.run.history, self.run.folder / "curves.png")
            plot_results(shown, self.run.folder / "predictions.png")
        return row

    def train(self) -> Iterator[dict[str, Any]]:
        """Yields after every step: its number, its losses, and any validation figures."""
        with self.run.writing() if self.accelerator.is_main_process else nullcontext():
            yield from self.remaining_steps()

    def remaining_steps(self) -> Iterator[dict[str, Any]]:
        main = self.accelerator.is_main_process
        saved, recent = time.monotonic(), defaultdict(list)
        for step, (pixels, labels) in zip(self.steps[self.done :], self.batches(), strict=True):
            terms = self.learn(step, pixels, labels)
            self.done += 1
            for name, value in terms.items():
                recent[name].append(value)
            if main and (self.done % LOG_STEPS == 0 or step.validate):
                self.run.record({"step": self.done, "loss": {name: float(np.mean(v)) for name, v in recent.items()}})
                recent.clear()
            checked = self.check(step) if step.validate else {}
            if main and (step.validate or time.monotonic() - saved > SAVE_SECONDS):
                self.run.save_state(self.model, self.optimizer, self.done, self.accelerator.scaler)
                saved = time.monotonic()
            yield {"step": self.done, "loss": terms} | checked
