"""A source: bands on a grid, with what was observed, read by window from any thread."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dasam_rt.errors import InputError
from dasam_rt.geo.place import Place
from dasam_rt.geo.warp import Warp
from dasam_rt.geo.window import Window
from dasam_rt.pixels import Stored
from dasam_rt.scene.blocks import SharedBlocks
from dasam_rt.scene.fill import Collars, fill_values, is_alpha, marked_missing
from dasam_rt.scene.layout import CLOUD_MASKS, Layout, Radiometry
from dasam_rt.scene.raster import MASK_BAND, SMALL_PIXELS, Raster
from dasam_rt.threads import side_by_side

PATCH = 256  # the side of each part of a large scene's sample
SAMPLE_PIXELS = 1 << 15
Fetch = Callable[[Raster, Sequence[int]], np.ndarray]


class Source(Protocol):
    label: str
    place: Place
    radiometry: Radiometry
    striped: bool  # a window costs as much as its whole rows
    is_remote: bool

    def read(self, window: Window) -> Stored: ...

    def sample(self) -> np.ndarray:
        """(bands, N): observed pixels from all over it."""

    def fingerprint(self) -> object:
        """All that its pixels depend on, as it was when it was opened."""

    def check_unchanged(self) -> None: ...

    def close(self) -> None:
        """Frees its files and memory. It opens again on the next read."""


def sampled(place: Place, read: Callable[[Window], Stored], threads: int) -> Stored:
    """Some pixels (bands, 1, N). Which depends only on the grid, not on how a file is laid out."""

    def thinned(window: Window, count: int) -> Stored:
        step = math.ceil(math.sqrt(window.area / count))
        bands, valid = read(window).crop(
            (slice(step // 2, None, step),) * 2 if min(window.shape) > step else (slice(None),) * 2
        )
        return Stored(bands.reshape(len(bands), 1, -1), valid.reshape(1, -1))

    if place.whole.area <= SMALL_PIXELS:
        return thinned(place.whole, SAMPLE_PIXELS)
    counts = [math.ceil(side / PATCH) for side in place.shape]
    across = min(8, max(5, round(math.sqrt(counts[0] * counts[1]) / 5)))
    while True:  # a scene that is mostly empty needs a closer look
        rows, columns = (np.unique((2 * np.arange(across) + 1) * n // (2 * across)) for n in counts)
        first = Window(0, 0, PATCH, PATCH)
        patches = [
            first.moved(int(r) * PATCH, int(c) * PATCH) & place.whole for r in rows for c in columns
        ]
        parts = side_by_side((partial(thinned, patch, 1024) for patch in patches), threads)
        found = Stored(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
        if np.count_nonzero(found.valid) > SAMPLE_PIXELS // 8 or across >= max(counts):
            return found
        across *= 3


class BandSource:
    """The bands of one image or product."""

    def __init__(self, layout: Layout, threads: int = 1) -> None:
        self.layout = layout
        self.label = layout.label
        self.place = layout.place
        self.radiometry = layout.radiometry
        self.rasters = layout.rasters
        self.threads = threads
        header = layout.bands[0].raster.header
        self.striped = header.striped
        self.is_remote = any(getattr(raster, "is_remote", False) for raster in self.rasters)
        self.warps = {
            id(raster): Warp(raster.header.place, self.place, smooth=False)
            for raster in self.rasters
            if raster.header.place.terms != self.place.terms
        }
        self.collars = Collars(self.read_marked, self.place.shape, header.lossy)
        self.has_alpha: bool | None = None if layout.alpha else False
        self.coarse = SharedBlocks()
        self.held: dict[Any, np.ndarray] = {}  # a small source, once it has been read whole
        if layout.unsure and not self.alpha_is_real():
            raise InputError(layout.unsure)

    def __reduce__(self) -> tuple[Any, ...]:
        return BandSource, (self.layout, self.threads)

    def fetch(self, raster: Raster, numbers: Sequence[int], window: Window) -> np.ndarray:
        """On the source's grid, which a shortwave band or a cloud mask may not share."""
        key = (id(raster), *numbers)
        if (held := self.held.get(key)) is not None:
            return held[(..., *window.slices)]
        if warp := self.warps.get(id(raster)):
            into = Stored.empty(len(numbers), window.shape, raster.header.dtypes[numbers[0] - 1])
            warp.read(window, partial(self.coarse.read, raster, tuple(numbers)), into)
            values = into.bands
        else:
            values = raster.read(numbers, window)
        if window == self.place.whole and window.area <= SMALL_PIXELS:
            self.held[key] = values
        return values

    def assemble(self, fetch: Fetch, with_alpha: bool) -> tuple[Stored, np.ndarray | None]:
        """All that the files themselves mark, and the band that is tagged as alpha."""
        layout = self.layout
        wanted: dict[int, tuple[Raster, list[int]]] = {}
        for band in (*layout.bands, *([layout.alpha] if layout.alpha else [])):
            numbers = wanted.setdefault(id(band.raster), (band.raster, []))[1]
            numbers += [band.number] * (band.number not in numbers)
        calls = [partial(fetch, *each) for each in wanted.values()]
        if layout.clouds:
            calls.append(partial(fetch, layout.clouds.raster, layout.clouds.numbers))
        fetched = side_by_side(calls, 8 if self.is_remote else 1)
        arrays = dict(zip(wanted, fetched, strict=False))

        def plane(band: Any) -> np.ndarray:
            return arrays[id(band.raster)][wanted[id(band.raster)][1].index(band.number)]

        first = layout.bands[0].raster
        in_order = wanted[id(first)][1][: len(layout.bands)] == [
            band.number for band in layout.bands
        ]
        if in_order and len(wanted) == 1:
            bands = arrays[id(first)][: len(layout.bands)]
        else:
            bands = np.stack([plane(band) for band in layout.bands])
        valid = ~self.missing(bands)
        if first.header.masked:
            valid &= fetch(first, [MASK_BAND])[0] > 0
        if layout.clouds:
            valid &= ~CLOUD_MASKS[layout.clouds.kind][1](fetched[-1])
        alpha = plane(layout.alpha) if layout.alpha else None
        if alpha is not None and with_alpha:
            valid &= alpha > 0
        return Stored(bands, valid), alpha

    def missing(self, bands: np.ndarray) -> np.ndarray:
        colours = bands[:3]
        missing = np.zeros(bands.shape[1:], bool)
        nodata = [band.nodata for band in self.layout.bands[:3]]
        if any(value is not None for value in nodata):
            missing |= marked_missing(colours, nodata, any_band=self.layout.band_files)
        if bands.dtype != np.uint8 and (fill := fill_values(colours)) is not None:
            missing |= fill
        # A gap in an infrared file would read as the darkest water.
        for band, values in zip(self.layout.bands[3:], bands[3:], strict=True):
            if band.nodata is not None and (self.layout.band_files or band.nodata not in (0, 255)):
                missing |= values == band.nodata
        return missing

    def alpha_is_real(self) -> bool:
        if self.has_alpha is None:

            def with_alpha_last(fetch: Fetch) -> Stored:
                stored, alpha = self.assemble(fetch, with_alpha=False)
                assert alpha is not None
                return Stored(np.stack([*stored.bands[:3], alpha]), np.ones_like(stored.valid))

            found = self.glimpse(with_alpha_last)
            self.has_alpha = is_alpha(found.bands[3], found.bands[:3])
        return self.has_alpha

    def marked(self, fetch: Fetch) -> Stored:
        return self.assemble(fetch, self.alpha_is_real())[0]

    def read_marked(self, window: Window) -> Stored:
        return self.marked(partial(self.fetch, window=window))

    def read(self, window: Window) -> Stored:
        stored = self.read_marked(window)
        if stored.bands.dtype == np.uint8:
            self.collars.remove(window, stored)
        return stored

    def glimpse(self, assemble: Callable[[Fetch], Stored]) -> Stored:
        """A sample. Over a network it comes from overviews, which cost far fewer bytes."""
        if self.is_remote and self.place.whole.area > SMALL_PIXELS:
            step = math.ceil(math.sqrt(self.place.whole.area / SAMPLE_PIXELS))
            shape = max(1, self.place.shape[0] // step), max(1, self.place.shape[1] // step)

            def overview(raster: Raster, numbers: Sequence[int]) -> np.ndarray:
                if (values := raster.overview(numbers, shape)) is None:
                    raise LookupError
                return values

            try:
                return assemble(overview)
            except LookupError:
                pass
        return sampled(
            self.place, lambda part: assemble(partial(self.fetch, window=part)), self.threads
        )

    def sample(self) -> np.ndarray:
        bands, valid = self.glimpse(self.marked)
        return bands[:, valid]

    def fingerprint(self) -> object:
        bands = [(band.number, band.nodata) for band in self.layout.bands]
        versions = [getattr(raster, "first_version", None) for raster in self.rasters]
        meaning = replace(self.radiometry, words="")
        return versions, bands, meaning, self.place.crs, self.place.terms

    def check_unchanged(self) -> None:
        versions = side_by_side((raster.version for raster in self.rasters), 8 * self.is_remote)
        if versions != [getattr(raster, "first_version", None) for raster in self.rasters]:
            raise InputError(f"{self.label} changed while it was read. Map it again.")

    def close(self) -> None:
        self.held.clear()
        self.coarse.clear()
        self.collars.in_region.cache_clear()
        for raster in self.rasters:
            raster.close()
