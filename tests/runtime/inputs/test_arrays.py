"""Imagery in a notebook."""

from itertools import permutations

import numpy as np
import pytest
import rasterio

from dasam_rt import DasamError, MapOptions, Run, Segmenter, open_scene
from rasters import UTM, BlueIsWater, band, box, coast, map_blue, picture, pond, write, write_vector

rioxarray = pytest.importorskip("rioxarray")
xarray = pytest.importorskip("xarray")
NAMES = ["B02", "B03", "B04", "B08"]


@pytest.fixture
def path(tmp_path):
    red, green, blue = coast().astype(np.uint16) * 9 + 1000
    values = np.stack([blue, green, red, np.where(blue > red + 200, 1100, 3500).astype(np.uint16)])
    values[:, :30] = 0
    stated = {"descriptions": NAMES, "scales": [1e-4] * 4, "offsets": [-0.1] * 4}
    return write(tmp_path / "a.tif", values, nodata=0, edit=stated)


@pytest.fixture
def expected(path, tmp_path):
    map_blue(path, tmp_path / "out")
    return band(tmp_path / "out/a_water.tif")


@pytest.fixture
def segmenter():
    return Segmenter(backend=BlueIsWater())


@pytest.mark.parametrize("order", list(permutations(["band", "y", "x"])), ids="-".join)
def test_a_data_array_in_any_order_gives_the_commands_mask_on_its_grid(
    segmenter, path, expected, order
):
    array = rioxarray.open_rasterio(path).transpose(*order)
    mask = segmenter.segment(array)
    assert mask.dims == tuple(dim for dim in order if dim != "band")
    assert (mask.rio.crs, mask.rio.transform(), mask.rio.nodata) == (
        UTM["crs"],
        UTM["transform"],
        255,
    )
    np.testing.assert_array_equal(mask.transpose("y", "x"), expected)


@pytest.mark.parametrize(
    "opening", [{"masked": True}, {"mask_and_scale": True}, {"band_as_variable": True}]
)
def test_however_rioxarray_opens_it(segmenter, path, expected, opening):
    mask = segmenter.segment(rioxarray.open_rasterio(path, **opening))
    np.testing.assert_array_equal(mask, expected)


def test_a_lazy_array_stays_lazy(segmenter, path, expected, monkeypatch):
    monkeypatch.setattr("dasam_rt.inference.segmenter.LAZY_CHUNK", 200)
    probability = segmenter.probability(rioxarray.open_rasterio(path, chunks=128))
    assert probability.chunks and not segmenter.backend.tiles
    np.testing.assert_array_equal(probability.compute() > 0.5, expected == 1)


def test_a_dataset_from_odc_stac_gives_a_mask_for_each_date(segmenter, tmp_path):
    import odc.stac
    import pystac
    from rasterio.warp import transform_bounds

    items = []
    bounds = transform_bounds(UTM["crs"], 4326, *box(0, 0, 80, 60).bounds)
    for month, water in ((1, pond()), (2, ~pond())):
        taken = np.datetime64(f"2024-0{month}-01T00:00:00").item()
        grid = {
            "proj:code": UTM["crs"],
            "proj:shape": [60, 80],
            "proj:transform": list(UTM["transform"])[:6],
        }
        item = pystac.Item(str(month), None, bounds, taken, grid)
        item.ext.add("proj")
        for name, plane in zip(("red", "green", "blue"), picture(water), strict=True):
            file = write(tmp_path / f"{month}/{name}.tif", plane.astype(np.uint16) * 10)
            item.add_asset(name, pystac.Asset(str(file), media_type=pystac.MediaType.COG))
        items.append(item)
    cube = odc.stac.load(items, ["blue", "red", "green"], chunks={})
    masks = segmenter.segment(cube)
    assert masks.dims == ("time", "y", "x") and masks.odc.geobox == cube.odc.geobox and masks.chunks
    np.testing.assert_array_equal(masks, [pond(), ~pond()])


def test_an_open_dataset_is_a_scene_and_stays_open(segmenter, path, expected):
    with rasterio.open(path) as file:
        np.testing.assert_array_equal(segmenter.mask(open_scene(file)), expected)
        assert not file.closed


def test_unclear_dimensions_get_a_message(segmenter):
    with pytest.raises(DasamError, match="y, x and band"):
        segmenter.segment(xarray.DataArray(np.ones((3, 9, 9))))


def test_polygons_and_tables_come_as_frames(path, tmp_path):
    zones = write_vector(tmp_path / "zones.gpkg", [box(0, 0, 349, 352)], name=["=all"])
    run = Run(path, tmp_path / "out", MapOptions(polygons=True, zones=zones))
    (result,) = run.execute(BlueIsWater())
    assert run.polygons().area_m2.sum() == pytest.approx(result.water_m2)
    assert run.summary().water_m2[0] == result.water_m2
    assert run.zone_table().zone[0] == "=all" and run.zone_table().crs == UTM["crs"]


@pytest.mark.parametrize("opening", [{}, {"chunks": {}}, {"masked": True}])
@pytest.mark.parametrize("names", [None, ["red", "green", "blue"]])
def test_bands_need_no_names(segmenter, tmp_path, names, opening):
    path = write(tmp_path / "a.tif", picture(pond()), edit={"descriptions": names} if names else {})
    array = rioxarray.open_rasterio(path, **opening)
    np.testing.assert_array_equal(segmenter.segment(array), pond())
    np.testing.assert_array_equal(segmenter.segment(array.drop_vars("band")), pond())


@pytest.mark.parametrize("chunks", [None, {}])
def test_four_bands_of_8_bits_that_rioxarray_has_masked(segmenter, tmp_path, chunks):
    alpha = np.full((1, *pond().shape), 255, np.uint8)
    alpha[:, :7] = 0
    path = write(tmp_path / "a.tif", np.concatenate([picture(pond()), alpha]))
    array = rioxarray.open_rasterio(path, masked=True, chunks=chunks)
    np.testing.assert_array_equal(segmenter.segment(array), np.where(alpha[0], pond(), 255))
