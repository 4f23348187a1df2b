"""A raster in the making.

Windows arrive in any order, and each block is compressed when it is full.
"""

import hashlib
import struct
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Literal

import numpy as np
from zlib_ng import zlib_ng

from dasam_rt.errors import InputError
from dasam_rt.files import atomic
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Shape, Window
from dasam_rt.outputs import cog
from dasam_rt.outputs.cog import BLOCK
from dasam_rt.outputs.styles import Style, raster_style, write_style
from dasam_rt.scene.gdal import RESULT_TAG, bounds, open_raster

PIXELS_TAG = "DASAM_PIXELS"  # a digest of a result's pixels and grid, by which an edit shows
IN_MEMORY_BYTES = 16 << 20
COMPRESSION = 2
SIDECARS = (".aux.xml", ".ovr")  # what a GIS adds beside a raster
Key = tuple[int, int]  # a block's row and column


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Cannot write {path} ({error.strerror or error}). Is the disk full?"
        ) from error


@lru_cache(maxsize=16)
def empty_block(style: Style) -> tuple[bytes, int]:
    """Compressed, and its checksum."""
    block = np.full((BLOCK, BLOCK), style.fill, style.dtype)
    return zlib_ng.compress(block.data, 6), zlib_ng.crc32(block.data)


def pixels_digest(place: Place, checksums: Mapping[Key, int], empty: int) -> str:
    listed = sorted(item for item in checksums.items() if item[1] != empty)
    grid = tuple(value + 0.0 for value in tuple(place.transform)[:6]) if place.transform else None
    return hashlib.sha256(repr((tuple(place.shape), grid, listed)).encode()).hexdigest()[:24]


class Level:
    """One resolution: the blocks that are being filled, and where the finished ones are stored."""

    def __init__(self, shape: Shape, style: Style, store: IO[bytes]) -> None:
        self.whole = Window.whole(shape)
        self.style = style
        self.store = store
        self.filling: dict[Key, np.ndarray] = {}
        self.lacking: dict[Key, int] = {}  # pixels
        self.stored: dict[Key, tuple[int, int]] = {}  # offset and size
        self.checksums: dict[Key, int] = {}
        halved = self.whole.shrunk(2).shape
        self.smaller = Level(halved, style, store) if max(shape) > BLOCK else None

    def block_window(self, key: Key) -> Window:
        return Window(key[0], key[1], key[0] + 1, key[1] + 1).enlarged(BLOCK)

    def write(self, window: Window, values: np.ndarray) -> None:
        for part in window.cells(BLOCK, BLOCK):
            key = part.top // BLOCK, part.left // BLOCK
            block = self.block_window(key)
            if key not in self.filling:
                self.filling[key] = np.full((BLOCK, BLOCK), self.style.fill, self.style.dtype)
                self.lacking[key] = (block & self.whole).area
            self.filling[key][part.within(block)] = values[part.within(window)]
            self.lacking[key] -= part.area
            if not self.lacking[key]:
                self.finish(key)

    def finish(self, key: Key) -> None:
        values = self.filling.pop(key)
        del self.lacking[key]
        self.checksums[key] = zlib_ng.crc32(values.data)
        packed = zlib_ng.compress(values.data, COMPRESSION)
        self.stored[key] = self.store.seek(0, 2), len(packed)
        self.store.write(packed)
        if self.smaller:
            half = self.block_window(key).shrunk(2) & self.smaller.whole
            self.smaller.write(half, values[::2, ::2][: half.shape[0], : half.shape[1]])

    def finish_all(self) -> list["Level"]:
        """This level and the smaller ones. What was never written is empty."""
        for key in list(self.filling):
            self.finish(key)
        return [self, *(self.smaller.finish_all() if self.smaller else [])]

    def blocks(self) -> list[Key]:
        rows, columns = self.whole.shrunk(BLOCK).shape
        return [(row, column) for row in range(rows) for column in range(columns)]

    def packed(self, key: Key) -> bytes:
        if key not in self.stored:
            return empty_block(self.style)[0]
        offset, size = self.stored[key]
        self.store.seek(offset)
        return self.store.read(size)


