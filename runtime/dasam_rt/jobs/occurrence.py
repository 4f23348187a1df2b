"""What the masks of a series say together: areas by date, occurrence, and each water body."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Window
from dasam_rt.outputs.bodies import Bodies, Runs, find_bodies
from dasam_rt.outputs.draft import Draft
from dasam_rt.outputs.preview import LARGEST, Thumbnail
from dasam_rt.outputs.result import Tally
from dasam_rt.outputs.styles import OCCURRENCE, observations
from dasam_rt.outputs.zones import ZoneGrid, add_areas
from dasam_rt.pixels import DRY, UNOBSERVED, WATER
from dasam_rt.scene.masks import CELL, MaskFile, Masks

if TYPE_CHECKING:
    from dasam_rt.geo.vectors import Area
    from dasam_rt.outputs.zones import Zones


class Occurrence:
    """Goes through the ground a window at a time, and through the dates one at a time."""

    def __init__(
        self, masks: Sequence[MaskFile], place: Place, area: "Area | None", scratch: Path
    ) -> None:
        self.dates = [Masks([mask], place) for mask in masks]
        self.place = place
        self.area = area
        self.shares = Draft(place, OCCURRENCE, scratch)
        self.counts = Draft(place, observations(len(masks)), scratch)
        self.thumbnail = Thumbnail(place.whole, LARGEST)
        self.tallies = [Tally(place) for _ in masks]
        self.zone_areas = np.zeros((len(masks), 0, 2))  # dates, zones, and dry then water

    def windows(self) -> Iterator[Window]:
        cells = self.place.whole.cells(CELL, CELL)
        return (window for window in cells if not self.area or self.area.touches(window))

    def read(self, date: int, window: Window) -> np.ndarray:
        with closing(self.dates[date]) as mask:
            return mask.read(window)

    def count(self, zones: "Zones | None") -> None:
        grid = ZoneGrid(zones, self.place) if zones else None
        self.zone_areas = np.zeros((len(self.dates), len(zones.names) if zones else 0, 2))
        for window in self.windows():
            inside = self.area.covers(window) if self.area else None
            covers = list(grid.covers(window)) if grid else []
            wet, seen = np.zeros((2, *window.shape), np.uint16)
            for date, tally in enumerate(self.tallies):
                values = self.read(date, window)
                if inside is not None:
                    values[~inside] = UNOBSERVED
                wet += values == WATER
                seen += values != UNOBSERVED
                tally.add(window, values, inside)
                add_areas(self.zone_areas[date], covers, values)
            # Rounded, but 0 is never and 100 is always.
            percent = np.clip(
                np.rint(wet * np.float32(100) / np.maximum(seen, 1)), wet > 0, 99 + (wet == seen)
            )
            shares = np.where(seen > 0, percent, UNOBSERVED).astype(np.uint8)
            self.shares.write(window, shares)
            self.counts.write(window, seen)
            self.thumbnail.add(window, shares)

    def bodies(self, least: float) -> Bodies:
        """Ground that was ever water, with the largest body first."""
        parts, labels, count = [], [np.zeros(0, np.intp)], 0
        for found in find_bodies(
            self.shares.read,
            self.place.whole,
            lambda share: (share > 0) & (share <= 100),
            bool(least),
        ):
            kept = found.chosen((found.areas(self.place) >= least) | found.flagged(found.runs.cut))
            parts.append(kept.runs)
            labels.append(kept.labels + count)
            count += len(kept)
        runs = Runs.joined(parts)
        order = np.argsort(runs.starts, kind="stable")
        every = Bodies(runs.chosen(order), np.concatenate(labels)[order])
        ranks = np.argsort(np.argsort(-every.areas(self.place), kind="stable"))
        return Bodies(every.runs, ranks[every.labels])

    def body_areas(self, bodies: Bodies, date: int) -> np.ndarray:
        """(bodies, 3): the square metres of water, dry and unobserved ground on one date."""
        runs = bodies.runs
        pixels = np.zeros((len(runs.starts), 2))
        for window in self.windows():
            inside, starts, stops = runs.spans_in(window)
            if len(inside):
                values = self.read(date, window).ravel()
                edges = np.stack([starts, stops], axis=1).ravel()
                for column, value in enumerate((WATER, DRY)):
                    flags = np.append(values == value, False)
                    pixels[inside, column] += np.add.reduceat(flags, edges, dtype=np.int32)[::2]
        lengths = runs.stops - runs.starts
        each = runs.areas(self.place) / lengths
        columns = (*pixels.T, lengths - pixels.sum(axis=1))
        return np.stack(
            [np.bincount(bodies.labels, counts * each, len(bodies)) for counts in columns], axis=1
        )

    def close(self) -> None:
        self.shares.close()
        self.counts.close()
