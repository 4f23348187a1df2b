"""Water masks as inputs: DASAM's own, or anyone's of 0 dry, 1 water and 255 not observed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dasam_rt.errors import InputError
from dasam_rt.geo.place import Place
from dasam_rt.geo.warp import Warp
from dasam_rt.geo.window import Window
from dasam_rt.inputs.input import Address
from dasam_rt.pixels import DRY, UNOBSERVED, WATER, Stored
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.raster import MASK_BAND, FileRaster

CELL = 2048  # pixels a side that are read at a time


class MaskFile:
    def __init__(self, raster: FileRaster) -> None:
        self.raster = raster
        self.header = raster.header
        self.place = raster.header.place
        self.label = str(raster.address)

    @classmethod
    def at(cls, path: Path) -> "MaskFile":
        return cls(FileRaster(Address(str(path))))

    def values(self, window: Window) -> np.ndarray:
        """As they are stored, which is enough for a result of DASAM."""
        return self.raster.read([1], window)[0]

    def close(self) -> None:
        self.raster.close()

    def stored(self, window: Window) -> Stored:
        """Whatever the file marks as missing, in any way, is not valid.

        Nodata of 0 or 1 is a habit.
        """
        header = self.header
        values = self.raster.read([1], window)
        valid = (values[0] != UNOBSERVED) & (values[0] == values[0])
        if header.nodata[0] not in (None, DRY, WATER, UNOBSERVED):
            valid &= values[0] != header.nodata[0]
        if header.masked:
            valid &= self.raster.read([MASK_BAND], window)[0] > 0
        if header.count == 2:
            valid &= self.raster.read([2], window)[0] > 0
        return Stored(values, valid)

    def check(self) -> None:
        """That it is a water mask."""
        tags = self.header.tags
        if RESULT_TAG in tags:
            if "DASAM_MODEL" in tags and self.header.dtypes[0] == "uint8":
                return
            raise InputError(
                f"{self.label} is a result of DASAM, but not a water mask. "
                "Give the file that ends in _water."
            )
        has_water = has_255 = False
        for window in self.place.whole.cells(CELL, CELL):
            (values,), valid = self.stored(window)
            if (valid & (values != DRY) & (values != WATER)).any():
                raise InputError(
                    f"{self.label} has one band, but is not a mask of 0 dry, "
                    "1 water and 255 not observed."
                )
            has_water |= bool((values == WATER).any())
            has_255 |= bool((values == UNOBSERVED).any())
        if has_255 and not has_water and self.header.nodata[0] != UNOBSERVED:
            raise InputError(
                f"In {self.label}, 255 could be water or not observed. "
                "Save water as 1, or set nodata to 255."
            )


class Masks:
    """One or more on a grid, by the nearest pixel. The first that observed a pixel gives it."""

    is_remote = False

    def __init__(self, files: Sequence[MaskFile], place: Place | None = None) -> None:
        self.files = files
        self.place = place or files[0].place
        self.label = files[0].label if files else ""
        self.warps = [Warp(file.place, self.place, smooth=False) for file in files]

    def read(self, window: Window) -> np.ndarray:
        stored = Stored.empty(1, window.shape, np.uint8)
        for file, warp in zip(self.files, self.warps, strict=True):
            with np.errstate(invalid="ignore"):
                warp.read(window, file.stored, stored)
        (values,), valid = stored
        return values if valid.all() else np.where(valid, values, np.uint8(UNOBSERVED))

    def fingerprint(self) -> object:
        return [
            (file.raster.first_version, file.place.crs, file.place.terms) for file in self.files
        ]

    def check_unchanged(self) -> None:
        for file in self.files:
            if file.raster.version() != file.raster.first_version:
                raise InputError(f"{file.label} changed while it was read. Run this again.")

    def close(self) -> None:
        for file in self.files:
            file.raster.close()
