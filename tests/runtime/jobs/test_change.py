import numpy as np
import pytest
from affine import Affine
from rasterio.rpc import RPC

from dasam_rt import DasamError, compare
from rasters import (
    PIXEL_M2,
    UTM,
    at,
    band,
    box,
    coast,
    features,
    picture,
    table,
    write,
    write_picture,
    write_vector,
)

BEFORE, AFTER = np.zeros((2, 40, 60), np.uint8)
BEFORE[:, :20], AFTER[:, 10:36], AFTER[:4] = 1, 1, 255
EXPECTED = np.tile(np.repeat([3, 1, 2, 0], [10, 10, 16, 24]), (40, 1))
EXPECTED[:4] = 255


@pytest.mark.parametrize(
    ("after", "place"),
    [
        (AFTER, UTM),
        (AFTER[::2, ::2], UTM | {"transform": UTM["transform"] @ Affine.scale(2)}),
        (AFTER[4:], UTM | {"transform": UTM["transform"] @ Affine.translation(0, 4)}),
        (AFTER, {"crs": "EPSG:32733", "transform": Affine(10, 0, 500_000, 0, -10, 15_000_000)}),
    ],
    ids=["same-grid", "coarser", "cropped", "other-crs"],
)
def test_two_masks_give_water_gained_lost_and_kept(command, after, place):
    write("a.tif", BEFORE, nodata=0)
    write("b.tif", after, place)
    status, out, _ = command("dasam-rt", "change", "a.tif", "b.tif", "-o", "out")
    assert status == 0 and "gained 57,646 m²" in out
    np.testing.assert_array_equal(band("out/change.tif"), EXPECTED)
    areas = {row["class"]: float(row["area_m2"]) / PIXEL_M2 for row in table("out/change.csv")}
    assert areas == pytest.approx(
        {"dry": 864, "kept": 360, "gained": 576, "lost": 360, "not observed": 240}
    )
    assert "--overwrite" in command("dasam-rt", "change", "b.tif", "a.tif", "-o", "out").err


def test_two_images_are_rendered_alike_and_a_flood_is_found(tmp_path):
    before = coast().astype(np.uint16) * 12
    after = before.copy()
    after[:, 60:130, 60:100] = before[:, -70:, -40:]
    change = compare(
        write(tmp_path / "a.tif", before), write(tmp_path / "b.tif", after), tmp_path / "out"
    )
    assert len({row["stretch"] for row in table(tmp_path / "out/summary.csv")}) == 1
    assert (
        np.mean(band(change.map)[60:130, 60:100] == 2) > 0.7
        and change.pixels["lost"] < 0.05 * change.pixels["kept"]
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: write(path, AFTER, UTM | {"crs": "EPSG:32610"}), "one place"),
        (lambda path: write_picture(path, AFTER[5:]), "not on one grid"),
        (lambda path: write(path, picture(BEFORE > 0)[0]), "not a mask"),
        (lambda path: write(path, BEFORE * 255), "255 could be water"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, make, message):
    with pytest.raises(DasamError, match=message):
        compare(write(tmp_path / "a.tif", BEFORE), make(tmp_path / "b.tif"), tmp_path / "out")
    assert not list((tmp_path / "out").glob("change*"))


def test_polygons_zones_and_min_area(command):
    after = AFTER.copy()
    after[20, 50], after[20, 15] = 1, 0  # specks gained and lost
    write("a.tif", BEFORE)
    write("b.tif", after)
    write_vector("zones.gpkg", [box(0, 0, 30, 40)], name=["west"])
    more = "--polygons", "--min-area", 300, "--zones", "zones.gpkg"
    assert command("dasam-rt", "change", "a.tif", "b.tif", *more).status == 0
    np.testing.assert_array_equal(band("change/change.tif"), EXPECTED)
    _, _, classes, areas = features("change/change.gpkg")
    by_class = dict(zip(classes, areas / PIXEL_M2, strict=True))
    assert by_class == pytest.approx({"gained": 576, "lost": 360, "kept": 360})
    (row,) = table("change/zones.csv")
    found = [float(row[f"{name}_m2"]) / PIXEL_M2 for name in ("gained", "lost", "unobserved")]
    assert found == pytest.approx([360, 360, 120], abs=0.01)


def coarser(values):
    height, width = (side // 3 for side in values.shape[1:])
    squares = values[:, : 3 * height, : 3 * width].reshape(3, height, 3, width, 3)
    return squares.mean(axis=(2, 4)).round().astype(values.dtype)


WIDE = coast().astype(np.uint16) * 10
ONE = [1.0] + [0.0] * 19
RPCS = {
    "rpcs": RPC(
        0,
        100,
        45,
        0.016,
        ONE,
        [0, 0, -1] + [0] * 17,
        176,
        176,
        15,
        0.022,
        ONE,
        [0, 1] + [0] * 18,
        174,
        174,
    )
}
EAST, WEST = (
    {"crs": "EPSG:4326", "transform": Affine(1e-4, 0, west, 0, -1e-4, -17)}
    for west in (179.97, -180.03)
)
SAME_GROUND = {
    "rpcs": ((coast(), RPCS), (coast(), RPCS)),
    "across-180": ((coast(), EAST), (coast(), WEST)),
    "coarser": ((coast(), UTM), (coarser(coast()), at(0, 0, size=30))),
    "finer": ((coarser(coast()), at(0, 0, size=30)), (coast(), UTM)),
    "offset": ((WIDE, UTM), (WIDE + 1000, UTM)),
}


@pytest.mark.parametrize("kind", SAME_GROUND)
def test_an_image_against_itself_shows_next_to_no_change(tmp_path, kind):
    dates = zip("ab", SAME_GROUND[kind], strict=True)
    before, after = (write(tmp_path / f"{name}.tif", *each) for name, each in dates)
    change = compare(before, after, tmp_path / "out")
    assert change.pixels["gained"] + change.pixels["lost"] < 0.01 * change.pixels["kept"]
    assert band(change.map).shape == band(before).shape


def test_an_input_is_never_replaced(command):
    write("out/change.tif", BEFORE)
    write("b.tif", AFTER)
    refused = command("dasam-rt", "change", "out/change.tif", "b.tif", "-o", "out", "--overwrite")
    assert refused.status == 2 and "would replace the input" in refused.err
    np.testing.assert_array_equal(band("out/change.tif"), BEFORE)
