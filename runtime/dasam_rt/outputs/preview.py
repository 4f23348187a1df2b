"""Small pictures of a scene and its results, taken from patches as they pass."""

import base64
import io
from functools import cache

import cv2
import numpy as np
from PIL import Image

from dasam_rt.geo.window import Window
from dasam_rt.outputs.styles import GREY, Style
from dasam_rt.pixels import UNOBSERVED

LARGEST = 1200


def preview_side(scenes: int) -> int:
    """Smaller in a larger run, so that the report stays a file that a browser opens."""
    return LARGEST if scenes <= 12 else 640 if scenes <= 50 else 256 if scenes <= 1000 else 96


class Thumbnail:
    """Every nth pixel of one window of a raster."""

    def __init__(self, window: Window, side: int, fill: int | tuple[int, ...] = UNOBSERVED) -> None:
        self.window = window
        self.step = -(-max(window.shape) // side)
        shape = Window.whole(window.shape).shrunk(self.step).shape
        self.values = np.empty((*shape, *np.shape(fill)), np.uint8)
        self.values[...] = fill if np.ptp(fill) else np.max(fill)

    def add(self, window: Window, values: np.ndarray) -> None:
        """`values` cover `window`, perhaps with fewer pixels."""
        step = self.step
        here = (window & self.window).moved(-self.window.top, -self.window.left)
        target = Window(*(-(-edge // step) for edge in here))
        if not target.area:
            return
        top = target.top * step + self.window.top - window.top
        left = target.left * step + self.window.left - window.left
        if values.shape[:2] == window.shape:
            taken = values[top::step, left::step][: target.shape[0], : target.shape[1]]
        else:
            rows = (top + step * np.arange(target.shape[0])) * len(values) // window.shape[0]
            columns = (
                (left + step * np.arange(target.shape[1])) * values.shape[1] // window.shape[1]
            )
            taken = values[rows[:, None], columns]
        self.values[target.slices] = taken


def as_address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def encode_picture(rgb: np.ndarray) -> str:
    _, data = cv2.imencode(
        ".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 75]
    )
    return as_address(data.tobytes(), "jpeg")


@cache
def overlay_colours(style: Style) -> tuple[bytes, bytes]:
    """A palette and its opacities. They end with what was not observed."""
    stops = [entry.value for entry in style.legend]
    colours = np.array([(*entry.colour, entry.opacity) for entry in style.legend])
    table = np.stack(
        [np.interp(np.arange(stops[-1] + 1), stops, part) for part in colours.T], axis=1
    )
    table = np.vstack([table, (*GREY, 210)]).astype(np.uint8)
    return table[:, :3].tobytes(), table[:, 3].tobytes()


def encode_overlay(values: np.ndarray, style: Style) -> str:
    palette, opacities = overlay_colours(style)
    overlay = Image.fromarray(np.minimum(values, len(opacities) - 1))
    overlay.putpalette(palette)
    saved = io.BytesIO()
    overlay.save(saved, "png", transparency=opacities, compress_level=1)
    return as_address(saved.getvalue(), "png")
