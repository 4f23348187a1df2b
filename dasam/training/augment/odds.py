"""How often each change is made. A run can set any of these under `[train.odds]`."""

from dataclasses import dataclass, replace
from typing import Annotated

from numpy.random import Generator
from pydantic import Field

Chance = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Odds:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    # What a crop is cut from.
    open_water: Chance = 0.05  # no shore in sight
    any_scale: Chance = 0.45  # from 0.3 to 4 times, where the rest stay near their own scale
    any_angle: Chance = 0.3
    any_place: Chance = 0.22  # where the rest look for a shore
    patchwork: Chance = 0.4  # several small images side by side

    # Water that is added or repainted.
    water_on_chips: Chance = 0.42
    water_on_scenes: Chance = 0.14
    repainted_water: Chance = 0.33
    lake: Chance = 0.14  # this and the next three are shapes; all other water has a real shore
    lake_district: Chance = 0.22
    ponds: Chance = 0.1
    harbour: Chance = 0.14
    small_image_lake: Chance = 0.4
    made_up_surface: Chance = 0.35  # inside a real shore
    bank: Chance = 0.55
    green_water: Chance = 0.3
    ground_coloured_water: Chance = 0.15

    # The surface of made-up water.
    plume: Chance = 0.55
    algae: Chance = 0.2
    pale_shore: Chance = 0.35
    bed: Chance = 0.25  # shallows, through which the ground shows
    waves: Chance = 0.25
    glint: Chance = 0.4  # of those waves
    boats: Chance = 0.1
    harbour_waves: Chance = 0.65
    harbour_boats: Chance = 0.35
    ripples: Chance = 0.3
    rougher_water: Chance = 0.12  # real water, with its own texture made stronger

    # Dry ground that passes for water.
    woods: Chance = 0.27  # chips with "forest" in their names, in another colour
    winter: Chance = 0.6  # of those woods
    bare_soil: Chance = 0.14
    dull_chips: Chance = 0.12
    dull_scenes: Chance = 0.16
    other_ground: Chance = 0.25
    plots: Chance = 0.05  # real ground in the shapes of ponds
    lawns: Chance = 0.1
    road_on_chips: Chance = 0.12
    road_on_scenes: Chance = 0.03
    shade: Chance = 0.12
    deep_shadow: Chance = 0.03

    # Between the ground and the file.
    thick_cloud: Chance = 0.05
    thin_cloud: Chance = 0.08
    cloud_holes: Chance = 0.07  # as a product's cloud mask leaves them
    scene_edge: Chance = 0.06
    percentile_stretch: Chance = 0.3
    stretch_each_band: Chance = 0.6  # of those stretches
    haze: Chance = 0.33
    small_image_haze: Chance = 0.25  # on top of that
    false_colour: Chance = 0.03
    dark: Chance = 0.3
    noise: Chance = 0.2
    blur: Chance = 0.12
    sharpen: Chance = 0.12
    jpeg: Chance = 0.3

    def when_dug(self) -> "Odds":
        """Straight-sided water in the colours of a field could not be told from one."""
        return replace(self, green_water=0, ground_coloured_water=0, bed=0)

    def in_a_harbour(self) -> "Odds":
        return replace(self.when_dug(), waves=self.harbour_waves, boats=self.harbour_boats)


def happens(rng: Generator, chance: float) -> bool:
    return bool(rng.random() < chance)
