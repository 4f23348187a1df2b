"""What the user wants of a run."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from dasam_rt.errors import UsageError
from dasam_rt.inference.segmenter import check_threshold
from dasam_rt.scene.options import ReadOptions


@dataclass(frozen=True)
class MapOptions:
    read: ReadOptions = field(default_factory=ReadOptions)
    threshold: float | None = None  # the model's own if left out
    min_area: float = 0  # square metres; smaller water bodies become dry
    fast: bool = False
    probability: bool = False
    polygons: bool = False
    overwrite: bool = False
    mosaic: bool = False  # all inputs are one scene
    aoi: str | Path | None = None  # a vector file: only this ground is mapped
    zones: str | Path | None = None  # a vector file: each polygon gets its areas
    zone_field: str | None = None
    smooth: bool = False  # polygons without the pixels' steps

    @property
    def wants_polygons(self) -> bool:
        return self.polygons or self.smooth

    def __post_init__(self) -> None:
        if self.threshold is not None:
            check_threshold(self.threshold)
        if not 0 <= self.min_area < math.inf:
            raise UsageError(f"--min-area is square metres, from 0 up, not {self.min_area}.")
        if self.zone_field and not self.zones:
            raise UsageError("--zone-field names a field of the file given to --zones.")
