"""Composing one training crop: its ground, its water, and how a sensor saw it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dasam.training.augment import ground, sensor, shapes, water
from dasam.training.augment.noise import grain, log_uniform, paste, patches, tint
from dasam.training.augment.odds import Odds, happens
from dasam.training.data.sampling import Crop, Sampler, mirrored, resized, turned
from dasam.training.data.windows import anywhere, around_water, on_a_shore, wettest
from dasam_rt.inference.tiling import zoom_for
from dasam_rt.pixels import DRY, UNOBSERVED, WATER, filled

SMALLEST = 16  # the side of the smallest image that is made


class Painted(NamedTuple):
    image: np.ndarray  # float32 (H, W, 3), from 0 to 1
    labels: np.ndarray

    @classmethod
    def of(cls, crop: Crop) -> "Painted":
        return cls(crop.rgb / np.float32(255), crop.labels)


class Composer:
    """Makes one crop, with the luck of `rng`. A `small` one stands for a whole, tiny image."""

    def __init__(self, sampler: Sampler, odds: Odds, rng: Generator, small: bool = False) -> None:
        self.sampler = sampler
        self.odds = odds
        self.rng = rng
        self.small = small

    def happens(self, chance: float) -> bool:
        return happens(self.rng, chance)

    def made_up_shape(self) -> Callable[[Generator, int], np.ndarray] | None:
        """None where a real shore should be used."""
        odds = self.odds
        chances = {shapes.lake: odds.small_image_lake, shapes.ponds: odds.ponds / 2}
        if not self.small:
            chances = {
                shapes.lake: odds.lake,
                shapes.lake_district: odds.lake_district,
                shapes.ponds: odds.ponds,
                shapes.harbour: odds.harbour,
            }
        draw = self.rng.random()
        for shape, chance in chances.items():
            if draw < chance:
                return shape
            draw -= chance
        return None

    def with_water(self, under: Painted) -> Painted:
        """Adds made-up water, or the water of a scene."""
        rng = self.rng
        size = len(under.image)
        if shape := self.made_up_shape():
            odds = self.odds.when_dug() if shape is shapes.ponds else self.odds
            odds = odds.in_a_harbour() if shape is shapes.harbour else odds
            return Painted(*water.flooded(*under, shape(rng, size), rng, odds))
        scale = 1 if self.small else log_uniform(rng, 0.45, 4)
        choose = around_water if self.small else on_a_shore
        index = self.sampler.pick_set(rng, chips=False)
        over = Painted.of(self.sampler.scene_crop(index, size, rng, scale, choose))
        wet = over.labels == WATER
        if self.happens(self.odds.made_up_surface):
            return Painted(*water.flooded(*under, wet, rng, self.odds))
        image = paste(under.image, self.varied_water(over), wet, rng)
        return Painted(image, np.where(wet, over.labels, under.labels))

    def varied_water(self, crop: Painted) -> np.ndarray:
        """An image whose pixels count only where the crop has water."""
        if self.happens(self.odds.rougher_water):
            return water.rougher(*crop, self.rng)
        if self.happens(self.odds.repainted_water):
            return water.repainted(*crop, self.rng, self.odds)
        return crop.image

    def with_other_ground(self, under: Painted, index: int, region: np.ndarray) -> Painted:
        """Pastes dry chips, so that the model cannot take whatever is pasted for water."""
        chips = self.sampler.chip_crop(index, len(region), self.rng, True, self.small)
        over = Painted.of(chips)
        image = paste(under.image, over.image * tint(self.rng, 0.06), region, self.rng)
        return Painted(image, np.where(region, over.labels, under.labels))

    def woods(self, size: int) -> np.ndarray:
        rng, sampler = self.rng, self.sampler
        chips = sampler.wooded[rng.integers(len(sampler.wooded))]
        chip = chips[rng.integers(len(chips))]
        side = max(48, round(min(chip.shape) * log_uniform(rng, 0.35, 1.3)))
        trees = sampler.laid_out([chip], side, size, rng)
        image = ground.canopy(Painted.of(trees).image, rng)
        return (
            ground.winter(image, rng)
            if not self.small and self.happens(self.odds.winter)
            else image
        )

    def from_chips(self, index: int, size: int) -> Painted:
        """Chips as the ground, perhaps with patches of other ground, and water on top."""
        rng, odds = self.rng, self.odds
        wet = self.happens(odds.water_on_chips)
        crop = Painted.of(self.sampler.chip_crop(index, size, rng, wet, self.small))
        if not (crop.labels == WATER).any():
            if self.sampler.wooded and self.happens(odds.woods):
                crop = crop._replace(image=self.woods(size))
            elif not self.small and self.happens(odds.bare_soil):
                crop = crop._replace(image=ground.bare_soil(crop.image, rng))
            elif self.happens(odds.dull_chips):
                crop = crop._replace(image=ground.dull_ground(*crop, rng))
        if not self.small:
            if self.happens(odds.other_ground):
                crop = self.with_other_ground(crop, index, patches(rng, size))
            if self.happens(odds.plots):
                crop = self.with_other_ground(crop, index, shapes.ponds(rng, size))
            if (crop.labels == DRY).all() and self.happens(odds.lawns):
                crop = Painted(*ground.lawns(*crop, rng))
        return self.with_water(crop) if wet else crop

    def from_scene(self, index: int, size: int) -> Painted:
        """A window of a scene, perhaps with other water, other ground or more water."""
        rng, odds, sampler = self.rng, self.odds, self.sampler
        more_water = self.happens(odds.water_on_scenes * (2 if self.small else 1))
        choose = around_water if self.small else on_a_shore
        if more_water or self.happens(odds.any_place):
            choose = anywhere
        scale = log_uniform(rng, *((0.3, 4) if self.happens(odds.any_scale) else (0.7, 1.3)))
        if sampler.is_small[index]:
            scale = log_uniform(rng, 0.8, 3)  # any smaller would be nearly all mirror images
        if self.small:
            window = sampler.scene_crop(index, size, rng, 1, choose)
        elif sampler.is_small[index] and self.happens(odds.patchwork):
            window = sampler.patchwork(index, size, rng, scale)
        elif self.happens(odds.any_angle):
            window = sampler.rotated_crop(index, size, rng, scale, choose)
        else:
            window = sampler.scene_crop(index, size, rng, scale, choose)
        crop = Painted.of(window)
        over = self.varied_water(crop)
        under = ground.dull_ground(*crop, rng) if self.happens(odds.dull_scenes) else crop.image
        if over is not under:
            crop = crop._replace(image=paste(under, over, crop.labels == WATER, rng))
        return self.with_water(crop) if more_water else crop

    def open_water(self, size: int) -> Crop:
        """Water with no shore in sight. Without it, a whole tile of rippled sea passes for land."""
        rng = self.rng
        index = self.sampler.pick_set(rng, chips=False)
        side = int(rng.integers(size // 3, size + 1))
        for _ in range(12):
            window = self.sampler.scene_crop(index, side, rng, log_uniform(rng, 0.9, 1.5), wettest)
            if (window.labels == WATER).all():
                break
        crop = Painted.of(mirrored(window, size))
        wet = crop.labels == WATER
        if self.happens(self.odds.made_up_surface):
            return self.observed(Painted(*water.flooded(*crop, wet, rng, self.odds.when_dug())))
        image = paste(crop.image, self.varied_water(crop), wet, rng)
        if self.happens(self.odds.ripples):
            image = image + grain(rng, size, 0.035)
        return self.observed(Painted(image, crop.labels))

    def observed(self, crop: Painted) -> Crop:
        rng, odds = self.rng, self.odds
        image, labels = crop
        valid = np.ones(labels.shape, bool)
        if self.happens(odds.thick_cloud):
            image, labels = sensor.clouds(image, labels, rng)
        if self.happens(odds.thin_cloud):
            image = sensor.veil(image, rng)
        if self.small and self.happens(odds.small_image_haze):
            image = sensor.hazy(image, rng)
        if not self.small and self.happens(odds.cloud_holes):
            image, valid = sensor.cloud_holes(image, rng)
        if self.happens(odds.scene_edge):
            valid &= sensor.footprint(len(image), rng)
        rgb = sensor.other_sensor(image, rng, odds)
        return Crop(filled(rgb, valid), np.where(valid, labels, np.uint8(UNOBSERVED)))

    def augmented(self, index: int, size: int) -> Crop:
        rng, odds = self.rng, self.odds
        chips = self.sampler.is_chips[index]
        crop = self.from_chips(index, size) if chips else self.from_scene(index, size)
        if not self.small and self.happens(odds.road_on_chips if chips else odds.road_on_scenes):
            crop = Painted(*ground.road(*crop, rng))
        if self.happens(odds.shade):
            crop = crop._replace(image=ground.shade(crop.image, rng))
        elif self.happens(odds.deep_shadow):
            crop = crop._replace(image=ground.deep_shadow(crop.image, rng))
        return self.observed(crop)

    def small_image(self, index: int, size: int) -> Crop:
        """Enlarged and mirrored as the runtime does it.

        Scenes get this look too: if only chips had it, the look would come to mean "dry".
        """
        rng = self.rng
        side = round(SMALLEST + (size - SMALLEST) * rng.random() ** 2)
        rgb, labels = self.augmented(index, side)
        trim = int(side * max(0, rng.uniform(-0.1, 0.25)))
        rows = slice(trim, side - trim)
        zoom = zoom_for(side, size)
        enlarged = resized(Crop(rgb[rows], labels[rows]), (side - 2 * trim) * zoom, side * zoom)
        return mirrored(turned(enlarged, rng), size)
