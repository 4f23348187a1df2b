"""The three graphs, joined by the names of their tensors."""

from dataclasses import dataclass

import numpy as np

Tensors = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
SEGFORMER, ENCODER, DECODER = range(3)


@dataclass(frozen=True)
class Stage:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def spatial_axes(name: str) -> tuple[int, ...]:
    """The axes of a tensor that grow with the tile."""
    return (
        () if name in ("points", "labels") else (1, 2) if name in ("pixels", "logits") else (2, 3)
    )


def shapes_for(example: Tensors, batch: int, tile: int) -> Shapes:
    """The shape of every tensor for another batch and tile size."""
    side = example["pixels"].shape[1]
    return {
        name: (
            batch,
            *(
                n * tile // side if axis in spatial_axes(name) else n
                for axis, n in enumerate(value.shape)
                if axis
            ),
        )
        for name, value in example.items()
    }
