"""The decisions that are made once for a whole scene, from its headers and a sample of it."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from dasam_rt.errors import InputError
from dasam_rt.scene.infrared import Infrared, behaves_as_infrared
from dasam_rt.scene.layout import LANDSAT_SURFACE, Radiometry, Scaling
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.source import Source
from dasam_rt.scene.stretch import AS_STORED, REFLECTANCE, Stretch, measure

SENTINEL2_OFFSET = 1000  # added to every value since 2022, and taken off again by some providers
SENTINEL2_UNIT = 1e-4
Scalings = tuple[Scaling, ...]


@dataclass(frozen=True)
class Rendering:
    """How a scene's stored bands become what the model sees."""

    stretch: Stretch
    scalings: Scalings
    infrared: Infrared | None
    detect_clouds: bool


def with_true_offset(scalings: Scalings, sample: np.ndarray) -> Scalings:
    """Of Sentinel-2.

    One that is stated stands, unless it would make the ground's reflectance negative.
    """
    if not sample.size or (scalings[0][1] and np.median(in_units(sample, scalings)) > -0.05):
        return scalings
    # With no offset, some band of some ground or water is darker than the offset alone.
    shifted = np.percentile(sample[:4].min(axis=0), 1) >= 0.95 * SENTINEL2_OFFSET
    return tuple((scale, -SENTINEL2_OFFSET * scale if shifted else 0.0) for scale, _ in scalings)


def in_units(sample: np.ndarray, scalings: Scalings) -> np.ndarray:
    scales, offsets = np.array(scalings, np.float64).T[..., None]
    return sample * scales + offsets


def to_reflectance(
    radiometry: Radiometry, scalings: Scalings, sample: np.ndarray
) -> Scalings | None:
    """For a file that states no scale, where its sensor or its range leaves no doubt of it."""
    if radiometry.dtype == "uint8" or radiometry.infrared_in_doubt:
        return None
    typical, bright = np.percentile(sample[1], [50, 99])
    if np.dtype(radiometry.dtype).kind == "f" and bright <= 1.6 and typical < 0.35:
        return scalings
    if radiometry.sensor in ("sentinel2", "modis") and bright > 255 and typical < 3500:
        return tuple(
            (scale * SENTINEL2_UNIT, offset * SENTINEL2_UNIT) for scale, offset in scalings
        )
    if radiometry.surface_names and 7000 < typical < 20_000:
        return (LANDSAT_SURFACE,) * len(scalings)
    return None


def survey(source: Source, options: ReadOptions, like: Rendering | None = None) -> Rendering:
    """`like` is another date of the place, whose stretch is shared if their values are alike."""
    radiometry = source.radiometry
    sample = cache(source.sample)
    scalings = radiometry.scalings
    if radiometry.offset_in_doubt and (radiometry.reflectance or not options.stretch):
        scalings = with_true_offset(scalings, sample())

    if options.stretch:
        if radiometry.reflectance and options.stretch[1] > 10:
            raise InputError(
                f"{source.label} is reflectance from 0 to 1: give --stretch in those units, "
                "such as 0,0.3."
            )
        stretch = Stretch(*options.stretch, "given")
    elif radiometry.reflectance:
        stretch = REFLECTANCE
    elif radiometry.dtype == "uint8":
        stretch = AS_STORED
    else:
        stretch = measure(in_units(sample()[:3], scalings[:3]))
        if like and like.stretch.origin == stretch.origin == "measured":
            stretch, scalings = shared_stretch(like, sample(), scalings) or (stretch, scalings)

    infrared = None
    if len(scalings) > 3 and radiometry.reflectance and not radiometry.infrared_in_doubt:
        infrared = Infrared(scalings)
    elif len(scalings) > 3 and sample().size:
        values = in_units(sample(), scalings)
        values = values[:, np.isfinite(values).all(axis=0)]
        if values.size and (not radiometry.infrared_in_doubt or behaves_as_infrared(values)):
            calibrated = (
                scalings if radiometry.reflectance else to_reflectance(radiometry, scalings, values)
            )
            infrared = (
                Infrared(calibrated) if calibrated else Infrared.uncalibrated(values, scalings)
            )
    return Rendering(
        stretch, scalings, infrared, options.cloud_mask and not radiometry.clouds_marked
    )


def shared_stretch(
    like: Rendering, sample: np.ndarray, scalings: Scalings
) -> tuple[Stretch, Scalings] | None:
    """Also where one of the two has Sentinel-2's offset and nothing says that it is Sentinel-2."""
    other = like.stretch
    own = measure(in_units(sample[:3], scalings[:3]))
    darkest = float(own.darkest)
    step = darkest - other.darkest
    if (
        abs(abs(step) - SENTINEL2_OFFSET) < 0.2 * SENTINEL2_OFFSET
        and min(darkest, other.darkest) < 900
    ):
        shift = -np.sign(step) * SENTINEL2_OFFSET
        scalings = tuple((scale, offset + float(shift)) for scale, offset in scalings)
        return other, scalings
    span = other.high - other.low
    alike = 0.5 < (own.high - other.low) / span < 2 and darkest > other.low - 0.1 * span
    return (other, scalings) if alike else None
