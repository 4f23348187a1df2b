"""The blocks of a coarser band, such as a cloud mask: each lies under several windows."""

from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from threading import Lock

import numpy as np

from dasam_rt.geo.window import Window
from dasam_rt.pixels import Stored
from dasam_rt.scene.raster import Raster

LARGE_BLOCK = 1024  # as in Sentinel-2's JPEG 2000. Smaller ones line up with a scene's windows
MOST_HELD = 32


class SharedBlocks:
    """The latest are held, so that each is decoded once, by the first thread to need it."""

    def __init__(self) -> None:
        self.held: OrderedDict[object, tuple[Lock, Callable[[], np.ndarray]]] = OrderedDict()
        self.lock = Lock()

    def block(self, raster: Raster, numbers: tuple[int, ...], window: Window) -> np.ndarray:
        unread = Lock(), cache(lambda: raster.read(numbers, window))
        with self.lock:
            decoding, decoded = self.held.setdefault((id(raster), numbers, window), unread)
            if len(self.held) > MOST_HELD:
                self.held.popitem(last=False)
        with decoding:
            return decoded()

    def read(self, raster: Raster, numbers: tuple[int, ...], window: Window) -> Stored:
        header = raster.header
        valid = np.ones(window.shape, bool)
        if header.block != (LARGE_BLOCK, LARGE_BLOCK):
            return Stored(raster.read(numbers, window), valid)
        bands = np.empty((len(numbers), *window.shape), header.dtypes[numbers[0] - 1])
        for part in window.cells(*header.block):
            whole = part.shrunk(LARGE_BLOCK).enlarged(LARGE_BLOCK) & header.place.whole
            values = self.block(raster, numbers, whole)
            bands[(..., *part.within(window))] = values[(..., *part.within(whole))]
        return Stored(bands, valid)

    def clear(self) -> None:
        with self.lock:
            self.held.clear()
