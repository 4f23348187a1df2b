import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam.training.run import newest_run
from dasam_export import exporting, half, trace
from dasam_export.samples import own_tiles, sample_tile
from dasam_rt import Segmenter
from dasam_rt.backends.onnxruntime import OnnxRuntimeBackend
from dasam_rt.backends.verify import verify
from dasam_rt.bundle import Bundle
from dasam_rt.stages import ENCODER
from rasters import ROOT, band, coast, seen, write


def test_train_export_and_infer_follow_each_other(command, labelled, monkeypatch):
    monkeypatch.setenv("DASAM_PRECISION", "fp32")
    assert (
        command(
            "dasam", "train", "--data", labelled, "--init", "default", "--steps", 1, "--batch", 2
        ).status
        == 0
    )
    status, out, err = command("dasam", "export", "--fp16", "--tiles", labelled)
    assert status == 0 and "the newest run" in out
    assert "fp32 on openvino agrees" in err and "fp16 on openvino agrees" in err
    assert "built at the first run on a GPU" in err or "engines are built" in err
    graphs = sorted(path.as_posix() for path in Path("bundle").rglob("*.onnx"))
    assert graphs == [
        f"bundle/{p}/{s}.onnx"
        for p in ("fp16", "fp32")
        for s in ("decoder", "encoder", "segformer")
    ]
    assert not any(b"site-packages" in Path(graph).read_bytes() for graph in graphs)
    assert command("dasam-rt", "infer", ROOT / "examples/tiles", "--model", "bundle").status == 0
    expected = Segmenter(backend=TorchBackend(load_checkpoint(newest_run()))).segment(
        np.moveaxis(coast(), 0, -1)
    )
    assert expected.any() and np.mean(band("water/olinda_water.tif") == expected) >= 0.9999
    assert "--overwrite" in command("dasam", "export").err and "Tracing" not in err


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_both_presets_give_valid_graphs_that_match_pytorch(paper_bundle, precision):
    for bundle in (paper_bundle, Bundle.open()):
        verify(OnnxRuntimeBackend(bundle, precision=precision), bundle)
        # OpenVINO cannot fold it, and its streams then race to compute a constant.
        for index in range(3):
            assert all(
                node.op_type != "GatherND" for node in ir.load(bundle.graph(precision, index)).graph
            )
        assert all(
            check["passed"]
            for check in json.loads((bundle.folder / "manifest.json").read_text())["parity"]
        )
    for index in range(3):
        onnx.checker.check_model(paper_bundle.graph(precision, index), full_check=True)


def test_an_export_that_disagrees_fails_and_leaves_nothing(
    command, paper_run, paper_bundle, monkeypatch
):
    def wrong_trace(model, stage, example):
        graph = ir.load(paper_bundle.graph("fp32", model.stages.index(stage)))
        weight = max(graph.graph.initializers.values(), key=lambda value: value.const_value.size)
        weight.const_value = ir.tensor(weight.const_value.numpy() * np.float32(1.5))
        return graph

    monkeypatch.setattr(exporting, "trace", wrong_trace)
    status, _, err = command("dasam", "export", paper_run)
    assert status == 1 and "DIFFERS from PyTorch" in err and not list(Path().iterdir())


def test_values_near_the_limit_stay_in_fp32_and_the_rest_become_fp16(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 20]> g (float[1,2] x) => (float[1,2] y) {
        square = Mul(x, x)
        root = Sqrt(square)
        y = Neg(root) }"""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)))
    example = {"x": np.array([[300, 2]], np.float32)}
    peaks = half.measure_peaks(model, [example], tmp_path)
    assert peaks == {"x": 300, "square": 90_000, "root": 300, "y": 300}
    converted = half.to_half(model, peaks)
    types = {
        node.op_type: node.outputs[0].dtype.name
        for node in converted.graph
        if node.op_type != "Cast"
    }
    assert types == {"Mul": "FLOAT", "Sqrt": "FLOAT", "Neg": "FLOAT16"}
    assert ReferenceEvaluator(ir.to_proto(converted)).run(None, example)[0].tolist() == [[-300, -2]]


def test_a_folder_of_other_files_is_never_replaced(command):
    Path("notes.txt").write_text("mine")
    assert (
        command("dasam", "export", "-o", ".", "--overwrite").status == 2
        and Path("notes.txt").read_text() == "mine"
    )


def test_a_product_kept_in_fp32_is_spelled_out_exactly(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 20]>
        g (float[2,3,4] a, float[2,4,5] b) => (float[2,3,5] y) { y = MatMul(a, b) }"""
    model, rng = ir.from_proto(onnx.parser.parse_model(text)), np.random.default_rng(0)
    example = {
        "a": rng.integers(-300, 300, (2, 3, 4)).astype("f"),
        "b": rng.integers(-300, 300, (2, 4, 5)).astype("f"),
    }
    converted = half.to_half(model, half.measure_peaks(model, [example], tmp_path))
    assert "MatMul" not in {node.op_type for node in converted.graph}
    np.testing.assert_array_equal(
        ReferenceEvaluator(ir.to_proto(converted)).run(["y"], example)[0],
        example["a"] @ example["b"],
    )


