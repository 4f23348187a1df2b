"""Bands on a grid, read by window from any thread: a file, an open dataset or an array."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, Protocol, TypeVar

import numpy as np
from rasterio.crs import CRS
from rasterio.enums import MaskFlags

from dasam_rt.errors import InputError
from dasam_rt.files import cache_folder, plain_name
from dasam_rt.geo.grids import check_size
from dasam_rt.geo.place import Place
from dasam_rt.geo.window import Shape, Window
from dasam_rt.inputs import remote
from dasam_rt.inputs.input import Address
from dasam_rt.scene.gdal import SELF_CONTAINED, bounds, open_dataset, reading
from dasam_rt.scene.references import is_vrt, references

Result = TypeVar("Result")
MASK_BAND = 0  # stands for a file's internal or .msk mask among the numbers of its bands
SMALL_PIXELS = 1 << 22  # a raster of no more is read whole
WIDEST_STRIP = 16_384
KNOWN_ENDING = re.compile(r"(?i)\.(tiff?|jpe?g|png|jp2|webp|bmp|ntf|gpkg)$")


@dataclass(frozen=True)
class Header:
    place: Place
    dtypes: tuple[str, ...]
    names: tuple[str, ...]  # "" for a band with none
    colours: tuple[str, ...]  # GDAL's colour tags
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    nodata: tuple[float | None, ...]
    tags: dict[str, str] = field(default_factory=dict)
    lossy: bool = False
    masked: bool = False  # it has an internal or .msk mask
    striped: bool = False  # a window costs as much as its whole rows
    block: Shape = (1, 1)  # what is decoded at a time

    @property
    def count(self) -> int:
        return len(self.dtypes)

    @classmethod
    def of(cls, file: Any) -> "Header":
        def name(band: int, description: str | None) -> str:
            tags = {} if description else file.tags(band)
            steps = [
                f"{key[11:]} {value}"
                for key, value in tags.items()
                if key.startswith("NETCDF_DIM_")
            ]
            dates = [step for step in steps if not step.startswith("band ")]
            return (description or tags.get("BANDNAME") or ", ".join(dates)).strip()

        flags = set(file.mask_flag_enums[0]) if file.count else set()
        compression = file.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
        return cls(
            Place.of(file),
            tuple(file.dtypes),
            tuple(name(*band) for band in enumerate(file.descriptions, 1)),
            tuple(colour.name for colour in file.colorinterp),
            tuple(file.scales),
            tuple(file.offsets),
            tuple(file.nodatavals),
            file.tags(),
            lossy=file.driver in ("JPEG", "WEBP") or compression.endswith(("JPEG", "WEBP")),
            masked=MaskFlags.per_dataset in flags
            and not {MaskFlags.alpha, MaskFlags.nodata} & flags,
            striped=bool(file.count) and file.block_shapes[0][1] >= file.width,
            block=file.block_shapes[0] if file.count else (1, 1),
        )


class Raster(Protocol):
    header: Header

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        """(bands, H, W). Bands count from 1."""

    def overview(self, bands: Sequence[int], shape: Shape) -> np.ndarray | None:
        """The whole raster at about `shape`, if that is cheaper than samples of it."""

    def version(self) -> object:
        """Changes when the pixels do."""

    def close(self) -> None:
        """It opens again on the next read."""


def read_dataset(file: Any, bands: Sequence[int], window: Window, **options: Any) -> np.ndarray:
    if bands[0] == MASK_BAND:
        return file.read_masks([1], window=bounds(window), **options)
    return file.read(list(bands), window=bounds(window), **options)


def stamp(address: Address) -> tuple[int, int, str]:
    """A local file's size and time of change, and a few of its bytes: those two can be copied."""
    with open(address.location, "rb", buffering=0) as file:  # noqa: PTH123
        status = os.fstat(file.fileno())
        digest = hashlib.sha256()
        for third in range(1, 4):
            file.seek(max(0, status.st_size * third // 3 - 4096))
            digest.update(file.read(4096))
    return status.st_size, status.st_mtime_ns, digest.hexdigest()[:12]


class Unpacked:
    """Bands that can only be decoded from the top, decoded once into a scratch file."""

    def __init__(self, file: Any, bands: Sequence[int]) -> None:
        self.dtype = file.dtypes[bands[0] - 1]
        self.shape = (len(bands), *file.shape)
        try:  # the system's folder for this may be in memory
            cache_folder().mkdir(parents=True, exist_ok=True)
            self.scratch = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        except OSError:
            self.scratch = tempfile.TemporaryFile()  # noqa: SIM115
        self.bands = list(bands)
        # GDAL caches one huge block at a time, so then one band is finished before the next.
        groups = [[band] for band in bands] if file.block_shapes[0][0] > 256 else [self.bands]
        row_bytes = file.width * np.dtype(self.dtype).itemsize
        for group in groups:
            for rows in Window.whole(file.shape).cells(256, file.width):
                for band, values in zip(group, read_dataset(file, group, rows), strict=True):
                    self.scratch.seek((self.bands.index(band) * file.height + rows.top) * row_bytes)
                    self.scratch.write(values.data)
        self.scratch.flush()

    def read(self, window: Window) -> np.ndarray:
        return np.array(
            np.memmap(self.scratch, self.dtype, "r", shape=self.shape)[(..., *window.slices)]
        )


def reads_in_order_only(file: Any) -> bool:
    height, width = file.block_shapes[0]
    if file.width * file.height <= SMALL_PIXELS:
        return False
    one_strip = (
        file.driver == "GTiff"
        and height == 1
        and not file.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1)
    )
    too_large = height * width > 4 * SMALL_PIXELS or width > WIDEST_STRIP
    return (
        file.driver in ("JPEG", "PNG", "WEBP")
        or (one_strip and bool(file.compression))
        or too_large
    )


class FileRaster:
    """Each thread that reads gets a handle of its own."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.idle: list[Any] = []
        self.lock = Lock()
        self.unpacked: dict[tuple[int, ...], Unpacked] = {}
        local = not address.is_remote
        if local and not os.path.isfile(address.location):  # noqa: PTH113
            raise InputError(f"{address} is not a regular file.")
        virtual = local and not address.member and is_vrt(address.location)
        self.others = references(address, virtual) if local else []
        self.is_remote = not local or any(other.is_remote for other in self.others)
        self.drivers: Sequence[str] | None = SELF_CONTAINED
        if virtual:
            self.drivers = ["VRT"]
        elif address.named and local and not KNOWN_ENDING.search(address.name):
            self.drivers = None
        self.once_described: dict[str, Any] = {}
        self.forget_fetched()
        self.first_version = self.version()
        self.header, self.in_order_only = self.using(self.describe)
        if self.drivers == SELF_CONTAINED:  # most of opening is looking up the coordinate system
            self.once_described = {"GDAL_GEOREF_SOURCES": "NONE"}

    def __reduce__(self) -> tuple[Any, ...]:
        return FileRaster, (self.address,)

    def gdal_name(self, address: Address) -> str:
        if address.is_remote:
            return remote.gdal_name(address)
        name = plain_name(address.location)
        if not address.member:
            return name
        return f"/vsi{'zip' if name.lower().endswith('.zip') else 'tar'}/{name}/{address.member}"

    def describe(self, file: Any) -> tuple[Header, bool]:
        check_size(file.shape, self.address)
        header = Header.of(file)
        if header.place.transform and not header.place.crs and (crs := self.crs_beside()):
            header = replace(header, place=replace(header.place, crs=crs))
        in_order_only = bool(file.count) and reads_in_order_only(file)
        return replace(header, striped=header.striped and not in_order_only), in_order_only

    def crs_beside(self) -> str | None:
        """From the .prj beside a world file, which GDAL reads only for some formats."""
        for ending in (".prj", ".PRJ") * (not self.address.is_remote):
            inner = self.address.member or self.address.location
            name = os.path.splitext(inner)[0] + ending  # noqa: PTH122
            beside = replace(self.address, member=name) if self.address.member else Address(name)
            try:
                text = beside.read_bytes().decode("utf-8-sig", "replace")
            except (OSError, KeyError, StopIteration):
                continue
            try:
                crs = CRS.from_wkt(text.strip(), morph_from_esri_dialect=True)
            except ValueError as error:
                raise InputError(f"{beside} does not hold a coordinate system.") from error
            code = crs.to_epsg()
            return str((CRS.from_epsg(code) if code else crs).to_wkt())
        return None

    def using(self, action: Callable[[Any], Result]) -> Result:
        """Calls `action` with an open dataset. Over a network, a failure is tried again."""
        options = (remote.gdal_options() if self.is_remote else {}) | self.once_described
        for attempt in range(remote.ATTEMPTS if self.is_remote else 1):
            try:
                with reading(self.address, self.is_remote, **options):
                    try:
                        file = self.idle.pop()
                    except IndexError:
                        file = open_dataset(self.gdal_name(self.address), self.drivers)
                    result = action(file)
                self.idle.append(file)
                return result
            except InputError:
                if not self.is_remote or attempt == remote.ATTEMPTS - 1:
                    raise
                remote.pause(attempt)
                self.close_handles()
                self.forget_fetched(always=True)
        raise AssertionError

    def forget_fetched(self, always: bool = False) -> None:
        """GDAL remembers a URL's bytes and failures, until a handle that is not to cache closes."""
        for address in (each for each in (self.address, *self.others) if each.is_remote):
            if always or address.identity in fetched:
                name = self.gdal_name(address)
                options = remote.gdal_options() | {"CPL_VSIL_CURL_NON_CACHED": name.split("://")[0]}
                with suppress(InputError), reading(address, True, **options):
                    open_dataset(name, SELF_CONTAINED).close()
            fetched.add(address.identity)

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        if not self.in_order_only or bands[0] == MASK_BAND:
            return self.using(lambda file: read_dataset(file, bands, window))
        with self.lock:
            if tuple(bands) not in self.unpacked:
                self.unpacked[tuple(bands)] = self.using(lambda file: Unpacked(file, bands))
                self.close_handles()  # they hold the decoded strip
            return self.unpacked[tuple(bands)].read(window)

    def overview(self, bands: Sequence[int], shape: Shape) -> np.ndarray | None:
        """A local file's overviews are not used: a GIS adds them, and that must change nothing."""
        if not self.address.is_remote or not self.using(lambda file: file.overviews(1)):
            return None
        whole = self.header.place.whole
        return self.using(
            lambda file: read_dataset(file, bands, whole, out_shape=(len(bands), *shape))
        )

    def version(self) -> object:
        return [self.version_of(address) for address in (self.address, *self.others)]

    def version_of(self, address: Address) -> object:
        if not address.is_remote:
            return stamp(address)
        if stated := remote.version(address):
            return stated
        with (
            reading(address, True, **remote.gdal_options()),
            open_dataset(self.gdal_name(address), SELF_CONTAINED) as file,
        ):
            return content_mark(file)

    def close_handles(self) -> None:
        while self.idle:
            with suppress(IndexError):
                self.idle.pop().close()

    def close(self) -> None:
        self.close_handles()
        self.unpacked.clear()


fetched: set[str] = set()  # the URLs that this process has opened


def content_mark(file: Any) -> str:
    """For a server that states no version: the sizes of the blocks, and the pixels of one."""
    height, width = file.block_shapes[0]
    rows, columns = -(-file.height // height), -(-file.width // width)
    blocks = np.unique(np.linspace(0, rows * columns - 1, 2000).astype(int))
    sizes = [
        file.get_tag_item(f"BLOCK_SIZE_{n % columns}_{n // columns}", "TIFF", 1) for n in blocks
    ]
    middle = Window(0, 0, height, width).moved(rows // 2 * height, columns // 2 * width)
    pixels = read_dataset(file, [1], middle & Window.whole(file.shape))
    return hashlib.sha256(repr(sizes).encode() + pixels.tobytes()).hexdigest()


class HeldRaster:
    """A raster that the caller holds: an array, or an open dataset. One thread reads at a time."""

    def __init__(self, header: Header, read: Callable[[Sequence[int], Window], np.ndarray]) -> None:
        self.header = header
        self.read_alone = read
        self.lock = Lock()

    @classmethod
    def of_dataset(cls, file: Any) -> "HeldRaster":
        def read(bands: Sequence[int], window: Window) -> np.ndarray:
            with reading(Address(file.name)):
                return read_dataset(file, bands, window)

        return cls(Header.of(file), read)

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        with self.lock:
            return self.read_alone(bands, window)

    def overview(self, bands: Sequence[int], shape: Shape) -> None:
        return None

    def version(self) -> None:
        return None

    def close(self) -> None:
        """It is the caller's to close."""
