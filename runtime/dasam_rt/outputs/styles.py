"""What each kind of result holds, and how QGIS draws it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dasam_rt.pixels import DRY, UNOBSERVED, WATER

KEPT, GAINED, LOST = 1, 2, 3
Colour = tuple[int, int, int]
LAND, BLUE, GREY = (240, 236, 226), (30, 110, 220), (150, 150, 150)


class Entry(NamedTuple):
    value: float
    label: str
    colour: Colour
    opacity: int = 255

    @property
    def code(self) -> str:
        return "#{:02x}{:02x}{:02x}".format(*self.colour)


@dataclass(frozen=True)
class Style:
    dtype: str
    nodata: float | None
    legend: tuple[Entry, ...]
    is_ramp: bool = False  # the legend has stops of a scale, and not classes

    @property
    def fill(self) -> float:
        return self.nodata or 0

    @property
    def palette(self) -> list[Colour] | None:
        """For the file's own colour table."""
        if self.is_ramp:
            return None
        colours = {entry.value: entry.colour for entry in self.legend} | {UNOBSERVED: GREY}
        return [colours.get(value, (0, 0, 0)) for value in range(256)]


MASK = Style("uint8", UNOBSERVED, (Entry(DRY, "Dry", LAND, 0), Entry(WATER, "Water", BLUE)))
CHANGE = Style(
    "uint8",
    UNOBSERVED,
    (
        Entry(DRY, "Dry", LAND, 0),
        Entry(KEPT, "Water kept", (30, 70, 150)),
        Entry(GAINED, "Water gained", (0, 190, 230)),
        Entry(LOST, "Water lost", (230, 110, 20)),
    ),
)
PROBABILITY = Style(
    "float32",
    float("nan"),
    (
        Entry(0.1, "Dry (0.1 or less)", (255, 255, 200), 0),
        Entry(0.5, "In doubt (0.5)", (120, 200, 190), 200),
        Entry(1, "Water (1)", (10, 50, 150)),
    ),
    is_ramp=True,
)
OCCURRENCE = Style(
    "uint8",
    UNOBSERVED,
    (
        Entry(0, "Never water", LAND, 0),
        Entry(1, "Rarely (1%)", (250, 200, 120)),
        Entry(50, "Half of the time", (70, 180, 200)),
        Entry(100, "Always water", (10, 40, 140)),
    ),
    is_ramp=True,
)


def observations(dates: int) -> Style:
    stops = (
        Entry(0, "Never seen", (255, 255, 255), 0),
        Entry(dates, f"Seen on all {dates}", (40, 90, 40)),
    )
    return Style("uint16", None, stops, is_ramp=True)


HEADING = "<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>\n<!-- DASAM's style -->\n"


def raster_renderer(style: Style) -> str:
    tag = "item" if style.is_ramp else "paletteEntry"
    entries = "".join(
        f'<{tag} value="{entry.value}" label="{entry.label}" color="{entry.code}" '
        f'alpha="{entry.opacity}"/>\n'
        for entry in style.legend
    )
    renderer = f'type="paletted"><colorPalette>\n{entries}</colorPalette>'
    if style.is_ramp:
        renderer = (
            f'type="singlebandpseudocolor" classificationMin="{style.legend[0].value}" '
            f'classificationMax="{style.legend[-1].value}"><rastershader>'
            f'<colorrampshader colorRampType="INTERPOLATED">\n{entries}'
            '<rampLegendSettings useContinuousLegend="0"/></colorrampshader></rastershader>'
        )
    return f'<pipe><rasterrenderer band="1" opacity="1" {renderer}</rasterrenderer></pipe>'


def polygon_renderer(legend: tuple[Entry, ...], field: str | None) -> str:
    """Each entry is for the polygons whose `field` is the last word of its label."""
    rules = symbols = ""
    for number, entry in enumerate(legend):
        chosen = f"""filter="&quot;{field}&quot; = '{entry.label.split()[-1]}'" """ if field else ""
        rules += f'<rule key="{number}" symbol="{number}" label="{entry.label}" {chosen}/>\n'
        colour = ",".join(map(str, entry.colour))
        symbols += (
            f'<symbol type="fill" name="{number}"><layer class="SimpleFill">'
            f'<prop k="color" v="{colour},150"/><prop k="outline_color" v="{colour},255"/>'
            "</layer></symbol>\n"
        )
    renderer = f'<rules key="all">\n{rules}</rules><symbols>\n{symbols}</symbols>'
    return f'<renderer-v2 type="RuleRenderer">{renderer}</renderer-v2>'


def style_file(renderers: str) -> str:
    return f'{HEADING}<qgis version="3.22">{renderers}</qgis>\n'


@cache
def raster_style(style: Style) -> str:
    # QGIS looks for one change.qml beside both change.tif and change.gpkg.
    polygons = polygon_renderer(CHANGE.legend[1:], "class") if style == CHANGE else ""
    return style_file(raster_renderer(style) + polygons)


def polygon_style(label: str) -> str:
    return style_file(polygon_renderer((Entry(WATER, label, BLUE),), None))


def is_ours(path: Path) -> bool:
    """QGIS writes the whole file anew when the user saves a style, without the comment."""
    try:
        return path.read_bytes().startswith(HEADING.encode())
    except OSError:
        return False


def write_style(result: Path, text: str) -> None:
    """Beside `result`, where QGIS looks for it. One that is there may be the user's, and stays."""
    with suppress(FileExistsError), result.with_suffix(".qml").open("xb") as file:
        file.write(text.encode())
