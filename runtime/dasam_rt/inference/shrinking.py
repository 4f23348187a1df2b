"""A scene of very fine pixels as the model sees it, and its results back at full resolution."""

from typing import Protocol

import cv2
import numpy as np
from zlib_ng import zlib_ng

from dasam_rt.geo.window import Shape, Window
from dasam_rt.pixels import Pixels

PART_PIXELS = 1024  # a side of what is read at a time, at full resolution


class Readable(Protocol):
    """Anything that can be segmented."""

    striped: bool
    has_infrared: bool

    @property
    def shape(self) -> Shape: ...

    def read(self, window: Window) -> Pixels: ...


def reduced(values: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square of `factor`. A part square at the edge repeats its last pixels."""
    height, width = values.shape[:2]
    whole = cv2.copyMakeBorder(
        values, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE
    )
    size = whole.shape[1] // factor, whole.shape[0] // factor
    return cv2.resize(whole, size, interpolation=cv2.INTER_AREA)


def shrunk(pixels: Pixels, factor: int) -> Pixels:
    """The mean of the observed pixels in each square of `factor`."""
    if pixels.valid.all():
        rgb = reduced(pixels.rgb, factor)
        infrared = None if pixels.infrared is None else reduced(pixels.infrared, factor)
        return Pixels(rgb, np.ones(rgb.shape[:2], bool), infrared)
    share = reduced(pixels.valid.astype(np.float32), factor)

    def mean(values: np.ndarray) -> np.ndarray:
        total = reduced((values * pixels.valid[..., None]).astype(np.float32), factor)
        return (total / np.maximum(share, 1e-9)[..., None]).round().astype(np.uint8)

    return Pixels(
        mean(pixels.rgb), share > 0, None if pixels.infrared is None else mean(pixels.infrared)
    )


class Shrunk:
    """Also remembers, packed, what was observed at full resolution, so that none is read twice."""

    def __init__(self, scene: Readable, factor: int) -> None:
        self.scene = scene
        self.factor = factor
        self.striped = scene.striped
        self.has_infrared = scene.has_infrared
        self.whole = Window.whole(scene.shape)
        self.side = max(1, PART_PIXELS // factor) * factor
        # For each square of `side`: the parts of it that have holes, and their packed flags.
        self.holes: dict[tuple[int, int], dict[Window, bytes]] = {}

    @property
    def shape(self) -> Shape:
        return self.whole.shrunk(self.factor).shape

    def read(self, window: Window) -> Pixels:
        result = Pixels.empty(window.shape, self.has_infrared)
        wanted = window.enlarged(self.factor) & self.whole
        for rows in wanted.cells(self.side, self.whole.right if self.striped else self.side):
            pixels = self.scene.read(rows)
            for part in rows.cells(self.side, self.side):
                here = pixels.crop(part.within(rows))
                if not here.valid.all():
                    packed = zlib_ng.compress(np.packbits(here.valid).data, 1)
                    self.holes.setdefault(self.square_of(part), {})[part] = packed
                result.paste(part.shrunk(self.factor).within(window), shrunk(here, self.factor))
        return result

    def square_of(self, part: Window) -> tuple[int, int]:
        return part.top // self.side, part.left // self.side

    def observed(self, window: Window) -> np.ndarray:
        """At full resolution, of a window that has been read."""
        valid = np.ones(window.shape, bool)
        for square in window.cells(self.side, self.side):
            for part, packed in list(self.holes.get(self.square_of(square), {}).items()):
                if (shared := part & window).area:
                    bits = np.frombuffer(zlib_ng.decompress(packed), np.uint8)
                    flags = np.unpackbits(bits, count=part.area).reshape(part.shape)
                    valid[shared.within(window)] = flags[shared.within(part)]
        return valid
