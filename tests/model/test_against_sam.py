"""With untrained adapters, DASAM's SAM is SAM."""

from dataclasses import replace

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import Sam2Model, SegformerConfig, SegformerForImageClassification

from dasam.model.config import MODELS
from dasam.model.pretrained import META_TO_TRANSFORMERS, from_pretrained, rename
from dasam_rt.errors import ModelError
from meta_sam import build_sam

POINTS = torch.tensor([[[0.2, 0.3], [0.5, 0.5], [0.7, 0.1], [0.9, 0.9], [0.1, 0.05], [0.8, 0.6]]])
LABELS = torch.tensor([[1, 1, 1, 0, 2, 3]], dtype=torch.int32)
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def paper(sam, **changes):
    return from_pretrained(
        replace(MODELS["paper"], **{"sam": str(sam), "segformer": "scratch"} | changes)
    ).eval()


def assert_same_as(model, sam, tile):
    pixels, coarse = (
        torch.randint(0, 256, (1, tile, tile, 3), dtype=torch.uint8),
        torch.randn(1, 1, tile // 4, tile // 4),
    )
    expected = sam.image_encoder(sam.preprocess(pixels.permute(0, 3, 1, 2)))
    torch.testing.assert_close(
        model.encoder.backbone(model.encoder.normalise(pixels))[0], expected, atol=1e-4, rtol=1e-4
    )
    corners = POINTS * tile - 0.5
    prompts = sam.prompt_encoder((corners[:, :4], LABELS[:, :4]), corners[:, 4:].flatten(1), coarse)
    masks = sam.mask_decoder(expected, sam.prompt_encoder.get_dense_pe(), *prompts, False)[0]
    masks = sam.postprocess_masks(masks, (tile, tile), (tile, tile))[:, 0]
    torch.testing.assert_close(
        model.decoder(coarse, POINTS, LABELS, expected), masks, atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("fold_bias", [False, True])
def test_metas_pth_loads_and_gives_metas_outputs(tiny_sam, fold_bias):
    sam, model = build_sam(32, 2, 2, [1], 128, 3), paper(tiny_sam)
    sam.load_state_dict(torch.load(tiny_sam))
    for block in model.encoder.backbone.blocks:
        block.fold_bias = fold_bias
    assert_same_as(model, sam, 128)


def test_the_published_vit_b_gives_metas_outputs():
    sam, published = (
        build_sam(),
        load_file(hf_hub_download(MODELS["paper"].sam, "model.safetensors")),
    )
    names = rename({name: name for name in sam.state_dict()}, META_TO_TRANSFORMERS)
    sam.load_state_dict(
        {meta: published[name] for name, meta in names.items() if name in published}, strict=False
    )
    assert_same_as(paper(MODELS["paper"].sam), sam, 1024)


def test_compact_is_the_published_hiera_and_decoder():
    model = from_pretrained(replace(MODELS["compact"], hiera_blocks=4)).eval()
    sam, image = (
        Sam2Model.from_pretrained(MODELS["compact"].sam).eval(),
        torch.randn(1, 3, 1024, 1024),
    )
    backbone, decoder, convs = (
        sam.vision_encoder.backbone,
        sam.mask_decoder,
        sam.vision_encoder.neck.convs,
    )
    backbone.blocks, backbone.stage_ends, decoder.dynamic_multimask_via_stability = (
        backbone.blocks[:4],
        [0, 2, 3],
        False,
    )
    at4, at8, at16 = (
        stage.permute(0, 3, 1, 2) for stage in backbone(image).intermediate_hidden_states
    )
    expected = (
        convs[1](at16) + sam.no_memory_embedding.view(-1, 1, 1),
        decoder.conv_s1(convs[2](at8)),
        decoder.conv_s0(convs[3](at4)),
    )
    torch.testing.assert_close(model.encoder.backbone(image), expected, atol=2e-4, rtol=1e-4)
    coarse = torch.randn(1, 1, 256, 256)
    sparse, dense = sam.prompt_encoder(POINTS[None] * 1024 - 0.5, LABELS[None], None, coarse)
    masks = decoder(
        expected[0],
        sam.get_image_wide_positional_embeddings(),
        sparse[:, :, :6],
        dense,
        False,
        expected[:0:-1],
    )[0]
    model.decoder.detail.forward = lambda pixels, features, logits: logits
    torch.testing.assert_close(
        model.decoder(coarse, POINTS, LABELS, *expected, image),
        masks[:, 0, 0],
        atol=1e-3,
        rtol=1e-4,
    )


def test_segformer_loads_from_a_folder_and_never_falls_back_to_random(tiny_sam, tmp_path):
    saved = SegformerForImageClassification(SegformerConfig())
    saved.save_pretrained(tmp_path / "mit-b0")
    model = paper(tiny_sam, segformer=str(tmp_path / "mit-b0"))
    torch.testing.assert_close(model.segformer.backbone.state_dict(), saved.segformer.state_dict())
    assert "non-commercial" in model.config.notices[0]
    with pytest.raises(ModelError, match="--segformer"):
        paper(tiny_sam, segformer=str(tmp_path))


def test_a_pickle_that_is_more_than_weights_is_not_loaded(tmp_path):
    torch.save({"code": print}, tmp_path / "sam.pth")
    with pytest.raises(ModelError, match="Cannot load"):
        paper(tmp_path / "sam.pth")
