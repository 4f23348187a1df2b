"""Writing graphs: each with its own weights, or all pointing into one FP16 checkpoint."""

import json
from pathlib import Path

import numpy as np
import onnx_ir as ir

# Larger weights get a file of their own, which a runtime maps instead of copying.
SINGLE_FILE_BYTES = 1 << 28
SHARED_SIZE = 256  # a smaller tensor costs less than a pointer to it


def save_graph(model: ir.Model, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    size = sum(
        value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value
    )
    ir.save(model, path, external_data=f"{path.name}.data" if size > SINGLE_FILE_BYTES else None)


def offsets(weights: Path) -> dict[bytes, int]:
    """Where the bytes of each FP16 tensor of a safetensors file begin."""
    data = weights.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    spans = [
        entry["data_offsets"]
        for entry in json.loads(data[8:start]).values()
        if entry.get("dtype") == "F16"
    ]
    return {data[start + low : start + high]: start + low for low, high in spans}


def share_weights(original: ir.Model, weights: Path) -> ir.Model:
    """A graph that reads from `weights` each tensor that is there, as it is or transposed."""
    model, found = original.clone(), offsets(weights)
    graph = model.graph
    for name, value in list(graph.initializers.items()):
        array = value.const_value.numpy() if value.const_value else np.zeros(0)
        if (
            array.dtype.kind != "f"
            or array.size < SHARED_SIZE
            or not np.array_equal(half := array.astype(np.float16), array)
        ):
            continue
        transposed = half.ndim == 2 and half.tobytes() not in found
        half = half.T if transposed else half
        if (offset := found.get(half.tobytes())) is None:
            continue
        shape, kind = ir.Shape(half.shape), ir.DataType.FLOAT16
        external = ir.ExternalTensor(
            weights.name, offset, half.nbytes, kind, shape=shape, name=f"{name}_stored"
        )
        graph.register_initializer(
            result := ir.val(f"{name}_stored", kind, shape, const_value=external)
        )
        steps = [("Cast", {"to": value.dtype})] * (value.dtype != kind) + [
            ("Transpose", {"perm": [1, 0]})
        ] * transposed
        nodes = []
        for operation, attributes in steps:
            nodes.append(
                ir.node(operation, [result], attributes, outputs=[ir.val(f"{name}_{operation}")])
            )
            result = nodes[-1].outputs[0]
        if nodes:
            graph.insert_before(graph[0], nodes)
        value.replace_all_uses_with(result)
        del graph.initializers[name]
    for node in graph:  # the types and shapes of inner values can be inferred, and take much room
        node.name = ""
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = value.shape = None
    return model
