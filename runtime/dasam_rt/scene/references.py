"""The other files that a raster leads GDAL to.

They are part of what a result depends on. And only a VRT that the user names may lead to a URL.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from defusedxml import ElementTree

from dasam_rt.errors import InputError, first_line
from dasam_rt.inputs.input import URL, Address
from dasam_rt.scene.gdal import SELF_CONTAINED, open_dataset, reading

IN_ARCHIVE = re.compile(r"(?i)/vsi(?:zip|tar)/\{?(.+?\.(?:zip|tar|tgz|tar\.gz))\}?/(.+)")
REMOTE = re.compile(r"(?i)/vsi(curl|s3|gs)(?:_streaming)?/(.+)")
SUBDATASET = re.compile(r'(?i)(?:netcdf|hdf5):"?(/[^":]+|[^":/][^":]*)"?:[^:]+')
NAMING = re.compile(r"(?i)source(filename|dataset)|.*(path|_dataset|filename.*)")
MAX_DEPTH = 16


def is_vrt(path: str) -> bool:
    """As GDAL tells one, whatever the file is called."""
    with open(path, "rb") as file:  # noqa: PTH123
        return b"<VRTDataset" in file.read(1024)


def names_in(vrt: str) -> Iterator[str]:
    try:
        root = ElementTree.fromstring(Path(vrt).read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{vrt} is a damaged VRT ({first_line(error)}).") from error
    for node in root.iter():
        attributes = {key.lower(): value for key, value in node.attrib.items()}
        tag = node.tag.rpartition("}")[2]
        named = attributes.get("name", "") if tag == "Argument" else attributes.get("key", tag)
        if NAMING.fullmatch(named) and (name := (node.text or "").strip()) and tag != "MDI":
            relative = attributes.get("relativetovrt") == "1" and not URL.match(name)
            if inner := SUBDATASET.fullmatch(name):
                name = inner[1]
            yield os.path.join(os.path.dirname(os.path.realpath(vrt)), name) if relative else name  # noqa: PTH118, PTH120
        yield from (
            value for key, value in attributes.items() if key.startswith("source") and "/" in value
        )


def address_of(name: str) -> Address:
    if found := REMOTE.fullmatch(name):
        return Address(
            found[2] if found[1].lower() == "curl" else f"{found[1].lower()}://{found[2]}"
        )
    if found := IN_ARCHIVE.fullmatch(name):
        return Address(found[1], found[2])
    return Address(name)


def not_named(top: Address, other: object) -> InputError:
    return InputError(
        f"{top} leads to {other}, which is not a local image. "
        "DASAM follows that only from a .vrt file that is named on the command line."
    )


def check_sidecars(path: str, top: Address, overviews: bool) -> Iterator[Address]:
    """GDAL opens a mask or overviews with any driver, and a VRT's sources use their overviews."""
    for ending in (".msk", ".MSK", ".ovr", ".OVR")[: 4 if overviews else 2]:
        if os.path.exists(path + ending):  # noqa: PTH110
            check_plain(path + ending, top)
            if ending.lower() == ".msk":
                yield Address(path + ending)


def check_plain(name: str, top: Address, overviews: bool = True) -> None:
    try:
        with reading(name), open_dataset(name, SELF_CONTAINED) as file:
            elsewhere = overviews and file.tags(ns="OVERVIEWS").get("OVERVIEW_FILE")
    except InputError as error:
        raise not_named(top, name) from error
    if elsewhere:
        raise not_named(top, address_of(elsewhere))


def references(top: Address, virtual: bool) -> list[Address]:
    """All the files behind the local file `top`, but for itself. A VRT is `virtual`."""
    if top.member:
        return []
    trusted = top.named and top.name.lower().endswith(".vrt")
    found = dict.fromkeys(check_sidecars(top.location, top, overviews=False))

    def follow(vrt: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"{top} nests VRTs more than {MAX_DEPTH} deep.")
        for name in dict.fromkeys(names_in(vrt)):
            address = address_of(name)
            if address in found:
                continue
            local = not address.is_remote and Path(address.location).is_file()
            if not local and not (trusted and address.is_remote):
                if re.match(r"/vsi|\w\w+:|<", name):
                    raise not_named(top, address)
                raise InputError(f"{top} points to {address}, which is not there.")
            found[address] = None
            if local and not address.member and is_vrt(name):
                follow(name, depth + 1)
            elif not trusted:
                check_plain(name, top)
            if local and not address.member:
                found.update(dict.fromkeys(check_sidecars(name, top, overviews=not trusted)))

    if virtual:
        follow(top.location, 0)
    return list(found)
