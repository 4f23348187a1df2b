"""INT8, and the runtime's choice among precisions."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam_export import exporting, int8
from dasam_rt import DasamError, Segmenter
from dasam_rt.backends import trial
from dasam_rt.backends.openvino import OpenVINOBackend, ov
from dasam_rt.bundle import Bundle
from dasam_rt.stages import ENCODER
from rasters import ROOT, coast, iou, table

RGB = np.moveaxis(coast(), 0, -1)


def test_an_export_has_8_bit_weights_and_finds_the_same_water(tmp_path):
    for turns in range(4):
        Image.fromarray(np.rot90(RGB, turns)).save(tmp_path / f"{turns}.png")
    options = exporting.ExportOptions(tiles=tmp_path, int8=True)
    bundle = exporting.export_bundle("default", tmp_path / "bundle", options)
    plain, small = (OpenVINOBackend(bundle, precision=each) for each in ("fp32", "int8"))
    operations = small.graph(ENCODER, (1, 256, 256, 3)).get_ops()
    weights = (op for op in operations if op.get_output_element_type(0) == ov.Type.i8)
    assert sum(np.prod(op.shape) for op in weights) > 9_000_000
    assert iou(*(Segmenter(backend=each).segment(RGB[::-1]) for each in (plain, small))) > 0.99


def test_every_precision_here_finds_the_water_of_fp32():
    bundle = Bundle.open()
    precisions = OpenVINOBackend(bundle, precision="fp32").precisions()
    first, *others = (
        Segmenter(backend=OpenVINOBackend(bundle, precision=each)).segment(RGB)
        for each in precisions
    )
    assert others and all(iou(first, mask) > 0.995 for mask in others)


@pytest.mark.parametrize(
    ("seconds", "factor", "expected"),
    [(0.5, 1, "int8"), (0.95, 1, "fp32"), (0.5, 1.5, "fp32"), (0.5, np.nan, "fp32")],
)
def test_a_precision_is_used_only_where_faster_and_right(
    tmp_path, monkeypatch, caplog, seconds, factor, expected
):
    class OnAnotherProcessor(OpenVINOBackend):
        def run_stage(self, index, tensors):
            outputs = super().run_stage(index, tensors)
            return {name: value * np.float32(factor) for name, value in outputs.items()}

    def choose():
        return trial.best_precision(bundle, ["fp32", "int8"], open_in, tmp_path / "kept")

    def open_in(precision):
        return OnAnotherProcessor(bundle, precision=precision)

    bundle = Bundle.open()
    monkeypatch.setattr(trial, "encoder_seconds", lambda backends, reference: [1, seconds])
    with caplog.at_level(logging.INFO, "dasam"):
        assert choose() == expected and f"is {expected}" in caplog.text
    monkeypatch.setattr(trial, "encoder_seconds", None)  # the verdict is kept
    assert choose() == expected


def test_masks_that_stray_are_refused():
    tensors = TorchBackend(load_checkpoint("default")).tensors(RGB[None, -256:, -256:].copy())
    shifted = tensors | {"logits": np.roll(tensors["logits"], 3, axis=2)}
    with pytest.raises(DasamError, match="INT8 loses accuracy"):
        int8.judge(OpenVINOBackend(Bundle.open(), precision="int8"), tensors, [shifted])


def test_it_needs_enough_tiles_and_water(command):
    assert "--tiles DIR" in command("dasam", "export", "--int8").err
    Path("tiles").mkdir()
    for name, cause in (("a.png", "two tiles or more"), ("b.png", "too little water")):
        Image.fromarray(RGB[:140, :140]).save(Path("tiles", name))
        status, _, err = command("dasam", "export", "--int8", "--tiles", "tiles")
        assert status == 1 and cause in err and not Path("bundle").exists()


def test_a_precision_that_cannot_compile_is_passed_over(tmp_path, monkeypatch):
    class WithoutKernels(OpenVINOBackend):
        def compile(self, index, shape):
            if self.precision != "fp32":
                raise RuntimeError("Supported primitive descriptors list is empty")
            return super().compile(index, shape)

    def open_in(precision):
        return WithoutKernels(bundle, precision=precision)

    bundle = Bundle.open()
    assert trial.best_precision(bundle, ["fp32", "int8"], open_in, tmp_path / "kept") == "fp32"


def test_a_processor_that_is_held_to_avx2_maps_the_sample(tmp_path):
    words = [sys.executable, "-m", "dasam_rt", "infer", ROOT / "examples/tiles", "-o", tmp_path]
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    run = subprocess.run(words, env=limited, capture_output=True, text=True, check=True)
    assert "bf16" not in run.stderr
    assert float(table(tmp_path / "summary.csv")[0]["water_m2"]) == pytest.approx(15e6, rel=0.03)
