"""PyTorch's GPU paths, with a CPU that stands in for the CUDA graphs."""

import numpy as np
import torch

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam.model.graphed import GraphedBackend
from dasam.training import loop
from dasam.training.learner import Learner
from dasam.training.replay import ReplayingLearner
from dasam.training.settings import resolve
from dasam_rt import Segmenter
from rasters import ROOT, coast


class NoGpu:
    device = torch.device("cpu")
    name = "none"
    captures = 0

    def activate(self):
        pass

    def pinned(self, like):
        return torch.empty_like(like)

    def capture(self, work):
        self.captures += 1
        return work

    def mark(self):
        return lambda: None


def test_half_weights_give_the_fp32_result_and_only_a_long_job_compiles(
    paper_bundle, paper_run, monkeypatch
):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda module, **_: compiled.append(module) or module)
    rgb = np.moveaxis(coast(), 0, -1)
    expected = Segmenter(backend=TorchBackend(load_checkpoint(paper_run))).probability(rgb)
    backend = GraphedBackend(load_checkpoint(paper_run), paper_bundle, 2, NoGpu())
    np.testing.assert_allclose(Segmenter(backend=backend).probability(rgb), expected, atol=2e-2)
    assert backend.gpu.captures == 6 and not compiled  # three graphs, for one tile and for two
    backend.waited = 61
    np.testing.assert_allclose(Segmenter(backend=backend).probability(rgb), expected, atol=2e-2)
    assert len(compiled) == 3


def test_the_runtime_finds_the_torch_backend_through_its_entry_point(command):
    status, _, err = command("dasam-rt", "infer", ROOT / "examples/tiles", "--backend", "torch")
    assert status == 0 and "on torch" in err


class ReplayingOnCpu(ReplayingLearner):
    def start_device(self):
        self.captures = 0

    def capture(self, work):
        self.captures += 1
        written = {}

        def replay():
            self.optimizer.zero_grad()
            written.update(work())

        return replay, written


def test_replayed_steps_equal_plain_ones_and_none_reads_a_tensor_on_the_host(
    tiny_sam, labelled, tmp_path, monkeypatch
):
    model = {"preset": "paper", "sam": str(tiny_sam), "segformer": "scratch"}
    recipe = {"steps": 6, "batch": 2, "coarse_share": 0, "contrastive_every": 2, "precision": "no"}
    settings = resolve(model=model, train=recipe, data={"folders": [str(labelled)]})
    trained = []
    for kind in (Learner, ReplayingOnCpu):
        monkeypatch.setattr(loop, "Learner", kind)
        trained.append(trainer := loop.Trainer(settings, tmp_path / kind.__name__))
        batches = list(trainer.batches())
        with monkeypatch.context() as on_a_gpu:
            for reading in ("item", "numpy", "tolist", "__bool__"):
                on_a_gpu.setattr(torch.Tensor, reading, None)
            for step, batch in zip(trainer.steps, batches, strict=True):
                trainer.learner.learn(step, batch)
    assert trained[1].learner.captures == 2
    torch.testing.assert_close(*(each.model.state_dict() for each in trained), atol=0, rtol=0)
