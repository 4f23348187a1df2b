"""Which bands are red, green, blue and infrared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from dasam_rt.errors import InputError
from dasam_rt.scene.gdal import RESULT_TAG
from dasam_rt.scene.raster import Header

ROLES = ("red", "green", "blue", "nir", "swir")
WORDS = {
    "red": r"red|r",
    "green": r"green|g",
    "blue": r"blue|b",
    "nir": r"nir|nir0?8|nir ?1|n|near ?(infra ?red|ir)|infra ?red|ir|broad nir|nir broad",
    "swir": r"swir|swir ?(1|16)|short ?wave (infra ?red|ir) 1",
}
NANOMETRES = {"red": 660, "green": 555, "blue": 480, "nir": 840, "swir": 1610}
# Each sensor's band numbers, in the order of ROLES.
SENSORS = {
    "sentinel2": ("4", "3", "2", "8", "11"),
    "landsat8": ("4", "3", "2", "5", "6"),
    "landsat4": ("3", "2", "1", "4", "5"),
    "modis": ("1", "4", "3", "2", "6"),
}
SENSOR_NAMES = {
    "landsat4": r"l[te]0?[457](?!\d)|l[te][457]\d{13}|landsat[ _-]?0?[457](?!\d)",
    "landsat8": r"l[co]0?[89](?!\d)|l[co][89]\d{13}|landsat[ _-]?0?[89](?!\d)|hls\.?l30",
    "sentinel2": r"s2[abcd]?_|sentinel[ _-]?2|hls\.?s30|t\d\d[a-z]{3}_\d{8}t|msil[12]",
    "modis": r"sur_refl_b",
}
NUMBER = re.compile(r"(?:sr|toa|fre|sre|sur refl)? ?b(?:and)? ?0*(\d+a?)(?: .*)?")
AROUND_A_WORD = re.compile(
    r"^(sr|toa|nbart?|b(and)? ?\d+a?) | (band|median|mean|mode|min|max|first|mosaic|p\d+|sr|toa|"
    r"reflectance|\d+ ?m|\d+(\.\d+)? ?nm)\b.*$"
)
SAYS_NOTHING = re.compile(r"|gr[ae]y|undefined|(.*\b)?(band|layer|channel|b)? ?\d{1,2}")


@dataclass(frozen=True)
class Choice:
    numbers: tuple[int, ...]  # counted from 1, in the order of ROLES
    evidence: str
    sensor: str | None = None
    infrared_in_doubt: bool = False  # the fourth is infrared only if it behaves so


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=\d)\.(?=\d)", "·", name.lower())).strip()


def band_number(name: str) -> str | None:
    found = NUMBER.fullmatch(plain(name))
    return found[1] if found else None


@lru_cache(maxsize=1024)
def role_of(name: str) -> str | None:
    for word in (plain(name), AROUND_A_WORD.sub("", plain(name))):
        for role, pattern in WORDS.items():
            if re.fullmatch(pattern, word):
                return role
    return None


def by_words(names: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if role := role_of(name):
            found.setdefault(role, number)
    return found


def by_wavelength(names: Sequence[str]) -> dict[str, int]:
    lengths = {}
    for number, name in enumerate(names, 1):
        if found := re.search(r"(?i)(\d+(?:\.\d+)?) ?(nm|nanom|um|µm|microm)", name):
            lengths[number] = float(found[1]) * (1 if found[2][0] in "nN" else 1000)
    roles = {}
    for role, wanted in NANOMETRES.items() if lengths else ():
        nearest = min(lengths, key=lambda number: abs(lengths[number] - wanted))
        if abs(lengths[nearest] - wanted) < 0.06 * wanted:
            roles[role] = nearest
    return roles


def sensor_named(context: str) -> str | None:
    for sensor, pattern in SENSOR_NAMES.items():
        if re.search(f"(?i)(?<![a-z])({pattern})", context):
            return sensor
    return None


def sensor_implied(names: Sequence[str], numbers: set[str]) -> str | None:
    """Where only one sensor has such a set of bands."""
    words = {plain(name) for name in names}
    surface = any(word.startswith("sr b") for word in words)
    if surface:  # the sixth band of the older satellites is thermal, so is not among these
        older = (
            "st b6" in words
            or "4" not in numbers
            or ({"1", "5", "7"} <= numbers and "6" not in numbers)
        )
        return "landsat4" if older else "landsat8" if "1" not in numbers or "6" in numbers else None
    padded = any(word.startswith("b04") for word in words)
    if {"8a", "12"} & numbers or ("8" in numbers and (padded or not {"1", "5"} & numbers)):
        return "sentinel2"
    return "landsat8" if {"9", "10", "11"} <= numbers else None


def by_numbers(names: Sequence[str], context: str) -> Choice | None:
    numbers = [band_number(name) for name in names]
    present = {number for number in numbers if number}
    only_places = all(plain(name).startswith("band") for name in names) and numbers == [
        str(place) for place in range(1, len(names) + 1)
    ]
    if len(present) < 3 or only_places:
        return None
    sensor = sensor_named(f"{context} {' '.join(names)}") or sensor_implied(names, present)
    wanted: Sequence[str] = ()
    if sensor:
        wanted = ["8a" if n == "8" and n not in present else n for n in SENSORS[sensor]]
    elif "1" not in present or {"9", "10", "11"} & present or "B04" in map(str.upper, names):
        wanted = SENSORS["landsat8"][:4]  # as Sentinel-2 has them too, but for the infrared
    chosen = []
    for number in wanted:
        if number not in present:
            break
        chosen.append(numbers.index(number) + 1)
    if len(chosen) < 3:
        return None
    return Choice(tuple(chosen), "named", sensor, infrared_in_doubt=not sensor and len(chosen) > 3)


def by_names(names: Sequence[str], context: str) -> Choice | None:
    for found in (by_words(names), by_wavelength(names)):
        if all(role in found for role in ROLES[:3]):
            count = 3 if "nir" not in found else 4 if "swir" not in found else 5
            return Choice(
                tuple(found[role] for role in ROLES[:count]), "named", sensor_named(context)
            )
    return by_numbers(names, context)


def listing(header: Header) -> str:
    names = [name or colour for name, colour in zip(header.names, header.colours, strict=True)]
    listed = ", ".join(f"{number} {name}" for number, name in enumerate(names[:16], 1))
    return listed + (", …" if header.count > 16 else "")


def check_count(header: Header, what: str) -> None:
    if header.count == 0:
        raise InputError(
            f"{what} is a container of other rasters. Save its red, green and blue as one GeoTIFF."
        )
    if header.count >= 3:
        return
    if RESULT_TAG in header.tags:
        raise InputError(
            f"{what} is a result of DASAM, not an image. Give the image that it came from."
        )
    paletted = header.colours[0] == "palette"
    kind = "a palette of classes or colours" if paletted else "grey, radar or a mask"
    count = "one band" if header.count == 1 else "two bands"
    raise InputError(
        f"{what} has {count} ({kind}). DASAM needs an image with red, green and blue bands."
    )


def by_position(header: Header, what: str) -> Choice:
    """By colour tags, or as the first three: only where the names say nothing against it."""
    tagged = all(colour in header.colours for colour in ROLES[:3])
    numbers = tuple(header.colours.index(c) + 1 for c in ROLES[:3]) if tagged else (1, 2, 3)
    names = [header.names[number - 1] for number in numbers]
    dated = any(re.search(r"(19|20)\d\d\W?[01]\d\W?[0-3]\d|^time ", name) for name in names)
    telling = len(set(names)) > 1 and not all(
        SAYS_NOTHING.fullmatch(plain(name)) and not by_words([name]) and "swir" not in name.lower()
        for name in names
    )
    if dated or telling:
        raise InputError(
            f"The bands of {what} are {'dates' if dated else 'named as something else'} "
            f"({listing(header)}), not red, green and blue. "
            "To map it anyway, name three with --bands."
        )
    eight_bit = header.dtypes[0] == "uint8"
    # Capital B1, B2, B3 of many bits may be an older Landsat, which has blue first.
    sensor_like = any(re.match(r"(SR_)?B\d", name) for name in names) and not eight_bit
    fourth_is_harmless = header.count == 4 and (eight_bit or header.colours[3] == "alpha")
    if not tagged and (sensor_like or not (header.count == 3 or fourth_is_harmless)):
        raise InputError(
            f"{what} has {header.count} {header.dtypes[0]} bands ({listing(header)}), and does not "
            "say which are red, green and blue. Name them, such as --bands 3,2,1 if blue comes "
            "first or --bands 1,2,3 if red does."
        )
    # GDAL itself tags four 8-bit bands as RGB and alpha, so those tags are no evidence.
    by_default = header.count == 4 and eight_bit and numbers == (1, 2, 3)
    return Choice(numbers, "tagged" if tagged and not by_default else "first three taken as RGB")


def with_infrared(choice: Choice, header: Header) -> Choice:
    """Adds a band that is named as infrared, or else the only band left, as a candidate."""
    if len(choice.numbers) > 3:
        return choice
    left = [number for number in range(1, header.count + 1) if number not in choice.numbers]
    named = by_words([name or tag for name, tag in zip(header.names, header.colours, strict=True)])
    if named.get("nir") in left:
        return replace(choice, numbers=(*choice.numbers, named["nir"]))
    if len(left) == 2 and header.colours[left[1] - 1] == "alpha":
        left.pop()
    if len(left) == 1 and SAYS_NOTHING.fullmatch(plain(header.names[left[0] - 1])):
        return replace(choice, numbers=(*choice.numbers, left[0]), infrared_in_doubt=True)
    return choice


def as_given(given: Sequence[int], known: Choice | None) -> Choice:
    """`--bands` always wins. Infrared that is known joins it, unless it asks for other colours."""
    if known and len(given) == 3 and known.numbers[:3] == tuple(given):
        return replace(known, evidence="given")
    return Choice(tuple(given), "given", known.sensor if known else None)


def choose_bands(
    header: Header, what: str, context: str, given: Sequence[int] | None, usual: Sequence[str] = ()
) -> Choice:
    """`usual` is the names of the bands in a product of this kind, if it is one."""
    known = by_names(header.names, " ".join([context, *header.tags.values()]))
    if not known and len(usual) == header.count and (known := by_names(usual, context)):
        known = replace(known, evidence="product")
    if given:
        if max(given) > header.count:
            check_count(header, what)
            raise InputError(
                f"{what} has no band {max(given)}, only {listing(header)}. Correct --bands."
            )
        choice = as_given(given, known)
        return choice if known else with_infrared(choice, header)
    check_count(header, what)
    return with_infrared(known or by_position(header, what), header)
