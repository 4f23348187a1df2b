"""A new DASAM from published SAM and SegFormer weights."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from transformers import SegformerModel

from dasam.model.config import ModelConfig, ViTShape
from dasam.model.network import DASAM
from dasam_rt.errors import ModelError, first_line

Weights = dict[str, Tensor]

META_TO_TRANSFORMERS = (
    (r"^image_encoder\.blocks", "vision_encoder.layers"),
    (r"^image_encoder", "vision_encoder"),
    (r"patch_embed\.proj\.", "patch_embed.projection."),
    (r"\.norm(\d|_final_attn)", r".layer_norm\1"),
    (r"(neck|mask_downscaling)\.0", r"\1.conv1"),
    (r"(neck|mask_downscaling)\.1", r"\1.layer_norm1"),
    (r"(neck\.)2|(mask_downscaling\.)3", r"\1\2conv2"),
    (r"(neck\.)3|(mask_downscaling\.)4", r"\1\2layer_norm2"),
    (r"mask_downscaling\.6", "mask_downscaling.conv3"),
    (r"mask_downscaling", "mask_embed"),
    (r"point_embeddings", "point_embed"),
    (r"^prompt_encoder\.pe_layer\..*", "shared_image_embedding.positional_embedding"),
    (r"output_upscaling\.0", "upscale_conv1"),
    (r"output_upscaling\.1", "upscale_layer_norm"),
    (r"output_upscaling\.3", "upscale_conv2"),
    (r"(mlps\.0)\.layers\.0", r"\1.proj_in"),
    (r"(mlps\.0)\.layers\.1", r"\1.layers.0"),
    (r"(mlps\.0)\.layers\.2", r"\1.proj_out"),
)
TRANSFORMERS_TO_DASAM = (
    (r"^vision_encoder\.(backbone\.)?", "encoder.backbone."),
    (r"backbone\.(?:layers|blocks)\.(\d+)", r"backbone.blocks.\1.sam"),
    (r"patch_embed\.projection", "patches"),
    (r"^prompt_encoder", "decoder.prompts"),
    (r"^shared_image_embedding\..*", "decoder.prompts.frequencies"),
    (r"^mask_decoder", "decoder"),
    (r"output_hypernetworks_mlps\.0", "hypernetwork"),
    (r"(transformer.*)\.o_proj", r"\1.out_proj"),
    (r"(transformer.*mlp)\.proj_in", r"\1.lin1"),
    (r"(transformer.*mlp)\.proj_out", r"\1.lin2"),
)
NEW_PARTS = re.compile(
    r"^segformer|^contrastive|^encoder\.fusion|^decoder\.detail|\.(before|after)\."
)


def rename(weights: Weights, rules: tuple[tuple[str, str], ...]) -> Weights:
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights


def read_sam(source: str) -> Weights:
    path = Path(source)
    if path.suffix == ".pth":
        weights = rename(
            torch.load(path, map_location="cpu", weights_only=True), META_TO_TRANSFORMERS
        )
    else:
        name = "model.safetensors"
        weights = load_file(path / name if path.is_dir() else hf_hub_download(source, name))
    weights = rename(weights, TRANSFORMERS_TO_DASAM)

    def stack(*patterns: str) -> Tensor:
        return torch.cat(
            [
                weights[name]
                for part in patterns
                for name in sorted(weights)
                if re.search(part, name)
            ]
        )

    weights["decoder.tokens"] = stack("obj_score_token", "iou_token", "mask_tokens")
    weights["decoder.prompts.label_embed.weight"] = stack(r"\.point_embed", "not_a_point_embed")
    return weights


def vit_shape(weights: Weights) -> ViTShape:
    _, side, _, width = weights["encoder.backbone.pos_embed"].shape
    depth = sum(name.endswith("rel_pos_h") for name in weights)
    tables = [weights[f"encoder.backbone.blocks.{i}.sam.attn.rel_pos_h"] for i in range(depth)]
    spans = [(len(table) + 1) // 2 for table in tables]
    global_blocks = tuple(i for i, span in enumerate(spans) if span == side)
    return ViTShape(width, depth, width // tables[0].shape[1], global_blocks, min(spans), side * 16)


def fold_hiera_neck(weights: Weights) -> Weights:
    """SAM 2 projects its fine features twice, with nothing in between: once is enough."""

    def linear(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.weight"].flatten(1), weights[f"{name}.bias"]

    weight, bias = linear("encoder.backbone.neck.convs.1")
    folded = {
        "project16.weight": weight,
        "project16.bias": bias + weights["no_memory_embedding"].flatten(),
    }
    for name, neck, decoder in (("project8", 2, "conv_s1"), ("project4", 3, "conv_s0")):
        (w1, b1), (w2, b2) = (
            linear(f"encoder.backbone.neck.convs.{neck}"),
            linear(f"decoder.{decoder}"),
        )
        folded |= {f"{name}.weight": w2 @ w1, f"{name}.bias": w2 @ b1 + b2}
    return {f"encoder.backbone.{name}": value for name, value in folded.items()}


def read_segformer(source: str) -> Weights:
    backbone, report = SegformerModel.from_pretrained(
        source, output_loading_info=True, use_safetensors=None
    )
    if report["missing_keys"]:
        raise ValueError(f"it lacks {len(report['missing_keys'])} of SegFormer-B0's tensors")
    return backbone.state_dict()


def from_pretrained(config: ModelConfig) -> DASAM:
    try:
        weights = read_sam(config.sam)
        if config.compact:
            weights |= fold_hiera_neck(weights)
        else:
            config = replace(config, vit=vit_shape(weights))
        model = DASAM(config)
        wanted = [name for name in model.state_dict() if not NEW_PARTS.search(name)]
        model.load_state_dict({name: weights[name] for name in wanted}, strict=False)
    except Exception as error:  # the hub, torch and safetensors each raise their own kinds
        family = "SAM 2 Hiera-T" if config.compact else "a SAM ViT"
        raise ModelError(
            f"Cannot load {config.sam} as {family} ({first_line(error)}). "
            "Check the connection, or give --sam a local copy."
        ) from error
    if config.segformer != "scratch":
        try:
            model.segformer.backbone.load_state_dict(read_segformer(config.segformer))
        except Exception as error:
            raise ModelError(
                f"Cannot load {config.segformer} as SegFormer-B0 ({first_line(error)}). "
                "Give --segformer a local folder, or 'scratch' to train one here."
            ) from error
    return model
