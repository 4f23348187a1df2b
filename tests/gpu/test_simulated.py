"""The GPU backends' own code, on a simulated device."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rasters import band, coast, write

pytest.importorskip("tensorrt_rtx")

import simulated_gpu
from dasam_rt import DasamError, Segmenter
from dasam_rt.backends import cuda, engines, onnxruntime, open_backend
from dasam_rt.backends.openvino import OpenVINOBackend
from dasam_rt.backends.verify import verify
from dasam_rt.bundle import Bundle

RGB = np.moveaxis(coast(), 0, -1)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setenv("DASAM_CACHE", str(tmp_path / "cache"))
    machine = simulated_gpu.Machine(monkeypatch)
    yield machine
    assert not machine.driver.live, "a leak"


@pytest.fixture
def bundle(paper_bundle, tmp_path):
    return Bundle.open(
        shutil.copytree(
            paper_bundle.folder, tmp_path / "bundle", ignore=shutil.ignore_patterns("engines")
        )
    )


def test_the_simulation_has_only_what_tensorrt_has():
    for fake, real in (
        (simulated_gpu.Context, engines.trt.IExecutionContext),
        (simulated_gpu.Engine, engines.trt.ICudaEngine),
    ):
        for name in [name for name in vars(fake) if not name.startswith("_")]:
            member = getattr(fake, name)
            arguments = (
                member.__code__.co_varnames[1 : member.__code__.co_argcount]
                if callable(member)
                else ()
            )
            assert all(
                f"{argument}:" in getattr(real, name).__doc__ for argument in arguments
            ) and hasattr(real, name), name


@pytest.mark.parametrize("capturable", [True, False])
def test_tensorrt_equals_the_cpu_with_buffers_made_once(machine, bundle, capturable):
    machine.install(capturable=capturable)
    segmenter = Segmenter(bundle, "tensorrt", batch=2)
    machine.driver.calls.clear()
    machine.driver.to_host.clear()
    expected = Segmenter(
        backend=onnxruntime.OnnxRuntimeBackend(bundle, precision="fp16")
    ).probability(RGB)
    np.testing.assert_allclose(segmenter.probability(RGB), expected, atol=2e-3)
    calls = machine.driver.calls  # nine tiles: four full batches and a short one
    assert (
        calls["cuGraphLaunch"] == 12 * capturable
        and not calls["cuMemAlloc"] + calls["cuMemAllocHost"]
    )
    # Only the coarse mask and the logits come back.
    assert sum(machine.driver.to_host) == 9 * 4 * (128**2 + 32**2)
    next(segmenter.backend.run([RGB[:128, :128]] * 5))  # abandoned with a batch in flight
    np.testing.assert_allclose(segmenter.probability(RGB), expected, atol=2e-3)
    segmenter.backend.close()


def test_the_command_picks_tensorrt_and_batches_across_files(machine, command, monkeypatch):
    monkeypatch.setenv("DASAM_PRECISION", "fp32")
    for i, side in enumerate((100, 200, 220, 300, 150)):
        write(f"in/{i}.tif", coast()[:, -side:, -side:])
    open_backend(Bundle.open(), batch=2).close()  # builds and checks the engines
    machine.driver.calls.clear()
    status, _, err = command("dasam-rt", "infer", "in", "--batch", 2, "-o", "gpu")
    assert (
        status == 0
        and "on tensorrt (fp16)" in err
        and machine.driver.calls["cuMemcpyDtoDAsync"] == 4
    )
    command("dasam-rt", "infer", "in", "--backend", "openvino", "-o", "cpu")
    assert all(
        np.mean(band(f"gpu/{i}_water.tif") == band(f"cpu/{i}_water.tif")) > 0.999 for i in range(5)
    )


def test_engines_are_built_once_and_again_when_they_do_not_fit(machine, bundle, caplog):
    def builds():
        before = len(machine.built)
        open_backend(bundle, "tensorrt", 1).close()
        return len(machine.built) - before

    assert [builds(), builds()] == [3, 0]
    (record,) = bundle.folder.glob("engines/*/engines.json")
    assert (
        json.loads(record.read_text()).items()
        >= {"gpu": "Simulated GPU", "version": engines.VERSION}.items()
    )
    record.with_name("encoder.engine").write_bytes(b"0")
    assert builds() == 3
    machine.unloadable = 6
    assert [builds(), builds()] == [3, 0]
    machine.install(name="Another GPU")
    with caplog.at_level("INFO", "dasam"):
        assert builds() == 3
    assert "do not fit this GPU" in caplog.text


def test_processes_that_start_together_build_once_and_a_read_only_bundle_is_left_alone(
    machine, bundle, monkeypatch
):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda _: engines.EngineStore(bundle, "GPU", 1).provide(bool, lambda: None),
                range(3),
            )
        )
    assert len(machine.built) == 3 and not (bundle.folder / "engines").exists()
    assert len(list(Path(os.environ["DASAM_CACHE"]).rglob("*.engine"))) == 3


@pytest.mark.parametrize(
    ("name", "factor", "message"),
    [("stage3", 1.2, "segformer .* 20.0%"), ("embedding", np.nan, "encoder .* nan%")],
)
def test_a_wrong_engine_stops_the_run_and_is_not_kept(machine, bundle, name, factor, message):
    machine.faults[name] = factor
    with pytest.raises(DasamError, match=message):
        open_backend(bundle, batch=1)
    assert not list(bundle.folder.rglob("*.engine"))


@pytest.mark.parametrize(
    ("device", "message"),
    [({"memory": 2_000_000}, "batch size of 16"), ({"version": 11040}, "supports CUDA 11")],
)
def test_an_unusable_gpu_is_an_error_with_a_way_round(machine, bundle, device, message):
    machine.install(**device)
    with pytest.raises(DasamError, match=f"{message}.*--backend openvino"):
        open_backend(bundle)


def test_a_gpu_that_tensorrt_rtx_lacks_is_known_before_any_build(machine, command, paper_run):
    machine.install(name="H100", capability=(9, 0))
    status, _, err = command("dasam", "export", paper_run, "--fp16")
    assert status == 0 and "[tensorrt]" in err and "[cuda]" in err and not machine.built
    assert "does not support the H100" in command("dasam-rt", "info", "--model", "bundle").out


def test_the_check_at_start_up_covers_the_largest_tile():
    class Overflowing(OpenVINOBackend):
        def run_stage(self, index, tensors):
            factor = np.nan if index == 2 and tensors["pixels"].shape[1] > 576 else 1
            return {
                name: value * factor for name, value in super().run_stage(index, tensors).items()
            }

    with pytest.raises(DasamError, match=r"decoder .* tile of 640"):
        verify(Overflowing(Bundle.open(), precision="fp32"), Bundle.open())


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_the_cuda_backend_binds_the_same_chain_and_keeps_a_passed_check(
    bundle, monkeypatch, preset
):
    bundle = bundle if preset == "paper" else Bundle.open()
    monkeypatch.setattr(cuda.ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(cuda, "gpu_identity", lambda: "a GPU")
    monkeypatch.setattr(cuda, "DEVICE", "cpu")
    monkeypatch.setattr(
        cuda,
        "open_session",
        lambda graph, _, **how: onnxruntime.open_session(graph, cuda.CPU, **how),
    )
    with pytest.raises(DasamError, match="could not load CUDA"):  # it fell back to the CPU
        cuda.CudaBackend(bundle, 2)
    monkeypatch.setattr(cuda, "PROVIDER", cuda.CPU)
    cuda.CudaBackend(bundle, 2).close()
    bound = cuda.CudaBackend(bundle, 2)
    assert not bound.by_tile
    plain = onnxruntime.OnnxRuntimeBackend(bundle, precision="fp16")
    found, expected = (Segmenter(backend=each).probability(RGB) for each in (bound, plain))
    np.testing.assert_allclose(found, expected, atol=1e-2)
    bound.close()
