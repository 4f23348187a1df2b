"""Mosaics, areas of interest and zones."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.warp import calculate_default_transform, reproject

from dasam_rt import MapOptions, Run
from dasam_rt.outputs.zones import Zones
from rasters import (
    PIXEL_M2,
    UTM,
    at,
    band,
    box,
    coast,
    features,
    iou,
    map_blue,
    picture,
    pond,
    table,
    write,
    write_vector,
)

WATER = pond(300, 400)


def cut_up(folder, values, side, overlap=0):
    for top in range(0, values.shape[1], side):
        for left in range(0, values.shape[2], side):
            part = values[:, top : top + side + overlap, left : left + side + overlap]
            write(Path(folder, f"{top}_{left}.tif"), part, at(left, top))


def test_tiles_cut_from_a_scene_give_that_scenes_mask_with_one_stretch(tmp_path):
    values = np.tile(coast(), (1, 2, 3)).astype(np.uint16) * 13
    cut_up(tmp_path / "tiles", values, 250, overlap=20)
    Run(write(tmp_path / "whole.tif", values), tmp_path / "one").execute()
    Run(tmp_path / "tiles", tmp_path / "all", MapOptions(mosaic=True)).execute()
    np.testing.assert_array_equal(
        band(tmp_path / "all/mosaic_water.tif"), band(tmp_path / "one/whole_water.tif")
    )


def test_a_mosaic_counts_ground_once_and_leaves_gaps_unobserved(command, blue):
    cut_up("tiles", picture(WATER), 100, overlap=30)
    Path("tiles/200_300.tif").unlink()
    status, out, _ = command("dasam-rt", "infer", "tiles", "--mosaic", "--polygons")
    expected = WATER.astype(np.uint8)
    expected[230:, 330:] = 255
    np.testing.assert_array_equal(band("water/mosaic_water.tif"), expected)
    assert status == 0 and f"{WATER.sum() * PIXEL_M2 / 1e6:.2f} km²" in out
    assert len(features("water/water.gpkg")[1]) == 1
    tiles = blue.tiles
    assert command("dasam-rt", "infer", "tiles", "--mosaic").status == 0 and blue.tiles == tiles


def test_a_mosaic_joins_other_grids_and_systems(tmp_path):
    values = picture(WATER)
    write(tmp_path / "in/a.tif", values[:, :, :150])
    write(tmp_path / "in/b.tif", values[:, 1:150:2, 141::2], at(140, 0, size=20))
    south = at(140, 140)
    transform, width, height = calculate_default_transform(
        UTM["crs"], "EPSG:4326", 260, 160, *box(140, 140, 400, 300).bounds
    )
    degrees = np.zeros((3, height, width), np.uint8)
    reproject(
        values[:, 140:, 140:],
        degrees,
        south["transform"],
        src_crs=UTM["crs"],
        dst_transform=transform,
        dst_crs="EPSG:4326",
    )
    write(tmp_path / "in/c.tif", degrees, {"crs": "EPSG:4326", "transform": transform}, nodata=0)
    (result,) = map_blue(tmp_path / "in", tmp_path / "out", MapOptions(mosaic=True, polygons=True))
    assert result.water_m2 == pytest.approx(WATER.sum() * PIXEL_M2, rel=0.01)
    with rasterio.open(tmp_path / "out/mosaic_water.tif") as mask:
        window = mask.window(*box(0, 0, 400, 300).bounds)
        assert iou(mask.read(1, window=window), WATER) > 0.98
    assert len(features(tmp_path / "out/water.gpkg")[1]) == 1


@pytest.mark.parametrize("overlap", [0, 30])
def test_without_it_shared_ground_is_never_added_up(command, blue, overlap):
    cut_up("tiles", picture(WATER), 200, overlap)
    write_vector("zones.gpkg", [box(0, 0, 400, 300)])
    _, out, _ = command("dasam-rt", "infer", "tiles", "--zones", "zones.gpkg")
    for text in (out, Path("water/report.html").read_text("utf-8").split("<script")[0]):
        assert ("--mosaic" in text and "series" in text) == bool(overlap) == ("km²" not in text)
    assert float(table("water/zones.csv")[0]["water_m2"]) == pytest.approx(WATER.sum() * PIXEL_M2)


def test_inside_an_area_of_interest_the_result_is_the_whole_scenes(tmp_path):
    source = write(tmp_path / "a.tif", np.tile(coast(), (1, 6, 6)).astype(np.uint16) * 9)
    circle = box(500, 500, 900, 900).centroid.buffer(2000)
    aoi = write_vector(tmp_path / "aoi.geojson", [circle], "EPSG:4326")
    (whole,) = map_blue(source, tmp_path / "whole", edge=1)
    (part,) = map_blue(source, tmp_path / "part", MapOptions(aoi=aoi), edge=1)
    mask = band(tmp_path / "part/a_water.tif")
    inside = mask != 255
    np.testing.assert_array_equal(mask[inside], band(tmp_path / "whole/a_water.tif")[inside])
    assert inside.sum() == pytest.approx(circle.area / 100, rel=0.01) and inside[700, 700]
    assert part.tiles <= whole.tiles / 4 and part.unobserved_pixels == 0


@pytest.mark.parametrize("option", ["--aoi", "--zones"])
def test_an_area_that_misses_the_imagery_gives_both_extents(command, blue, option):
    write("a.tif", picture(WATER))
    write_vector("far.shp", [box(9000, 0, 9100, 100)])
    status, _, err = command("dasam-rt", "infer", "a.tif", option, "far.shp")
    assert status == 1 and "longitude 16.145 to" in err and "longitude 15 to" in err
    assert not Path("water").exists()


@settings(max_examples=12)
@given(
    st.floats(-50, 300),
    st.floats(-50, 200),
    st.floats(0.3, 150),
    st.sampled_from([32633, 4326, 3857]),
)
def test_zones_have_true_areas_to_a_fraction_of_a_pixel(tmp_path_factory, x, y, radius, crs):
    folder = tmp_path_factory.mktemp("zones")
    water = np.zeros((300, 400), bool)
    water[50:200, 30:170] = True
    zone = box(x, y, x + 1, y + 1).centroid.buffer(10 * radius, quad_segs=2)
    polygons = [zone, box(0, 0, 400, 300)]
    zones = write_vector(folder / "z.gpkg", polygons, f"EPSG:{crs}", code=[7, 8], name=["a", "b"])
    map_blue(write(folder / "a.tif", picture(water)), folder / "out", MapOptions(zones=zones))
    row, _ = table(folder / "out/zones.csv")
    wet, seen = (
        shapely.intersection(zone, part).area for part in (box(30, 50, 170, 200), polygons[1])
    )
    found = [float(row[f"{name}_m2"]) for name in ("water", "observed", "unobserved")]
    expected = np.array([wet, seen, zone.area - seen]) * PIXEL_M2 / 100
    assert row["zone"] == "a" and found == pytest.approx(expected, abs=2, rel=2e-5)


def test_zones_are_named_by_any_field_and_stay_text(command, blue):
    write("a.tif", picture(WATER))
    write_vector("zones.gpkg", [box(0, 0, 9, 9)], name=["=1+1"], code=[7])
    for more, name in (((), "'=1+1"), (("--zone-field", "CODE"), "7")):
        command("dasam-rt", "infer", "a.tif", "--zones", "zones.gpkg", *more)
        assert table("water/zones.csv")[0]["zone"] == name
    refused = command("dasam-rt", "infer", "a.tif", "--zones", "zones.gpkg", "--zone-field", "id")
    assert refused.status == 2 and "only: name, code" in refused.err


def test_a_zone_that_is_left_out_is_named(tmp_path, caplog):
    path = write_vector(tmp_path / "zones.geojson", [box(0, 0, 9, 9)] * 3, name=["a", "b", "c"])
    stored = json.loads(path.read_text())
    stored["features"][1]["geometry"]["coordinates"][0][0][0] = "n/a"
    path.write_text(json.dumps(stored))
    assert Zones.read(path, None).names == ["a", "c"]
    assert "1 of 3 features, from number 2" in caplog.text
