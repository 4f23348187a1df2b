"""What the headers of an input say: which bands of which rasters to read, and what they mean."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasam_rt.errors import InputError
from dasam_rt.geo.place import Place
from dasam_rt.scene.bands import Choice, choose_bands, plain
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.raster import Raster

Scaling = tuple[float, float]  # scale and offset
Hides = Callable[[np.ndarray], np.ndarray]
LANDSAT_SURFACE = (2.75e-5, -0.2)  # Collection 2, level 2
LARGEST_REFLECTANCE_SCALE = 1e-3


def any_bit(*bits: int) -> Hides:
    return lambda flags: flags[0].astype(np.uint16) & sum(1 << bit for bit in bits) > 0


SCL_HIDDEN = np.isin(np.arange(256), (0, 1, 3, 8, 9, 10))  # none, defect, shadow, clouds, cirrus
# By the name of a product's cloud mask: its bands, and where they hide the ground.
CLOUD_MASKS: dict[str, tuple[tuple[int, ...], Hides]] = {
    "scl": ((1,), lambda classes: SCL_HIDDEN.take(classes[0].astype(np.uint8))),
    "qa pixel": ((1,), any_bit(0, 1, 2, 3, 4)),  # fill, near cloud, cirrus, cloud, shadow
    "bqa": ((1,), any_bit(0, 4, 8)),  # Landsat Collection 1: fill, cloud, shadow
    "fmask": ((1,), any_bit(1, 2, 3)),  # HLS: cloud, near cloud, shadow
    "clm": ((1,), any_bit(0)),  # Theia: all but the thinnest cloud, and shadow
    "qa60": ((1,), any_bit(10, 11)),  # Sentinel-2 on Earth Engine: cloud, cirrus
    # Planet: shadow, heavy haze, cloud, and the first bit of the older flags for fill.
    "udm2": ((3, 5, 6, 8), lambda udm: udm[:3].any(axis=0) | (udm[3] & 1 > 0)),
}


@dataclass(frozen=True)
class Band:
    raster: Raster
    number: int
    nodata: float | None = None


@dataclass(frozen=True)
class CloudMask:
    raster: Raster
    kind: str
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Radiometry:
    """What the stored values mean. Each tuple has red, green, blue, and then any infrared."""

    dtype: str
    scalings: tuple[Scaling, ...]
    words: str  # the bands, for the summary
    reflectance: bool = False  # the scalings give reflectance from 0 to 1
    sensor: str | None = None
    infrared_in_doubt: bool = False
    offset_in_doubt: bool = False  # Sentinel-2, which may or may not have its offset of 1,000
    clouds_marked: bool = False
    surface_names: bool = False  # its bands are named as Landsat's surface reflectance


@dataclass(frozen=True)
class Layout:
    label: str
    place: Place
    bands: tuple[Band, ...]
    radiometry: Radiometry
    alpha: Band | None = None  # tagged as alpha; it may be infrared
    clouds: CloudMask | None = None
    band_files: bool = False
    unsure: str | None = None  # why the bands are in doubt, unless `alpha` proves to be alpha

    @property
    def rasters(self) -> list[Raster]:
        parts = (*self.bands, self.alpha, self.clouds)
        return list({id(part.raster): part.raster for part in parts if part}.values())


def radiometry_of(
    bands: Sequence[Band], names: Sequence[str], choice: Choice, stated: Sequence[Scaling] | None
) -> Radiometry:
    """`stated` is what a product's metadata gives; the files' own scale and offset come next."""
    headers = [(band.raster.header, band.number - 1) for band in bands]
    dtype = np.result_type(
        *(header.dtypes[index].replace("_int16", "64") for header, index in headers)
    )
    scalings = stated or [
        (header.scales[index], header.offsets[index]) for header, index in headers
    ]
    small_scales = all(0 < scale <= LARGEST_REFLECTANCE_SCALE for scale, _ in scalings[:3])
    reflectance = bool(stated) or (dtype != "uint8" and small_scales)
    unscaled = not reflectance and dtype != "uint8" and scalings[0] == (1, 0)
    return Radiometry(
        dtype.name,
        tuple(scalings),
        f"{','.join(names[:3])} ({choice.evidence})",
        reflectance,
        choice.sensor,
        choice.infrared_in_doubt,
        offset_in_doubt=choice.sensor == "sentinel2" and (unscaled or scalings[0][1] < -0.11),
        surface_names=plain(headers[0][0].names[headers[0][1]]).startswith("sr b"),
    )


def wanted(choice: Choice, options: ReadOptions) -> Choice:
    if options.infrared:
        return choice
    return replace(choice, numbers=choice.numbers[:3], infrared_in_doubt=False)


def with_clouds(layout: Layout, clouds: CloudMask) -> Layout:
    if clouds.raster.header.count < max(clouds.numbers):
        raise InputError(f"The cloud mask of {layout.label} has too few bands. Download it again.")
    return replace(layout, clouds=clouds, radiometry=replace(layout.radiometry, clouds_marked=True))


def image_layout(
    raster: Raster,
    label: str,
    options: ReadOptions,
    context: str = "",
    usual: Sequence[str] = (),
    stated: Callable[[int], Scaling | None] = lambda number: None,
) -> Layout:
    """Of one raster that holds all the bands."""
    header = raster.header
    choice = wanted(choose_bands(header, label, context, options.bands, usual), options)
    if header.dtypes[choice.numbers[0] - 1].startswith("complex"):
        raise InputError(
            f"{label} holds complex numbers, as radar does. DASAM needs red, green and blue."
        )
    bands = tuple(Band(raster, number, header.nodata[number - 1]) for number in choice.numbers)
    scalings = [scaling for number in choice.numbers if (scaling := stated(number))]
    radiometry = radiometry_of(
        bands,
        list(map(str, choice.numbers)),
        choice,
        scalings if len(scalings) == len(bands) else None,
    )
    # A band that is named or given as infrared is no alpha, whatever GDAL tagged it.
    taken = choice.numbers[:3] if choice.infrared_in_doubt else choice.numbers
    alphas = [
        number
        for number, (name, colour) in enumerate(zip(header.names, header.colours, strict=True), 1)
        if number not in taken and (colour == "alpha" or plain(name) in ("alpha", "datamask"))
    ]
    layout = Layout(
        label, header.place, bands, radiometry, Band(raster, alphas[0]) if alphas else None
    )
    guessed = header.count == 4 and choice.evidence.startswith("first three")
    if guessed and (radiometry.dtype != "uint8" or not options.guess_fourth_band):
        unsure = (
            f"{label} has four {radiometry.dtype} bands, and does not say which are red, green "
            "and blue. Name them, such as --bands 1,2,3, or --bands 2,3,4 if infrared comes "
            "first as in GID."
        )
        layout = replace(layout, unsure=unsure)
    for number, name in enumerate(header.names, 1):
        if options.cloud_mask and re.fullmatch("scl|qa pixel|fmask", plain(name)):
            return with_clouds(layout, CloudMask(raster, plain(name), (number,)))
    return layout
