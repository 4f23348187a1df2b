"""FP16 graphs.

TensorRT's networks are strongly typed, so the precision of every operation is set here.
"""

import math
import re
from pathlib import Path

import numpy as np
import onnx_ir as ir

from dasam_export.storage import save_graph
from dasam_rt.backends.ov import feeds, ov
from dasam_rt.stages import Tensors

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LIMIT = 65504 / 8  # FP16's largest value, with room for tiles unlike those measured
# Above this FP16 has only whole numbers, so such attention stays in FP32 from q and k on.
SHARP = 1024
NARROW = 256  # the width of SAM's decoder, which has such attention
# A small variance has no FP16 value, and the other two set their own type.
ALWAYS_FLOAT = {"BatchNormalization", "Range", "Cast"}
# On a GPU these keep their running sum, or their count, in FP16 too. Over a large tile that
# overflows, though what goes in and what comes out are both small.
SUMMING = re.compile(
    r"Reduce(?!Max|Min).*|Global(Average|Lp)Pool|CumSum|(Instance|Group|Lp)Normalization"
)


def computed_floats(model: ir.Model) -> list[ir.Value]:
    return [value for node in model.graph for value in node.outputs if value.dtype == FLOAT]


def measure_peaks(model: ir.Model, examples: list[Tensors], scratch: Path) -> dict[str, float]:
    """The largest magnitude of every float value of a graph, over real tiles."""
    probe = model.clone()
    names = [str(value.name) for value in computed_floats(probe)]
    peaks = []
    for i, value in enumerate(computed_floats(probe)):
        magnitude = ir.node("Abs", [value])
        largest = ir.node(
            "ReduceMax",
            magnitude.outputs,
            {"keepdims": 0},
            outputs=[ir.val(f"peak{i}", FLOAT, ir.Shape([]))],
        )
        probe.graph.insert_after(value.producer(), [magnitude, largest])  # type: ignore[arg-type]
        peaks.append(largest.outputs[0])
    probe.graph.outputs.clear()
    probe.graph.outputs.extend(peaks)
    save_graph(probe, scratch / "probe.onnx")
    core, found = ov.Core(), np.zeros(len(names))
    graph = core.read_model(scratch / "probe.onnx")
    graph.reshape({name: value.shape for name, value in feeds(graph, examples[0]).items()})
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for example in examples:
        outputs = compiled(feeds(compiled, example))
        found = np.maximum(found, [float(outputs[i]) for i in range(len(names))])
    stored = {
        name: value.const_value.numpy()
        for name, value in model.graph.initializers.items()
        if value.const_value
    }
    stored |= {name: np.stack([example[name] for example in examples]) for name in examples[0]}
    given = {
        name: float(np.abs(array).max(initial=0))
        for name, array in stored.items()
        if array.dtype == np.float32
    }
    return given | dict(zip(names, found.tolist(), strict=True))


def feeding(nodes: list[ir.Node], as_far_as: str = "") -> set[ir.Node]:
    """`nodes` and the float operations that lead to them, back to one of the type `as_far_as`."""
    found, pending = set(nodes), list(nodes)
    while pending:
        for value in pending.pop().inputs:
            if (
                value
                and value.dtype == FLOAT
                and (source := value.producer())
                and source not in found
            ):
                found.add(source)
                pending += [source] * (source.op_type != as_far_as)
    return found


def needing_float(model: ir.Model, peaks: dict[str, float]) -> set[ir.Node]:
    """Operations on values near FP16's limit, and those that need more digits than it has."""

    def large(value: ir.Value | None, limit: float = LIMIT) -> bool:
        return value is not None and not peaks.get(str(value.name), 0) < limit

    def may_overflow(node: ir.Node) -> bool:
        if node.op_type in ("AveragePool", "LpPool"):  # its window does not grow with the tile
            return large(
                node.inputs[0], LIMIT / math.prod(node.attributes["kernel_shape"].as_ints())
            )
        return bool(SUMMING.fullmatch(node.op_type)) or any(
            map(large, (*node.inputs, *node.outputs))
        )

    graph = model.graph
    nodes = {node for node in graph if node.op_type in ALWAYS_FLOAT or may_overflow(node)}
    # The Fourier position encoding.
    angles = feeding([node for node in graph if node.op_type in ("Sin", "Cos")])
    sharp = [node for node in graph if node.op_type == "Softmax" and large(node.inputs[0], SHARP)]
    scores = [node for node in feeding(sharp, "MatMul") if node.op_type == "MatMul"]
    return nodes | angles | feeding(sharp, "MatMul") | feeding(scores, "MatMul")


def spell_out(node: ir.Node, graph: ir.Graph) -> None:
    """A narrow FP32 MatMul as a sum of products: TensorRT-RTX has no such MatMul on a T4."""
    left, right = node.inputs
    if not (
        left
        and right
        and left.shape
        and right.shape
        and min(len(left.shape), len(right.shape)) >= 2
    ):
        return
    if not isinstance(width := left.shape[-1], int) or width > NARROW:
        return
    axes = {axis: ir.node("Constant", [], {"value_ints": [axis]}) for axis in (-1, -2, -3)}
    spread = [
        ir.node("Unsqueeze", [value, *axes[axis].outputs])
        for value, axis in ((left, -1), (right, -3))
    ]
    products = ir.node("Mul", [part.outputs[0] for part in spread])
    total = ir.node("ReduceSum", [*products.outputs, *axes[-2].outputs], {"keepdims": 0})
    for i, part in enumerate(nodes := [*axes.values(), *spread, products, total]):
        part.name = part.outputs[0].name = f"{node.outputs[0].name}_part{i}"
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs, total.outputs)


def to_half(original: ir.Model, peaks: dict[str, float]) -> ir.Model:
    """Inputs and outputs stay FP32, and so do the statistics inside LayerNormalization."""
    model = original.clone()
    graph, keep = model.graph, needing_float(model, peaks)
    copies: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def as_type(value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in copies:
            copies[value, dtype] = copy = ir.val(
                f"{value.name}_{dtype.name.lower()}", dtype, value.shape
            )
            if value.is_initializer() and value.const_value:
                copy.const_value = ir.tensor(
                    value.const_value.numpy().astype(dtype.numpy()), name=copy.name
                )
                graph.register_initializer(copy)
            else:
                graph.insert_before(user, ir.node("Cast", [value], {"to": dtype}, outputs=[copy]))
        return copies[value, dtype]

    for node in list(graph):
        # Resize's other inputs are sizes and scales, which are FP32 by definition.
        floats = [
            i for i, value in enumerate(node.inputs) if value and value.dtype in (FLOAT, HALF)
        ]
        floats = floats[:1] if node.op_type == "Resize" else floats
        if not floats or node.op_type in ("Shape", "Cast"):
            continue
        dtype = FLOAT if node in keep else HALF
        for i in floats:
            node.replace_input_with(i, as_type(node.inputs[i], dtype, node))  # type: ignore[arg-type]
        for value in node.outputs:
            if value.dtype == FLOAT:
                value.type = ir.TensorType(dtype)
        if node.op_type == "MatMul" and dtype == FLOAT:
            spell_out(node, graph)
    for i, value in enumerate(list(graph.outputs)):
        if value.dtype == HALF:
            name, value.name = str(value.name), f"{value.name}_half"
            graph.append(
                cast := ir.node(
                    "Cast", [value], {"to": FLOAT}, outputs=[ir.val(name, FLOAT, value.shape)]
                )
            )
            graph.outputs[i] = cast.outputs[0]
    for name in [name for name, value in graph.initializers.items() if not value.uses()]:
        del graph.initializers[name]
    return model
