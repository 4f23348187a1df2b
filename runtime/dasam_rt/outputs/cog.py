"""The header of a Cloud-Optimized GeoTIFF, for blocks that are already compressed.

GDAL's own writer only copies a finished raster, which would decode and encode all of it again after
the last tile. The tags of the coordinate system are still GDAL's, from a file of one pixel.
"""

import struct
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import numpy as np
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

from dasam_rt.files import private_folder
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Shape
from dasam_rt.outputs.styles import Style

BLOCK = 512
LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
FRAME_BYTES = 4  # before and after each block, as the layout says
TEXT, SHORT, LONG, DOUBLE, LONG8 = 2, 3, 4, 12, 16
TYPES = {TEXT: "u1", SHORT: "<u2", LONG: "<u4", DOUBLE: "<f8", LONG8: "<u8"}
PIXEL_SCALE, TIE_POINTS, TRANSFORMATION = 33550, 33922, 34264
SYSTEM_TAGS = (34735, 34736, 34737, 50844)  # the three of GeoTIFF's keys, and RPCs


class Tag(NamedTuple):
    kind: int
    data: bytes

    @classmethod
    def of(cls, kind: int, values: Any) -> "Tag":
        return cls(kind, np.asarray(values, TYPES[kind]).tobytes())

    @classmethod
    def text(cls, text: str) -> "Tag":
        return cls(TEXT, text.encode(errors="replace") + b"\0")


def system_tags(**profile: Any) -> tuple[dict[int, Tag], bytes | None]:
    """Also GDAL's sidecar, for a coordinate system that a GeoTIFF cannot hold."""
    with tempfile.TemporaryDirectory(dir=private_folder()) as folder:
        path = Path(folder, "pixel.tif")
        rasterio.open(
            path, "w", "GTiff", 1, 1, 1, dtype="uint8", endianness="little", **profile
        ).close()
        stored = path.read_bytes()
        sidecar = next((each.read_bytes() for each in Path(folder).glob("*.aux.xml")), None)
    (start,) = struct.unpack_from("<I", stored, 4)
    (count,) = struct.unpack_from("<H", stored, start)
    tags = {}
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        code, kind, length, offset = struct.unpack_from("<HHII", stored, entry)
        if code in SYSTEM_TAGS or (code == TIE_POINTS and "gcps" in profile):
            size = length * np.dtype(TYPES[kind]).itemsize
            offset = offset if size > 4 else entry + 8
            tags[code] = Tag(kind, stored[offset : offset + size])
    return tags, sidecar


@lru_cache(maxsize=64)
def crs_tags(crs: str | None) -> tuple[dict[int, Tag], bytes | None]:
    return system_tags(crs=crs, transform=Affine.scale(2, -2))


def place_tags(place: Place) -> tuple[dict[int, Tag], bytes | None]:
    if place.gcps:
        points = [GroundControlPoint(*point) for point in place.gcps]
        return system_tags(crs=place.crs or CRS(), gcps=points, rpcs=place.rpcs)
    if not place.transform:
        return system_tags(rpcs=place.rpcs) if place.rpcs else ({}, None)
    a, b, c, d, e, f = tuple(place.transform)[:6]
    tags, sidecar = crs_tags(place.crs)
    if place.rpcs:
        tags, sidecar = system_tags(crs=place.crs, transform=place.transform, rpcs=place.rpcs)
    if b == d == 0 and a > 0 > e:
        scale, corner = Tag.of(DOUBLE, [a, -e, 0]), Tag.of(DOUBLE, [0, 0, 0, c, f, 0])
        return tags | {PIXEL_SCALE: scale, TIE_POINTS: corner}, sidecar
    matrix = [a, b, 0, c, d, e, 0, f, 0, 0, 0, 0, 0, 0, 0, 1]
    return tags | {TRANSFORMATION: Tag.of(DOUBLE, matrix)}, sidecar


def metadata_tag(metadata: Mapping[str, str]) -> dict[int, Tag]:
    # GDAL unescapes each value twice.
    items = "".join(
        f'<Item name="{key}">{escape(escape(value))}</Item>' for key, value in metadata.items()
    )
    return {42112: Tag.text(f"<GDALMetadata>{items}</GDALMetadata>")}


@lru_cache(maxsize=64)
def style_tags(style: Style) -> dict[int, Tag]:
    dtype = np.dtype(style.dtype)
    tags = {
        258: Tag.of(SHORT, 8 * dtype.itemsize),  # bits a sample
        259: Tag.of(SHORT, 8),  # deflate
        262: Tag.of(SHORT, 3 if style.palette else 1),  # a palette, or grey
        277: Tag.of(SHORT, 1),  # samples a pixel
        284: Tag.of(SHORT, 1),  # in one plane
        322: Tag.of(SHORT, BLOCK),
        323: Tag.of(SHORT, BLOCK),
        339: Tag.of(SHORT, 3 if dtype.kind == "f" else 1),  # floating point, or unsigned
    }
    if style.palette:
        tags[320] = Tag.of(SHORT, np.array(style.palette).T * 257)
    if style.nodata is not None:
        tags[42113] = Tag.text(f"{style.nodata:g}")
    return tags


def directory(tags: dict[int, Tag], start: int, is_last: bool, big: bool) -> bytes:
    """One image's tags, to lie at `start`, followed by the values that do not fit in them."""
    counter, pointer = ("<Q", "<Q") if big else ("<H", "<I")
    room = struct.calcsize(pointer)
    values_start = start + struct.calcsize(counter) + len(tags) * (4 + 2 * room) + room
    entries, values = struct.pack(counter, len(tags)), b""
    for code, (kind, data) in sorted(tags.items()):
        count = len(data) // np.dtype(TYPES[kind]).itemsize
        entries += struct.pack("<HH", code, kind) + struct.pack(pointer, count)
        if len(data) <= room:
            entries += data.ljust(room, b"\0")
        else:
            entries += struct.pack(pointer, values_start + len(values))
            values += data + b"\0" * (len(data) % 2)
    return entries + struct.pack(pointer, 0 if is_last else values_start + len(values)) + values


def header(
    levels: Sequence[tuple[Shape, np.ndarray]], style: Style, first_tags: dict[int, Tag]
) -> bytes:
    """`levels` has each one's shape and the sizes of its blocks, from the full resolution down.

    The blocks follow the header from the smallest overview up, each inside its frame.
    """
    framed = [sizes + 2 * FRAME_BYTES for _, sizes in levels]
    big = sum(int(sizes.sum()) for sizes in framed) > 4_000_000_000
    note = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(LAYOUT) + LAYOUT
    note += b"\0" * (len(note) % 2)
    start = (
        b"II+\0\x08\0\0\0" + struct.pack("<Q", 16 + len(note))
        if big
        else b"II*\0" + struct.pack("<I", 8 + len(note))
    )

    def built(data_start: int) -> bytes:
        result = start + note
        for index, ((height, width), sizes) in enumerate(levels):
            before = data_start + sum(int(smaller.sum()) for smaller in framed[index + 1 :])
            offsets = before + np.cumsum(framed[index]) - framed[index] + FRAME_BYTES
            tags = style_tags(style) | (first_tags if index == 0 else {254: Tag.of(LONG, 1)})
            tags |= {256: Tag.of(LONG, width), 257: Tag.of(LONG, height)}
            tags |= {324: Tag.of(LONG8 if big else LONG, offsets), 325: Tag.of(LONG, sizes)}
            result += directory(tags, len(result), index == len(levels) - 1, big)
        return result

    return built(len(built(0)))