def test_the_shipped_templates_are_those_of_the_default_network():
    model = load_checkpoint("default")
    names = {trace.template_name(model, stage, for_gpu=False) for stage in model.stages}
    assert names == {path.name for path in trace.SHIPPED.iterdir()}


def test_replacing_a_bundle_keeps_what_the_user_put_in_it(command, paper_run, paper_bundle):
    shutil.copytree(paper_bundle.folder, "bundle")
    Path("bundle/notes.txt").write_text("mine")
    assert command("dasam", "export", paper_run, "--overwrite").status == 0
    assert Path("bundle/notes.txt").read_text() == "mine" and not list(
        Path("bundle").glob("fp16/*")
    )


def test_tiles_are_read_as_infer_reads_them(tmp_path):
    names = {"descriptions": ["B02", "B03", "B04"]}
    path = write(tmp_path / "a.tif", coast()[::-1].astype(np.uint16) * 9, edit=names)
    (tile,) = own_tiles(tmp_path, Bundle.open().manifest.tiling, 4)
    np.testing.assert_array_equal(np.moveaxis(tile[0], -1, 0)[:, :352, :349], seen(path)[0])


def fp16_sums(graph):
    """The operations whose running sum, or count, grows with the tile, and is kept in FP16."""
    kinds = ("ReduceMean", "ReduceSum", "ReduceL2", "GlobalAveragePool", "CumSum")
    model = ir.from_proto(
        onnx.shape_inference.infer_shapes(onnx.load(graph, load_external_data=False))
    )
    sums = [node for node in model.graph if node.op_type in kinds]
    return [node for node in sums if node.inputs[0].dtype != ir.DataType.FLOAT], sums


def test_no_sum_can_overflow_fp16_at_any_tile_size(paper_bundle):
    for bundle in (Bundle.open(), paper_bundle):
        assert not any(fp16_sums(bundle.graph("fp16", index))[0] for index in range(3))
    assert len(fp16_sums(Bundle.open().graph("fp16", 2))[1]) >= 4  # the decoder's means


@pytest.mark.parametrize(
    "operation", ["ReduceMean(x)", "GlobalAveragePool(x)", "AveragePool<kernel_shape=[64,64]>(x)"]
)
def test_a_mean_of_small_values_is_taken_in_fp32(tmp_path, operation):
    text = f"""<ir_version: 10, opset_import: ["" : 20]>
        g (float[1,1,64,64] x) => (float[1,1,1,1] y) {{ mean = {operation} y = Neg(mean) }}"""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)))
    example = {"x": np.full((1, 1, 64, 64), 20, np.float32)}  # their sum is 81,920
    converted = half.to_half(model, half.measure_peaks(model, [example], tmp_path))
    types = [node.outputs[0].dtype.name for node in converted.graph if node.op_type != "Cast"]
    assert types == ["FLOAT", "FLOAT16"]


def test_onnx_runtime_gets_a_vits_attention_as_one_operation_with_the_same_result(paper_bundle):
    kinds = [node.op_type for node in ir.load(paper_bundle.graph("cuda", ENCODER)).graph]
    assert kinds.count("MultiHeadAttention") == 2 and "Softmax" not in kinds
    fused, plain = (
        OnnxRuntimeBackend(paper_bundle, precision=kind).tensors(sample_tile(128))["embedding"]
        for kind in ("cuda", "fp16")
    )
    assert np.linalg.norm(fused - plain) < 0.01 * np.linalg.norm(plain)
