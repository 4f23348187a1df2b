"""`pytest -m gpu`: whatever backends this machine has, against FP32 on the CPU."""

from contextlib import closing

import numpy as np
import pytest

from dasam_rt import Segmenter
from dasam_rt.backends import ON_GPU, obstacle
from rasters import coast, iou

pytestmark = pytest.mark.gpu
RGB = np.moveaxis(np.tile(coast(), (1, 4, 4)), 0, -1)


@pytest.fixture(params=["default", "paper"])
def model(request):
    if request.param == "default":
        return "default", "default"
    return request.getfixturevalue("paper_run"), request.getfixturevalue("paper_bundle")


@pytest.mark.parametrize("name", [*ON_GPU, "torch"])
@pytest.mark.parametrize("batch", [1, 4])
def test_a_gpu_backend_gives_the_cpus_result(model, name, batch):
    from dasam.model.backend import TorchBackend
    from dasam.model.checkpoint import load_checkpoint

    if cause := obstacle(name):
        pytest.skip(cause)
    checkpoint, bundle = model
    segmenter = Segmenter(bundle, name, batch)
    reference = Segmenter(backend=TorchBackend(load_checkpoint(checkpoint)))
    with closing(segmenter.backend):
        assert segmenter.backend.precision == "fp16"
        for rgb in (RGB, RGB[:200, 150:340], RGB[:640, :640]):
            found, expected = segmenter.probability(rgb), reference.probability(rgb)
            assert np.abs(found - expected).mean() < 2e-3
            assert checkpoint != "default" or iou(found > 0.5, expected > 0.5) > 0.995


def test_training_runs_in_mixed_precision(command, labelled):
    status, out, _ = command(
        "dasam", "train", "--init", "default", "--data", labelled, "--steps", 20
    )
    assert (
        status == 0 and "on cuda" in out and float(out.split("Best validation score ")[1][:5]) > 0.8
    )
