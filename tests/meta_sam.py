"""Meta's SAM modules, as an independent oracle."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import torch

# The package's own __init__ imports torchvision; its `modeling` needs only torch.
if "segment_anything" not in sys.modules:
    sys.modules["segment_anything"] = module_from_spec(find_spec("segment_anything"))
meta = import_module("segment_anything.modeling")


def build_sam(width=768, depth=12, heads=12, global_blocks=(2, 5, 8, 11), tile=1024, window=14):
    norm = partial(torch.nn.LayerNorm, eps=1e-6)
    encoder = meta.ImageEncoderViT(
        tile,
        16,
        3,
        width,
        depth,
        heads,
        norm_layer=norm,
        use_rel_pos=True,
        window_size=window,
        global_attn_indexes=global_blocks,
    )
    prompts = meta.PromptEncoder(256, (tile // 16, tile // 16), (tile, tile), 16)
    decoder = meta.MaskDecoder(
        transformer_dim=256, transformer=meta.TwoWayTransformer(2, 256, 8, 2048)
    )
    return meta.Sam(encoder, prompts, decoder).eval()
