"""Folders, reruns and failures."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio.shutil

from dasam_rt import DasamError, MapOptions, Run, Segmenter
from rasters import (
    BlueIsWater,
    band,
    coast,
    features,
    map_blue,
    picture,
    pond,
    table,
    write,
    write_picture,
)

RGB = picture(pond())


def files(folder):
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*.*")
        if ".dasam" not in path.parts and path.suffix != ".qml"
    )


def statuses(*arguments, **keywords):
    return [result.status for result in map_blue(*arguments, **keywords)]


@pytest.fixture
def tiles(tmp_path):
    for name in "abc":
        write(tmp_path / f"tiles/{name}.tif", RGB)
    return tmp_path / "tiles"


def test_every_image_is_taken_and_the_rest_passed_over(tmp_path):
    folder = tmp_path / "in"
    for name in ("A.TIF", "sub dir/湖 é.tiff", "v1.2.tif"):
        write(folder / name, RGB)
    write(folder / "j.jp2", RGB, driver="JP2OpenJPEG")
    rasterio.shutil.copy(folder / "A.TIF", folder / "v.vrt", driver="VRT")
    for name in ("p.JPG", "p.png"):
        write_picture(folder / name, RGB)
    for name in (
        "._A.TIF",
        ".DS_Store",
        "notes.txt",
        "gone.tif.ovr",
        "gone.tfw",
        "gone.tif.aux.xml",
        "__MACOSX/x.tif",
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    assert statuses(folder, folder / "water", MapOptions(probability=True)) == ["done"] * 7
    masks = [
        "A_water.tif",
        "j_water.tif",
        "p_JPG_water.png",
        "p_png_water.png",
        "sub dir/湖 é_water.tif",
        "v1.2_water.tif",
        "v_water.tif",
    ]
    assert [name for name in files(folder / "water") if "_water" in name] == masks
    assert statuses([folder, folder / "A.TIF"], folder / "water") == ["skipped"] * 7


def test_one_name_in_two_folders_gives_two_results(tmp_path):
    inputs = [write(tmp_path / year / "a.tif", RGB) for year in ("2020", "2021")]
    assert [result.mask for result in map_blue(inputs, tmp_path / "out")] == [
        "2020/a_water.tif",
        "2021/a_water.tif",
    ]


@pytest.mark.parametrize("ending", ["tif", "png", "jpg"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_damaged_file_does_not_stop_the_others(command, tiles, tmp_path, ending, kept):
    path = (write if ending == "tif" else write_picture)(tiles / f"b2.{ending}", coast())
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    status, out, err = command("dasam-rt", "infer", "tiles")
    assert status == 1 and "3 of 4 inputs (1 failed)" in out and f"b2.{ending} is damaged" in err
    assert [row["status"] for row in table("water/summary.csv")] == [
        "done",
        "done",
        "failed",
        "done",
    ]
    assert files(tmp_path / "water") == [
        "a_water.tif",
        "b_water.tif",
        "c_water.tif",
        "report.html",
        "summary.csv",
    ]


def test_damage_in_the_middle_of_a_scene_leaves_nothing_of_it(tiles, tmp_path):
    path = write(tiles / "b2.tif", picture(pond(2000, 100)), compress="deflate")
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 9000] = bytes(9000)
    path.write_bytes(data)
    assert statuses(tiles, tmp_path / "out", batch=3) == ["done", "done", "failed", "done"]
    np.testing.assert_array_equal(band(tmp_path / "out/c_water.tif"), pond())
    assert not list((tmp_path / "out").glob("b2*"))


def test_a_rerun_does_only_what_is_left_and_replaces_nothing_unasked(tiles, tmp_path):
    out = tmp_path / "out"
    map_blue(tiles, out)
    (out / "b_water.tif").unlink()
    assert statuses(tiles, out, MapOptions(polygons=True)) == ["skipped", "done", "skipped"]
    assert len(features(out / "water.gpkg")[1]) == 3
    write(tiles / "a.tif", RGB[::-1])
    (out / "c_water.tif").write_text("mine")
    a, b, c = map_blue(tiles, out)
    assert "--overwrite" in a.cause and "--overwrite" in c.cause and b.status == "skipped"
    assert (out / "c_water.tif").read_text() == "mine"
    assert statuses(tiles / "b.tif", out, MapOptions(threshold=0.7)) == ["failed"]
    assert statuses(tiles, out, MapOptions(overwrite=True)) == ["done", "skipped", "done"]
    np.testing.assert_array_equal(band(out / "a_water.tif"), ~pond())


def test_a_users_own_files_are_not_replaced(tiles):
    (tiles / "summary.csv").write_text("mine")
    with pytest.raises(DasamError, match=r"summary\.csv is not from DASAM"):
        map_blue(tiles, tiles)
    write(tiles / "a_water.tif", RGB)
    with pytest.raises(DasamError, match="would replace the input"):
        map_blue(tiles, tiles, MapOptions(overwrite=True))
    assert (tiles / "summary.csv").read_text() == "mine"


def test_ctrl_c_keeps_what_was_finished(tiles, tmp_path):
    def interrupt(done):
        if done >= 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Run(tiles, tmp_path / "out").execute(BlueIsWater(), progress=interrupt)
    kept = [row["mask"] for row in table(tmp_path / "out/summary.csv")]
    assert kept[0] == "a_water.tif" and files(tmp_path / "out") == [
        *kept,
        "report.html",
        "summary.csv",
    ]
    assert statuses(tiles, tmp_path / "out") == ["skipped"] * len(kept) + ["done"] * (3 - len(kept))


def test_a_killed_run_carries_on(command, tmp_path):
    for i in range(30):
        write(tmp_path / f"tiles/{i:02}.tif", RGB)
    with subprocess.Popen([sys.executable, "-m", "dasam_rt", "infer", "tiles"]) as process:
        while not (tmp_path / "water/02_water.tif").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert command("dasam-rt", "infer", "tiles").status == 0
    assert {row["status"] for row in table("water/summary.csv")} == {"skipped", "done"}
    assert len(files(tmp_path / "water")) == 32
    assert len({band(path).tobytes() for path in (tmp_path / "water").glob("*.tif")}) == 1


@pytest.mark.skipif(os.name == "nt", reason="no limit on the size of files")
def test_a_full_disk_leaves_no_half_written_result(tmp_path):
    write(tmp_path / "a.tif", coast())
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); "
    limited += "import dasam_rt.cli as c; c.main()"
    run = subprocess.run(
        [sys.executable, "-c", limited, "infer", "a.tif", "--probability"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (
        run.returncode == 1 and "Is the disk full?" in run.stderr and "Traceback" not in run.stderr
    )
    assert files(tmp_path / "water") == ["report.html", "summary.csv"]


def test_two_runs_into_one_folder_keep_each_others_results(tiles, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda path: map_blue(path, tmp_path / "out", MapOptions(polygons=True)),
                tiles.iterdir(),
            )
        )
    assert sorted(row["status"] for row in table(tmp_path / "out/summary.csv")) == [
        "done",
        "earlier",
        "earlier",
    ]


def test_a_dry_run_lists_the_plan_and_neither_loads_the_model_nor_writes(
    command, tiles, tmp_path, monkeypatch
):
    monkeypatch.setattr(Segmenter, "__init__", None)
    write(tiles / "grey.tif", RGB[0])
    write(tiles / "wide.tif", picture(pond(600, 1200)))
    status, out, _ = command(
        "dasam-rt", "infer", "tiles", "--dry-run", "--bands", "3,2,1", "--stretch", "0,200"
    )
    assert status == 1 and "grey.tif has one band" in out and not (tmp_path / "water").exists()
    assert (
        "wide_water.tif: bands 3,2,1 (given); stretch 0,200 (given); clouds detected; tiles 2"
        in out
    )


def test_names_stay_text_in_the_summary(command):
    write("=1+1.tif", RGB)
    command("dasam-rt", "infer", "=1+1.tif")
    assert [table("water/summary.csv")[0][column] for column in ("input", "mask")] == [
        "'=1+1.tif",
        "'=1+1_water.tif",
    ]


@pytest.mark.parametrize(
    "words",
    [
        "nowhere",
        "empty",
        "tiles --bands 1,2",
        "tiles --bands r,g,b",
        "tiles --stretch 9,1",
        "tiles --stretch 0,nan",
        "tiles --threshold 1",
        "tiles --min-area -1",
        "tiles --backend abacus",
        "tiles --batch 0",
        "tiles -o tiles/a.tif",
        "tiles --zone-field id",
        "tiles --aoi absent.gpkg",
    ],
)
def test_wrong_usage_gets_one_line_and_status_2(command, tiles, tmp_path, words):
    (tmp_path / "empty").mkdir()
    status, _, err = command("dasam-rt", "infer", *words.split())
    assert (
        status == 2
        and err.startswith("Error: ")
        and err.count("\n") == 1
        and not (tmp_path / "water").exists()
    )


def test_masks_do_not_depend_on_threads_layout_or_company(tmp_path, monkeypatch):
    values = np.tile(coast(), (1, 2, 2))
    write(tmp_path / "in/a.tif", values)
    shutil.copy(
        write(tmp_path / "in/b.tif", values, tiled=True, interleave="band"), tmp_path / "b.tif"
    )
    for threads, source in (("2", "in"), ("1", "b.tif")):
        monkeypatch.setenv("DASAM_THREADS", threads)
        Run(tmp_path / source, tmp_path / threads).execute("openvino")
    for other in ("2/b_water.tif", "1/b_water.tif"):
        np.testing.assert_array_equal(band(tmp_path / "2/a_water.tif"), band(tmp_path / other))
