"""A rectangle of pixels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

Shape = tuple[int, int]  # height, width


class Window(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, shape: Shape) -> "Window":
        return cls(0, 0, shape[0], shape[1])

    @classmethod
    def around(cls, windows: Iterable["Window"]) -> "Window":
        tops, lefts, bottoms, rights = zip(*windows, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> Shape:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def area(self) -> int:
        height, width = self.shape
        return height * width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def __and__(self, other: "Window") -> "Window":
        return Window(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def moved(self, down: int, across: int) -> "Window":
        return Window(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this lies in an array that holds `outer`."""
        return self.moved(-outer.top, -outer.left).slices

    def grown(self, margin: int) -> "Window":
        return Window(
            self.top - margin, self.left - margin, self.bottom + margin, self.right + margin
        )

    def enlarged(self, factor: int) -> "Window":
        return Window(*(edge * factor for edge in self))

    def shrunk(self, factor: int) -> "Window":
        """The least window that covers this one on a grid `factor` times as coarse."""
        return Window(
            self.top // factor,
            self.left // factor,
            -(-self.bottom // factor),
            -(-self.right // factor),
        )

    def cells(self, height: int, width: int) -> Iterator["Window"]:
        """Its parts in a lattice that starts at the raster's corner, row by row."""
        for top in range(self.top // height * height, self.bottom, height):
            for left in range(self.left // width * width, self.right, width):
                yield Window(top, left, top + height, left + width) & self
