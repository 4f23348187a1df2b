"""The crops of each training step. A crop depends only on the seed, the step and its place in the batch."""

import numpy as np
from numpy.random import Generator

from dasam.training.augment import ground, sensor, water
from dasam.training.augment.noise import grain, log_uniform, paste, patches
from dasam.training.sampling import Crop, Sampler, mirrored, resized, turned
from dasam.training.windows import anywhere, around_water, on_a_shore, wettest
from dasam_rt.pixels import UNOBSERVED, WATER, Pixels
from dasam_rt.tiling import zoom_for

SMALLEST = 16  # the side of the smallest image that is made
Painted = tuple[np.ndarray, np.ndarray]  # float32 colours from 0 to 1, and labels


class Crops(Sampler):
    def shore(self, size: int, rng: Generator, small: bool) -> Crop:
        scale, choose = (1, around_water) if small else (log_uniform(rng, 0.45, 4), on_a_shore)
        return self.scene_crop(self.pick_set(rng, ~self.is_chips), size, rng, scale, choose)

    def with_water(self, image: np.ndarray, labels: np.ndarray, rng: Generator, small: bool) -> Painted:
        """Adds the water of a scene, or a made-up lake, or ponds."""
        size, kind = len(image), rng.random()
        if kind < (0.4 if small else 0.12):
            return water.flooded(image, labels, water.lake_shape(rng, size), rng)
        if kind > (0.95 if small else 0.85):
            return water.flooded(image, labels, water.pond_shapes(rng, size), rng)
        rgb, shore = self.shore(size, rng, small)
        if rng.random() < 0.3:
            return water.flooded(image, labels, shore == WATER, rng)
        over = rgb / np.float32(255)
        over = water.other_water(over, shore, rng) if rng.random() < 0.4 else over
        return paste(image, over, shore == WATER, rng), np.where(shore == WATER, shore, labels)

    def composed(self, index: int, size: int, rng: Generator, small: bool) -> Painted:
        """Chips as the ground, perhaps with patches of other ground, and water on top."""
        wet = rng.random() < (0.3 if small else 0.5)
        rgb, labels = self.chip_crop(index, size, rng, wet, small)
        image = rgb / np.float32(255)
        if not (labels == WATER).any() and (kind := rng.random()) < (0.2 if small else 0.38):
            image = ground.winter(image, rng) if kind < 0.2 and not small else ground.dull_ground(image, labels, rng)
        if rng.random() < (0.1 if small else 0.25):  # or else anything pasted would be water
            rgb, other = self.chip_crop(index, size, rng, only_dry=True, small=small)
            region = patches(rng, size)
            image, labels = paste(image, rgb / np.float32(255), region, rng), np.where(region, other, labels)
        return self.with_water(image, labels, rng, small) if wet else (image, labels)

    def open_water(self, size: int, rng: Generator) -> Crop:
        """Water with no shore in sight. Without such crops, a whole tile of rippled sea passes for land."""
        index, side = self.pick_set(rng, ~self.is_chips), int(rng.integers(size // 3, size + 1))
        for _ in range(12):
            rgb, labels = self.scene_crop(index, side, rng, log_uniform(rng, 0.9, 1.5), wettest)
            if (labels == WATER).all():
                break
        rgb, labels = mirrored((rgb, labels), size)
        image = rgb / np.float32(255)
        if rng.random() < 0.35:
            image = paste(image, water.other_water(image, labels, rng), labels == WATER, rng)
        return self.observed(image + grain(rng, size, 0.035) if rng.random() < 0.45 else image, labels, rng)

    def recoloured(self, index: int, size: int, rng: Generator, small: bool) -> Painted:
        """A window of a scene, perhaps with other water, other ground or more water."""
        scale = 1 if small else log_uniform(rng, *((0.7, 1.3) if rng.random() < 0.55 else (0.3, 4)))
        more = rng.random() < (0.3 if small else 0.12)
        choose = anywhere if more or rng.random() < 0.22 else around_water if small else on_a_shore
        cut = self.rotated_crop if not small and rng.random() < 0.35 else self.scene_crop
        rgb, labels = cut(index, size, rng, scale, choose)
        image = rgb / np.float32(255)
        over = water.other_water(image, labels, rng) if rng.random() < 0.33 else image
        under = ground.dull_ground(image, labels, rng) if rng.random() < 0.1 else image
        image = image if over is under else paste(under, over, labels == WATER, rng)
        return self.with_water(image, labels, rng, small) if more else (image, labels)

    def observed(self, image: np.ndarray, labels: np.ndarray, rng: Generator) -> Crop:
        if rng.random() < 0.05:
            image, labels = sensor.clouds(image, labels, rng)
        if rng.random() < 0.08:
            image = sensor.veil(image, rng)
        rgb = sensor.other_sensor(image, rng)
        if rng.random() < 0.06:
            valid = sensor.footprint(len(image), rng)
            return Pixels(rgb, valid).filled(), np.where(valid, labels, np.uint8(UNOBSERVED))
        return rgb, labels

    def augmented(self, index: int, size: int, rng: Generator, small: bool = False) -> Crop:
        image, labels = (self.composed if self.is_chips[index] else self.recoloured)(index, size, rng, small)
        if not small and rng.random() < (0.15 if self.is_chips[index] else 0.03):
            image, labels = ground.road(image, labels, rng)
        if rng.random() < 0.12:
            image = ground.shade(image, rng)
        return self.observed(image, labels, rng)

    def small_image(self, index: int, size: int, rng: Generator) -> Crop:
        """Enlarged and mirrored as the runtime does it. If only chips looked so, the look would mean "dry"."""
        side = round(SMALLEST + (size - SMALLEST) * rng.random() ** 2)
        rgb, labels = self.augmented(index, side, rng, small=True)
        trim, zoom = int(side * max(0, rng.uniform(-0.1, 0.25))), zoom_for(side, size)
        rows = slice(trim, side - trim)
        return mirrored(turned(resized((rgb[rows], labels[rows]), (side - 2 * trim) * zoom, side * zoom), rng), size)

    def crop(self, size: int, rng: Generator) -> Crop:
        index = self.pick_set(rng)
        if not self.recipe.augment:
            chips = self.is_chips[index]
            return self.chip_crop(index, size, rng) if chips else self.scene_crop(index, size, rng, 1, anywhere)
        if rng.random() < 0.06:
            return self.open_water(size, rng)
        if size <= self.recipe.crop and rng.random() < self.recipe.small_share:
            return self.small_image(index, size, rng)
        return self.augmented(index, size, rng)

    def __getitem__(self, order: tuple[int, int, range]) -> Crop:
        """The crops at `places` in the batch of `step`."""
        step, size, places = order
        crops = [self.crop(size, np.random.default_rng([self.recipe.seed, step, place])) for place in places]
        return np.stack([rgb for rgb, _ in crops]), np.stack([labels for _, labels in crops])
