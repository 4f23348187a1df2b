"""Infrared joins the model. Spectra are red, green, blue, near and shortwave reflectance."""

import numpy as np
import pytest
from scipy import ndimage

from dasam_rt import MapOptions, ReadOptions, Segmenter, open_scene
from dasam_rt.scene.infrared import Infrared, joined
from rasters import BlueIsWater, band, coast, map_blue, pond, table, write

NAMES = ["red", "green", "blue", "nir", "swir16"]
CROPS = (0.06, 0.08, 0.04, 0.35, 0.18)
SPECTRA = {
    "muddy flood": ((0.14, 0.11, 0.07, 0.06, 0.01), 1),  # the stand-in calls this dry
    "clear lake": ((0.02, 0.04, 0.05, 0.01, 0.005), 1),
    "blue field": ((0.04, 0.06, 0.08, 0.3, 0.2), 0),  # and this water
    "snow": ((0.8, 0.8, 0.78, 0.7, 0.05), 0),
    "soil": ((0.2, 0.15, 0.1, 0.26, 0.33), 0),
}


def scene(path, spectrum, count=5, **edit):
    values = np.where(pond(), *(np.array(each)[:, None, None] for each in (spectrum, CROPS)))
    stated = {"descriptions": NAMES[:count], "scales": [1e-4] * count}
    return write(path, (values[:count] * 1e4).astype(np.uint16), edit=stated | edit)


@pytest.mark.parametrize("count", [4, 5])
@pytest.mark.parametrize("kind", SPECTRA)
def test_reflectance_corrects_the_model(tmp_path, kind, count):
    spectrum, expected = SPECTRA[kind]
    options = MapOptions(ReadOptions(cloud_mask=False))
    (result,) = map_blue(scene(tmp_path / "a.tif", spectrum, count), tmp_path / "out", options)
    np.testing.assert_array_equal(band(tmp_path / "out/a_water.tif"), pond() * expected)
    assert result.infrared == f"near{' and shortwave' * (count == 5)}, as reflectance"


def test_haze_does_not_turn_a_shaded_forest_into_water_nor_hide_the_sea():
    forest, sea = (0.069, 0.095, 0.122, 0.092, 0.029), (0.06, 0.085, 0.12, 0.045, 0.025)
    spectra = np.array([forest, forest, forest, sea], np.float32).T[:, None]
    coded = Infrared(((1, 0),) * 5).code(spectra)
    sure_of_land = np.full((1, 4), -20, np.float32)
    assert (joined(sure_of_land, coded) > 0).tolist() == [[False, False, False, True]]


def test_it_can_be_turned_off_or_named_by_number(command, blue):
    scene("named.tif", SPECTRA["muddy flood"][0])
    scene("plain.tif", SPECTRA["muddy flood"][0], descriptions=[""] * 5)
    command("dasam-rt", "infer", "named.tif", "--no-infrared", "-o", "off")
    assert (
        not band("off/named_water.tif").any() and table("off/summary.csv")[0]["infrared"] == "none"
    )
    assert "--overwrite" in command("dasam-rt", "infer", "named.tif", "-o", "off").err
    command("dasam-rt", "infer", "plain.tif", "--bands", "1,2,3,4,5")
    np.testing.assert_array_equal(band("water/plain_water.tif"), pond())


def test_a_file_without_it_gives_the_same_mask_either_way(tmp_path):
    path, segmenter = write(tmp_path / "a.tif", coast()), Segmenter()
    masks = (segmenter.mask(open_scene(path, ReadOptions(infrared=on))) for on in (True, False))
    np.testing.assert_array_equal(*masks)


def fourth_bands():
    red, green, blue = coast().astype(float)
    rng = np.random.default_rng(0)
    hills = ndimage.gaussian_filter(rng.normal(size=red.shape), 20)
    return {
        "infrared": np.where(blue > 1.25 * red, 10, 1.2 * green + 3 * (green - red) + 30),
        "height": 128 + 40 * hills / hills.std(),
        "noise": rng.uniform(1, 255, red.shape),
        "grey copy": (red + green + blue) / 3,
        "constant": np.full(red.shape, 7),
    }


@pytest.mark.parametrize("kind", fourth_bands())
def test_an_untagged_fourth_band_is_used_only_if_it_behaves_as_infrared(tmp_path, kind):
    fourth = np.clip(fourth_bands()[kind], 1, 255).astype(np.uint8)
    path = write(tmp_path / "a.tif", np.concatenate([coast(), fourth[None]]))
    assert open_scene(path).has_infrared == (kind == "infrared")


def test_a_gap_in_the_infrared_alone_is_not_water(tmp_path):
    values = np.tile(np.array(CROPS, np.float32)[:, None, None], (1, 60, 80))
    values[3:, pond()] = np.nan
    path = write(tmp_path / "a.tif", values, edit={"descriptions": NAMES})
    assert not (Segmenter(backend=BlueIsWater()).mask(open_scene(path)) == 1).any()
