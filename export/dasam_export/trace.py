"""The model's three modules as ONNX graphs.

Tracing is slow, and depends only on the network's shape. So a module is traced once into a template
whose weights are inputs, and each export puts its own weights in.
The templates of the default shape are shipped.
"""

import gzip
import hashlib
import logging
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.export import Dim, ShapesCollection

from dasam.model.network import DASAM
from dasam.model.vit import ViTBlock
from dasam_rt.backends import MAX_BATCH
from dasam_rt.files import atomic, cache_folder
from dasam_rt.stages import Stage, Tensors, spatial_axes

OPSET = 20
UNIT = 64  # a compact graph takes any square tile that is a multiple of this
SHIPPED = Path(__file__).with_name("templates")
# A larger weight is left as it is stored, so that a packed graph can share it.
FOLDED_SIZE = 1 << 14


def quieten() -> None:
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)


def dynamic_shapes(
    module: torch.nn.Module, stage: Stage, inputs: tuple[torch.Tensor, ...], tile: int | None
) -> Any:
    """With no `tile`, only the batch is free."""
    batch = Dim("batch", min=1, max=MAX_BATCH)
    units = Dim("units", min=2, max=32)
    shapes = ShapesCollection()
    for name, tensor in zip(stage.inputs, inputs, strict=True):
        factors = (
            {axis: tensor.shape[axis] * UNIT // tile for axis in spatial_axes(name)} if tile else {}
        )
        shapes[tensor] = {0: batch} | {
            axis: units if n == 1 else n * units for axis, n in factors.items()
        }
    return shapes.dynamic_shapes(module, inputs)


def traced_template(model: DASAM, stage: Stage, example: Tensors, for_gpu: bool) -> ir.Model:
    from onnxscript.optimizer import optimize

    module = model.get_submodule(stage.name)
    for block in module.modules():
        if isinstance(block, ViTBlock):
            block.fold_bias = for_gpu
    # Two tiles, since tracing takes a batch of one to be fixed.
    inputs = tuple(
        torch.tensor(example[name]).repeat_interleave(2, 0).contiguous() for name in stage.inputs
    )
    tile = example["pixels"].shape[1] if len(model.config.tiling.sizes) > 1 else None
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module,
            inputs,
            input_names=stage.inputs,
            output_names=stage.outputs,
            dynamic_shapes=dynamic_shapes(module, stage, inputs, tile),
            opset_version=OPSET,
            verbose=False,
            optimize=False,
        )
    assert program
    graph = program.model.graph
    for name in module.state_dict().keys() & graph.initializers.keys():
        weight = graph.initializers.pop(name)
        weight.const_value = None
        graph.inputs.append(weight)
    graph.inputs[len(inputs) :] = sorted(
        graph.inputs[len(inputs) :], key=lambda value: str(value.name)
    )
    optimize(program.model)
    return without_provenance(program.model)


def template_name(model: DASAM, stage: Stage, for_gpu: bool) -> str:
    shape = replace(model.config, sam="", segformer="", contrastive=True)
    mark = hashlib.sha256(repr((shape, for_gpu)).encode()).hexdigest()[:12]
    return f"{stage.name}-{mark}.onnx.gz"


def save_template(template: ir.Model, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(gzip.compress(ir.to_proto(template).SerializeToString(), mtime=0))


def template(model: DASAM, stage: Stage, example: Tensors, for_gpu: bool) -> ir.Model:
    name = template_name(model, stage, for_gpu)
    kept = cache_folder() / "templates" / version("dasam") / name
    for path in (SHIPPED / name, kept):
        with suppress(OSError, EOFError):  # gzip checks its own checksum
            return ir.from_proto(onnx.load_from_string(gzip.decompress(path.read_bytes())))
    logging.getLogger("dasam").info(
        f"Tracing the {stage.name}. For a network of this shape that happens once."
    )
    traced = traced_template(model, stage, example, for_gpu)
    with suppress(OSError):
        save_template(traced, kept)
    return traced


def trace(model: DASAM, stage: Stage, example: Tensors, for_gpu: bool = False) -> ir.Model:
    """`example` holds the stage's inputs for one tile."""
    from onnxscript.optimizer import fold_constants, remove_unused_nodes
    from onnxscript.rewriter import rewrite
    from onnxscript.rewriter.rules.common import fuse_batchnorm_into_conv_rule

    quieten()
    result = template(model, stage, example, for_gpu)
    weights = model.get_submodule(stage.name).state_dict()
    for value in list(result.graph.inputs)[len(stage.inputs) :]:
        result.graph.inputs.remove(value)
        value.const_value = ir.tensor(
            weights[str(value.name)].contiguous().numpy(), name=value.name
        )
        result.graph.register_initializer(value)
    # A transposed weight is folded whatever its size: a packed graph shares those too.
    fold_constants(
        result,
        input_size_limit=FOLDED_SIZE,
        should_fold=lambda node: node.op_type == "Transpose" or None,
    )
    rewrite(result, [fuse_batchnorm_into_conv_rule])
    remove_unused_nodes(result)
    return without_provenance(result)


def without_provenance(model: ir.Model) -> ir.Model:
    """The exporter notes a stack trace, with the paths of the machine, on every node."""
    graph = model.graph
    computed = [value for node in graph for value in node.outputs]
    items: list[Any] = [
        model,
        graph,
        *graph,
        *graph.inputs,
        *graph.initializers.values(),
        *computed,
    ]
    for item in items:
        item.metadata_props.clear()
        item.doc_string = None
    return model
