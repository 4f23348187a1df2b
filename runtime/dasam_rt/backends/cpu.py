"""Running tiles side by side on a CPU."""

from collections.abc import Iterable, Iterator

import numpy as np

from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.cores import usable_cores
from dasam_rt.threads import in_order

MAX_STREAMS = 8


class CpuBackend(Backend):
    """One tile a call, so that a mask never depends on its neighbours in a batch."""

    def __init__(self, bundle: Bundle, precision: str) -> None:
        self.tiling = bundle.manifest.tiling
        self.stages = bundle.manifest.stages
        self.precision = precision
        self.cores = usable_cores()
        # A small network runs best one tile to a core. A ViT keeps every core busy with one.
        self.small = bundle.manifest.preset == "compact"
        self.streams = min(self.cores, MAX_STREAMS) if self.small else 1

    def run(self, tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return in_order(lambda tile: self.tensors(tile[None])["logits"][0], tiles, self.streams)
