import numpy as np
import pytest
from affine import Affine

from dasam_rt import DasamError, compare
from rasters import PIXEL_M2, UTM, band, coast, picture, table, write, write_picture

BEFORE, AFTER = np.zeros((2, 40, 60), np.uint8)
BEFORE[:, :20], AFTER[:, 10:36], AFTER[:4] = 1, 1, 255
EXPECTED = np.tile(np.repeat([3, 1, 2, 0], [10, 10, 16, 24]), (40, 1))
EXPECTED[:4] = 255


@pytest.mark.parametrize(
    ("after", "place"),
    [
        (AFTER, UTM),
        (AFTER[::2, ::2], UTM | {"transform": UTM["transform"] * Affine.scale(2)}),
        (AFTER[4:], UTM | {"transform": UTM["transform"] * Affine.translation(0, 4)}),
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
