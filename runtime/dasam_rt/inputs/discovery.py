"""Finding the scenes in what the user names. A product is one, however many files it has."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from dasam_rt.errors import InputError, UsageError
from dasam_rt.inputs import landsat, planet, sentinel2, stac
from dasam_rt.inputs.input import IMAGE, URL, Address, Input
from dasam_rt.inputs.listing import ARCHIVE, Listing
from dasam_rt.inputs.products import BAND_FILE, band_file_products, has_one_band, planet_products
from dasam_rt.inputs.renderings import CLASSES, not_scenes
from dasam_rt.scene.gdal import open_raster

IMAGE_FILE = re.compile(r"(?i)\.(tiff?|jpe?g|png|jp2|vrt|webp|bmp|img|ntf)$")
OTHER_IMAGERY = re.compile(
    r"(?i)\.(nc4?|hdf[45]?|h5|he5|ecw|sid|kmz|mbtiles|bil|bsq|bip|gif|heic|dng|7z|rar|gz|zip|tar|tgz)$"
)
RESULT = re.compile(r"(?i)(_water|_probability|^change|^occurrence|^observations)\.(tif|png)$")


@dataclass
class Found:
    inputs: list[Input] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # imagery that will not be mapped
    owners: dict[PurePosixPath, list[Input]] = field(default_factory=dict)  # of a product's files


def find_images(folder: Path) -> list[Path]:
    listing = Listing.of_folder(folder)
    for problem in listing.problems.values():
        raise InputError(problem)
    return [folder / file for file in listing.files if IMAGE_FILE.search(file.name)]


def holds_tiles(geopackage: Path) -> bool:
    try:
        with open_raster(geopackage):
            return True
    except InputError:
        return False


def products_in(listing: Listing) -> Found:
    found = Found()
    products = list(band_file_products(listing))
    claimed = {file for product in products for file in product.claimed}
    others = [
        file for file in listing.files if file not in claimed and not RESULT.search(file.name)
    ]
    for product in (*products, *planet_products(listing, others)):
        found.inputs.append(product.scene)
        for file in dict.fromkeys(product.claimed):
            found.owners.setdefault(file, []).append(product.scene)
    return found


def in_listing(listing: Listing, masks: bool) -> Found:
    """With `masks`, earlier water masks are inputs too."""
    found = products_in(listing)
    for folder, problem in listing.problems.items():
        found.inputs.append(
            Input(str(listing.root / folder), str(folder / "unlisted"), problem=problem)
        )
    for file in (file for file in listing.files if file not in found.owners):
        address = listing.address(file)
        local = None if listing.is_archive else listing.root / file
        if local and ARCHIVE.search(file.name):
            inner = in_archive(local, file.parent, masks)
            found.inputs += inner.inputs
            found.passed_over += inner.passed_over
        elif (
            RESULT.search(file.name)
            and not (masks and "_water." in file.name)
            and has_one_band(listing, file)
        ):
            continue
        elif IMAGE_FILE.search(file.name) or (
            local and file.suffix.lower() == ".gpkg" and local.is_file() and holds_tiles(local)
        ):
            found.inputs.append(Input.image(address, str(file.with_suffix(""))))
        elif OTHER_IMAGERY.search(file.name):
            found.passed_over.append(str(address))
    images = [each for each in found.inputs if IMAGE in each.files]
    products = [each for each in found.inputs if each.files and IMAGE not in each.files]
    dropped = dict.fromkeys(not_scenes(images, products))
    found.passed_over += [each.label for each in dropped]
    found.inputs = sorted(
        (each for each in found.inputs if each not in dropped), key=lambda each: each.name
    )
    return found


def in_archive(path: Path, folder: PurePosixPath, masks: bool) -> Found:
    stem = folder / ARCHIVE.sub("", path.name).removesuffix(".SAFE")
    found = in_listing(Listing.of_archive(path), masks)
    if len(found.inputs) == 1 and IMAGE not in found.inputs[0].files:
        found.inputs = [replace(found.inputs[0], label=str(path), name=str(stem))]
        return found
    short = [PurePosixPath(each.name).name for each in found.inputs]
    names = short if len(set(short)) == len(short) else [each.name for each in found.inputs]
    found.inputs = [
        replace(each, name=str(stem / name)) for each, name in zip(found.inputs, names, strict=True)
    ]
    return found


class Discovery:
    """Lists each folder once, however many of its files are named."""

    def __init__(self, masks: bool) -> None:
        self.masks = masks
        self.products = cache(lambda root, deep: products_in(Listing.of_folder(root, deep)))

    def product_of(self, path: Path) -> list[Input]:
        """What naming the file's product would give, if it is of one."""
        absolute = PurePosixPath(Path(os.path.abspath(path)).as_posix())  # noqa: PTH100
        home = sentinel2.product_folder(absolute)
        if sentinel2.METADATA.fullmatch(path.name):
            home = absolute.parent
        of_bands = BAND_FILE.fullmatch(path.name) or landsat.FILE.fullmatch(path.name)
        of_planet = planet.IMAGE.fullmatch(path.name) or planet.MASK.fullmatch(path.name)
        if not (home or of_bands or of_planet):
            return []
        inside = absolute.relative_to(home or absolute.parent)
        climbs = len(inside.parts) - 1
        root = path.parents[climbs] if climbs < len(path.parents) else Path(str(home))
        owners = self.products(root, bool(home) or "RE_B" in path.name).owners.get(inside, [])
        if of_bands and not home and owners and not has_one_band(Listing(root), inside):
            return []  # a whole picture of the scene, such as its TCI, is mapped as it is
        return owners

    def in_file(self, path: Path) -> Found:
        address = Address(str(path), named=True)
        if ARCHIVE.search(path.name):
            found = in_archive(path, PurePosixPath(), self.masks)
            problem = f"{path} holds no image or product."
            found.inputs = found.inputs or [Input(str(path), path.stem, problem=problem)]
            return found
        if stac.looks_like_an_item(address) and path.is_file():
            return Found(stac.read_items(address))
        if CLASSES.search(path.stem) and "classification" in path.stem.lower():
            problem = f"{path} is a picture of classes, not of the ground. Give its true colours."
            return Found([Input(str(path), path.stem, problem=problem)])
        return Found(self.product_of(path) or [Input.image(address, path.stem)])

    def at(self, given: str | Path) -> Found:
        if isinstance(given, str) and URL.match(given):
            address = Address(given, named=True)
            if stac.looks_like_an_item(address):
                return Found(stac.read_items(address))
            stem = re.sub(r"[\\:]|^\.+", "_", PurePosixPath(address.name).stem) or "image"
            return Found([Input.image(address, stem + address.query_mark)])
        path = Path(given)
        if not os.path.lexists(path):
            raise UsageError(f"There is no file or folder {path}.")
        return (
            in_listing(Listing.of_folder(path), self.masks) if path.is_dir() else self.in_file(path)
        )


def find_inputs(paths: Iterable[str | Path], masks: bool = False) -> Found:
    """Each input once, however many of `paths` lead to it."""
    discovery = Discovery(masks)
    inputs: dict[str, Input] = {}
    passed_over: list[str] = []
    for found in map(discovery.at, paths):
        passed_over += found.passed_over
        for each in found.inputs:
            inputs.setdefault(each.identity, each)
    mapped = {each.label for each in inputs.values()}
    return Found(
        list(inputs.values()), [name for name in dict.fromkeys(passed_over) if name not in mapped]
    )


def one_input(path: str | Path) -> Input:
    found = find_inputs([path], masks=False).inputs
    if len(found) != 1:
        raise InputError(f"{Address(str(path))} holds {len(found)} images or products. Name one.")
    return found[0]
