"""Labels as people draw them, and what training and scoring say of them."""

import json
from pathlib import Path

import numpy as np
import pytest

from dasam.training.data.datasets import evaluation_sets, load_datasets
from dasam.training.settings import DataSettings
from rasters import at, box, features, picture, snapshot, table, write, write_vector

LAKE, FIELD = box(20, 20, 100, 90), box(110, 0, 200, 200)
WATER = np.zeros((200, 200), bool)
WATER[20:90, 20:100] = True
QUICK = "--init", "default", "--images", "a.tif", "--steps", 1, "--batch", 2


@pytest.fixture(autouse=True)
def scene(command):
    write("a.tif", picture(WATER))


def labels_of(**settings):
    ((example,),) = evaluation_sets(DataSettings(**settings)).values()
    return example.labels.read(example.scene.place.whole)


@pytest.mark.parametrize(
    ("name", "crs", "classes"),
    [
        ("a.gpkg", "EPSG:32633", ["Water", " DRY"]),
        ("a.geojson", "EPSG:4326", [1, 0]),
        ("a.shp", "EPSG:3857", ["1", "0"]),
        ("a.fgb", "EPSG:32632", [1.0, 0.0]),
    ],
)
def test_polygons_in_any_format_and_system(name, crs, classes):
    write_vector(name, [LAKE, FIELD], crs, **{"Class": classes})
    expected = np.where(WATER, 1, 255)
    expected[:, 110:] = 0
    np.testing.assert_array_equal(labels_of(images="a.tif", labels=name), expected)


def test_with_a_labelled_area_the_rest_is_dry():
    write_vector("lakes.gpkg", [LAKE])
    write_vector("area.gpkg", [box(0, 0, 200, 150)])
    found = labels_of(images="a.tif", labels="lakes.gpkg", labelled_area="area.gpkg")
    np.testing.assert_array_equal(found, np.where(np.arange(200)[:, None] < 150, WATER, 255))


def test_an_edited_result_is_labels_over_the_ground_that_it_observed(command, blue):
    values = picture(WATER)
    values[:, 150:] = 0
    write("a.tif", values, nodata=0)
    command("dasam-rt", "infer", "a.tif", "--polygons")
    _, (lake,), sources, areas = features("water/water.gpkg")
    Path("water/water.gpkg").unlink()
    added = box(150, 0, 160, 10)
    write_vector(
        "water/water.gpkg", [lake, added], layer="water", source=[*sources, ""], area_m2=[*areas, 0]
    )
    expected = WATER.astype(np.uint8)
    expected[:10, 150:160], expected[150:] = 1, 255
    np.testing.assert_array_equal(labels_of(labels="water/water.gpkg"), expected)


def test_one_scene_is_split_by_blocks_and_both_parts_have_both_classes():
    write_vector("a.gpkg", [LAKE, FIELD], **{"class": ["water", "dry"]})
    (dataset,) = load_datasets(DataSettings(images="a.tif", labels="a.gpkg"))
    train, val = (piece.read()[1] for (piece,) in (dataset.train, dataset.val))
    assert not ((train != 255) & (val != 255)).any() and set(np.unique(train)) == set(
        np.unique(val)
    )
    np.testing.assert_array_equal(
        np.minimum(train, val), labels_of(images="a.tif", labels="a.gpkg")
    )


@pytest.mark.parametrize(
    ("polygons", "fields", "message"),
    [
        ([LAKE], {"class": ["water"]}, "no dry land"),
        ([FIELD], {"class": ["dry"]}, "no water"),
        ([box(900, 0, 950, 50)] * 2, {"class": ["water", "dry"]}, "lies over the imagery"),
        ([LAKE, FIELD], {"kind": ["water", "dry"]}, "--label-field"),
    ],
)
def test_labels_that_cannot_teach_are_refused(command, polygons, fields, message):
    write_vector("a.gpkg", polygons, **fields)
    status, _, err = command("dasam", "train", *QUICK, "--labels", "a.gpkg")
    assert status and message in err and not Path("runs").exists()


def test_a_fine_tuning_tells_the_truth_and_notices_changed_labels(command):
    write_vector("a.gpkg", [LAKE, FIELD], **{"class": ["water", "dry"]})
    words = "dasam", "train", *QUICK, "--labels", "a.gpkg", "-o", "run", "--rate", 1e-9
    status, out, _ = command(*words)
    assert status == 0 and " before, " in out and "Nothing was gained" in out
    assert Path("run/predictions.png").exists()

    write("more/b.tif", picture(WATER, seed=1), at(0, 0))
    for images, flattered in (("a.tif", True), ("more", False)):
        out = command("dasam", "evaluate", "run", "--images", images, "--labels", "a.gpkg").out
        assert ("trained on 1 of these 1 images" in out) == flattered

    before = snapshot("run")
    Path("a.gpkg").unlink()
    write_vector("a.gpkg", [LAKE, box(110, 0, 200, 100)], **{"class": ["water", "dry"]})
    assert "labels have changed" in command(*words).err and snapshot("run") == before


@pytest.mark.parametrize(
    ("words", "name"),
    [(("train", *QUICK), "metrics.jsonl"), (("evaluate", "--images", "a.tif"), "images.csv")],
)
def test_a_users_file_in_the_output_folder_is_not_replaced(command, words, name):
    write_vector("a.gpkg", [LAKE, FIELD], **{"class": ["water", "dry"]})
    Path(name).write_text("mine")
    status, _, err = command("dasam", *words, "--labels", "a.gpkg", "-o", ".")
    assert status == 2 and "is not from DASAM" in err and Path(name).read_text() == "mine"


def test_evaluate_scores_infrared_as_infer_does_with_ndwi_beside_it(command, blue):
    flood, crops = np.array([[1400, 1100, 700, 600], [600, 800, 400, 3500]], np.uint16)[
        ..., None, None
    ]
    stated = {"descriptions": ["red", "green", "blue", "nir"], "scales": [1e-4] * 4}
    write("a.tif", np.where(WATER, flood, crops), edit=stated)
    write_vector("a.gpkg", [LAKE, FIELD], **{"class": ["water", "dry"]})
    words = "dasam", "evaluate", "--images", "a.tif", "--labels", "a.gpkg", "-o", "scores"
    assert "NDWI > 0" in command(*words).out
    scores = json.loads(Path("scores/scores.json").read_text())
    assert scores["pooled"]["iou"]["value"] == scores["ndwi"]["iou"]["value"] == 1
    assert command(*words, "--no-infrared").status == 0
    assert float(table("scores/images.csv")[0]["iou"]) == 0


def test_the_water_that_is_held_out_lies_in_several_places():
    write("wide.tif", picture(np.zeros((512, 512), bool)))
    corners = [(20 + 48 * step, 20 + 37 * step) for step in range(10)]
    ponds = [box(x, y, x + 36, y + 36) for x, y in corners]
    classes = {"class": ["water"] * 10 + ["dry"]}
    write_vector("a.gpkg", [*ponds, box(0, 0, 512, 512)], **classes)
    (dataset,) = load_datasets(DataSettings(images="wide.tif", labels="a.gpkg"))
    held = dataset.val[0].read()[1] == 1
    assert sum(held[y : y + 36, x : x + 36].any() for x, y in corners) >= 4
