"""Label files in their many conventions, read as 0 dry, 1 water and 255 unlabelled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dasam_rt.errors import InputError, UsageError
from dasam_rt.pixels import UNOBSERVED
from dasam_rt.scene.raster import open_raster, window

LOSSY_TOLERANCE = 64  # how far JPEG may have moved a class colour
PIECE = 2048


def pieces(shape: tuple[int, int]) -> Iterator[tuple[slice, slice]]:
    """Even parts of an image, none longer than PIECE."""
    rows, columns = (np.linspace(0, side, -(-side // PIECE) + 1).astype(int).tolist() for side in shape)
    return (
        (slice(*rows[i : i + 2]), slice(*columns[j : j + 2]))
        for i in range(len(rows) - 1)
        for j in range(len(columns) - 1)
    )


@dataclass(frozen=True)
class Drawn:
    """Part of a label file as it is stored."""

    classes: np.ndarray | None  # (H, W), if it has one value a pixel
    colours: np.ndarray | None  # (H, W, 3), if it has colours
    missing: np.ndarray
    lossy: bool

    @classmethod
    def read(cls, path: Path, rows: slice, columns: slice) -> "Drawn":
        with open_raster(path) as file:
            values = file.read([1, 2, 3] if file.count >= 3 else [1], window=window(rows, columns))
            classes, colours = values[0], None
            if len(values) == 3:
                colours = np.moveaxis(values, 0, -1)
            elif file.colorinterp[0].name == "palette":
                table = file.colormap(1)
                colours = np.array([table[index][:3] for index in range(len(table))], np.uint8)[classes]
            lossy = file.driver == "JPEG" or file.profile.get("compress") == "jpeg"
            # Tools tag 0 or 255 as nodata by habit, so those two keep the meaning that the convention gives them.
            missing = ~np.isfinite(classes) | ((classes == file.nodata) & (file.nodata not in (0, 1, 255)))
        if colours is None:
            return cls(classes, None, missing, lossy)
        planes = np.moveaxis(colours, -1, 0).copy()  # numpy is slow to reduce a short last axis
        if np.ptp(planes, axis=0).max() <= (LOSSY_TOLERANCE if lossy else 0):
            return cls(colours[..., 0], colours, missing, lossy)  # grey, saved as colour or with a palette
        return cls(classes if len(values) == 1 else None, colours, missing, lossy)

    def found(self) -> set[str]:
        """The classes or colours in it, as `--water` would name them."""
        if self.classes is not None:
            classes = np.where(self.classes > 127, 255, 0) if self.lossy else self.classes
            return {f"{value:g}" for value in np.unique(classes[~self.missing])[:300]}
        assert self.colours is not None
        packed, counts = np.unique(self.colours.reshape(-1, 3).astype(np.int64) @ [65536, 256, 1], return_counts=True)
        return {f"{c >> 16},{c >> 8 & 255},{c & 255}" for c in packed[np.argsort(-counts)[:12]]}


def parse_water(text: str) -> tuple[int, ...]:
    try:
        values = tuple(bytes.fromhex(text[1:]) if text.startswith("#") else map(int, text.split(",")))
    except ValueError:
        values = ()
    if len(values) not in (1, 3):
        raise UsageError(f"--water takes a class such as 5, or a colour such as 0,0,255 or #0000ff, not '{text}'.")
    return values


@dataclass(frozen=True)
class Convention:
    """How one set of label files marks water. Decided once, since one file may hold a single value."""

    water: tuple[tuple[int, ...], ...]  # classes, and colours
    unlabelled: int | None = None

    def __str__(self) -> str:
        water = " or ".join(",".join(map(str, value)) for value in self.water)
        return f"water is {water}" + (f", {self.unlabelled} is unlabelled" if self.unlabelled else "")

    @classmethod
    def decide(cls, files: Iterable[tuple[Path, tuple[int, int]]], water: Iterable[str] = ()) -> "Convention":
        named = tuple(map(parse_water, water))
        found: set[str] = set()
        folder, seen = Path(), False
        for path, shape in files:
            folder = path.parent
            for rows, columns in pieces(shape):
                drawn = Drawn.read(path, rows, columns)
                found |= drawn.found()
                seen = seen or bool(cls(named).is_water(drawn).any())
        listed = "; ".join(sorted(found, key=lambda value: (len(value), value))[:24])
        if named and not seen:
            raise InputError(f"No mask in {folder} holds the value given to --water. They hold: {listed}.")
        if named:
            return cls(named, 255 if "255" in found and len(found) > 2 and (255,) not in named else None)
        if found <= {"0", "255"}:
            return cls(((255,),))
        if found <= {"0", "1", "255"}:
            return cls(((1,),), 255)
        raise InputError(f"The masks in {folder} hold these classes or colours: {listed}. Name the water with --water.")

    def is_water(self, drawn: Drawn) -> np.ndarray:
        water = np.zeros(drawn.missing.shape, bool)
        for value in self.water:
            if len(value) == 1 and drawn.classes is not None:
                water |= (drawn.classes > 127) == (value[0] > 127) if drawn.lossy else drawn.classes == value[0]
            elif len(value) == 3 and drawn.colours is not None:
                distance = np.abs(drawn.colours.astype(np.int32) - np.array(value, np.int32)).max(axis=2)
                water |= distance <= (LOSSY_TOLERANCE if drawn.lossy else 0)
        return water

    def read(self, path: Path, rows: slice, columns: slice) -> np.ndarray:
        drawn = Drawn.read(path, rows, columns)
        labels = self.is_water(drawn).astype(np.uint8)
        labels[drawn.missing] = UNOBSERVED
        if self.unlabelled and drawn.classes is not None and not drawn.lossy:
            labels[drawn.classes == self.unlabelled] = UNOBSERVED
        return labels
