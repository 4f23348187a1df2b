"""Real engines, built for an A100 without one."""

import pytest

pytest.importorskip("tensorrt_rtx")

from dasam_rt.bundle import Bundle
from engine_builds import build_bundle, vit_b_encoders


def test_all_engines_of_both_presets_build_with_every_encoder_attention_fused(paper_bundle):
    for bundle, blocks in ((Bundle.open(), 8), (paper_bundle, 2)):
        builds = build_bundle(bundle, "SM80")
        assert (
            all(build.engine_bytes > 1e5 for build in builds.values())
            and builds["encoder"].fused_attentions == blocks
        )


def test_vit_b_fuses_every_attention_in_half_the_memory_of_a_plain_export(tmp_path):
    ours, plain = vit_b_encoders(tmp_path)
    assert ours.fused_attentions == 12 and ours.activation_bytes <= plain.activation_bytes / 2
