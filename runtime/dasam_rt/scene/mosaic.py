"""Several sources as one, on one grid."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from dasam_rt.cores import usable_cores
from dasam_rt.errors import InputError
from dasam_rt.geo import crs as systems
from dasam_rt.geo.grids import finest, joined
from dasam_rt.geo.place import Place
from dasam_rt.geo.warp import Warp
from dasam_rt.geo.window import Window
from dasam_rt.pixels import Stored
from dasam_rt.scene.layout import Radiometry
from dasam_rt.scene.source import Source, sampled

MOST_OPEN = 24  # members with their files open


def kind_of(radiometry: Radiometry) -> str:
    if radiometry.reflectance:
        return "reflectance"
    return "8-bit colour" if radiometry.dtype == "uint8" else "numbers of no known unit"


def shared_radiometry(members: Sequence[Source]) -> Radiometry:
    """Infrared counts only as far as every member has it."""
    first = members[0].radiometry
    each = [member.radiometry for member in members]
    if other := next((m for m in members if kind_of(m.radiometry) != kind_of(first)), None):
        raise InputError(
            f"{members[0].label} is {kind_of(first)} and {other.label} is "
            f"{kind_of(other.radiometry)}, "
            "so they cannot share one stretch. Map them apart."
        )
    count = min(len(radiometry.scalings) for radiometry in each)
    alike = len({(radiometry.dtype, radiometry.scalings[:count]) for radiometry in each}) == 1
    return replace(
        first,
        dtype=first.dtype if alike else "float32",
        scalings=first.scalings[:count] if alike else ((1.0, 0.0),) * count,
        infrared_in_doubt=count > 3 and any(radiometry.infrared_in_doubt for radiometry in each),
        offset_in_doubt=alike and all(radiometry.offset_in_doubt for radiometry in each),
        clouds_marked=all(radiometry.clouds_marked for radiometry in each),
    )


def mosaic_grid(places: Sequence[Place], labels: Sequence[str]) -> Place:
    for place, label in zip(places, labels, strict=True):
        on_the_same = place.transform and systems.same(place.crs, places[0].crs)
        if not on_the_same and not (
            systems.on_a_globe(place.crs) and systems.on_a_globe(places[0].crs)
        ):
            raise InputError(
                f"{label} has no coordinate system, so it cannot be joined with others."
            )
    return joined(finest(places), places, f"The mosaic of {labels[0]} and {len(labels) - 1:,} more")


class Mosaic:
    """Where members overlap, the first that observed a pixel gives it.

    One member is a regridding.
    """

    def __init__(self, members: Sequence[Source], label: str, place: Place | None = None) -> None:
        self.members = members
        self.label = label
        self.place = place or mosaic_grid([m.place for m in members], [m.label for m in members])
        self.radiometry = shared_radiometry(members)
        self.striped = False
        self.is_remote = any(member.is_remote for member in members)
        self.warps = [Warp(member.place, self.place, smooth=True) for member in members]
        self.extents = np.array([warp.extent for warp in self.warps])
        self.open: OrderedDict[int, None] = OrderedDict()
        self.lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Mosaic, (self.members, self.label, self.place)

    def in_shared_units(self, member: Source, bands: np.ndarray) -> np.ndarray:
        count = len(self.radiometry.scalings)
        if member.radiometry.scalings[:count] == self.radiometry.scalings:
            return bands[:count]
        scales, offsets = np.array(member.radiometry.scalings[:count], np.float32).T
        return (bands[:count].T * scales + offsets).T

    def read_member(self, index: int, window: Window) -> Stored:
        member = self.members[index]
        bands, valid = member.read(window)
        with self.lock:
            self.open[index] = None
            self.open.move_to_end(index)
            oldest = self.open.popitem(last=False)[0] if len(self.open) > MOST_OPEN else None
        if oldest is not None:
            self.members[oldest].close()
        return Stored(self.in_shared_units(member, bands), valid)

    def read(self, window: Window) -> Stored:
        stored = Stored.empty(len(self.radiometry.scalings), window.shape, self.radiometry.dtype)
        top, left, bottom, right = self.extents.T
        reaching = (
            (top < window.bottom)
            & (bottom > window.top)
            & (left < window.right)
            & (right > window.left)
        )
        for index in np.flatnonzero(reaching).tolist():
            self.warps[index].read(window, partial(self.read_member, index), stored)
        return stored

    def sample(self) -> np.ndarray:
        if len(self.members) == 1 or self.is_remote:
            samples = [self.in_shared_units(member, member.sample()) for member in self.members]
            return np.concatenate(samples, axis=1).astype(self.radiometry.dtype)
        bands, valid = sampled(self.place, self.read, usable_cores())  # as of the uncut scene
        return bands[:, valid]

    def fingerprint(self) -> object:
        return [member.fingerprint() for member in self.members]

    def check_unchanged(self) -> None:
        for member in self.members:
            member.check_unchanged()

    def close(self) -> None:
        for member in self.members:
            member.close()
