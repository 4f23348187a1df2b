"""From an input's files to its source. Only headers and metadata are read."""

import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dasam_rt.cores import usable_cores
from dasam_rt.errors import InputError, first_line
from dasam_rt.inputs import landsat, maxar, planet, sentinel2
from dasam_rt.inputs.input import IMAGE, METADATA, Address, Input
from dasam_rt.scene.bands import (
    ROLES,
    SENSORS,
    Choice,
    as_given,
    band_number,
    by_names,
    by_words,
    plain,
    sensor_named,
)
from dasam_rt.scene.layout import (
    CLOUD_MASKS,
    Band,
    CloudMask,
    Layout,
    Scaling,
    image_layout,
    radiometry_of,
    wanted,
    with_clouds,
)
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.raster import FileRaster
from dasam_rt.scene.source import BandSource
from dasam_rt.scene.survey import SENTINEL2_UNIT
from dasam_rt.threads import side_by_side

DAMAGE = (ValueError, TypeError, IndexError, ZeroDivisionError, SyntaxError, EOFError)
ARCHIVE_DAMAGE = (zipfile.BadZipFile, zlib.error, tarfile.TarError)


def described(found: Input, key: str, number: int = 1) -> dict[str, Any]:
    """What a STAC item says of one band of one of its files."""
    bands = found.item["bands"].get(key, []) if found.item else []
    return bands[number - 1] if number <= len(bands) else {}


def item_scaling(found: Input, key: str, number: int = 1) -> Scaling | None:
    band = described(found, key, number)
    scale = band.get("scale", 1)
    return (scale, band.get("offset", 0.0)) if 0 < scale <= 1e-3 else None


def cloud_file(found: Input, options: ReadOptions) -> tuple[str, Address] | None:
    names = {plain(name): address for name, address in found.files.items()}
    kinds = [kind for kind in CLOUD_MASKS if kind in names and options.cloud_mask]
    return (kinds[0], names[kinds[0]]) if kinds else None


def opened(addresses: Sequence[Address]) -> list[FileRaster]:
    threads = 8 if addresses[0].is_remote else 1
    return side_by_side((partial(FileRaster, address) for address in addresses), threads)


def whole_image_layout(found: Input, raster: FileRaster, options: ReadOptions) -> Layout:
    header, name = raster.header, found.files[IMAGE].name
    by_item = [described(found, IMAGE, number) for number in range(1, header.count + 1)]
    usual: Sequence[str] = [band.get("common_name") or band.get("name") or "" for band in by_item]
    analytic = header.count > 3 and header.dtypes[0] != "uint8"
    of_planet = analytic and bool("udm2" in found.files or planet.IMAGE.fullmatch(name))
    if of_planet:
        usual = planet.USUAL_BANDS.get(header.count, ())
    elif not any(usual) and (header.count > 3 or maxar.IMAGE.fullmatch(name)):
        usual = maxar.band_names(found.files[IMAGE])

    def stated(number: int) -> Scaling | None:
        unscaled = header.scales[number - 1] == 1
        if of_planet and unscaled and planet.SURFACE_REFLECTANCE.search(name):
            return 1e-4, 0.0
        return item_scaling(found, IMAGE, number)

    layout = image_layout(raster, found.label, options, found.context, usual, stated)
    bands = (with_nodata(band, described(found, IMAGE, band.number)) for band in layout.bands)
    return replace(layout, bands=tuple(bands))


def with_nodata(band: Band, by_item: dict[str, Any]) -> Band:
    return (
        replace(band, nodata=float(by_item["nodata"]))
        if by_item.get("nodata") is not None
        else band
    )


def choose_files(found: Input, names: list[str], options: ReadOptions) -> Choice:
    """`--bands` counts as the sensor does where files are numbered, or else as they are listed."""
    known = by_names(names, found.context)
    numbers = [band_number(name) for name in names]
    if options.bands:
        available = numbers if any(numbers) else [str(place) for place in range(1, len(names) + 1)]
        if absent := [number for number in options.bands if str(number) not in available]:
            listed = ", ".join(names if any(numbers) else map("{} {}".format, available, names))
            raise InputError(
                f"{found.label} has no band {absent[0]}, only {listed}. Correct --bands."
            )
        return as_given([available.index(str(number)) + 1 for number in options.bands], known)
    if known:
        return replace(known, evidence="product")
    sensor = sensor_named(found.context)
    present = {*by_words(names)} | {
        r for r, n in zip(ROLES, SENSORS.get(sensor or "", ()), strict=False) if n in numbers
    }
    if present:
        lacking = next(role for role in ROLES if role not in present)
        raise InputError(
            f"{found.label} lacks the file of its {lacking} band. Download the product again."
        )
    raise InputError(
        f"{found.label} has the bands {', '.join(names)}, and does not say which are red, "
        "green and "
        "blue. Name them, such as --bands 4,3,2."
    )


