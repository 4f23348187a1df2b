"""Sentinel-2: where a product keeps its files, and its reflectance."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from defusedxml import ElementTree

from dasam_rt.scene.bands import band_number
from dasam_rt.scene.layout import Scaling

METADATA = re.compile(r"(?i)MTD_MSIL(1C|2A)\.xml|product_metadata\.xml|S2\w+_MTD_SAFL\w+\.xml")
RESOLUTION_FOLDER = re.compile(r"R\d0m")
BAND_IDS = ["1", "2", "3", "4", "5", "6", "7", "8", "8a", "9", "10", "11", "12"]
UNITS = ("BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE", "QUANTIFICATION_VALUE")


def product_folder(file: PurePosixPath) -> PurePosixPath | None:
    """The .SAFE, or the folder of a tile on AWS, that a file lies inside."""
    for parent in file.parents:
        if parent.name == "GRANULE":
            return parent.parent
    return file.parent.parent if RESOLUTION_FOLDER.fullmatch(file.parent.name) else None


def granule_of(file: PurePosixPath) -> str:
    return file.parts[file.parts.index("GRANULE") + 1] if "GRANULE" in file.parts[:-2] else ""


def describes(xml: bytes, file_name: str) -> bool:
    """False if the metadata lying beside loose band files is of another date or tile."""
    marks = re.findall(r"T\d\d[A-Z]{3}(?=_)|(?<!\d)20\d{6}(?=T\d{6})", file_name)
    names_them = re.search(rb"20\d{6}T\d{6}", xml)
    return not names_them or all(mark.encode() in xml for mark in marks)


def scalings(xml: bytes, names: Sequence[str]) -> list[Scaling]:
    nodes = ElementTree.fromstring(xml).iter()
    values = {(node.tag.split("}")[-1], node.get("band_id")): node.text for node in nodes}
    stated = (values[tag, None] for tag in UNITS if (tag, None) in values)
    unit = float(next(stated, "no quantification value"))
    found = []
    for name in names:
        band = str(BAND_IDS.index(band_number(name) or "4"))
        offset = values.get(("BOA_ADD_OFFSET", band)) or values.get(("RADIO_ADD_OFFSET", band)) or 0
        found.append((1 / unit, float(offset) / unit))
    return found


def usual_scaling(file_name: str, dtype: str) -> Scaling | None:
    """Of those who hand out Sentinel-2 in a form of their own, with no offset."""
    if "(Raw)" in file_name:  # the Copernicus Browser
        return {"uint16": (1 / 65535, 0.0), "float32": (1.0, 0.0)}.get(dtype)
    is_theia_or_hls = re.search(r"_[FS]RE_B|^HLS\.", file_name)
    return (1e-4, 0.0) if is_theia_or_hls and dtype == "int16" else None
