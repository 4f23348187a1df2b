"""The third graph: SAM's prompt encoder and mask decoder (equation 6), for one mask."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.sam.configuration_sam import SamMaskDecoderConfig
from transformers.models.sam.modeling_sam import SamFeedForward, SamLayerNorm, SamTwoWayTransformer

from dasam.model.config import ModelConfig
from dasam.model.detail import DetailHead
from dasam.model.layout import enlarge
from dasam.model.prompt_encoder import PromptEncoder


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.prompts = PromptEncoder(config)
        # Output tokens: SAM 2's object score, the IoU token, four mask tokens. They attend to each
        # other, so all stay although only the first mask token is read.
        self.tokens = nn.Parameter(torch.zeros(6 if config.compact else 5, 256))
        self.mask_token = len(self.tokens) - 4
        self.transformer = SamTwoWayTransformer(
            SamMaskDecoderConfig(layer_norm_eps=1e-5, attn_implementation="sdpa")
        )
        self.upscale_conv1 = nn.ConvTranspose2d(256, 64, 2, stride=2)
        self.upscale_layer_norm = SamLayerNorm(64, data_format="channels_first")
        self.upscale_conv2 = nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.hypernetwork = SamFeedForward(256, 256, 32, 3)
        self.detail = DetailHead() if config.compact else None
        self.requires_grad_(config.compact)  # the paper freezes all of SAM

    def forward(
        self,
        coarse: Tensor,
        points: Tensor,
        labels: Tensor,
        embedding: Tensor,
        fine8: Tensor | None = None,
        fine4: Tensor | None = None,
        pixels: Tensor | None = None,
    ) -> Tensor:
        """Logits (B, H, W).

        `compact` also takes the features at strides 8 and 4, and the pixels.
        """
        batch, _, height, width = embedding.shape
        sparse, dense = self.prompts(coarse, points, labels)
        tokens = torch.cat([self.tokens.expand(batch, -1, -1), sparse], dim=1)[:, None]
        tokens, image = self.transformer(
            tokens, embedding + dense, self.prompts.grid(height, width), None
        )[:2]
        image = self.upscale_conv1(image.reshape(batch, height, width, 256).permute(0, 3, 1, 2))
        image = self.upscale_conv2(
            F.gelu(self.upscale_layer_norm(image if fine8 is None else image + fine8))
        )
        image = F.gelu(image if fine4 is None else image + fine4)
        weights = self.hypernetwork(tokens[:, 0, self.mask_token])
        logits = (image * weights[..., None, None]).sum(1, keepdim=True)
        if self.detail and pixels is not None:
            return self.detail(pixels, image, logits)[:, 0]
        return enlarge(logits, 4)[:, 0]
