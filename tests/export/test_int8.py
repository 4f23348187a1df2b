import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam_export import exporting, int8
from dasam_export.samples import own_tiles
from dasam_rt import DasamError, Segmenter
from dasam_rt.backends import trial
from dasam_rt.backends.openvino import OpenVINOBackend, ov
from dasam_rt.bundle import Bundle
from rasters import coast


@pytest.fixture(scope="module")
def shores(tmp_path_factory):
    folder, rgb = tmp_path_factory.mktemp("shores"), np.moveaxis(coast(), 0, -1)
    for turns in range(4):
        Image.fromarray(np.rot90(rgb, turns)).save(folder / f"{turns}.png")
    return folder


@pytest.fixture(scope="module")
def quantised(shores, tmp_path_factory):
    """The default model. Its graphs are the shipped ones, since tracing is slow and is tested elsewhere."""
    out, shipped = tmp_path_factory.mktemp("int8") / "bundle", Bundle.open()

    def trace(model, stage, example):
        return ir.external_data.load_to_model(
            ir.load(shipped.graph("fp32", model.stages.index(stage)))
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporting, "trace", trace)
        return exporting.export_bundle(
            "default", out, exporting.ExportOptions(tiles=shores, int8=True)
        )


def test_the_encoder_has_8_bit_weights_and_finds_the_same_water(quantised):
    operations = ov.Core().read_model(quantised.graph("int8", 1)).get_ops()
    assert (
        sum(np.prod(op.shape) for op in operations if op.get_output_element_type(0) == ov.Type.i8)
        > 9_000_000
    )
    rgb = np.moveaxis(coast(), 0, -1)[::-1]
    plain, small = (
        Segmenter(backend=OpenVINOBackend(quantised, precision=p)).segment(rgb)
        for p in ("fp32", "int8")
    )
    assert (plain & small).sum() / (plain | small).sum() > 0.985


@pytest.mark.parametrize(
    ("seconds", "error", "expected"),
    [(0.5, 0, "int8"), (0.9, 0, "fp32"), (0.5, 0.9, "fp32"), (0.5, np.nan, "fp32")],
)
def test_int8_is_used_only_where_faster_and_right(
    command, quantised, shores, monkeypatch, seconds, error, expected
):
    measure = trial.time_and_error

    def on_another_processor(backend, reference):
        return (
            (1, 0)
            if backend.precision == "fp32"
            else (seconds, measure(backend, reference)[1] + error)
        )

    monkeypatch.setattr(trial, "TRIAL_SECONDS", 1e-9)
    monkeypatch.setattr(trial, "time_and_error", on_another_processor)
    shutil.rmtree(
        OpenVINOBackend(quantised, precision="fp32").kept("trials").parent, ignore_errors=True
    )
    status, _, err = command(
        "dasam-rt", "infer", shores / "0.png", "--model", quantised.folder, "--backend", "openvino"
    )
    assert status == 0 and f"on openvino ({expected})" in err
    monkeypatch.setattr(trial, "time_and_error", None)  # the verdict is kept
    assert OpenVINOBackend(quantised).precision == expected


def test_masks_that_stray_are_refused(quantised, shores):
    model = TorchBackend(load_checkpoint("default"))
    tensors = model.chain(own_tiles(shores, 256, 1)[0])
    with pytest.raises(DasamError, match="INT8 loses accuracy"):
        shifted = tensors | {"logits": np.roll(tensors["logits"], 3, axis=2)}
        int8.judge(OpenVINOBackend(quantised, precision="int8"), tensors, [shifted])


def test_it_needs_enough_tiles_and_water(command):
    assert "--tiles DIR" in command("dasam", "export", "--int8").err
    Path("tiles").mkdir()
    for name, cause in (("a.png", "two tiles or more"), ("b.png", "too little water")):
        Image.fromarray(np.moveaxis(coast(), 0, -1)[:140, :140]).save(Path("tiles", name))
        status, _, err = command("dasam", "export", "--int8", "--tiles", "tiles")
        assert status == 1 and cause in err and not Path("bundle").exists()


def test_nncf_is_loaded_without_its_telemetry():
    script = "import sys; from dasam_export.int8 import load_nncf; load_nncf(); "
    script += "sys.exit('openvino_telemetry' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
