"""Maxar: the order of an image's bands, from the IMD file beside it."""

import re
from dataclasses import replace

from dasam_rt.inputs.input import Address

IMAGE = re.compile(r"(?i)(.*-[MS]\d\w\w?)(_R\d+C\d+)?(-.*)\.(tiff?|ntf|jp2)")
BANDS = {"B": "blue", "G": "green", "R": "red", "N": "nir", "N1": "nir"}


def band_names(image: Address) -> tuple[str, ...]:
    """Empty if there is no IMD file. The tiles of one image share it."""
    inner = image.member or image.location
    folder = inner.removesuffix(image.name)
    found = IMAGE.fullmatch(image.name)
    stem = found[1] + found[3] if found else image.name.rpartition(".")[0]
    for ending in (".IMD", ".imd") * (not image.is_remote):
        name = folder + stem + ending
        beside = replace(image, member=name) if image.member else Address(name)
        try:
            text = beside.read_bytes().decode("ascii", "replace")
        except (OSError, KeyError, StopIteration):
            continue
        groups = re.findall(r"BEGIN_GROUP\s*=\s*BAND_(\w+)", text)
        return tuple(BANDS.get(group, "other") for group in groups)
    return ()
