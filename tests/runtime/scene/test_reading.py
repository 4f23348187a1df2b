"""Bands, stretches and missing data."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp as Tag

from dasam_rt import DasamError, ReadOptions, Segmenter, open_scene
from rasters import UTM, BlueIsWater, coast, iou, picture, pond, seen, write, write_picture

RGB = picture(pond())
PLAIN = {"photometric": "minisblack"}


@pytest.fixture(scope="module")
def model():
    return Segmenter()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scene.tif"


@pytest.mark.parametrize(
    ("dtype", "gain", "base"),
    [
        ("uint16", 257, 0),
        ("uint16", 12, 0),
        ("uint16", 50, 7000),
        ("int16", 40, -100),
        ("float32", 1 / 255, 0),
        ("float64", 1, 0),
    ],
)
def test_wide_values_give_the_water_of_the_8_bit_picture(model, path, dtype, gain, base):
    write(path, (coast().astype(float) * gain + base).astype(dtype))
    assert iou(model.mask(open_scene(path)), model.segment(np.moveaxis(coast(), 0, -1))) > 0.93


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_scale_and_offset_are_applied(tmp_path, scale):
    values = coast().astype(np.uint16) * 10
    plain = write(tmp_path / "a.tif", values, edit={"scales": [scale] * 3})
    shifted = write(
        tmp_path / "b.tif",
        values + 1000,
        edit={"scales": [scale] * 3, "offsets": [-1000 * scale] * 3},
    )
    np.testing.assert_array_equal(seen(plain)[0], seen(shifted)[0])


@pytest.mark.parametrize(
    ("edit", "options"), [({"scales": [1e-4] * 3}, None), ({}, ReadOptions(stretch=(0, 2550)))]
)
def test_a_tile_looks_as_it_does_in_its_scene(tmp_path, edit, options):
    values = coast().astype(np.uint16) * 10
    whole, part = (
        write(tmp_path / "a.tif", values, edit=edit),
        write(tmp_path / "b.tif", values[:, -60:, -60:], edit=edit),
    )
    np.testing.assert_array_equal(seen(whole, options)[0][:, -60:, -60:], seen(part, options)[0])


def test_the_stretch_does_not_depend_on_how_the_file_is_laid_out(tmp_path):
    values = np.tile(coast().astype(np.uint16) * 9, (1, 4, 1))
    files = (
        write(tmp_path / "strips.tif", values),
        write(tmp_path / "cog.tif", values, driver="COG", blocksize=128),
    )
    assert open_scene(files[0]).stretch == open_scene(files[1]).stretch


def test_open_sea_stays_flat(model, path):
    write(
        path,
        np.random.default_rng(0)
        .normal([[[180]], [[330]], [[480]]], 8, (3, 200, 200))
        .astype(np.uint16),
    )
    assert seen(path)[0].std(axis=(1, 2)).max() < 3
    assert np.mean(model.mask(open_scene(path)) == 1) > 0.99


def test_dry_land_gets_no_black_and_cloud_does_not_crush_it(path):
    land = (
        np.random.default_rng(0)
        .normal([[[900]], [[800]], [[500]]], 90, (3, 200, 200))
        .astype(np.uint16)
    )
    assert np.percentile(seen(write(path, land))[0].max(axis=0), 0.1) > 60
    land[:, :80] = 9000
    assert np.median(seen(write(path, land))[0][:, 80:]) > 70


@pytest.mark.parametrize(
    ("name", "names", "red"),
    [
        ("x", ["Blue", "GREEN", "red", "nir"], 3),
        ("x", ["B02", "b03", "B04", "B08"], 3),
        ("x", ["B2", "B3", "B4", "B8"], 3),
        ("x", ["sr_b2", "SR_B3", "SR_B4"], 3),
        ("x", [f"SR_B{n}" for n in (1, 2, 3, 4, 5, 6, 7)], 4),
        ("x", [f"SR_B{n}" for n in (1, 2, 3, 4, 5, 7)], 3),
        ("LC08_x", ["B1", "B2", "B3", "B4"], 4),
        ("LE07_x", ["B1", "B2", "B3", "B4"], 3),
    ],
)
def test_bands_are_found_by_name(tmp_path, name, names, red):
    values = np.full((len(names), *RGB.shape[1:]), 7, np.uint16)
    values[red - 3 : red] = RGB[::-1]
    np.testing.assert_array_equal(
        seen(write(tmp_path / f"{name}.tif", values, edit={"descriptions": names}))[0], RGB
    )


def test_bands_are_found_by_tag_or_given(path):
    np.testing.assert_array_equal(
        seen(write(path, RGB[::-1], edit={"colorinterp": [Tag.blue, Tag.green, Tag.red]}, **PLAIN))[
            0
        ],
        RGB,
    )
    np.testing.assert_array_equal(
        seen(write(path, RGB[::-1]), ReadOptions(bands=(3, 2, 1)))[0], RGB
    )


@pytest.mark.parametrize("profile", [{}, PLAIN], ids=["tagged-as-alpha", "untagged"])
def test_a_fourth_band_of_infrared_hides_nothing(path, profile):
    write(path, np.concatenate([RGB, np.where(pond(), 0, 140).astype(np.uint8)[None]]), **profile)
    assert seen(path)[1].all() and "first three" in open_scene(path).source.radiometry.words
    with pytest.raises(DasamError, match="--bands 2,3,4"):
        open_scene(path, ReadOptions(guess_fourth_band=False))


@pytest.mark.parametrize(
    ("values", "edit", "message"),
    [
        (np.ones((4, 5, 5), np.uint16), {}, "4 uint16 bands.*--bands"),
        (np.ones((5, 5, 5), np.uint8), {}, "5 uint8 bands.*--bands"),
        (
            np.ones((4, 5, 5), np.uint16),
            {"descriptions": ["B1", "B2", "B3", "B4"]},
            "4 B4.*--bands",
        ),
        (np.ones((1, 5, 5), np.float32), {}, "one band"),
        (np.ones((3, 5, 5), np.complex64), {}, "complex"),
    ],
)
def test_unclear_bands_get_a_message(path, values, edit, message):
    with pytest.raises(DasamError, match=message):
        open_scene(write(path, values, edit=edit))


@pytest.mark.parametrize("how", ["nodata", "nan", "inf", "-9999", "alpha", "internal", "msk"])
def test_missing_data_is_not_observed(path, how):
    gap, values = np.zeros(RGB.shape[1:], bool), RGB.copy()
    gap[5:15, 50:70], values[0, pond()] = True, 0  # dark water, with one band at 0
    if how == "nodata":
        write(path, values * ~gap, nodata=0)
    elif how == "alpha":
        write(path, np.concatenate([values, (~gap * np.uint8(255))[None]]))
    elif how in ("internal", "msk"):
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=how == "internal"),
            rasterio.open(write(path, values), "r+") as file,
        ):
            file.write_mask(~gap)
        assert Path(f"{path}.msk").exists() == (how == "msk")
    else:
        write(path, np.where(gap, float(how), values / 900).astype(np.float32), nodata=-9999)
    rgb, valid = seen(path)
    np.testing.assert_array_equal(valid, ~gap)
    assert rgb[0][valid].max() > 120


@pytest.mark.parametrize("kind", ["uint8", "jpeg", "large"])
def test_a_black_border_is_not_observed_but_a_black_lake_is(tmp_path, kind):
    side = 2100 if kind == "large" else 200
    rows, columns = np.ogrid[:side, :side]
    inside = abs(rows - side / 2) + abs(columns - side / 2) < 0.62 * side
    values = picture(np.zeros((side, side), bool)) * inside
    values[:, side // 2 - 9 : side // 2 + 9, side // 2 - 9 : side // 2 + 9] = 0
    if kind == "jpeg":
        assert (
            np.mean(seen(write_picture(tmp_path / "a.jpg", values, quality=90))[1] != inside)
            < 0.012
        )
    else:
        np.testing.assert_array_equal(seen(write(tmp_path / "a.tif", values))[1], inside)


def test_a_lake_clipped_to_black_in_a_corner_is_no_border(path):
    rows, columns = np.ogrid[:200, :200]
    depth = 70 + 25 * np.sin(columns / 9) - rows - columns / 3
    values = picture(depth > 0) * np.clip(1 - depth / 12, 0, 1) ** 3
    assert not values[:, 0, 0].any() and seen(write(path, values.astype(np.uint8)))[1].all()


def test_a_drone_mosaic_is_seen_at_a_known_scale_and_written_on_its_own_grid(path):
    write(
        path,
        picture(water := pond(1500, 2003)),
        UTM | {"transform": Affine(0.03, 0, 500_000, 0, -0.03, 5_000_000)},
    )
    backend = BlueIsWater()
    assert iou(Segmenter(backend=backend).mask(open_scene(path)), water) > 0.98
    assert open_scene(path).shrink == 10 and backend.tiles == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (13, 9), (300, 2)])
def test_the_model_takes_any_size(model, shape):
    assert model.segment(np.full((*shape, 3), 60, np.uint8)).shape == shape


@pytest.mark.parametrize("side", [(600_000, 10), (300_000, 300_000)])
def test_an_absurd_size_is_refused_with_the_limit(tmp_path, side):
    bands = "".join(f'<VRTRasterBand dataType="Byte" band="{n}"/>' for n in (1, 2, 3))
    (tmp_path / "a.vrt").write_text(
        f'<VRTDataset rasterXSize="{side[0]}" rasterYSize="{side[1]}">{bands}</VRTDataset>'
    )
    with pytest.raises(DasamError, match="limit is 500,000"):
        open_scene(tmp_path / "a.vrt")
