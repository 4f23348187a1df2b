"""Landsat: the names of a product's files, and its reflectance."""

import math
import re
from collections.abc import Sequence

from dasam_rt.scene.bands import band_number
from dasam_rt.scene.layout import LANDSAT_SURFACE, Scaling

METADATA = re.compile(r"(?i).*_MTL\.(txt|xml)")
# A scene, or a tile of the Analysis Ready Data, and then what tells its files apart.
FILE = re.compile(
    r"(?i)(L[COTE]0\d_(?:L[12]\w\w|CU|AK|HI)_\d{6}_\d{8}_\d{8}_\d\d(?:_(?:T1|T2|RT))?)_"
    r"(?:SR_|ST_|TOA_|BT_|B\d|BQA|QA_|GM_|MTL|ANG|GCP|[SV][AZ]A\b|thumb)\w*\.\w+"
)
COLLECTION_2_SURFACE = re.compile(r"(?i)L[COTE]0\d_\w+_02(_\w\w)?_SR_B\d")


def usual_scaling(file_name: str) -> Scaling | None:
    return LANDSAT_SURFACE if COLLECTION_2_SURFACE.match(file_name) else None


def scalings(mtl: bytes, names: Sequence[str]) -> list[Scaling] | None:
    """None for the surface reflectance of Collection 1, whose MTL file is that of level 1."""
    text = mtl.decode("ascii")
    surface = names[0].upper().startswith("SR_")
    if surface and "L1_METADATA_FILE" in text:
        return None
    # A level 2 file repeats the keys of level 1, in a group of their own.
    group = text[text.index("LEVEL2_SURFACE_REFLECTANCE" if surface else "RADIOMETRIC_RESCALING") :]

    def value(key: str, within: str) -> float:
        return float(re.findall(rf"(?i){key}\W+?(-?\d[\d.E+-]*)", within)[0])

    sun = 1 if surface else math.sin(math.radians(value("SUN_ELEVATION", text)))
    return [
        (
            value(f"REFLECTANCE_MULT_BAND_{number}", group) / sun,
            value(f"REFLECTANCE_ADD_BAND_{number}", group) / sun,
        )
        for number in map(band_number, names)
    ]
