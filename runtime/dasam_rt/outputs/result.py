"""What became of one input: a row of the summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Window
from dasam_rt.pixels import DRY, UNOBSERVED, WATER


@dataclass(frozen=True)
class Result:
    input: str
    # "skipped" was already done, "earlier" is another run's in the folder, "planned" a dry run's.
    status: Literal["done", "skipped", "failed", "earlier", "planned"]
    mask: str = ""  # under the output folder
    water_m2: float | None = None  # areas are None without georeferencing
    observed_m2: float | None = None
    unobserved_m2: float | None = None
    water_share: float | None = None  # of what was observed
    water_pixels: int | None = None
    observed_pixels: int | None = None
    unobserved_pixels: int | None = None
    seconds: float | None = None
    tiles: int | None = None
    bands: str = ""
    stretch: str = ""
    clouds: str = ""
    cause: str = ""
    infrared: str = ""
    model: str = ""
    threshold: float | None = None


class Tally:
    """Pixels and true area of each value in a raster."""

    def __init__(self, place: Place, values: Sequence[int] = (DRY, WATER, UNOBSERVED)) -> None:
        self.place = place
        self.pixels = dict.fromkeys(values, 0)
        self.areas = dict.fromkeys(values, 0.0) if place.metres else None

    def add(self, window: Window, values: np.ndarray, inside: np.ndarray | None = None) -> None:
        """`inside` is the area of interest, beyond which nothing counts."""
        areas = self.place.areas(window) if self.areas else None
        left = values.size
        for value in self.pixels:
            chosen = values == value if inside is None else (values == value) & inside
            count = int(np.count_nonzero(chosen))
            self.pixels[value] += count
            if count and self.areas and areas:
                self.areas[value] += areas.of(chosen)
            if not (left := left - count):
                break

    def square_metres(self, *values: int) -> float | None:
        return round(sum(self.areas[value] for value in values), 4) if self.areas else None

    def added_to(self, result: Result) -> Result:
        """For a mask."""
        amounts = self.areas or self.pixels
        observed = amounts[DRY] + amounts[WATER]
        return replace(
            result,
            water_m2=self.square_metres(WATER),
            observed_m2=self.square_metres(DRY, WATER),
            unobserved_m2=self.square_metres(UNOBSERVED),
            water_share=round(amounts[WATER] / observed, 6) if observed else None,
            water_pixels=self.pixels[WATER],
            observed_pixels=self.pixels[DRY] + self.pixels[WATER],
            unobserved_pixels=self.pixels[UNOBSERVED],
        )


def area_text(square_metres: float) -> str:
    if square_metres < 100_000:
        return f"{square_metres:,.0f} m²"
    return f"{square_metres / 1e6:,.2f} km²"


def water_text(results: Sequence[Result]) -> str:
    """How much water they hold together."""
    parts = []
    if areas := [result.water_m2 for result in results if result.water_m2 is not None]:
        parts.append(area_text(sum(areas)))
    unplaced = (result.water_pixels for result in results if result.water_m2 is None)
    if counts := [count for count in unplaced if count is not None]:
        parts.append(f"{sum(counts):,} pixels")
    return " and ".join(parts) or "0 pixels"
