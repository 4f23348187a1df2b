"""Imagery that the caller holds: NumPy arrays, and xarray's DataArrays and Datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from affine import Affine

from dasam_rt.errors import InputError
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Shape, Window
from dasam_rt.scene.bands import plain
from dasam_rt.scene.layout import LARGEST_REFLECTANCE_SCALE, image_layout
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.raster import MASK_BAND, Header
from dasam_rt.scene.source import BandSource

ROW_NAMES = ("y", "latitude", "lat", "row")
COLUMN_NAMES = ("x", "longitude", "lon", "column", "col")
BAND_NAMES = ("band", "bands", "variable", "channel")
MOST_BANDS = 16  # of a plain array: any more, and its axes are in another order


class ArrayRaster:
    """`values` is (bands, H, W) and `valid` (H, W), in NumPy or Dask."""

    def __init__(self, header: Header, values: Any, valid: Any = None) -> None:
        self.header = replace(header, masked=valid is not None)
        self.values = values
        self.valid = valid

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        if bands[0] == MASK_BAND and self.valid is not None:
            part = self.valid[None][(..., *window.slices)]
        else:
            part = self.values[(..., *window.slices)][[band - 1 for band in bands]]
        # This may itself run inside a Dask task, where waiting for other tasks could deadlock.
        part = part if isinstance(part, np.ndarray) else part.compute(scheduler="synchronous")
        return np.ascontiguousarray(part)

    def overview(self, bands: Sequence[int], shape: Shape) -> None:
        return None

    def version(self) -> None:
        return None

    def close(self) -> None:
        """It holds no file."""


def plain_header(place: Place, count: int, dtype: np.dtype) -> Header:
    # As GDAL would tag them: a fourth band of 8 bits is alpha if it looks so, or else infrared.
    colours = (
        ("red", "green", "blue", "alpha")
        if count == 4 and dtype == np.uint8
        else ("undefined",) * count
    )
    return Header(
        place,
        (dtype.name,) * count,
        ("",) * count,
        colours,
        (1.0,) * count,
        (0.0,) * count,
        (None,) * count,
    )


def numpy_source(array: np.ndarray, valid: np.ndarray | None, options: ReadOptions) -> BandSource:
    unmasked = ~np.ma.getmaskarray(array) if np.ma.isMaskedArray(array) else None
    array = np.asarray(array)
    most_bands = MOST_BANDS if options.bands else 4
    shaped = array.ndim == 3 and 3 <= array.shape[2] <= most_bands and array.size
    if not shaped or array.dtype.kind not in "uif":
        raise InputError(
            f"Expected numbers of shape (height, width, 3), not {array.dtype} {array.shape}. "
            "If the bands come first, pass np.moveaxis(array, 0, -1). If there are more than "
            "four, name them with ReadOptions(bands=...)."
        )
    height, width, count = array.shape
    if valid is not None and np.shape(valid) != (height, width):
        raise InputError(
            f"`valid` has shape {np.shape(valid)}, but the image has {(height, width)}."
        )
    valid = None if valid is None else np.asarray(valid, bool)
    if unmasked is not None:
        observed = np.asarray(unmasked[..., :3].any(axis=2))
        valid = observed if valid is None else observed & valid
    header = plain_header(Place((height, width)), count, array.dtype)
    raster = ArrayRaster(header, np.moveaxis(array, -1, 0), valid)
    return BandSource(image_layout(raster, "the array", options))


def is_xarray(value: object) -> bool:
    return type(value).__module__.startswith("xarray")


def first_of(names: Sequence[str], dims: Sequence[Any]) -> Any:
    return next((dim for name in names for dim in dims if str(dim).lower() == name), None)


@dataclass(frozen=True)
class Cube:
    """A DataArray with its dimensions put in order: any others, bands, rows, columns."""

    array: Any
    band_attributes: list[dict[str, Any]]

    @classmethod
    def of(cls, given: Any) -> "Cube":
        attributes = []
        if hasattr(given, "data_vars"):
            given = given[[name for name, each in given.data_vars.items() if each.ndim >= 2]]
            attributes = [dict(each.attrs) for each in given.data_vars.values()]
            given = given.to_dataarray("band")
        rows, columns = first_of(ROW_NAMES, given.dims), first_of(COLUMN_NAMES, given.dims)
        others = [dim for dim in given.dims if dim not in (rows, columns, "time")]
        bands = first_of(BAND_NAMES, others) or (others[0] if len(others) == 1 else None)
        if None in (rows, columns, bands):
            raise InputError(
                f"Expected the dimensions y, x and band, in any order, not {tuple(given.dims)}."
            )
        array = given.transpose(..., bands, rows, columns)
        return cls(array, attributes or [dict(array.attrs)] * array.shape[-3])

    @property
    def place(self) -> Place:
        """From the coordinates, as rioxarray and odc-geo both write them."""
        array = self.array
        shape = array.shape[-2:]
        described = [
            coordinate.attrs for coordinate in array.coords.values() if coordinate.ndim == 0
        ]
        crs = next(
            (wkt for each in described if (wkt := each.get("crs_wkt") or each.get("spatial_ref"))),
            None,
        )
        if min(shape) < 2 or not all(dim in array.coords for dim in array.dims[-2:]):
            return Place(shape)
        y, x = (array[dim].values.astype(float) for dim in array.dims[-2:])
        width, height = (x[-1] - x[0]) / (len(x) - 1), (y[-1] - y[0]) / (len(y) - 1)
        return Place(shape, crs, Affine(width, 0, x[0] - width / 2, 0, height, y[0] - height / 2))

    @property
    def band_names(self) -> list[str]:
        labels = self.array[self.array.dims[-3]].values.tolist()
        names = [label if isinstance(label, str) else "" for label in labels]
        described = self.array.attrs.get("long_name", ())
        if not any(names) and isinstance(described, tuple | list):
            # rioxarray keeps the whole file's names when some bands are selected.
            has_labels = self.array.dims[-3] in self.array.coords
            if has_labels and all(isinstance(n, int) and 1 <= n <= len(described) for n in labels):
                return [described[number - 1] for number in labels]
            return list(described) if len(described) == len(labels) else names
        # It calls the variables of a Dataset band_1, band_2 and so on.
        return [
            attributes.get("long_name", name) if name.startswith("band_") else name
            for name, attributes in zip(names, self.band_attributes, strict=True)
        ]

    @property
    def is_masked_bytes(self) -> bool:
        """When rioxarray masks 8 bits, it makes them floats with NaN for what is missing."""
        encoding = self.array.encoding
        unscaled = (encoding.get("scale_factor", 1), encoding.get("add_offset", 0)) == (1, 0)
        was_bytes = encoding.get("rasterio_dtype") == "uint8"
        return was_bytes and unscaled and self.array.dtype.kind == "f"

    @property
    def header(self) -> Header:
        array = self.array

        def each_band(*keys: str, default: Any) -> tuple[Any, ...]:
            return tuple(
                next((a[key] for key in keys if key in a), default) for a in self.band_attributes
            )

        dtype = np.dtype(np.uint8) if self.is_masked_bytes else array.dtype
        return replace(
            plain_header(self.place, array.shape[-3], dtype),
            names=tuple(str(name or "") for name in self.band_names),
            scales=each_band("scale_factor", default=1.0),
            offsets=each_band("add_offset", default=0.0),
            nodata=each_band("_FillValue", "nodata", default=None),
            tags={key: value for key, value in array.attrs.items() if isinstance(value, str)},
        )

    def source(self, index: tuple[int, ...], valid: Any, options: ReadOptions) -> BandSource:
        """Of one step along the other dimensions, such as one date."""
        header = self.header
        if valid is not None:
            valid = np.asarray(
                valid.transpose(*self.array.dims[-2:]) if is_xarray(valid) else valid, bool
            )
            if valid.shape != header.place.shape:
                raise InputError(
                    f"`valid` has shape {valid.shape}, but the image has {header.place.shape}."
                )
        values = self.array.data[index]
        if self.is_masked_bytes:
            missing = np.isnan(values)
            observed = ~missing[:3].all(axis=0)
            valid = observed if valid is None else observed & valid
            nodata = self.array.encoding.get("_FillValue") or 0
            values = np.where(missing, nodata, values).astype(np.uint8)
        raster = ArrayRaster(header, values, valid)
        file_name = str(self.array.encoding.get("source", "")).rpartition("/")[2]
        from_sentinel2 = any(plain(name) == "scl" for name in header.names)
        context = file_name + " sentinel2" * from_sentinel2
        # A small scale that xarray has already applied still tells that this is reflectance.
        applied = 0 < self.array.encoding.get("scale_factor", 1) <= LARGEST_REFLECTANCE_SCALE
        stated = (1.0, 0.0) if applied else None
        return BandSource(
            image_layout(raster, "the DataArray", options, context, stated=lambda number: stated)
        )

    def result(self, values: Any, nodata: float, name: str) -> Any:
        """`values` on the same grid, without the bands."""
        template = self.array.isel({self.array.dims[-3]: 0}, drop=True)
        result = type(template)(
            values, template.coords, template.dims, name, {"_FillValue": nodata, "nodata": nodata}
        )
        if mapping := self.array.encoding.get("grid_mapping") or self.array.attrs.get(
            "grid_mapping"
        ):
            result.encoding["grid_mapping"] = mapping
        return result
