"""The encoder for ONNX Runtime on a GPU, which fuses attention only if it is one operation."""

import onnx_ir as ir

MICROSOFT = "com.microsoft"


def fused_attention(original: ir.Model) -> ir.Model:
    """Each FP16 `softmax(q @ k) @ v` over (N, heads, tokens, width) becomes MultiHeadAttention."""
    model = original.clone()
    graph = model.graph
    graph.opset_imports[MICROSOFT] = 1
    for softmax in [node for node in graph if node.op_type == "Softmax"]:
        scores = softmax.inputs[0].producer() if softmax.inputs[0] else None
        users = softmax.outputs[0].consumers()
        is_attention = (
            scores and scores.op_type == "MatMul" and [user.op_type for user in users] == ["MatMul"]
        )
        if scores and is_attention and softmax.outputs[0].dtype == ir.DataType.FLOAT16:
            replace_attention(graph, scores, softmax, users[0])
    return model


def replace_attention(graph: ir.Graph, scores: ir.Node, softmax: ir.Node, mixing: ir.Node) -> None:
    nodes: list[ir.Node] = []

    def add(
        kind: str, inputs: list[ir.Value | None], domain: str = "", **attributes: object
    ) -> ir.Value:
        nodes.append(ir.node(kind, inputs, attributes, domain=domain))  # type: ignore[arg-type]
        nodes[-1].name = nodes[-1].outputs[0].name = f"{mixing.outputs[0].name}_fused{len(nodes)}"
        return nodes[-1].outputs[0]

    def heads_in_batch(value: ir.Value | None) -> ir.Value:
        shape = add(
            "Concat", [add("Constant", [], value_ints=[-1]), add("Shape", [value], start=2)], axis=0
        )
        return add("Reshape", [value, shape])

    queries, turned_keys = scores.inputs
    keys = add("Transpose", [turned_keys], perm=[0, 1, 3, 2])
    parts = [heads_in_batch(value) for value in (queries, keys, mixing.inputs[1])]
    attended = add("MultiHeadAttention", [*parts], MICROSOFT, num_heads=1, scale=1.0)
    result = add("Reshape", [attended, add("Shape", [queries])])
    ir.convenience.replace_nodes_and_values(
        graph, mixing, [scores, softmax, mixing], nodes, mixing.outputs, [result]
    )
