"""Labels that are drawn as polygons, in any vector format and coordinate system."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from dasam_rt.errors import InputError, UsageError
from dasam_rt.geo.vectors import Features, frame
from dasam_rt.geo.window import Window
from dasam_rt.jobs.ledger import Ledger
from dasam_rt.pixels import DRY, UNOBSERVED, WATER
from dasam_rt.scene.masks import MaskFile, Masks
from dasam_rt.scene.scene import Scene

CLASSES = {"water": WATER, "1": WATER, "1.0": WATER, "true": WATER} | dict.fromkeys(
    ("dry", "0", "0.0", "false"), DRY
)
RESULT_FIELDS = {"source", "area_m2"}  # of the water.gpkg that `dasam-rt infer` writes


@dataclass(frozen=True, eq=False)
class PolygonLabels:
    polygons: np.ndarray  # in pixel coordinates, in the order in which they are drawn
    values: np.ndarray
    observed: Path | None = None  # a mask: all else that it observed is dry
    scene: Scene | None = None

    def __str__(self) -> str:
        return "labelled by polygons"

    def read(self, window: Window) -> np.ndarray:
        labels = np.full(window.shape, UNOBSERVED, np.uint8)
        near = np.flatnonzero(shapely.intersects(shapely.envelope(self.polygons), frame(window)))
        if len(near):
            shapes = zip(self.polygons[near], self.values[near].tolist(), strict=True)
            rasterize(shapes, out=labels, transform=Affine.translation(window.left, window.top))
        if self.observed and self.scene:
            mask = Masks([MaskFile.at(self.observed)], self.scene.place)
            labels[(labels == UNOBSERVED) & (mask.read(window) != UNOBSERVED)] = DRY
            mask.close()
        return labels


@dataclass(frozen=True, eq=False)
class Drawing:
    """A file of polygons, each of a class, and perhaps an area whose rest is dry."""

    features: Features
    values: np.ndarray
    area: Features | None
    is_result: bool

    @classmethod
    def read(cls, path: Path, field: str | None, area: str | None) -> "Drawing":
        features = Features.read(path, layer="water")
        fields = {name.casefold(): values for name, values in features.fields.items()}
        stated = fields.get((field or "class").casefold())
        is_result = fields.keys() >= RESULT_FIELDS and not area
        if stated is None and (field or not (area or is_result)):
            raise UsageError(
                f"{path} has no field '{field or 'class'}' (it has: "
                f"{', '.join(features.fields) or 'none'}). Name the "
                "one that says water or dry with --label-field, "
                "or give --labelled-area if all are water."
            )
        words = [] if stated is None else [str(value).strip().casefold() for value in stated]
        otherwise = WATER if area or is_result else UNOBSERVED
        values = np.array(
            [CLASSES.get(word, otherwise) for word in words] or [WATER] * len(features.polygons)
        )
        if others := sorted(
            {word for word, value in zip(words, values, strict=False) if value == UNOBSERVED}
        ):
            logging.getLogger("dasam").warning(
                f"{np.count_nonzero(values == UNOBSERVED)} polygons of {path} are neither water "
                "nor dry "
                f"({', '.join(others[:8])}), and are left unlabelled."
            )
        return cls(features, values, Features.read(area) if area else None, is_result)

    def mapped_scenes(self) -> dict[str, Path]:
        """For an edited result: the inputs of its folder, and the mask of each."""
        folder = self.features.path.parent
        records = Ledger(folder).records()
        return {
            each: folder / record.result.mask
            for record in records
            for each in record.members or [record.identity]
        }

    def on(
        self, scene: Scene, mask: Path | None = None, all_observed: bool = False
    ) -> PolygonLabels:
        if not scene.place.crs:
            raise InputError(
                f"{scene.label} has no coordinate system, so polygons cannot be laid over it."
            )
        polygons = self.features.on(scene.place)
        # The smaller is drawn later: an island inside a lake, or a pond inside a field.
        order = np.argsort(-shapely.area(polygons), kind="stable")
        order = order[~shapely.is_empty(polygons[order]) & (self.values[order] != UNOBSERVED)]
        under = (
            self.area.on(scene.place)
            if self.area
            else np.array([frame(scene.place.whole)] * all_observed, object)
        )
        under = under[~shapely.is_empty(under)]
        values = np.concatenate([np.full(len(under), DRY), self.values[order]]).astype(np.uint8)
        labels = PolygonLabels(np.concatenate([under, polygons[order]]), values)
        return replace(labels, observed=mask, scene=scene) if mask else labels
