"""One step of learning. Nothing in it waits for the host, so a GPU can replay it as a graph."""

import copy
from collections import defaultdict
from functools import partial

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from dasam.model.network import DASAM
from dasam.training.batches import Batch
from dasam.training.losses import losses
from dasam.training.prompting import random_prompts
from dasam.training.schedule import Step
from dasam.training.settings import Recipe

Terms = dict[str, Tensor]


def arithmetic(precision: str, device: torch.device) -> torch.dtype:
    """The type in which a step computes. A CPU gains only from bf16, and only if it has it."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if precision == "fp16" or (precision == "auto" and not has_bf16):
            return torch.float16
    else:
        has_bf16 = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bf16 and precision in ("auto", "bf16") else torch.float32


def make_optimizer(model: DASAM, recipe: Recipe, device: torch.device) -> torch.optim.AdamW:
    """Also frees SAM's blocks, if they have a rate."""
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        of_sams_decoder = name.startswith("decoder.") and not name.startswith("decoder.detail")
        peak = recipe.decoder_rate if of_sams_decoder else recipe.rate
        if not parameter.requires_grad and name.startswith("encoder.") and recipe.sam_rate:
            parameter.requires_grad_(True)
            peak = recipe.sam_rate
        if parameter.requires_grad:
            groups[peak, recipe.weight_decay if parameter.ndim > 1 else 0.0].append(parameter)
    settings = [
        # A rate that is a tensor can change between the replays of a graph.
        {"params": group, "peak": peak, "weight_decay": decay, "lr": torch.zeros((), device=device)}
        for (peak, decay), group in groups.items()
    ]
    return torch.optim.AdamW(settings, fused=True, capturable=device.type == "cuda")


def float_state(model: nn.Module) -> list[Tensor]:
    return [value for value in model.state_dict().values() if value.is_floating_point()]


class Learner:
    def __init__(self, model: DASAM, recipe: Recipe, accelerator: Accelerator) -> None:
        self.model = model
        self.recipe = recipe
        self.device = accelerator.device
        self.dtype = arithmetic(recipe.precision, self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.optimizer = make_optimizer(model, recipe, self.device)
        self.average = copy.deepcopy(model).eval() if recipe.average_steps > 1 else model
        self.states = float_state(self.average), float_state(model)
        if recipe.gradient_checkpointing:
            model.checkpoint_gradients()
        self.shared = accelerator.prepare_model(model)  # sums the gradients of all processes

    def descend(self, step: Step, batch: Batch) -> Terms:
        """The part of a step that depends only on its kind and its batch."""
        prompter = partial(random_prompts, draws=batch.draws, wrong=self.recipe.wrong_prompts)
        mixed = self.dtype != torch.float32
        with torch.autocast(self.device.type, self.dtype, enabled=mixed, cache_enabled=False):
            output = self.shared(batch.pixels, batch.synthetic, prompter, step.coarse_only)
        terms = losses(output, batch.labels, self.recipe, step.paired)
        self.scaler.scale(terms["total"]).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        if not self.scaler.is_enabled():  # as the scaler would, have a bad step skipped
            self.optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return {name: value.detach() for name, value in terms.items()}

    def compute(self, step: Step, batch: Batch) -> Terms:
        self.optimizer.zero_grad()
        return self.descend(step, batch)

    def learn(self, step: Step, batch: Batch) -> Terms:
        """The losses stay on the device."""
        self.model.train()
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                module.train(not step.freeze_norm)
        for group in self.optimizer.param_groups:
            group["lr"].fill_(group["peak"] * step.rate)
        terms = self.compute(step, batch.to(self.device))
        if self.average is not self.model:
            pull = max(1 / self.recipe.average_steps, 5 / (step.number + 10))
            torch._foreach_lerp_(*self.states, pull)
        return terms
