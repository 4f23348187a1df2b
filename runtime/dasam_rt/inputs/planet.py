"""Planet: which files of an order belong together, and the usual order of their bands."""

import re

MASK = re.compile(r"(?i)(.*?)_(?:DN_)?udm(2?)(_\w+)?\.tiff?")
IMAGE = re.compile(r"(?i)(.*?)_(?:Analytic(?:MS)?|BGRN|pansharpened)(_\w+)?\.tiff?")
SURFACE_REFLECTANCE = re.compile(r"(?i)_SR[_.]")
USUAL_BANDS = {
    4: ("blue", "green", "red", "nir"),
    5: ("blue", "green", "red", "red edge", "nir"),  # RapidEye
    8: ("coastal", "blue", "first green", "green", "yellow", "red", "red edge", "nir"),
}


def scene_of_mask(name: str) -> str | None:
    """How the names of the images that a mask is for begin."""
    found = MASK.fullmatch(name)
    return re.sub(r"(?i)_AnalyticMS.*", "", found[1]) if found else None


def best_mask(image: str, masks: list[str]) -> str | None:
    """Only the newer kind marks cloud. A clipped image has a clipped mask."""
    newer = [mask for mask in masks if "udm2" in mask.lower()]
    return min(newer, key=lambda mask: ("_clip" in mask) != ("_clip" in image), default=None)
