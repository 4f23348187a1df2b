"""Nothing of the user's is lost, and a folder tells one story."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from dasam_rt import MapOptions, Run
from rasters import (
    BlueIsWater,
    at,
    band,
    box,
    features,
    map_blue,
    picture,
    pond,
    snapshot,
    table,
    write,
    write_vector,
)

pytestmark = pytest.mark.usefixtures("blue")
RGB = picture(pond())
INFER = "dasam-rt", "infer", "tiles", "--polygons"


@pytest.fixture
def mapped(command, blue):
    for number, name in enumerate("ab"):
        write(f"tiles/{name}.tif", RGB, at(100 * number, 0))
    assert command(*INFER).status == 0


def check_one_story(folder="water"):
    """The masks, the summary and the polygons agree. Gives the names of the masks."""
    rows = [row for row in table(f"{folder}/summary.csv") if row["mask"]]
    masks = sorted(
        path.relative_to(folder).as_posix() for path in Path(folder).rglob("*_water.tif")
    )
    assert sorted(row["mask"] for row in rows) == masks
    _, _, sources, areas = features(f"{folder}/water.gpkg")
    for row in rows:
        assert int(row["water_pixels"]) == np.sum(band(f"{folder}/{row['mask']}") == 1)
        assert areas[sources == row["input"]].sum() == pytest.approx(float(row["water_m2"]))
    assert set(sources) <= {row["input"] for row in rows}
    return masks


def edit_mask():
    with rasterio.open("water/a_water.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.write(np.ones((1, 5, 5), np.uint8), window=((0, 5), (0, 5)))


def edit_polygons():
    with closing(sqlite3.connect("water/water.gpkg")) as database, database:
        database.execute("delete from water where fid = 1")


EDITS = {
    "a_water.tif": edit_mask,
    "water.gpkg": edit_polygons,
    "a layer": lambda: write_vector("water/water.gpkg", [box(0, 0, 1, 1)], layer="mine"),
    "summary.csv": lambda: Path("water/summary.csv").write_text("notes"),
    "report.html": lambda: Path("water/report.html").write_text("notes"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_was_edited_is_replaced_only_on_request(command, mapped, edit):
    EDITS[edit]()
    before = snapshot("water")
    refused = command(*INFER, "--threshold", 0.7)
    assert refused.status and "--overwrite" in refused.err and snapshot("water") == before
    assert command(*INFER, "--threshold", 0.7, "--overwrite").status == 0
    assert len(check_one_story()) == 2


def test_a_layer_added_to_the_polygons_outlives_a_rerun(command, mapped):
    EDITS["a layer"]()
    before = Path("water/water.gpkg").read_bytes()
    assert command(*INFER).status == 0
    write("tiles/c.tif", RGB, at(200, 0))
    assert "has been changed" in command(*INFER).err
    assert Path("water/water.gpkg").read_bytes() == before


def test_statistics_overviews_and_a_saved_style_are_not_edits(command, mapped):
    with rasterio.open("water/a_water.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.build_overviews([2])
        file.stats()
    with closing(sqlite3.connect("water/water.gpkg")) as database, database:
        database.execute("update gpkg_contents set last_change = '2030-01-01T00:00:00.000Z'")
    Path("water/a_water.qml").write_text("<qgis>mine</qgis>")
    write("tiles/c.tif", RGB, at(200, 0))
    status, out, _ = command(*INFER)
    assert status == 0 and "2 already done" in out and len(check_one_story()) == 3
    assert Path("water/a_water.qml").read_text() == "<qgis>mine</qgis>"


def test_nothing_stale_stays_behind(command, mapped):
    command(*INFER, "--probability")
    write("tiles/a.tif", RGB[::-1], at(0, 0))
    Path("water/b_water.tif").unlink()
    assert command("dasam-rt", "infer", "tiles/a.tif", "--overwrite").status == 0
    assert check_one_story() == ["a_water.tif"] and not list(Path("water").glob("b_*"))
    np.testing.assert_array_equal(band("water/a_probability.tif") > 0.5, ~pond())


@pytest.mark.parametrize("named", [".", "./tiles/../tiles/a.tif", "link", "moved"])
def test_no_input_is_counted_twice_under_another_name(command, mapped, blue, named):
    if named == "link":
        Path("link").symlink_to("tiles")
    elif named == "moved":
        Path("tiles").rename("moved")
    assert command("dasam-rt", "infer", named).status == 0
    assert len(check_one_story()) == 2 and blue.tiles == 2


@pytest.mark.parametrize("damage", [b"", b"{}", b"\xff" * 99, None])
def test_a_damaged_record_is_rebuilt(command, mapped, damage):
    for record in Path("water/.dasam/records").iterdir():
        changed = record.read_bytes().replace(b'"water_pixels": ', b'"water_pixels": 9')
        record.write_bytes(changed if damage is None else damage)
    assert command("dasam-rt", "infer", "tiles/a.tif").status == 0 and len(check_one_story()) == 2


def test_a_mask_that_is_cut_short_is_not_already_done(command, mapped):
    Path("water/a_water.tif").write_bytes(Path("water/a_water.tif").read_bytes()[:-200])
    assert "is damaged" in command(*INFER).err
    assert command(*INFER, "--overwrite").status == 0 and len(check_one_story()) == 2


def test_what_a_vrt_points_to_is_part_of_its_input(command):
    rasterio.shutil.copy(write("a.tif", RGB), "v.vrt", driver="VRT")
    command("dasam-rt", "infer", "v.vrt")
    write("a.tif", RGB[::-1])
    assert "already done" not in command("dasam-rt", "infer", "v.vrt", "--overwrite").out
    np.testing.assert_array_equal(band("water/v_water.tif"), ~pond())


def test_an_input_that_changes_while_it_is_read_fails(tmp_path):
    class Meddling(BlueIsWater):
        def run(self, tiles):
            for logits in super().run(tiles):
                write(tmp_path / "a.tif", RGB[::-1])
                yield logits

    (result,) = Run(write(tmp_path / "a.tif", RGB), tmp_path / "out").execute(Meddling())
    assert "changed while it was read" in result.cause and not list(tmp_path.glob("out/a_*"))


@pytest.mark.skipif(os.name == "nt", reason="no named pipes")
def test_one_bad_thing_never_stops_the_rest(command, monkeypatch):
    from dasam_rt.scene.raster import FileRaster

    good = write("tiles/good.tif", RGB)
    for name in ("a!b.tif", "new\nline.tif", os.fsdecode(b"caf\xe9.tif"), "huge.tif"):
        shutil.copy(good, Path("tiles", name))
    os.mkfifo("tiles/pipe.tif")
    Path("tiles/loop").symlink_to(".")
    Path("tiles/broken.tif").symlink_to("nowhere")
    subprocess.run(["mkdir", "-p", "tiles/" + "deep/" * 1100], check=True)
    read = FileRaster.read

    def read_unless_huge(raster, *arguments):
        if raster.address.name == "huge.tif":
            raise MemoryError
        return read(raster, *arguments)

    monkeypatch.setattr(FileRaster, "read", read_unless_huge)
    status, out, err = command(*INFER)
    subprocess.run(["rm", "-r", "tiles/deep"], check=True)
    assert status == 1 and "4 of 8 inputs" in out and len(features("water/water.gpkg")[1]) == 4
    assert "too little memory" in err and "pipe.tif is not a regular file" in err


@pytest.fixture
def earlier(command):
    """Two tiles, and what version 0.3.0 made of them with `--polygons --threshold 0.6`."""
    subprocess.run(["tar", "xzf", Path(__file__).with_name("folder-0.3.0.tar.gz")], check=True)
    return table("water/summary.csv")


def test_a_folder_of_0_3_0_opens_whole_with_its_own_model_and_settings(command, earlier):
    masks = {path: path.read_bytes() for path in Path("water").glob("*.tif")}
    write("c.tif", RGB, at(200, 0))
    for _ in range(2):
        assert command("dasam-rt", "infer", "c.tif").status == 0 and len(check_one_story()) == 3
        new, *old = table("water/summary.csv")
        for now, then in zip(old, earlier, strict=True):
            assert now.items() >= (then | {"status": "earlier"}).items()
            assert now["threshold"] == "0.6" and now["model"] not in ("", new["model"])
    assert masks == {path: path.read_bytes() for path in masks}
    assert Path("water/report.html").read_text("utf-8").count("data:image/jpeg") == 3
    assert "--overwrite" in command(*INFER).err
    assert command(*INFER, "--overwrite").status == 0 and len(check_one_story()) == 3


@pytest.mark.parametrize("edit", [name for name in EDITS if name != "a_water.tif"])
def test_what_was_edited_in_a_folder_of_0_3_0_is_kept(command, earlier, edit):
    EDITS[edit]()
    before = snapshot("water")
    write("c.tif", RGB, at(200, 0))
    assert "--overwrite" in command("dasam-rt", "infer", "c.tif", "--polygons").err
    assert snapshot("water") == before


def test_a_scene_of_great_width_is_done_in_panels(tmp_path):
    water = np.tile(pond(40, 500), (1, 80))
    (result,) = map_blue(
        write(tmp_path / "a.tif", picture(water)), tmp_path / "out", MapOptions(polygons=True)
    )
    np.testing.assert_array_equal(band(tmp_path / "out" / result.mask), water)
    assert len(features(tmp_path / "out/water.gpkg")[1]) == 80
