"""What a network is made of. Stored in every checkpoint."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from dasam_rt.inference.tiling import Tiling


@dataclass(frozen=True)
class ViTShape:
    """The size of a SAM ViT, read from its weights."""

    width: int
    depth: int
    heads: int
    global_blocks: tuple[int, ...]
    window: int
    tile: int


@dataclass(frozen=True)
class ModelConfig:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    preset: Literal["compact", "paper"]
    sam: str  # a Hugging Face name, a folder, or one of Meta's .pth files
    segformer: str  # a Hugging Face name, a folder, or "scratch"
    adapter_ratio: Annotated[int, Field(ge=1, le=96)]  # a block's width over its adapters' width
    head_width: Annotated[int, Field(ge=1, le=2048)]  # SegFormer's head
    hiera_blocks: Annotated[int, Field(ge=4, le=10)] = 8  # compact only
    vit: ViTShape | None = None  # paper only

    # The switches of the paper's Table 5.
    points: bool = True
    box: bool = True
    mask: bool = True
    fusion: bool = True
    adapters: bool = True
    contrastive: bool = True

    @property
    def compact(self) -> bool:
        return self.preset == "compact"

    @property
    def shrink(self) -> int:
        """SAM and SegFormer see the tile this many times smaller."""
        return 2 if self.compact else 1

    @property
    def notices(self) -> list[str]:
        """Terms that come with the weights it started from."""
        if self.segformer == "scratch":
            return []
        return [
            f"SegFormer starts from {self.segformer}. "
            "NVIDIA's mit-b0 weights are for non-commercial use only."
        ]

    @property
    def tiling(self) -> Tiling:
        if self.vit:
            return Tiling(sizes=(self.vit.tile,), overlap=self.vit.tile // 16)
        return Tiling(sizes=(256, 384, 512, 576, 640), overlap=32)


MODELS = {
    "compact": ModelConfig(
        "compact", "facebook/sam2.1-hiera-tiny", "scratch", adapter_ratio=6, head_width=64
    ),
    "paper": ModelConfig(
        "paper", "facebook/sam-vit-base", "nvidia/mit-b0", adapter_ratio=4, head_width=256
    ),
}
