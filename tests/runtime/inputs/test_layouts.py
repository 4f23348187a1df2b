"""Downloads as they are, from providers who name their files in their own ways."""

import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

from dasam_rt import DasamError, ReadOptions, open_scene
from rasters import UTM, band, map_blue, picture, pond, seen, table, write, write_picture

RGB = picture(pond())
RED, GREEN, BLUE = RGB.astype(np.uint16) * 10
NEAR = np.where(pond(), 100, 3000).astype(np.uint16)
# The pattern of the names, and what stands in it for red, green, blue and near infrared.
BAND_FILES = {
    "hls-landsat": ("HLS.L30.T33TVL.2023152T095512.v2.0.{}.tif", "B04 B03 B02 B05"),
    "hls-sentinel": ("HLS.S30.T33TVL.2023152T100559.v2.0.{}.tif", "B04 B03 B02 B8A"),
    "earth-engine": ("download.{}.tif", "B4 B3 B2 B8"),
    "theia": ("SENTINEL2B_20230601-100559-000_L2A_T33TVL_C_V3-1_FRE_{}.tif", "B4 B3 B2 B8"),
    "aws": ("R10m/{}.tif", "B04 B03 B02 B08"),
    "ard": ("LT05_CU_013008_20100601_20210425_02_SR_{}.TIF", "B3 B2 B1 B4"),
    "browser": (
        "2023-06-01-00_00_2023-06-01-23_59_Sentinel-2_L2A_{}_(Raw).tiff",
        "B04 B03 B02 B08",
    ),
    "asset-keys": ("{}.tif", "red green blue nir"),
}


def band_files(folder, kind):
    pattern, names = BAND_FILES[kind]
    shift = 7273 if kind == "ard" else 0  # Landsat's offset
    planes = zip(names.split(), (RED, GREEN, BLUE, NEAR), strict=True)
    return [write(folder / pattern.format(name), plane * 3 + shift) for name, plane in planes]


@pytest.mark.parametrize("kind", BAND_FILES)
def test_files_that_differ_in_a_bands_name_are_one_scene_however_it_is_named(tmp_path, kind):
    files = band_files(tmp_path / "in/scene", kind)
    (result,) = map_blue(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(band(tmp_path / "out" / result.mask), pond())
    assert result.infrared.startswith("near")
    np.testing.assert_array_equal(seen(files[1])[0], seen(tmp_path / "in")[0])
    assert [each.status for each in map_blue(files[2], tmp_path / "out")] == ["skipped"]
    assert len(table(tmp_path / "out/summary.csv")) == 1


def test_hls_flags_are_used_unless_cloud_masking_is_off(tmp_path):
    band_files(tmp_path, "hls-sentinel")
    flags = np.where(pond(), 32, 64).astype(np.uint8)  # water, and low aerosol
    flags[:9], flags[9:15] = 2, 8  # cloud, shadow
    write(tmp_path / BAND_FILES["hls-sentinel"][0].format("Fmask"), flags)
    np.testing.assert_array_equal(seen(tmp_path)[1].all(axis=1), np.arange(60) >= 15)
    assert seen(tmp_path, ReadOptions(cloud_mask=False))[1].all()


def test_names_with_a_suffix_and_a_maxar_imd_give_the_order(tmp_path):
    values = np.stack([BLUE, GREEN, RED, NEAR])
    names = [f"B{number}_median" for number in (2, 3, 4, 8)]
    paths = [write(tmp_path / "a.tif", values, edit={"descriptions": names})]
    paths.append(write(tmp_path / "23JUN01100559-M2AS_R1C1-0123_01_P001.TIF", values))
    groups = "".join(f"BEGIN_GROUP = BAND_{name}\nEND_GROUP = BAND_{name}\n" for name in "BGRN")
    (tmp_path / "23JUN01100559-M2AS-0123_01_P001.IMD").write_text(groups)
    for path in paths:
        np.testing.assert_array_equal(seen(path, ReadOptions(stretch=(0, 2550)))[0], RGB)


@pytest.mark.parametrize(
    "names",
    [["VV", "VH", "angle"], ["2020-01-01", "2020-02-01", "2020-03-01"], ["nir", "red", "green"]],
)
def test_bands_that_are_something_else_are_taken_for_colours_only_on_request(tmp_path, names):
    path = write(tmp_path / "a.tif", RGB, edit={"descriptions": names})
    with pytest.raises(DasamError, match="--bands"):
        open_scene(path)
    np.testing.assert_array_equal(seen(path, ReadOptions(bands=(1, 2, 3)))[0], RGB)


def test_previews_and_second_renderings_add_nothing_and_other_formats_are_named(command, blue):
    for name in ("x_True_color.tif", "x_False_color.tif", "x_NDWI.tif"):
        write(f"in/{name}", RGB)
    write_picture("in/x_thumbnail.jpg", RGB)
    shutil.copy("in/x_NDWI.tif", "in/cube.nc")
    status, out, err = command("dasam-rt", "infer", "in")
    assert status == 0 and "1 of 1 inputs" in out
    assert all(name in err for name in ("False_color", "NDWI", "thumbnail", "cube.nc"))


def test_images_in_a_zip_and_a_geopackage_are_mapped(tmp_path):
    write(tmp_path / "packed/a.tif", RGB)
    write(tmp_path / "in/tiles.gpkg", RGB, driver="GPKG", tile_format="PNG")
    shutil.make_archive(tmp_path / "in/order", "zip", tmp_path / "packed")
    results = map_blue(tmp_path / "in", tmp_path / "out")
    assert [result.water_pixels for result in results] == [pond().sum()] * 2


def test_a_prj_beside_a_world_file_gives_areas(tmp_path):
    write_picture(tmp_path / "a.png", RGB)
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n500005\n4999995\n")
    (tmp_path / "a.prj").write_text(
        rasterio.CRS.from_string(UTM["crs"]).to_wkt(version="WKT1_ESRI")
    )
    (result,) = map_blue(tmp_path / "a.png", tmp_path / "out")
    assert result.water_m2 == pytest.approx(100 * pond().sum(), rel=1e-3)


def test_a_turned_photos_mask_is_turned_alike(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    map_blue(write_picture(tmp_path / "a.jpg", RGB, exif=exif, progressive=True), tmp_path / "out")
    with Image.open(tmp_path / "out/a_water.png") as mask:
        assert mask.getexif()[0x112] == 6 and np.mean(np.asarray(mask) == pond()) > 0.99


def test_a_tiff_of_one_strip_is_decoded_once(tmp_path, monkeypatch):
    from dasam_rt.scene import raster

    water, rows = pond(2200, 2200), []
    path = write(tmp_path / "a.tif", picture(water), compress="deflate", blockysize=2200, zlevel=1)
    read = raster.read_dataset

    def counted(file, bands, window):
        rows.append(window.shape[0] * len(bands))
        return read(file, bands, window)

    monkeypatch.setattr(raster, "read_dataset", counted)
    assert map_blue(path, tmp_path / "out")[0].water_pixels == water.sum() and sum(rows) == 3 * 2200
