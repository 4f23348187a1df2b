"""What a backend is. A new one needs `run_stage`, and overrides `run` to go faster."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from dasam_rt.inference.tiling import Tiling
from dasam_rt.prompts import sample_prompts
from dasam_rt.stages import DECODER, ENCODER, SEGFORMER, Stage, Tensors


def batched(tiles: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Stacks neighbouring tiles of one shape, up to `size` at a time."""
    for _, alike in groupby(tiles, key=lambda tile: tile.shape):
        while batch := list(islice(alike, size)):
            yield np.stack(batch)


def default_batch(tiling: Tiling) -> int:
    """Tiles a call on a GPU: about two megapixels."""
    return min(8, max(1, (1 << 21) // tiling.sizes[-1] ** 2))


class Backend(ABC):
    name: str
    precision: str
    tiling: Tiling
    stages: tuple[Stage, ...]
    batch = 1

    @abstractmethod
    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        """The outputs of one graph. `tensors` holds `pixels` and at least that graph's inputs."""

    def chain(self, pixels: np.ndarray) -> Tensors:
        """Every tensor that passes between the graphs, for uint8 `pixels` (B, H, W, 3)."""
        tensors = {"pixels": pixels}
        tensors |= self.run_stage(SEGFORMER, tensors)
        tensors["points"], tensors["labels"] = sample_prompts(tensors["coarse"])
        tensors |= self.run_stage(ENCODER, tensors)
        return tensors | self.run_stage(DECODER, tensors)

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """float32 logits (H, W) for each uint8 tile (H, W, 3), in order. It may read ahead."""
        for pixels in batched(tiles, self.batch):
            yield from self.chain(pixels)["logits"]

    def close(self) -> None:  # noqa: B027
        """Frees what the garbage collector cannot."""
