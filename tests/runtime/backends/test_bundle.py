"""The default model, its bundle and the CPU backends."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dasam_rt import DasamError, Run, Segmenter, backends, cores
from dasam_rt.bundle import DEFAULT_BUNDLE, Bundle, seal
from rasters import ROOT, band, coast, iou

REAL_RASTERS = Path(os.environ.get("DASAM_TEST_RASTERS", "absent"))


def test_the_default_model_finds_the_sea_at_olinda(command):
    status, out, _ = command("dasam-rt", "infer", ROOT / "examples/tiles")
    mask = band("water/olinda_water.tif")
    assert status == 0 and "km² of water in 1 of 1 inputs" in out
    assert mask[-60:, -60:].mean() > 0.99 and mask[:200, :200].mean() < 0.01


def test_another_view_of_a_scene_changes_little():
    segmenter, rgb = Segmenter(), np.moveaxis(coast(), 0, -1)
    mask = segmenter.segment(rgb)
    assert iou(segmenter.segment(rgb[:, ::-1])[:, ::-1], mask) > 0.93
    for gain, gamma in ((0.7, 1), (1, 0.75), (1, 1.3)):
        assert (
            iou(segmenter.segment((255 * gain * (rgb / 255) ** gamma).astype(np.uint8)), mask)
            > 0.93
        )


@pytest.mark.skipif(bool(backends.obstacle("onnxruntime")), reason="ONNX Runtime is not installed")
def test_the_cpu_backends_agree(monkeypatch):
    monkeypatch.setenv("DASAM_PRECISION", "fp32")
    rgb = np.moveaxis(coast(), 0, -1)
    first, second = (
        Segmenter(backend=name).probability(rgb) for name in ("openvino", "onnxruntime")
    )
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("DASAM_CACHE", str(tmp_path))
    monkeypatch.setenv("DASAM_PRECISION", "fp32")
    rgb = np.moveaxis(coast(), 0, -1)[-200:, -200:]
    expected = Segmenter(backend="openvino").probability(rgb)
    first, second, _ = tmp_path.rglob("*.blob")
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:500_000] + bytes(9999) + second.read_bytes()[509_999:])
    np.testing.assert_array_equal(Segmenter(backend="openvino").probability(rgb), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format=3), "newer DASAM"),
        (lambda stored: stored.update(threshold=0.9), "has changed"),
        (lambda stored: stored.pop("tiling"), "damaged"),
        (lambda stored: stored["checksums"].update({"../x": ""}), "outside the bundle"),
        (lambda stored: stored["graphs"]["fp32"].update(encoder="../encoder.onnx"), "no checksum"),
        (None, "fp32-encoder.onnx is missing or has changed"),
    ],
)
def test_a_bad_bundle_is_refused(tmp_path, change, message):
    folder = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    if change:
        change(stored := json.loads((folder / "manifest.json").read_text()))
        (folder / "manifest.json").write_text(json.dumps(stored))
    else:
        with (folder / "fp32-encoder.onnx").open("ab") as file:
            file.write(b"x")
    with pytest.raises(DasamError, match=message):
        Bundle.open(folder)


def test_a_bundle_of_format_1_opens_and_its_decoder_stays_in_fp32_on_a_gpu(tmp_path):
    folder = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    stored = json.loads((folder / "manifest.json").read_text())
    for added in ("format", "seal", "trained_on"):
        del stored[added]
    del stored["graphs"]["int8"], stored["checksums"]["int8.npz"]
    (folder / "manifest.json").write_text(json.dumps(stored | {"format": 1, "seal": seal(stored)}))
    bundle = Bundle.open(folder)
    names = [bundle.graph(bundle.gpu_precision, index).name for index in range(3)]
    assert names == ["fp16-segformer.onnx", "fp16-encoder.onnx", "fp32-decoder.onnx"]


def test_a_folder_called_default_is_that_folder(command):
    Path("default").mkdir()
    assert "is not a bundle" in command("dasam-rt", "info", "--model", "./default").err
    assert Bundle.open("default").folder == DEFAULT_BUNDLE


def test_a_checkpoint_is_answered_with_the_export_command(command):
    status, _, err = command("dasam-rt", "info", "--model", "run/best.safetensors")
    assert status == 1 and "dasam export" in err


def test_info_says_what_works_and_a_gpu_backend_never_falls_back(command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert re.search(
        r"openvino +works, in \S+ \(the default here\)", command("dasam-rt", "info").out
    )
    for name in backends.ON_GPU:
        status, _, err = command("dasam-rt", "infer", ROOT / "examples/tiles", "--backend", name)
        assert status == 1 and "--backend openvino" in err and not Path("water").exists()


def test_a_run_needs_no_pytorch_opens_no_connection_and_loads_no_telemetry(tmp_path):
    script = f"""
import sys
events = []
watched = "socket.c", "socket.getaddr", "urllib", "os.fork"
sys.addaudithook(lambda event, arguments: event.startswith(watched) and events.append(event))
import dasam_rt
options = dasam_rt.MapOptions(polygons=True)
dasam_rt.Run({str(ROOT / "examples/tiles")!r}, "out", options).execute("openvino")
print(events, {{"torch", "transformers", "openvino_telemetry"}} & set(sys.modules))
"""
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    assert (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
        )
        == "[] set()\n"
    )


def test_threads_follow_a_containers_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16), raising=False)
    for quota, expected in (("max 100000", 16), ("250000 100000", 3)):
        (tmp_path / "cpu.max").write_text(quota)
        cores.container_quota.cache_clear()
        assert cores.usable_cores() == expected


@pytest.mark.skipif(
    not REAL_RASTERS.is_dir(), reason="DASAM_TEST_RASTERS names no folder of real rasters"
)
def test_real_rasters_are_mapped_or_refused_with_a_cause(tmp_path):
    results = Run(REAL_RASTERS, tmp_path).execute()
    assert any(result.status == "done" for result in results)
    assert all(result.observed_pixels or "band" in result.cause for result in results)
