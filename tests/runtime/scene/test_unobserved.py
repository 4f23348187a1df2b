"""Fill and cloud that no file marks."""

import numpy as np
import pytest
from scipy import ndimage

from dasam_rt import ReadOptions, Segmenter
from rasters import BlueIsWater, coast, iou, picture, pond, seen, write

ROWS, COLUMNS = np.indices(coast().shape[1:])
GAPS = {
    "collar": (ROWS < 40) | (COLUMNS < 25),
    "corner": ROWS + 2 * COLUMNS < 200,
    "hole": (abs(ROWS - 120) < 45) & (abs(COLUMNS - 110) < 50),
    "seam": abs(COLUMNS - 100) < 6,
}


@pytest.fixture(scope="module")
def model():
    return Segmenter()


def as_array(values):
    return np.moveaxis(values, 0, -1)


def cloudy(values):
    """With soft cloud over a part, and the share of each pixel that it hides."""
    rng = np.random.default_rng(0)
    shape = ndimage.gaussian_filter(rng.normal(size=values.shape[1:]), 14)
    cover = np.clip(1.5 * shape / shape.std(), 0, 1)
    white = 235 + 80 * ndimage.gaussian_filter(rng.normal(size=cover.shape), 3)
    return np.clip(values * (1 - cover) + white * cover, 0, 255).astype(np.uint8), cover


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("value", [0, 255])
def test_black_or_white_fill_is_not_observed_and_makes_no_water(model, gap, value):
    clean = model.segment(as_array(coast()))
    mask = model.segment(as_array(np.where(GAPS[gap], np.uint8(value), coast())))
    assert (mask[GAPS[gap]] == 255).all() and np.sum(mask[~GAPS[gap]] == 255) < 20
    assert np.mean((mask == 1) & (clean == 0)) < 0.004


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint16", 0), ("uint16", 65535), ("int16", -9999), ("float32", np.finfo("f").min)],
)
def test_scattered_holes_of_a_wide_type_stay_out_of_the_stretch(tmp_path, dtype, value):
    values = (coast().astype(int) * 11 + 40).astype(dtype)
    holes = np.random.default_rng(0).random(values.shape[1:]) < 0.1
    expected, _ = seen(write(tmp_path / "clean.tif", values))
    values[:, holes] = value
    shown, valid = seen(write(tmp_path / "holed.tif", values))
    np.testing.assert_array_equal(valid, ~holes)
    np.testing.assert_allclose(shown[:, valid], expected[:, valid], atol=4)


@pytest.mark.parametrize(("dtype", "opaque"), [("uint16", 65535), ("uint16", 255), ("float32", 1)])
def test_alpha_of_any_type_hides(tmp_path, dtype, opaque):
    alpha = ~GAPS["hole"] * opaque
    values = np.concatenate([coast().astype(int) * 9, alpha[None]]).astype(dtype)
    path = write(tmp_path / "a.tif", values, photometric="rgb", alpha="yes")
    np.testing.assert_array_equal(seen(path)[1], ~GAPS["hole"])


def test_a_nodata_value_in_one_band_hides_the_pixel(tmp_path):
    values = coast().astype(np.int16) * 9
    values[1, GAPS["hole"]] = -1
    np.testing.assert_array_equal(
        seen(write(tmp_path / "a.tif", values, nodata=-1))[1], ~GAPS["hole"]
    )


def test_holes_with_soft_edges_leave_the_rest_as_it_was(model):
    hidden = cloudy(coast())[1] > 0
    clean = np.where(hidden, 255, model.segment(as_array(coast())))
    assert iou(model.segment(as_array(coast()), ~hidden), clean) > 0.93


def test_thick_cloud_is_not_observed_unless_asked():
    values, cover = cloudy(coast())
    segmenter = Segmenter(backend=BlueIsWater())
    hidden = segmenter.segment(as_array(values)) == 255
    assert hidden[cover > 0.9].mean() > 0.95 and hidden[cover == 0].mean() < 0.03
    assert segmenter.segment(as_array(values), options=ReadOptions(cloud_mask=False)).max() == 1


def test_roofs_and_a_salt_pan_are_not_cloud():
    values = coast()
    for corner in range(10, 200, 45):
        values[:, corner : corner + 25, corner : corner + 40] = 240
    assert (Segmenter(backend=BlueIsWater()).segment(as_array(values)) != 255).all()
    salt = np.where(pond(300, 300), np.uint8(238), picture(np.zeros((300, 300), bool)))
    assert (Segmenter(backend=BlueIsWater()).segment(as_array(salt)) != 255).all()
