import os
import sys
from collections import namedtuple

import pytest
from hypothesis import settings

import dasam  # noqa: F401  (it limits the spinning of PyTorch's threads)
from dasam_rt.backends.hardware import gpu_present

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
Outcome = namedtuple("Outcome", "status out err")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_present():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["DASAM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `dasam` or `dasam-rt` in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        if words[0] == "dasam":
            from dasam.cli import main
        else:
            from dasam_rt.cli import main
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def blue(monkeypatch):
    """Has every command use the stand-in model."""
    from rasters import BlueIsWater

    backend = BlueIsWater()
    monkeypatch.setattr("dasam_rt.inference.segmenter.open_backend", lambda *_: backend)
    return backend


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path / "served"`."""
    from loopback import Loopback

    monkeypatch.setattr("dasam_rt.inputs.remote.PAUSE_SECONDS", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").mkdir()
    started = Loopback(tmp_path / "served")
    yield started
    started.close()


@pytest.fixture(scope="session")
def tiny_sam(tmp_path_factory):
    """A small SAM from Meta's own modules, in a file as Meta saves them."""
    import torch

    from meta_sam import build_sam

    torch.manual_seed(0)
    sam = build_sam(width=32, depth=2, heads=2, global_blocks=[1], tile=128, window=3)
    for name, parameter in sam.image_encoder.named_parameters():
        if "pos" in name:
            parameter.data.normal_(std=0.3)
    torch.save(sam.state_dict(), path := tmp_path_factory.mktemp("sam") / "sam_vit_tiny.pth")
    return path


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    from rasters import write_labelled

    return write_labelled(tmp_path_factory.mktemp("data") / "ponds")


@pytest.fixture(scope="session")
def paper_run(tiny_sam, labelled, tmp_path_factory):
    """The `paper` preset on the small SAM, trained for a few steps."""
    from dasam.training.loop import Trainer
    from dasam.training.settings import resolve

    model = {"preset": "paper", "sam": str(tiny_sam), "segformer": "scratch"}
    recipe = {"steps": 8, "batch": 2, "validations": 1}
    trainer = Trainer(
        resolve(model=model, train=recipe, data={"folders": [str(labelled)]}),
        tmp_path_factory.mktemp("run"),
    )
    list(trainer.train())
    return trainer.run.folder


@pytest.fixture(scope="session")
def paper_bundle(paper_run, tmp_path_factory):
    from dasam_export.exporting import ExportOptions, export_bundle

    return export_bundle(
        paper_run, tmp_path_factory.mktemp("paper") / "bundle", ExportOptions(fp16=True)
    )
