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
from dasam.training.batches import Batches
from dasam.training.learner import Learner
from dasam.training.data.sampling import Sampler
from dasam.training.data.datasets import load_datasets
from dasam.training.losses import everywhere, losses
from dasam.training.plots import plot_curves, plot_results
from dasam.training.run import Run
from dasam.training.schedule import Step, schedule
from dasam.training.settings import Recipe, Settings
from dasam.training.augment.style import restyle
from dasam.training.validation import validate
from dasam_rt.cores import usable_cores
from dasam_rt.errors import ModelError, UsageError
from dasam_rt.prompts import sample_prompts

SAVE_SECONDS = 120
LOG_STEPS = 25


class Trainer:
    """Sets up a run, or picks it up where it stopped. `train()` then carries it out."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.settings, self.recipe = settings, settings.train
        self.run = Run(settings, folder)
        self.datasets = load_datasets(settings.data)
        gpu = torch.cuda.is_available()
        # SegFormer trains alone at first, and the contrastive head may rest for a step.
        sharing = DistributedDataParallelKwargs(find_unused_parameters=True)
        self.accelerator = Accelerator(cpu=not gpu, kwargs_handlers=[sharing])
        processes = self.accelerator.num_processes
        if self.recipe.batch % processes:
            raise UsageError(f"A batch of {self.recipe.batch} cannot be shared by {processes} processes. Set --batch.")
        torch.manual_seed(self.recipe.seed)
        start = self.run.resume if self.run.resume.exists() else settings.init
        self.model = self.make_model(start)
        vit = self.model.config.vit
        self.steps = schedule(settings, vit.tile if vit else None, processes)
        cores = usable_cores() // processes
        self.workers = max(0, cores - 2) if gpu else cores // 4
        self.source = Batches(Sampler(self.datasets, settings.data.shares), self.recipe)
        self.model.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not start and not self.steps[-1].coarse_only:
            self.start_fusion()
        if gpu and processes > 1:
            nn.SyncBatchNorm.convert_sync_batchnorm(self.model)
        self.learner = Learner(self.model, self.recipe, self.accelerator)
        self.done = self.run.load_state(self.learner) if start == self.run.resume else 0

    def make_model(self, start: Path | str | None) -> DASAM:
        return load_checkpoint(start) if start else from_pretrained(self.settings.model)

    @torch.no_grad()
    def start_fusion(self) -> None:
        encoder, first = self.model.encoder, self.steps[0]
        if encoder.fusion:
            pixels = self.source[first, range(min(first.batch, 8))].pixels
            each = [encoder.backbone(encoder.normalise(crop[None].to(self.accelerator.device)))[0] for crop in pixels]
            encoder.fusion.start_as_identity(torch.cat(each))

    def places(self, step: Step) -> range:
        """This process's part of the batch."""
        rank, count = self.accelerator.process_index, -(-step.batch // self.accelerator.num_processes)
        return range(rank * count, (rank + 1) * count)

    def batches(self) -> DataLoader:
        orders = [(step, self.places(step)) for step in self.steps[self.done :]]
        if self.workers and orders:
            self.source.sampler.share_among(self.workers, forked=multiprocessing.get_start_method() == "fork")
        pin = self.accelerator.device.type == "cuda"
        return DataLoader(self.source, None, sampler=orders, num_workers=self.workers, pin_memory=pin)  # type: ignore[arg-type]

    def check(self, step: Step) -> dict[str, Any]:
        """Validates, and keeps the model if it is the best so far."""
        for buffer in self.model.buffers():  # every process scores the model that is saved
            buffer.copy_(everywhere(buffer)[0] if buffer.is_floating_point() else buffer)
        figures, shown = validate(
            TorchBackend(self.learner.average.eval(), coarse=step.coarse_only), self.datasets, self.accelerator
        )
        row: dict[str, Any] = {"step": self.done, "validation": figures}
        if not step.coarse_only or self.done == len(self.steps):
            row["score"] = float(np.mean([v if name.startswith("iou/") else 1 - v for name, v in figures.items()]))
        if self.accelerator.is_main_process:
            if row.get("score", -1) > self.run.best_score:
                save_checkpoint(self.learner.average, self.run.best)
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
        for step, batch in zip(self.steps[self.done :], self.batches(), strict=True):
            terms = {k: v.item() for k, v in self.learner.learn(step, batch).items()}
            self.done += 1
            for name, value in terms.items():
                recent[name].append(value)
            if main and (self.done % LOG_STEPS == 0 or step.validate):
                self.run.record({"step": self.done, "loss": {name: float(np.mean(v)) for name, v in recent.items()}})
                recent.clear()
            checked = self.check(step) if step.validate else {}
            if main and (step.validate or time.monotonic() - saved > SAVE_SECONDS):
                self.run.save_state(self.learner, self.done)
                saved = time.monotonic()
            yield {"step": self.done, "loss": terms} | checked
