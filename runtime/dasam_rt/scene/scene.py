"""A scene: a source, and how it is rendered for the model."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from dasam_rt.geo.window import Shape, Window
from dasam_rt.pixels import Pixels, Stored
from dasam_rt.scene.clouds import LARGE, SMALL, cores, find_clouds
from dasam_rt.scene.regions import regions
from dasam_rt.scene.source import Source
from dasam_rt.scene.stretch import Stretch
from dasam_rt.scene.survey import Rendering

FINEST_METRES = 0.3  # finer pixels are averaged to about this size for the model


class Scene:
    """Any window can be read, from any thread. Its files open on the first read."""

    def __init__(self, source: Source, rendering: Rendering) -> None:
        self.source = source
        self.rendering = rendering
        self.label = source.label
        self.place = source.place
        self.striped = source.striped
        self.has_infrared = rendering.infrared is not None
        self.clouds_in = lru_cache(maxsize=8)(self.read_clouds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scene, (self.source, self.rendering)

    @property
    def shape(self) -> Shape:
        return self.place.shape

    @property
    def stretch(self) -> Stretch:
        return self.rendering.stretch

    @property
    def shrink(self) -> int:
        """How many times finer the pixels are than the model should see them."""
        return max(1, int(FINEST_METRES / (self.place.metres or 1) + 0.25))

    def colours(self, stored: Stored) -> np.ndarray:
        each = zip(stored.bands[:3], self.rendering.scalings, strict=False)
        return cv2.merge([self.stretch.apply(band, *scaling) for band, scaling in each])

    def find_clouds(self, region: Window, stored: Stored, pixels: Pixels) -> np.ndarray:
        infrared = self.rendering.infrared
        return find_clouds(pixels, region, infrared.snow(stored.bands) if infrared else None)

    def read_clouds(self, region: Window) -> np.ndarray:
        stored = self.source.read(region)
        return self.find_clouds(region, stored, Pixels(self.colours(stored), stored.valid))

    def read(self, window: Window) -> Pixels:
        stored = self.source.read(window)
        infrared = self.rendering.infrared
        pixels = Pixels(
            self.colours(stored), stored.valid, infrared.code(stored.bands) if infrared else None
        )
        for region in regions(self.shape, window) if self.rendering.detect_clouds else ():
            part = region & window
            here = pixels.crop(part.within(window))
            if cores(here, part, LARGE if part == region else SMALL) is None:
                continue
            if part == region:
                clouds = self.find_clouds(region, stored.crop(part.within(window)), here)
            else:
                clouds = self.clouds_in(region)[part.within(region)]
            here.valid[clouds] = False
        return pixels

    def close(self) -> None:
        self.clouds_in.cache_clear()
        self.source.close()
