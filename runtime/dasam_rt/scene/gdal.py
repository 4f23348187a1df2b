"""Opening one raster through GDAL, with its errors in plain words."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError, CPLE_OutOfMemoryError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from dasam_rt.errors import InputError, first_line
from dasam_rt.files import plain_name
from dasam_rt.geo.window import Window

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
if "GDAL_CACHEMAX" not in os.environ:  # its default is 5% of the memory, and a block is read once
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", 48 << 20)

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
RESULT_TAG = "DASAM_RESULT"  # marks a raster that DASAM wrote, with the fingerprint of what made it
# Formats that hold their own pixels. Any other may name a URL.
SELF_CONTAINED = ("GTiff", "JPEG", "PNG", "JP2OpenJPEG", "WEBP", "BMP", "HFA", "NITF", "GPKG")
OPTIONS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG reads as grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that path reads a truncated PNG without complaint
    "GDAL_DISABLE_READDIR_ON_OPEN": True,  # listing would make a folder of tiles quadratic
    "GDAL_ALLOW_LARGE_LIBJPEG_MEM_ALLOC": True,  # a progressive JPEG is decoded whole
    "JPEGMEM": "0",
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": False,  # or reading a .tar.gz leaves a file beside it
}


def bounds(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    """As rasterio takes a window."""
    return (window.top, window.bottom), (window.left, window.right)


@contextmanager
def reading(what: object, remote: bool = False, **options: Any) -> Iterator[None]:
    try:
        with rasterio.Env(**(OPTIONS | options)):
            yield
    except GDAL_ERRORS as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, CPLE_OutOfMemoryError):
            raise MemoryError from error
        fault = (
            "cannot be fetched, or is not an image"
            if remote
            else "is damaged, cut short or not an image"
        )
        raise InputError(f"{what} {fault} ({first_line(cause)}).") from (None if remote else error)


def open_dataset(name: str, drivers: Sequence[str] | None) -> DatasetReader:
    """With no `drivers`, any is allowed. Call it inside `reading`."""
    return DatasetReader(name, driver=list(drivers) if drivers else None)


@contextmanager
def open_raster(path: Path) -> Iterator[DatasetReader]:
    """A local file that holds its own pixels, such as a result or a label."""
    with reading(path), open_dataset(plain_name(path), SELF_CONTAINED) as file:
        yield file
