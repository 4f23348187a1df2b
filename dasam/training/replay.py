"""Training steps as CUDA graphs. A small network's step is otherwise mostly spent launching it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from dasam.training.batches import Batch
from dasam.training.learner import Learner, Terms
from dasam.training.schedule import Step


class Recorded(NamedTuple):
    replay: Callable[[], None]
    batch: Batch  # the tensors that it reads
    terms: Terms  # and those that it writes


class ReplayingLearner(Learner):
    """Each kind of step runs plainly once, and is from then on replayed."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.recorded: dict[object, Recorded] = {}
        self.start_device()

    def start_device(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        torch.backends.cudnn.benchmark = True
        self.pool = torch.cuda.graph_pool_handle()  # no two graphs run at once

    def capture(self, work: Callable[[], Terms]) -> tuple[Callable[[], None], Terms]:
        """Records `work` without doing it."""
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        with torch.cuda.graph(
            graph, pool=self.pool, stream=stream, capture_error_mode="thread_local"
        ):
            terms = work()
        return graph.replay, terms

    def compute(self, step: Step, batch: Batch) -> Terms:
        if self.scaler.is_enabled():  # FP16's loss scaling has not been tried in a graph
            return super().compute(step, batch)
        kind = (
            step.batch,
            step.crop,
            step.coarse_only,
            step.contrastive,
            step.paired,
            step.freeze_norm,
        )
        if kind not in self.recorded:
            terms = super().compute(step, batch)
            fixed = Batch(*(None if part is None else part.clone() for part in batch))  # type: ignore[arg-type]
            self.optimizer.zero_grad()
            replay, written = self.capture(lambda: self.descend(step, fixed))
            self.recorded[kind] = Recorded(replay, fixed, written)
            return terms
        recorded = self.recorded[kind]
        for fixed_part, part in zip(recorded.batch, batch, strict=True):
            if fixed_part is not None and part is not None:
                fixed_part.copy_(part)
        recorded.replay()
        return {name: value.clone() for name, value in recorded.terms.items()}
