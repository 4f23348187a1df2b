"""The training loop."""

import multiprocessing
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn
from torch.utils.data import DataLoader

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam.model.network import DASAM
from dasam.model.pretrained import from_pretrained
from dasam.training.batches import Batches
from dasam.training.data.datasets import load_datasets
from dasam.training.data.examples import marks_in
from dasam.training.data.sampling import Sampler
from dasam.training.learner import Learner, float_state
from dasam.training.losses import everywhere
from dasam.training.plots import Shown, plot_curves, plot_results
from dasam.training.replay import ReplayingLearner
from dasam.training.run import CURVES, PREDICTIONS, Run
from dasam.training.schedule import Step, schedule
from dasam.training.settings import Settings
from dasam.training.validation import Validation, validate
from dasam_rt.cores import usable_cores
from dasam_rt.errors import ModelError, UsageError

SAVE_SECONDS = 120
LOG_STEPS = 25


class Trainer:
    """Sets up a run, or picks it up where it stopped. `train()` then carries it out."""

    def __init__(
        self, settings: Settings, folder: Path | None = None, overwrite: bool = False
    ) -> None:
        self.datasets = load_datasets(settings.data)
        self.run = Run(settings, self.datasets, folder, overwrite)
        self.settings = self.run.settings
        self.recipe = self.settings.train
        gpu = torch.cuda.is_available()
        # SegFormer trains alone at first, and the contrastive head may rest for a step.
        sharing = DistributedDataParallelKwargs(find_unused_parameters=True)
        self.accelerator = Accelerator(cpu=not gpu, kwargs_handlers=[sharing])
        processes = self.accelerator.num_processes
        if self.recipe.batch % processes:
            raise UsageError(
                f"A batch of {self.recipe.batch} cannot be shared by {processes} processes. "
                "Set --batch."
            )
        cores = usable_cores() // processes
        self.workers = max(min(cores, 1), cores - 2) if gpu else cores // 4
        self.source = Batches(Sampler(self.datasets, self.settings.data.shares), self.recipe)

        torch.manual_seed(self.recipe.seed)
        start = self.run.resume if self.run.can_resume else self.settings.init
        self.model = self.make_model(start)
        marks = {piece.example.mark for dataset in self.datasets for piece in dataset.train}
        self.model.trained_on = "".join(sorted(marks | marks_in(self.model.trained_on)))
        vit = self.model.config.vit
        self.steps = schedule(self.settings, vit.tile if vit else None, processes)
        self.model.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not start and not self.steps[-1].coarse_only:
            self.start_fusion()
        if gpu and processes > 1:
            nn.SyncBatchNorm.convert_sync_batchnorm(self.model)
        # A large network keeps a GPU busy without graphs, and would pay for them in memory.
        replays = gpu and processes == 1 and not self.recipe.gradient_checkpointing
        learner = ReplayingLearner if replays else Learner
        self.learner = learner(self.model, self.recipe, self.accelerator)
        self.done = self.run.load_state(self.learner) if self.run.can_resume else 0
        self.before: list[Shown] = []

    def make_model(self, start: Path | str | None) -> DASAM:
        return load_checkpoint(start) if start else from_pretrained(self.settings.model)

    @torch.no_grad()
    def start_fusion(self) -> None:
        encoder, first = self.model.encoder, self.steps[0]
        if encoder.fusion:
            pixels = self.source[first, range(min(first.batch, 8))].pixels.to(
                self.accelerator.device
            )
            embeddings = [encoder.backbone(encoder.normalise(crop[None]))[0] for crop in pixels]
            encoder.fusion.start_as_identity(torch.cat(embeddings))

    def places(self, step: Step) -> range:
        """This process's part of the batch."""
        count = step.batch // self.accelerator.num_processes
        first = self.accelerator.process_index * count
        return range(first, first + count)

    def batches(self) -> DataLoader:
        orders = [(step, self.places(step)) for step in self.steps[self.done :]]
        if self.workers and orders:
            self.source.sampler.share_among(
                self.workers, forked=multiprocessing.get_start_method() == "fork"
            )
        pin = self.accelerator.device.type == "cuda"
        source: Any = self.source
        return DataLoader(source, None, sampler=orders, num_workers=self.workers, pin_memory=pin)

    def validation(self, model: DASAM, coarse_only: bool = False) -> Validation:
        for buffer in model.buffers():  # every process scores the model that is saved
            buffer.copy_(everywhere(buffer)[0] if buffer.is_floating_point() else buffer)
        return validate(
            TorchBackend(model.eval(), coarse=coarse_only), self.datasets, self.accelerator
        )

    def candidate(self) -> DASAM:
        """The model that would be saved now."""
        trained = self.learner.average
        if not (self.settings.init and self.recipe.keep_start):
            return trained
        blend = load_checkpoint(self.settings.init)
        blend.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch._foreach_lerp_(float_state(blend), float_state(trained), 1 - self.recipe.keep_start)
        blend.trained_on = trained.trained_on
        return blend

    def check(self, coarse_only: bool = False) -> dict[str, Any]:
        """Validates, and keeps the model if it is the best so far."""
        model, files = self.candidate(), self.run.files
        found = self.validation(model, coarse_only)
        row: dict[str, Any] = {"step": self.done, "validation": found.figures}
        if not coarse_only or self.done == len(self.steps):
            row["score"] = found.score
        if self.done == 0:
            self.before = found.shown
        if self.accelerator.is_main_process:
            is_best = row.get("score", -1) > self.run.best_row["score"]
            if is_best:
                self.run.save_best(model)
            self.run.record(row)
            with files.writing(CURVES) as partial:
                plot_curves(self.run.history, partial)
            if is_best or "score" not in row:
                with files.writing(PREDICTIONS) as partial:
                    plot_results(found.shown, partial, before=self.before)
        return row

    def train(self) -> Iterator[dict[str, Any]]:
        """Yields after every step: its number, and any losses and validation figures.

        A fine-tuning first scores the model that it starts from, as step 0. That stays the best
        checkpoint unless training does better.
        """
        with self.run.writing() if self.accelerator.is_main_process else nullcontext():
            if self.settings.init and not self.done:
                yield self.check()
            elif self.settings.init and self.done < len(self.steps):
                start = load_checkpoint(self.settings.init).to(self.accelerator.device)
                self.before = self.validation(start).shown
            yield from self.remaining_steps()

    def mean_losses(self, recent: dict[str, list[Tensor]]) -> dict[str, float]:
        """This waits for the GPU, so it is done only now and then."""
        losses = {name: torch.stack(values).nanmean().item() for name, values in recent.items()}
        if not torch.stack(recent["total"][-3:]).isfinite().any():  # a lone bad step is skipped
            raise ModelError(
                f"The loss is not a number at step {self.done}. Start a run with a lower --rate."
            )
        return losses

    def remaining_steps(self) -> Iterator[dict[str, Any]]:
        main = self.accelerator.is_main_process
        saved = time.monotonic()
        recent: dict[str, list[Tensor]] = defaultdict(list)
        for step, batch in zip(self.steps[self.done :], self.batches(), strict=True):
            for name, value in self.learner.learn(step, batch).items():
                recent[name].append(value)
            self.done += 1
            row: dict[str, Any] = {"step": self.done}
            if self.done == 1 or self.done % LOG_STEPS == 0 or step.validate:
                row["loss"] = self.mean_losses(recent)
                recent.clear()
                if main:
                    self.run.record(dict(row))
            if step.validate:
                row |= self.check(step.coarse_only)
            if main and (step.validate or time.monotonic() - saved > SAVE_SECONDS):
                self.run.save_state(self.learner, self.done)
                saved = time.monotonic()
            yield row
