"""Label rasters in their many conventions, read as 0 dry, 1 water and 255 unlabelled."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dasam_rt.errors import InputError, UsageError
from dasam_rt.geo.window import Window
from dasam_rt.pixels import UNOBSERVED
from dasam_rt.scene.gdal import bounds, open_raster

LOSSY_TOLERANCE = 64  # how far JPEG may have moved a class colour
PART = 4096  # pixels a side that are looked through at a time
STRAY_SHARE = 1e-3  # of the pixels of 255: so few of 1 are a slip, and not the water


@dataclass(frozen=True)
class Drawn:
    """Part of a label file as it is stored."""

    classes: np.ndarray | None  # (H, W), if it has one value a pixel
    colours: np.ndarray | None  # (H, W, 3), if it has colours
    missing: np.ndarray
    lossy: bool
    paletted: bool

    @classmethod
    def read(cls, path: Path, window: Window) -> "Drawn":
        with open_raster(path) as file:
            values = file.read([1, 2, 3] if file.count >= 3 else [1], window=bounds(window))
            paletted = len(values) == 1 and file.colorinterp[0].name == "palette"
            classes, colours = values[0], None
            if len(values) == 3:
                colours = np.moveaxis(values, 0, -1)
            elif paletted:
                table = file.colormap(1)
                colours = np.array([table[index][:3] for index in range(len(table))], np.uint8)[
                    classes
                ]
            lossy = file.driver == "JPEG" or file.profile.get("compress") == "jpeg"
            # Tools tag 0 or 255 as nodata by habit, so those keep their meaning in the convention.
            missing = ~np.isfinite(classes) | (
                (classes == file.nodata) & (file.nodata not in (0, 1, 255))
            )
        if colours is not None:
            planes = np.moveaxis(colours, -1, 0).copy()  # numpy is slow to reduce a short last axis
            is_grey = np.ptp(planes, axis=0).max() <= (LOSSY_TOLERANCE if lossy else 0)
            # A palette of greys may only name the indices 0, 1 and 255 in near-black.
            if is_grey and (not paletted or np.isin(planes[0], (0, 255)).all()):
                return cls(colours[..., 0], colours, missing, lossy, paletted)
        return cls(classes if len(values) == 1 else None, colours, missing, lossy, paletted)

    def found(self) -> Counter[str]:
        """The classes or colours in it, as `--water` would name them, and their pixels."""
        if self.classes is not None:
            classes = np.where(self.classes > 127, 255, 0) if self.lossy else self.classes
            values, counts = np.unique(classes[~self.missing], return_counts=True)
            return Counter(
                {
                    f"{value:g}": int(count)
                    for value, count in zip(values[:300], counts, strict=False)
                }
            )
        assert self.colours is not None
        values, counts = np.unique(
            self.colours.reshape(-1, 3).astype(np.int64) @ [65536, 256, 1], return_counts=True
        )
        commonest = np.argsort(-counts)[:12]
        return Counter(
            {
                f"{c >> 16},{c >> 8 & 255},{c & 255}": int(n)
                for c, n in zip(values[commonest], counts[commonest], strict=True)
            }
        )

    def has_blue_land(self) -> bool:
        """A palette whose index 0 is much bluer than its index 1 may not mean 1 for water."""
        if not self.paletted or self.classes is None or self.colours is None:
            return False
        shown = [self.colours[self.classes == index][:1].astype(int) for index in (0, 1)]
        return all(map(len, shown)) and (shown[0] - shown[1])[0] @ [-1, -1, 2] > 200


def parse_water(text: str) -> tuple[int, ...]:
    try:
        values = tuple(
            bytes.fromhex(text[1:]) if text.startswith("#") else map(int, text.split(","))
        )
    except ValueError:
        values = ()
    if len(values) not in (1, 3):
        raise UsageError(
            "--water takes a class such as 5, or a colour such as 0,0,255 or #0000ff, "
            f"not '{text}'."
        )
    return values


@dataclass(frozen=True)
class Convention:
    """How label files mark water."""

    water: tuple[tuple[int, ...], ...]  # classes, and colours
    unlabelled: int | None = None

    def __str__(self) -> str:
        water = " or ".join(",".join(map(str, value)) for value in self.water)
        return f"water is {water}" + (
            f", {self.unlabelled} is unlabelled" if self.unlabelled else ""
        )

    def is_water(self, drawn: Drawn) -> np.ndarray:
        water = np.zeros(drawn.missing.shape, bool)
        for value in self.water:
            if len(value) == 1 and drawn.classes is not None:
                water |= (
                    (drawn.classes > 127) == (value[0] > 127)
                    if drawn.lossy
                    else drawn.classes == value[0]
                )
            elif len(value) == 3 and drawn.colours is not None:
                distance = np.abs(drawn.colours.astype(np.int32) - np.array(value, np.int32)).max(
                    axis=2
                )
                water |= distance <= (LOSSY_TOLERANCE if drawn.lossy else 0)
        return water

    def read(self, path: Path, window: Window) -> np.ndarray:
        drawn = Drawn.read(path, window)
        labels = self.is_water(drawn).astype(np.uint8)
        labels[drawn.missing] = UNOBSERVED
        if self.unlabelled and drawn.classes is not None and not drawn.lossy:
            labels[drawn.classes == self.unlabelled] = UNOBSERVED
        return labels


WHITE_IS_WATER = Convention(((255,),))
ONE_IS_WATER = Convention(((1,),), 255)


@dataclass
class Contents:
    """What one file holds."""

    path: Path
    values: Counter[str]
    own: Convention | None  # where the file alone leaves no doubt
    has_named: bool  # the value given to `--water`

    @classmethod
    def of(cls, path: Path, named: Convention) -> "Contents":
        with open_raster(path) as file:
            whole = Window.whole(file.shape)
        values: Counter[str] = Counter()
        has_named = two_tone = False
        for window in whole.cells(PART, PART):
            drawn = Drawn.read(path, window)
            values += drawn.found()
            has_named = has_named or bool(named.is_water(drawn).any())
            two_tone = drawn.paletted or drawn.lossy
            if not named.water and drawn.has_blue_land():
                raise InputError(
                    f"In {path} the class 0 is blue and 1 is not. Name the water with --water."
                )
            if (
                not named.water
                and drawn.lossy
                and drawn.classes is not None
                and 0 < drawn.classes.max() <= 3
            ):
                raise InputError(
                    f"{path} is a JPEG of 0 and 1, which JPEG does not keep apart. "
                    "Save the masks as PNG."
                )
        kinds = {frozenset(("0", "255")): WHITE_IS_WATER, frozenset(("0", "1")): ONE_IS_WATER}
        return cls(path, values, kinds.get(frozenset(values)) if two_tone else None, has_named)


def listed(values: Iterable[str]) -> str:
    return "; ".join(sorted(values, key=lambda value: (len(value), value))[:24])


def shared_convention(files: list[Contents]) -> Convention:
    """Decided once for a set, since one file may hold a single value."""
    totals = sum((file.values for file in files), Counter[str]())
    if totals.keys() <= {"0", "255"}:
        return WHITE_IS_WATER
    if not totals.keys() <= {"0", "1", "255"}:
        raise InputError(
            f"The masks in {files[0].path.parent} hold these classes or colours: {listed(totals)}. "
            "Name the water with --water."
        )
    with_one = next(file.path for file in files if "1" in file.values)
    without = next((file.path for file in files if file.values.keys() == {"0", "255"}), None)
    shows_all_three = (
        any(len(file.values) == 3 for file in files) and totals["1"] > STRAY_SHARE * totals["255"]
    )
    if not shows_all_three and (without or totals["1"] <= STRAY_SHARE * totals["255"]):
        raise InputError(
            f"{with_one} holds 1 and {without or 'also'} 255, so either could be the water. "
            "Save all masks "
            "alike, or say which with --water 1, --water 255, or both."
        )
    return ONE_IS_WATER


def conventions(paths: Iterable[Path], water: Iterable[str] = ()) -> dict[Path, Convention]:
    """For each file of one set."""
    named = Convention(tuple(map(parse_water, water)))
    files = [Contents.of(path, named) for path in dict.fromkeys(paths)]
    if not named.water:
        undecided = [file for file in files if not file.own]
        shared = shared_convention(undecided)
        return {file.path: file.own or shared for file in files}
    values = {value for file in files for value in file.values}
    if not any(file.has_named for file in files):
        raise InputError(
            f"No mask in {files[0].path.parent} holds the value given to --water. "
            f"They hold: {listed(values)}."
        )
    spare = "255" in values and len(values) > 2 and (255,) not in named.water
    return {file.path: Convention(named.water, 255 if spare else None) for file in files}
