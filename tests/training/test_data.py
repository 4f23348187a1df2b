from itertools import product

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from dasam.training.augment import ground, sensor, shapes
from dasam.training.augment import water as waters
from dasam.training.augment.odds import Odds
from dasam.training.batches import Batches
from dasam.training.data import sampling, windows
from dasam.training.data.datasets import evaluation_sets, load_datasets
from dasam.training.data.examples import pieces_of
from dasam.training.schedule import Step
from dasam.training.settings import DataSettings, Recipe
from dasam_rt import DasamError
from rasters import at, picture, pond, write, write_labelled, write_picture

WATER = pond().astype(np.uint8)
BLUE = np.array([[0, 255, 0], [0, 0, 255]], np.uint8)[WATER].transpose(2, 0, 1)
NEVER = Odds(**dict.fromkeys(vars(Odds()), 0))
CALM = Odds(waves=0, boats=0, bed=0)
HOLED = np.where(np.arange(80) < 5, np.uint8(255), WATER)


def palette(path, colours):
    image = Image.fromarray(WATER)
    image.putpalette(colours)
    image.save(path)


def labels_of(folder, **settings):
    (examples,) = evaluation_sets(
        DataSettings(images=str(folder / "images"), masks=str(folder / "masks"), **settings)
    ).values()
    return [piece.read()[1] for piece in pieces_of(examples)]


@pytest.fixture
def folder(tmp_path):
    write_picture(tmp_path / "images/x_sat.png", picture(pond()))
    (tmp_path / "masks").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("name", "save", "water", "expected"),
    [
        ("x_sat.png", lambda path: write_picture(path, WATER), (), WATER),
        ("x_mask.png", lambda path: write_picture(path, WATER * 255), (), WATER),
        ("x.png", lambda path: write_picture(path, HOLED), (), HOLED),
        ("x.png", lambda path: write_picture(path, WATER > 0), (), WATER),
        (
            "x.jpg",
            lambda path: write_picture(path, np.stack([WATER * 255] * 3), quality=70),
            (),
            WATER,
        ),
        ("x.png", lambda path: palette(path, [0, 0, 0, 128, 0, 0]), (), WATER),
        ("x.png", lambda path: palette(path, [255, 255, 255, 0, 0, 0]), (), 1 - WATER),
        ("x_label.tif", lambda path: write(path, WATER, nodata=0), (), WATER),
        (
            "x.tif",
            lambda path: write(path, np.where(HOLED == 255, -9.0, WATER), nodata=-9),
            (),
            HOLED,
        ),
        ("x.tif", lambda path: write(path, WATER * 3 + 2), ("5", "7"), WATER),
        ("x.png", lambda path: write_picture(path, BLUE), ("0,0,255",), WATER),
        ("x.png", lambda path: palette(path, [0, 255, 0, 0, 0, 255]), ("#0000ff",), WATER),
    ],
)
def test_labels_are_paired_and_read_in_every_convention(folder, name, save, water, expected):
    save(folder / "masks" / name)
    np.testing.assert_array_equal(labels_of(folder, water=water)[0], expected)


def test_the_convention_is_decided_once_for_the_set(folder):
    write_picture(folder / "masks/x.png", np.full_like(WATER, 255))
    assert (labels_of(folder)[0] == 1).all()
    write_picture(folder / "images/y.png", picture(pond()))
    write_picture(folder / "masks/y.png", HOLED)
    np.testing.assert_array_equal(labels_of(folder), [HOLED])  # the first is now unlabelled


def test_a_set_of_mixed_conventions_is_read_rightly_or_refused(folder):
    write_picture(folder / "images/y.png", picture(pond()))
    write_picture(folder / "masks/y.png", WATER)
    palette(folder / "masks/x.png", [0, 0, 0, 255, 255, 255])
    np.testing.assert_array_equal(labels_of(folder), [WATER, WATER])
    write_picture(folder / "masks/x.png", WATER * 255)
    with pytest.raises(DasamError, match="either could be the water"):
        labels_of(folder)
    np.testing.assert_array_equal(labels_of(folder, water=("1", "255")), [WATER, WATER])


def test_a_raster_of_labels_is_placed_by_its_georeferencing(tmp_path):
    write(tmp_path / "images/a.tif", picture(pond()))
    write(tmp_path / "masks/a.tif", np.roll(WATER, -5, axis=1), at(5, 0))
    np.testing.assert_array_equal(labels_of(tmp_path), [HOLED])


@pytest.mark.parametrize(
    ("name", "values", "water", "message"),
    [
        ("x.png", BLUE, (), "0,0,255; 0,255,0. Name the water"),
        ("x.png", WATER * 3 + 2, (), "2; 5. Name the water"),
        ("x.png", WATER, ("9",), "No mask .* holds the value"),
        ("x.png", WATER[1:], (), "is 80 × 59, but"),
        ("y.png", WATER, (), "x_sat.png has no mask"),
    ],
)
def test_unclear_labels_are_named_before_training(folder, name, values, water, message):
    write_picture(folder / "masks" / name, values)
    with pytest.raises(DasamError, match=message):
        labels_of(folder, water=water)


def test_the_split_is_by_image_and_seeded_and_a_test_folder_is_never_trained_on(tmp_path):
    write_labelled(tmp_path / "test", 10)

    def held(seed):
        (dataset,) = load_datasets(
            DataSettings((str(tmp_path / "test"),), val_share=0.3, split_seed=seed)
        )
        assert (
            len(dataset.val) == 3
            and len({piece.name for piece in dataset.train + dataset.val}) == 10
        )
        return [piece.name for piece in dataset.val]

    assert held(0) == held(0) != held(1)
    with pytest.raises(DasamError, match="needs images/ and masks/"):
        load_datasets(DataSettings((str(tmp_path),)))


