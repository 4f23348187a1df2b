"""Georeferencing, areas, polygons and the files that hold them."""

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.features import rasterize
from rasterio.rpc import RPC
from scipy import ndimage

from dasam_rt import MapOptions
from dasam_rt.outputs import bodies
from rasters import (
    PIXEL_M2,
    UTM,
    band,
    features,
    map_blue,
    picture,
    pond,
    table,
    write,
    write_picture,
)

WATER = pond()
UNIT = [1.0] + [0.0] * 19
CORNERS = [
    GroundControlPoint(r, c, 500_000 + 10 * c, 5_000_000 - 10 * r) for r in (0, 60) for c in (0, 80)
]
PLACES = {
    "utm": UTM,
    "no-epsg": UTM
    | {"crs": "+proj=laea +lat_0=41.3 +lon_0=7.7 +x_0=500000 +y_0=5000000 +ellps=GRS80"},
    "rotated": UTM | {"transform": UTM["transform"] @ Affine.rotation(30)},
    "south-up": UTM | {"transform": Affine(10, 0, 500_000, 0, 10, 5_000_000)},
    "degrees": {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 20, 0, -0.001, 65)},
    "continent": {"crs": "EPSG:4326", "transform": Affine(0.5, 0, 20, 0, -0.5, 65)},
    "feet": {"crs": "EPSG:2263", "transform": Affine(30, 0, 1e6, 0, -30, 2e5)},
    "web-mercator": {"crs": "EPSG:3857", "transform": Affine(20, 0, 1e6, 0, -20, 8.4e6)},
    "gcps": {"crs": UTM["crs"], "gcps": CORNERS},
    "rpcs": {
        "rpcs": RPC(
            0,
            100,
            45,
            0.003,
            UNIT,
            [0, 0, -1] + [0] * 17,
            29.5,
            30,
            15,
            0.004,
            UNIT,
            [0, 1] + [0] * 18,
            39.5,
            40,
        )
    },
}
FAR_PLACES = {
    "utm-60": {"crs": "EPSG:32660", "transform": Affine(100, 0, 733_000, 0, -100, 5_000_000)},
    "degrees": {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 179.97, 0, -0.001, -17)},
    "gcps": {
        "crs": "EPSG:4326",
        "gcps": [
            GroundControlPoint(row, column, x, -17 - row / 1000)
            for row in (0, 60)
            for column, x in ((0, 179.97), (80, -179.95))
        ],
    },
    "pole": {"crs": "EPSG:3413", "transform": Affine(100, 0, -3150, 0, -100, 2650)},
}


def geodesic_area(polygon, crs):
    dense = shapely.segmentize(polygon, polygon.length / 4000)
    degrees = shapely.transform(
        dense, pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform, interleaved=False
    )
    return abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(degrees)[0])


@pytest.mark.parametrize("place", PLACES)
def test_the_mask_lies_where_the_image_does_and_areas_are_true(tmp_path, place):
    source = write(tmp_path / "a.tif", picture(WATER), PLACES[place])
    (result,) = map_blue(source, tmp_path / "out", MapOptions(polygons=True))
    with rasterio.open(source) as image, rasterio.open(tmp_path / "out/a_water.tif") as mask:
        assert (mask.crs, mask.transform, mask.rpcs, mask.gcps[1]) == (
            image.crs,
            image.transform,
            image.rpcs,
            image.gcps[1],
        )
        assert [(p.row, p.col, p.x, p.y) for p in mask.gcps[0]] == [
            (p.row, p.col, p.x, p.y) for p in image.gcps[0]
        ]
        np.testing.assert_array_equal(mask.read(1), WATER)
    crs, (polygon,), _, (area,) = features(tmp_path / "out/water.gpkg")
    assert result.water_m2 == pytest.approx(geodesic_area(polygon, crs), rel=2e-4)
    assert area == pytest.approx(result.water_m2, rel=2e-4)


def test_a_world_file_is_carried_over_and_a_plain_picture_gets_no_area(tmp_path, recwarn):
    for name in ("placed.png", "plain.png"):
        write_picture(tmp_path / "in" / name, picture(WATER))
    (tmp_path / "in/placed.pgw").write_text("2\n0\n0\n-2\n101\n899\n")
    placed, plain = map_blue(tmp_path / "in", tmp_path / "out", MapOptions(polygons=True))
    with rasterio.open(tmp_path / "out/placed_water.tif") as mask:
        assert mask.transform == Affine(2, 0, 100, 0, -2, 900)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/plain_water.png"), WATER)
    assert (placed.water_m2, plain.water_m2, plain.water_pixels) == (None, None, WATER.sum())
    assert not list((tmp_path / "out").glob("*.xml")) and not len(
        features(tmp_path / "out/water.gpkg")[1]
    )


