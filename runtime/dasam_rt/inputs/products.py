"""Which files of a listing are one scene together.

One rule serves every provider: files that differ only in a band's name.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from dasam_rt.errors import InputError
from dasam_rt.inputs import landsat, planet, sentinel2
from dasam_rt.inputs.input import METADATA, Input
from dasam_rt.inputs.listing import ARCHIVE, Listing
from dasam_rt.scene.bands import band_number, by_words, plain
from dasam_rt.scene.layout import CLOUD_MASKS
from dasam_rt.scene.raster import FileRaster

NUMBERED = r"(?:SR_|TOA_|[FS]RE_|sur_refl_)?B(?:and)?[_ ]?\d{1,2}A?"
BAND = rf"{NUMBERED}|red|green|blue|nir(?:0?[89])?|swir(?:16|22|[12])?"
FLAGS = r"SCL|QA_PIXEL|BQA|Fmask|CLM|QA60"
OTHER = r"TCI|AOT|WVP|PVI|CLD|SNW|visual|coastal|rededge\d?|cirrus|[SV][AZ]A"
BAND_FILE = re.compile(  # the last band in the name, with its prefix
    r"(?i)(?P<before>(?:.*[ _.-])?)(?<!SR_)(?<![FS]RE_)(?<!TOA_)(?<!refl_)"
    rf"(?P<band>{BAND}|{FLAGS}|{OTHER})"
    r"(?P<resolution>_\d{2}m|_R[12])?(?P<after>(?:[ _.-].*)?)\.(?:tiff?|jp2|img|vrt|png)"
)
SIDE_FOLDERS = ("QI_DATA", "qi", "MASKS", "AUX_DATA", "auxiliary", "HTML")


@dataclass
class Product:
    scene: Input
    claimed: list[PurePosixPath]  # all its files, whether or not they are read


def has_one_band(listing: Listing, file: PurePosixPath) -> bool:
    """Or two: the second may be a mask."""
    try:
        raster = FileRaster(listing.address(file))
    except (InputError, OSError):
        return True  # whatever it belongs to will name the damage
    raster.close()
    return raster.header.count <= 2


def named_after(listing: Listing, home: PurePosixPath, stem: str, alone: bool) -> tuple[str, str]:
    """A product's label and name: its folder's if it fills that, or else from its files."""
    folder = home.name or ARCHIVE.sub("", os.path.basename(os.path.abspath(listing.root)))  # noqa: PTH100, PTH119
    folder = re.sub(r"(?i)\.safe$", "", folder)
    if alone and stem in ("", folder):
        return str(listing.root / home), str(home.parent / folder)
    return str(listing.root / home / stem), str(home / stem)


def band_groups(
    listing: Listing,
) -> dict[tuple[PurePosixPath, str, str], list[tuple[str, PurePosixPath]]]:
    """By folder, granule and what is left of the name: each file with its band, finest first."""
    groups = defaultdict(list)
    matches = ((BAND_FILE.fullmatch(file.name), file) for file in listing.files)
    for found, file in sorted(
        ((m, f) for m, f in matches if m), key=lambda pair: pair[0]["resolution"] or ""
    ):
        home = sentinel2.product_folder(file)
        is_flag = plain(found["band"]) in CLOUD_MASKS
        if file.parent.name in SIDE_FOLDERS and (home is not None or is_flag):
            if not is_flag:
                continue
            home = file.parent.parent if home is None else home
        stem = (found["before"].rstrip(" _.-") + found["after"].replace("_(Raw)", "")).strip(" _.-")
        granule = sentinel2.granule_of(file)
        groups[file.parent if home is None else home, granule, "" if granule else stem].append(
            (found["band"], file)
        )
    return groups


def is_one_scene(
    listing: Listing, members: list[tuple[str, PurePosixPath]], inside_product: bool
) -> bool:
    """`tile_B04.tif` may be a whole picture of the square B04."""
    names = [name for name, _ in members]
    bands = [file for name, file in members if band_number(name) or by_words([name])]
    if not bands:
        return False
    evident = inside_product or landsat.FILE.fullmatch(bands[0].name)
    if "_VCID_" in bands[0].name.upper():  # Landsat 7's two thermal files
        return False
    return bool(evident or (len(set(names)) >= 2 and has_one_band(listing, bands[0])))


def band_file_products(listing: Listing) -> Iterator[Product]:
    by_folder = defaultdict(list)
    for file in listing.files:
        by_folder[file.parent].append(file)
    groups = {
        key: members
        for key, members in band_groups(listing).items()
        if is_one_scene(listing, members, bool(key[1]))
    }
    granules = defaultdict(set)
    for home, granule, stem in groups:
        granules[home].add(granule or stem)
    sentinel2_metadata = {
        file.parent: file for file in listing.files if sentinel2.METADATA.fullmatch(file.name)
    }
    by_landsat_scene = defaultdict(list)
    for file in listing.files:
        if found := landsat.FILE.fullmatch(file.name):
            by_landsat_scene[file.parent, found[1]].append(file)

    for (home, granule, stem), members in groups.items():
        files: dict[str, PurePosixPath] = {}
        for name, file in sorted(
            members, key=lambda member: member[0].upper().startswith(("SRE", "TOA"))
        ):
            if not any(
                band_number(name) and band_number(name) == band_number(other) for other in files
            ):
                files.setdefault(name, file)
        first = members[0][1]
        claimed = [file for _, file in members] + by_landsat_scene.get((home, stem), [])
        metadata = sorted(file for file in claimed if landsat.METADATA.fullmatch(file.name))
        nested = first.parent != home
        if (xml := sentinel2_metadata.get(home)) and (nested or describes(listing, xml, first)):
            metadata.append(xml)
        if granule:  # the product's folder is all its own
            inside = (file for file in listing.files if file.is_relative_to(home))
            claimed += [file for file in inside if sentinel2.granule_of(file) in ("", granule)]
        else:
            claimed += [file for name in SIDE_FOLDERS for file in by_folder.get(home / name, [])]
        alone = len(granules[home]) == 1
        if granule and not alone:
            stem = next(iter(re.findall(r"T\d\d[A-Z]{3}", granule)), granule)
        label, name = named_after(listing, home, stem, alone)
        addresses = {band: listing.address(file) for band, file in sorted(files.items())}
        if metadata:
            addresses[METADATA] = listing.address(metadata[0])
        context = f"{first.name} {PurePosixPath(name).name}" + " sentinel2" * bool(xml or nested)
        yield Product(Input(label, name, addresses, context), claimed + metadata)


def describes(listing: Listing, xml: PurePosixPath, band: PurePosixPath) -> bool:
    try:
        return sentinel2.describes(listing.address(xml).read_bytes(), band.name)
    except Exception:  # reading it again for its scale names the damage
        return True


def planet_products(listing: Listing, files: list[PurePosixPath]) -> Iterator[Product]:
    masks = defaultdict(list)
    for file in files:
        if start := planet.scene_of_mask(file.name):
            masks[file.parent, start].append(file.name)
    for file in files if masks else ():
        if not file.name.lower().endswith((".tif", ".tiff")) or planet.MASK.fullmatch(file.name):
            continue
        parts = file.stem.split("_")
        starts = ("_".join(parts[:count]) for count in range(len(parts), 0, -1))
        if beside := [mask for start in starts for mask in masks.get((file.parent, start), [])]:
            scene = Input.image(listing.address(file), str(file.with_suffix("")))
            if mask := planet.best_mask(file.name, beside):
                scene.files["udm2"] = listing.address(file.parent / mask)
            yield Product(scene, [file, *(file.parent / mask for mask in beside)])