def product_scalings(found: Input, names: list[str], dtype: str) -> list[Scaling] | None:
    first = found.files[names[0]].name
    if metadata := found.files.get(METADATA):
        try:
            text = metadata.read_bytes()
            if landsat.METADATA.fullmatch(metadata.name):
                return landsat.scalings(text, names)
            return sentinel2.scalings(text, names)
        except (*DAMAGE, *ARCHIVE_DAMAGE) as error:
            raise InputError(
                f"{found.label} has damaged metadata in {metadata.name} ({first_line(error)})."
            ) from error
    by_item = [scaling for name in names if (scaling := item_scaling(found, name))]
    if len(by_item) == len(names):
        return by_item
    usual = landsat.usual_scaling(first) or sentinel2.usual_scaling(first, dtype)
    return [usual] * len(names) if usual else None


def with_item_offset(layout: Layout, properties: dict[str, Any]) -> Layout:
    """Sentinel-2 in a catalogue.

    Planetary Computer states no scale, and leaves the offset in. Earth Search states the offset
    even where it has taken it off, and its flag for that is not always set: then the pixels tell.
    """
    radiometry = layout.radiometry
    applied = properties.get("earthsearch:boa_offset_applied")
    baseline = properties.get("s2:processing_baseline") or properties.get("processing:version")
    if radiometry.sensor != "sentinel2" or radiometry.dtype == "uint8":
        return layout
    if applied is None and (radiometry.reflectance or baseline is None):
        return layout
    shifted = baseline is None or str(baseline).zfill(5) >= "04.00"
    offset = -0.1 if shifted and applied is None else 0.0
    scalings = ((SENTINEL2_UNIT, offset),) * len(radiometry.scalings)
    in_doubt = shifted and applied is False
    return replace(
        layout,
        radiometry=replace(
            radiometry, scalings=scalings, reflectance=True, offset_in_doubt=in_doubt
        ),
    )


def band_files_layout(
    found: Input, names: list[str], choice: Choice, rasters: list[FileRaster]
) -> Layout:
    headers = [raster.header for raster in rasters]
    finest = max(headers[:3], key=lambda header: header.place.whole.area)
    if not all(
        h.place.terms == finest.place.terms or (h.place.crs and finest.place.crs) for h in headers
    ):
        raise InputError(f"The band files of {found.label} are not on one grid.")
    dtype = headers[0].dtypes[0]
    bands = tuple(
        with_nodata(
            Band(raster, 1, 0 if nodata is None and dtype == "uint16" else nodata),
            described(found, name),
        )
        for raster, name, nodata in zip(rasters, names, (h.nodata[0] for h in headers), strict=True)
    )
    shown = [name.upper().removeprefix("SR_") if band_number(name) else name for name in names]
    radiometry = radiometry_of(bands, shown, choice, product_scalings(found, names, dtype))
    alpha = Band(rasters[0], 2) if headers[0].count == 2 else None
    layout = Layout(found.label, finest.place, bands, radiometry, alpha, band_files=True)
    return with_item_offset(layout, found.item["properties"]) if found.item else layout


def describe(found: Input, options: ReadOptions) -> BandSource:
    if found.problem:
        raise InputError(found.problem)
    clouds = cloud_file(found, options)
    more = [clouds[1]] if clouds else []
    if IMAGE in found.files:
        rasters = opened([found.files[IMAGE], *more])
        layout = whole_image_layout(found, rasters[0], options)
    else:
        names = [
            name for name in found.files if name != METADATA and plain(name) not in CLOUD_MASKS
        ]
        choice = wanted(choose_files(found, names, options), options)
        names = [names[number - 1] for number in choice.numbers]
        rasters = opened([*(found.files[name] for name in names), *more])
        layout = band_files_layout(found, names, choice, rasters[: len(names)])
    if clouds:
        layout = with_clouds(layout, CloudMask(rasters[-1], clouds[0], CLOUD_MASKS[clouds[0]][0]))
    return BandSource(layout, usable_cores())