def test_the_mask_is_a_tagged_cog_and_a_lake_across_tiles_is_one_polygon(tmp_path):
    water = pond(2100, 2100)
    water[900:950, 800:850] = False
    values = picture(water)
    values[:, :100] = 0
    options = MapOptions(polygons=True, probability=True)
    (result,) = map_blue(write(tmp_path / "a.tif", values, nodata=0), tmp_path / "out", options)
    with rasterio.open(tmp_path / "out/a_water.tif") as mask:
        assert (
            mask.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            and mask.overviews(1)
            and mask.nodata == 255
        )
        assert mask.colormap(1)[1] == (30, 110, 220, 255)
        assert (
            mask.tags()["DASAM_STRETCH"] == "0,255 (8-bit)"
            and {"DASAM_MODEL", "DASAM_BANDS"} <= mask.tags().keys()
        )
    probability = band(tmp_path / "out/a_probability.tif")
    assert np.isnan(probability[:100]).all() and np.array_equal(probability > 0.5, water)
    _, (lake,), _, _ = features(tmp_path / "out/water.gpkg")
    assert lake.is_valid and len(lake.interiors) == 1 and lake.area == water.sum() * 100
    assert result.unobserved_m2 == pytest.approx(100 * 2100 * PIXEL_M2, rel=1e-4)
    (row,) = table(tmp_path / "out/summary.csv")
    assert float(row["water_share"]) == pytest.approx(water.sum() / (2000 * 2100), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_min_area_and_polygons_equal_scipys_labelling(tmp_path, seed, monkeypatch):
    for name, small in (("BAND_ROWS", 16), ("BAND_COLUMNS", 32), ("BATCH_RUNS", 50)):
        monkeypatch.setattr(bodies, name, small)
    water = np.random.default_rng(seed).random((140, 90)) < 0.55
    labels = ndimage.label(water)[0]
    sizes = np.bincount(labels.ravel())
    kept = sizes >= 5
    kept[np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()])] = True  # cut
    kept[0] = False
    options = MapOptions(min_area=450, polygons=True)
    map_blue(write(tmp_path / "a.tif", picture(water)), tmp_path / "out", options)
    np.testing.assert_array_equal(band(tmp_path / "out/a_water.tif"), kept[labels])
    _, polygons, _, areas = features(tmp_path / "out/water.gpkg")
    assert shapely.is_valid(polygons).all()
    np.testing.assert_allclose(np.sort(areas), np.sort(sizes[kept]) * PIXEL_M2, rtol=1e-5)
    drawn = rasterize(polygons, water.shape, transform=UTM["transform"])
    np.testing.assert_array_equal(drawn, kept[labels])


@pytest.mark.parametrize("seed", range(3))
def test_smoothed_polygons_are_valid_shorter_and_of_the_same_area(tmp_path, seed):
    water = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(150, 150)), 2) > 0.05
    source = write(tmp_path / "a.tif", picture(water))
    map_blue(source, tmp_path / "steps", MapOptions(polygons=True))
    map_blue(source, tmp_path / "smooth", MapOptions(smooth=True))
    steps, smooth = (features(tmp_path / out / "water.gpkg")[1] for out in ("steps", "smooth"))
    assert shapely.is_valid(smooth).all()
    np.testing.assert_allclose(shapely.area(smooth), shapely.area(steps), rtol=0.01)
    assert shapely.length(smooth).sum() < 0.87 * shapely.length(steps).sum()


@pytest.mark.parametrize("place", FAR_PLACES)
def test_areas_and_outlines_are_right_across_180_and_at_a_pole(tmp_path, place):
    write(tmp_path / "in/far.tif", picture(WATER), FAR_PLACES[place])
    write(tmp_path / "in/near.tif", picture(WATER & False))  # so that the layer is in degrees
    far, _ = map_blue(tmp_path / "in", tmp_path / "out", MapOptions(polygons=True))
    crs, polygons, _, areas = features(tmp_path / "out/water.gpkg")
    assert shapely.is_valid(polygons).all() and areas.sum() == pytest.approx(far.water_m2, rel=1e-4)
    measured = sum(geodesic_area(polygon, crs) for polygon in polygons)
    assert measured == pytest.approx(far.water_m2, rel=2e-3)
    assert place == "pole" or np.ptp(shapely.get_coordinates(polygons)[:, 0]) < 1


def test_scenes_in_different_systems_share_one_geopackage(tmp_path):
    for name in ("utm", "feet"):
        write(tmp_path / f"in/{name}.tif", picture(WATER), PLACES[name])
    write(tmp_path / "in/dry.tif", picture(WATER & False))
    map_blue(tmp_path / "in", tmp_path / "out", MapOptions(polygons=True))
    crs, polygons, sources, areas = features(tmp_path / "out/water.gpkg")
    assert crs == "EPSG:4326" and [source[-8:] for source in sources] == [
        "feet.tif",
        str(tmp_path / "in/utm.tif")[-8:],
    ]
    np.testing.assert_allclose(
        areas, [geodesic_area(polygon, crs) for polygon in polygons], rtol=1e-4
    )


def test_the_threshold_moves_the_shore(tmp_path):
    values = np.full((3, 200, 200), 100, np.uint8)
    values[2] = np.arange(200)
    map_blue(write(tmp_path / "a.tif", values), tmp_path / "out", MapOptions(threshold=0.9))
    np.testing.assert_array_equal(
        band(tmp_path / "out/a_water.tif")[0], np.arange(200) > 100.5 + 16 * np.log(9)
    )
