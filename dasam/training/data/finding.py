"""Finding labelled images: in folders, or as scenes under one file of labels."""

import re
from pathlib import Path

from dasam.training.data.examples import Example
from dasam.training.data.labels import ChipLabels, RasterLabels
from dasam.training.data.masks import conventions
from dasam.training.settings import DataSettings
from dasam_rt.errors import InputError, UsageError
from dasam_rt.inputs.discovery import IMAGE_FILE, find_images, find_inputs
from dasam_rt.inputs.input import Address, Input
from dasam_rt.inputs.opening import open_scene
from dasam_rt.pixels import DRY, WATER
from dasam_rt.scene.options import ReadOptions

ROLE = re.compile(r"(?i)[_\-.](sat|img|image|rgb|mask|masks|label|labels|gt|water)$")
Splits = list[list[Example]]  # one list, or for training two if the data has its own validation


def image_at(path: Path) -> Input:
    return Input.image(Address(str(path)), path.stem)


def by_name(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    files: dict[str, Path] = {}
    for path in find_images(folder):
        name = path.relative_to(folder).with_suffix("").as_posix()
        if files.setdefault(name, path) != path:
            raise InputError(
                f"{files[name]} and {path} have one name, so cannot be paired. Rename one."
            )
    if not files:
        raise InputError(f"There are no images in {folder}.")
    return files


def paired(images: Path, masks: Path) -> list[tuple[Input, Path]]:
    if masks.is_file():  # one raster of labels, over any number of scenes
        found = find_inputs([images]).inputs
        return [(each, masks) for each in found if each.identity != str(masks.resolve())]
    pictures, labels = by_name(images), by_name(masks)
    if images.resolve() == masks.resolve():  # x_sat.jpg beside x_mask.png
        labels = {
            name: path
            for name, path in labels.items()
            if re.search(r"(?i)[_\-.](masks?|labels?|gt)$", name)
        }
        pictures = {name: path for name, path in pictures.items() if name not in labels}
    by_stem = {ROLE.sub("", name): path for name, path in labels.items()}
    pairs = {
        image: labels.get(name) or by_stem.get(name) or by_stem.get(ROLE.sub("", name))
        for name, image in pictures.items()
    }
    if alone := [image for image, mask in pairs.items() if mask is None]:
        raise InputError(
            f"{alone[0]} has no mask in {masks} ({len(alone)} of {len(pairs)} images have none)."
        )
    if alone := sorted(set(labels.values()) - set(pairs.values())):
        raise InputError(
            f"{alone[0]} has no image in {images} ({len(alone)} of {len(labels)} masks have none)."
        )
    return [(image_at(image), mask) for image, mask in pairs.items() if mask]


class Finder:
    def __init__(self, data: DataSettings, options: ReadOptions, training: bool) -> None:
        self.data = data
        self.options = options
        self.training = training

    def with_masks(self, splits: list[tuple[Path, Path]]) -> Splits:
        pairs = [paired(images, masks) for images, masks in splits]
        if not all(pairs):
            raise InputError(f"There are no images in {splits[0][0]}.")
        each_files = conventions((mask for split in pairs for _, mask in split), self.data.water)

        def example(found: Input, mask: Path) -> Example:
            scene = open_scene(found, self.options)
            return Example(scene, RasterLabels(mask, each_files[mask], scene), found.main_file)

        return [[example(found, mask) for found, mask in split] for split in pairs]

    def with_polygons(self, path: Path) -> Splits:
        from dasam.training.data.polygons import Drawing

        drawing = Drawing.read(path, self.data.label_field, self.data.labelled_area)
        masks = drawing.mapped_scenes() if drawing.is_result else {}
        sources = {str(name) for name in drawing.features.fields.get("source", ()) if name}
        if not self.data.images and not drawing.is_result:
            raise UsageError("--labels needs --images, the imagery that the polygons are drawn on.")
        examples = []
        for found in find_inputs(
            [self.data.images] if self.data.images else sorted(masks or sources)
        ).inputs:
            scene = open_scene(found, self.options)
            mask = masks.get(found.identity)
            # Away from its folder, a result still names its scenes.
            named = (
                drawing.is_result
                and not mask
                and Path(found.label).name in {Path(name).name for name in sources}
            )
            if mask or named or not drawing.is_result:
                examples.append(Example(scene, drawing.on(scene, mask, named), found.main_file))
        if not examples:
            raise InputError(
                f"{path} has no polygons over {self.data.images}: it is the result of other images."
            )
        return [examples]

    def in_folder(self, folder: Path) -> Splits:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        if self.training:
            names = ("train", "val") if (folder / "train").is_dir() else ()
            parts = [folder / name for name in names if (folder / name).is_dir()] or [folder]
        else:
            parts = [
                next(
                    (folder / name for name in ("test", "val") if (folder / name).is_dir()), folder
                )
            ]
        if (parts[0] / "images").is_dir():
            return self.with_masks([(part / "images", part / "masks") for part in parts])
        classes = {folder / "dry": DRY, folder / "water": WATER}
        chips = [
            (image_at(path), label)
            for part, label in classes.items()
            if part.is_dir()
            for path in find_images(part)
        ]
        if not chips:
            raise InputError(
                f"{folder} needs images/ and masks/, or train/ and val/ that hold those, "
                "or chips in dry/ "
                "and water/. For other layouts, use --images and --masks."
            )
        return [
            [
                Example(open_scene(chip, self.options), ChipLabels(label), chip.main_file)
                for chip, label in chips
            ]
        ]

    def sets(self) -> dict[str, Splits]:
        data = self.data
        if data.masks and data.labels:
            raise UsageError("Give --masks or --labels, not both.")
        if (data.images and not (data.masks or data.labels)) or (data.masks and not data.images):
            raise UsageError("--images goes together with --masks or --labels.")
        if (data.label_field or data.labelled_area) and not data.labels:
            raise UsageError("--label-field and --labelled-area go with --labels.")
        if not (data.folders or data.images or data.labels):
            raise UsageError(
                "Name the labelled images with --data, or with --images and --labels or --masks."
            )
        names = [Path(folder).resolve().name for folder in data.folders]
        names = names if len(set(names)) == len(names) else list(data.folders)
        found = {
            name: self.in_folder(Path(folder))
            for name, folder in zip(names, data.folders, strict=True)
        }
        if data.labels and not IMAGE_FILE.search(data.labels):
            found[Path(data.labels).name] = self.with_polygons(Path(data.labels))
        elif rasters := data.masks or data.labels:
            if not data.images:
                raise UsageError("--labels needs --images, the imagery that it lies over.")
            found[data.images] = self.with_masks([(Path(data.images), Path(rasters))])
        return found