class Draft:
    """For one thread at a time. Each pixel is written at most once."""

    def __init__(self, place: Place, style: Style, scratch: Path) -> None:
        self.place = place
        self.style = style
        self.scratch = scratch
        self.store = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(scratch))  # noqa: SIM115
        self.full = Level(place.shape, style, self.store)

    def write(self, window: Window, values: np.ndarray) -> None:
        with writing(self.scratch):
            self.full.write(window, values)

    def read(self, window: Window) -> np.ndarray:
        """Once all has been written."""
        self.full.finish_all()
        values = np.full(window.shape, self.style.fill, self.style.dtype)
        for part in window.cells(BLOCK, BLOCK):
            if (key := (part.top // BLOCK, part.left // BLOCK)) in self.full.stored:
                block = np.frombuffer(zlib_ng.decompress(self.full.packed(key)), self.style.dtype)
                inside = part.within(self.full.block_window(key))
                values[part.within(window)] = block.reshape(BLOCK, BLOCK)[inside]
        return values

    def write_cog(self, file: IO[bytes], tags: dict[int, cog.Tag]) -> None:
        levels = self.full.finish_all()
        empty = 0, len(empty_block(self.style)[0])
        sizes = [
            np.array([level.stored.get(key, empty)[1] for key in level.blocks()])
            for level in levels
        ]
        shapes = [level.whole.shape for level in levels]
        file.write(cog.header(list(zip(shapes, sizes, strict=True)), self.style, tags))
        for level in reversed(levels):
            for packed in map(level.packed, level.blocks()):
                file.write(struct.pack("<I", len(packed)) + packed + packed[-cog.FRAME_BYTES :])

    def write_png(self, file: IO[bytes], metadata: Mapping[str, str], orientation: int) -> None:
        """Row by row, where the libraries would hold the whole picture."""

        def chunk(kind: bytes, data: bytes) -> None:
            checksum = zlib_ng.crc32(kind + data)
            file.write(struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum))

        height, width = self.place.shape
        palette = self.style.palette
        assert palette
        file.write(b"\x89PNG\r\n\x1a\n")
        chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0))
        chunk(b"PLTE", np.array(palette, np.uint8).tobytes())
        chunk(b"tRNS", b"\xff" * 255 + b"\0")
        if orientation != 1:  # EXIF with that one tag, so that viewers turn it as they do the photo
            chunk(
                b"eXIf", b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
            )
        for key, value in metadata.items():
            chunk(b"tEXt", f"{key}\0{value}".encode(errors="replace"))
        packer = zlib_ng.compressobj(COMPRESSION)
        for rows in self.place.whole.cells(BLOCK, width):
            chunk(b"IDAT", packer.compress(np.pad(self.read(rows), ((0, 0), (1, 0))).data))
        chunk(b"IDAT", packer.flush())
        chunk(b"IEND", b"")

    def publish(self, path: Path, metadata: Mapping[str, str], orientation: int = 1) -> None:
        """As a Cloud-Optimized GeoTIFF, or a PNG if that is its name."""
        sidecar = None
        with writing(path):
            self.full.finish_all()
            digest = pixels_digest(self.place, self.full.checksums, empty_block(self.style)[1])
            metadata = {**metadata, PIXELS_TAG: digest}
            with atomic(path) as partial, partial.open("wb") as file:
                if path.suffix == ".png":
                    self.write_png(file, metadata, orientation)
                else:
                    tags, sidecar = cog.place_tags(self.place)
                    self.write_cog(file, tags | cog.metadata_tag(metadata))
            for ending in SIDECARS:  # of the raster that was replaced
                Path(f"{path}{ending}").unlink(missing_ok=True)
            if sidecar:
                Path(f"{path}.aux.xml").write_bytes(sidecar)
            if path.suffix != ".png":
                write_style(path, raster_style(self.style))

    def close(self) -> None:
        self.store.close()


def inspect(path: Path) -> tuple[Literal["own", "edited", "foreign"], dict[str, str]]:
    """Whether DASAM made a raster, and its tags. Statistics and overviews are not edits."""
    try:
        with open_raster(path) as file:
            tags = file.tags()
            if RESULT_TAG not in tags:
                return "foreign", {}
            fill = file.nodata or 0
            checksums = {}
            for part in Window.whole(file.shape).cells(BLOCK, BLOCK):
                block = np.full((BLOCK, BLOCK), fill, file.dtypes[0])
                block[: part.shape[0], : part.shape[1]] = file.read(1, window=bounds(part))
                checksums[part.top // BLOCK, part.left // BLOCK] = zlib_ng.crc32(block.data)
            empty = zlib_ng.crc32(np.full((BLOCK, BLOCK), fill, file.dtypes[0]).data)
            place = Place(file.shape) if path.suffix == ".png" else Place.of(file)
            digest = pixels_digest(place, checksums, empty)
    except InputError:
        return "foreign", {}
    return ("own" if tags.get(PIXELS_TAG, digest) == digest else "edited"), tags
