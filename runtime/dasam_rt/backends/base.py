"""What a backend is, and the one chain of the three graphs.

A new backend needs only `run_stage`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import Protocol

import numpy as np

from dasam_rt.bundle import Bundle
from dasam_rt.inference.tiling import Tiling
from dasam_rt.prompts import sample_prompts
from dasam_rt.stages import DECODER, ENCODER, SEGFORMER, Stage, Tensors

Pending = Callable[[], np.ndarray]  # waits for a tensor to reach the host
BATCH_PIXELS = {"compact": 7_000_000, "paper": 1 << 21}  # about as many as fill a large GPU


class Lane(Protocol):
    """Where the tensors of one batch live. On a GPU, only calling a `Pending` waits."""

    def put(self, name: str, values: np.ndarray) -> None: ...

    def launch(self, index: int) -> None: ...

    def request(self, name: str) -> Pending: ...


def chain(lane: Lane, pixels: np.ndarray) -> Pending:
    """The logits of uint8 `pixels` (B, H, W, 3)."""
    lane.put("pixels", pixels)
    lane.launch(SEGFORMER)
    coarse = lane.request("coarse")
    lane.launch(ENCODER)
    points, labels = sample_prompts(coarse())  # while the encoder runs
    lane.put("points", points)
    lane.put("labels", labels)
    lane.launch(DECODER)
    return lane.request("logits")


def batched(tiles: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Stacks neighbouring tiles of one shape, up to `size` at a time."""
    for _, alike in groupby(tiles, key=lambda tile: tile.shape):
        while batch := list(islice(alike, size)):
            yield np.stack(batch)


def default_batch(bundle: Bundle) -> int:
    """Tiles a call on a GPU."""
    manifest = bundle.manifest
    return min(16, max(1, BATCH_PIXELS[manifest.preset] // manifest.tiling.sizes[-1] ** 2))


class HostLane:
    def __init__(self, backend: "Backend") -> None:
        self.backend = backend
        self.tensors: Tensors = {}

    def put(self, name: str, values: np.ndarray) -> None:
        self.tensors[name] = values

    def launch(self, index: int) -> None:
        self.tensors |= self.backend.run_stage(index, self.tensors)

    def request(self, name: str) -> Pending:
        return lambda: self.tensors[name]


class Backend(ABC):
    name: str
    precision: str
    tiling: Tiling
    stages: tuple[Stage, ...]
    batch = 1

    @abstractmethod
    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        """The outputs of one graph. `tensors` holds `pixels` and at least that graph's inputs."""

    def tensors(self, pixels: np.ndarray) -> Tensors:
        """Every tensor that passes between the graphs."""
        lane = HostLane(self)
        chain(lane, pixels)
        return lane.tensors

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """float32 logits (H, W) for each uint8 tile (H, W, 3), in order. It may read ahead."""
        for pixels in batched(tiles, self.batch):
            yield from self.tensors(pixels)["logits"]

    def close(self) -> None:  # noqa: B027
        """Frees what the garbage collector cannot."""


class DeviceBackend(Backend):
    """One whose tensors stay on a GPU between the graphs. Two batches are in flight at a time."""

    def __init__(self, bundle: Bundle, batch: int | None) -> None:
        self.tiling = bundle.manifest.tiling
        self.stages = bundle.manifest.stages
        self.precision = bundle.gpu_precision
        self.batch = batch or default_batch(bundle)
        self.reference = bundle.reference()

    @abstractmethod
    def lane(self, batch: int, tile: int) -> Lane: ...

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        lane = self.lane(*tensors["pixels"].shape[:2])
        for name in self.stages[index].inputs:
            lane.put(name, tensors[name])
        lane.launch(index)
        return {name: lane.request(name)() for name in self.stages[index].outputs}

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        previous: Pending | None = None
        for pixels in batched(tiles, self.batch):
            current = chain(self.lane(*pixels.shape[:2]), pixels)
            if previous:
                yield from previous()
            previous = current
        if previous:
            yield from previous()