def test_crops_keep_their_labels_aligned_and_memory_bounded(tmp_path, monkeypatch):
    water = np.tile(pond(70, 90), (40, 2))
    for name in "ab":
        write(tmp_path / f"images/{name}.tif", picture(water))
        write(tmp_path / f"masks/{name}.tif", water.astype(np.uint8))
    monkeypatch.setattr(sampling, "CACHE_BYTES", 1)
    source = sampling.Sampler(load_datasets(DataSettings((str(tmp_path),))))
    rng = np.random.default_rng(0)
    for scale, cut in product((0.4, 1, 1.3, 4), (source.scene_crop, source.rotated_crop)):
        rgb, labels = cut(0, 128, rng, scale, windows.on_a_shore)
        assert labels.shape == (128, 128) and np.mean((rgb[..., 2] > rgb[..., 0]) != labels) < 0.01
    assert len(source.cache) == 1 and next(iter(source.cache)).area == 1400 * 180


def batch_of(folders, recipe, size, places, **step):
    source = Batches(
        sampling.Sampler(load_datasets(DataSettings(tuple(map(str, folders))))), recipe
    )
    pixels, labels, *_ = source[Step(3, 1, size, len(places), **step), places]
    return pixels.numpy(), labels.numpy()


def test_augmented_crops_depend_only_on_seed_step_and_place(labelled, tmp_path):
    for i in range(3):
        write_picture(tmp_path / f"dry/forest{i}.png", picture(np.zeros((64, 64), bool), i))
        write_picture(tmp_path / f"water/{i}.png", picture(np.ones((40, 50), bool)))
    pixels, labels = batch_of([labelled, tmp_path], Recipe(), 64, range(400))
    assert pixels.shape == (400, 64, 64, 3) and pixels.dtype == labels.dtype == np.uint8
    assert set(np.unique(labels)) == {0, 1, 255}
    later, _ = batch_of([labelled, tmp_path], Recipe(), 64, range(300, 400))
    np.testing.assert_array_equal(later, pixels[300:])


def test_the_two_crops_of_a_pair_show_the_same_ground(labelled):
    for values in batch_of([labelled], Recipe(), 64, range(4), paired=True):
        np.testing.assert_array_equal(values[::2, 21:, 21:], values[1::2, :-21, :-21])


def test_a_small_image_is_cropped_around_a_lake_and_keeps_its_labels(tmp_path):
    water = np.pad(pond(40, 50), 100)
    for name in "ab":
        write(tmp_path / f"images/{name}.tif", picture(water))
        write(tmp_path / f"masks/{name}.tif", water.astype(np.uint8))
    rgb, labels = batch_of([tmp_path], Recipe(small_share=1, odds=NEVER), 128, range(60))
    assert np.median(np.mean((rgb[..., 2] > rgb[..., 0]) != labels, axis=(1, 2))) < 0.005
    assert np.mean(labels == 1) > 10 * water.mean()


@pytest.mark.parametrize("cover", [ground.road, sensor.clouds])
def test_water_that_is_covered_is_labelled_dry_and_the_rest_stays(cover):
    image, water, hidden = np.zeros((96, 96, 3), "f"), np.ones((96, 96), np.uint8), 0
    for seed in range(10):
        covered, labels = cover(image, water, np.random.default_rng(seed))
        assert labels.dtype == np.uint8 and covered.dtype == np.float32
        assert (labels[covered.max(axis=2) == 0] == 1).all() and np.mean(
            covered[labels == 0] > 0.02 if not labels.all() else 1
        ) > 0.99
        hidden += np.sum(labels == 0)
    assert hidden > 5000


@pytest.mark.parametrize("shape", [shapes.lake, shapes.ponds])
@pytest.mark.parametrize("size", [16, 97])
def test_made_up_water_is_labelled_where_it_hides_the_ground(shape, size):
    checks = (np.indices((size, size, 3))[:2].sum(axis=0) % 2 * 0.8).astype("f")
    offshore = 0
    for seed in range(15):
        rng = np.random.default_rng(seed)
        image, labels = waters.flooded(
            checks, np.zeros((size, size), np.uint8), shape(rng, size), rng, CALM
        )
        contrast = np.abs(np.diff(image[..., 0], axis=0, append=0))
        assert image.dtype == np.float32 and labels.dtype == np.uint8
        wet, dry = (ndimage.binary_erosion(labels == label, iterations=4) for label in (1, 0))
        assert np.sum(contrast[wet] > 0.3) + np.sum(contrast[dry] < 0.3) <= 0.002 * size**2
        offshore += wet.sum()
    assert offshore > 1000 or size == 16


@pytest.mark.parametrize(
    ("forked", "room", "held"), [(True, 1 << 30, 3), (False, 1 << 30, 0), (True, 1000, 0)]
)
def test_loading_processes_share_the_data_or_the_room(labelled, monkeypatch, forked, room, held):
    monkeypatch.setattr(sampling, "CACHE_BYTES", room)
    source = sampling.Sampler(load_datasets(DataSettings((str(labelled),))))
    source.share_among(4, forked)
    assert len(source.cache) == held and (held or source.room == room // 4)
