"""Changes to a graph of fixed shapes that make it quicker on OpenVINO's CPU kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dasam_rt.backends.ov import ops

FEW_CHANNELS = 4
LEAST_SHARE = 1 / 17  # of the largest weights: a smaller product gains nothing in 8 bits


def constant(values: np.ndarray) -> Any:
    return ops.constant(np.ascontiguousarray(values, np.float32))


def resampling(length: int, new_length: int) -> np.ndarray:
    """(new_length, length): bilinear enlargement, or the mean of each whole square."""
    places, sources = np.arange(new_length)[:, None], np.arange(length)
    if new_length < length:
        return (sources * new_length // length == places) * (new_length / length)
    centres = np.clip((places + 0.5) * length / new_length - 0.5, 0, length - 1)
    return np.maximum(0, 1 - np.abs(centres - sources))


def is_plain_resampling(node: Any) -> bool:
    kind = node.get_type_name()
    if kind not in ("Interpolate", "AvgPool") or node.get_input_shape(0)[1] > FEW_CHANNELS:
        return False
    settings = node.get_attributes()
    if kind == "Interpolate":
        return (
            settings["mode"] == "linear_onnx"
            and "half_pixel" in settings["coordinate_transformation_mode"]
        )
    return (
        settings["kernel"] == settings["strides"]
        and settings["kernel"][0] > 2
        and not any(settings["pads_begin"])
    )


def resample_by_products(model: Any) -> None:
    """Its own kernels work on 16 channels at a time, so waste most of their work on so few."""
    for node in filter(is_plain_resampling, model.get_ordered_ops()):
        (*_, height, width), (*_, new_height, new_width) = (
            node.get_input_shape(0),
            node.output(0).shape,
        )
        across = ops.matmul(
            node.input_value(0), constant(resampling(width, new_width)), False, True
        )
        down = ops.matmul(constant(resampling(height, new_height)), across, False, False)
        node.output(0).replace(down.output(0))


def large_products(model: Any) -> list[Any]:
    """The matrix products with stored weights that hold most of an encoder's arithmetic."""
    products = [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "MatMul"
        and node.input_value(1).node.get_type_name() == "Constant"
        and len(node.get_input_shape(1)) == 2
    ]
    largest = max(math.prod(node.get_input_shape(1)) for node in products)
    return [node for node in products if math.prod(node.get_input_shape(1)) > LEAST_SHARE * largest]


def only_user(node: Any, kind: str) -> Any:
    users = [port.get_node() for port in node.output(0).get_target_inputs()]
    return users[0] if len(users) == 1 and users[0].get_type_name() == kind else None


def in_eight_bits(rows: Any, weights: np.ndarray, reach: np.ndarray) -> Any:
    """`rows @ weights`. `reach` is the largest magnitude in each column of `rows`."""
    # A channel with large values hands half of its range to its weights, as in SmoothQuant.
    shift = np.sqrt((reach + 1e-3) / (np.abs(weights).max(axis=1) + 1e-6))
    weights = (weights * shift[:, None]).T
    step = ((reach + 1e-3) / shift).max() / 127
    ends = np.float32(-128 * step), np.float32(127 * step)
    rounded = ops.fake_quantize(ops.multiply(rows, constant(1 / shift[None])), *ends, *ends, 256)
    units = np.abs(weights).max(axis=1, keepdims=True) / 127 + 1e-12
    stored = ops.constant(np.ascontiguousarray(np.round(weights / units), np.int8))
    return ops.matmul(
        rounded, ops.multiply(ops.convert(stored, "f32"), constant(units)), False, True
    )


def quantise(model: Any, reaches: Sequence[np.ndarray]) -> None:
    """Makes the large products 8-bit, given the reach of each one's input."""
    for node, reach in zip(large_products(model), reaches, strict=True):
        weights = node.input_value(1).node.data
        weights = weights.T if node.get_attributes()["transpose_b"] else weights
        # Only for two dimensions does the kernel also add the bias and apply the activation.
        rows = ops.reshape(node.input_value(0), [-1, len(weights)], False)
        result, last = in_eight_bits(rows, weights, reach.astype(np.float32)), node
        adding = only_user(node, "Add")
        terms = [value.node for value in adding.input_values()] if adding else []
        if bias := next((term for term in terms if term.get_type_name() == "Constant"), None):
            result, last = ops.add(result, constant(bias.data.reshape(1, -1))), adding
            if activation := only_user(adding, "Gelu"):
                result, last = ops.gelu(result, "erf"), activation
        last.output(0).replace(ops.reshape(result, list(last.output(0).shape), False).output(0))
