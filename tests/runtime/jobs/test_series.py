from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from dasam_rt import Series
from rasters import PIXEL_M2, at, band, box, features, picture, snapshot, table, write, write_vector


def lake(width):
    water = np.zeros((60, 80), bool)
    water[20:40, 10 : 10 + width] = True
    return water


def pixels(path, *columns):
    return [[round(float(row[f"{name}_m2"]) / PIXEL_M2) for name in columns] for row in table(path)]


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(1, 5))
def test_every_figure_equals_a_plain_count(tmp_path_factory, seed, dates):
    folder = tmp_path_factory.mktemp("series")
    values = np.array([0, 1, 255], np.uint8)
    masks = np.random.default_rng(seed).choice(values, (dates, 30, 40), p=[0.7, 0.1, 0.2])
    for day, mask in enumerate(masks, 1):
        write(folder / f"in/2020-01-0{day}.tif", mask)
    Series(folder / "in", folder / "out").execute()
    wet, seen = (masks == 1).sum(0), (masks != 255).sum(0)
    np.testing.assert_array_equal(band(folder / "out/observations.tif"), seen)
    percent = np.where(seen, 100 * wet / np.maximum(seen, 1), 255)
    np.testing.assert_allclose(band(folder / "out/occurrence.tif"), percent, atol=0.5)
    counts = [[np.sum(mask == 1), np.sum(mask != 255), np.sum(mask == 255)] for mask in masks]
    assert pixels(folder / "out/series.csv", "water", "observed", "unobserved") == counts
    labels, count = ndimage.label(wet > 0)
    by_body = [
        [np.sum(mask[labels == body] == value) for value in (1, 0, 255)]
        for mask in masks
        for body in range(1, count + 1)
    ]
    assert sorted(pixels(folder / "out/bodies.csv", "water", "dry", "unobserved")) == sorted(
        by_body
    )
    assert features(folder / "out/bodies.gpkg")[2].tolist() == list(range(1, count + 1))


def test_images_on_any_grid_join_and_adding_a_date_maps_only_that(command, blue):
    write("in/west 1 June 2020.tif", picture(lake(40))[:, :, :30])
    write("in/east 1 June 2020.tif", picture(lake(40))[:, :, 20:], at(20, 0))
    write("in/20210601.tif", picture(lake(20)).repeat(2, 1).repeat(2, 2), at(0, 0, size=5))
    assert command("dasam-rt", "series", "in").status == 0
    tiles = blue.tiles
    write("in/2019-06-01.tif", picture(lake(10))[:, 30:], at(0, 30))
    status, out, _ = command("dasam-rt", "series", "in")
    assert status == 0 and blue.tiles == tiles + 1 and "Mapped 1 now" in out
    assert pixels("series/series.csv", "water", "unobserved") == [[100, 2400], [800, 0], [400, 0]]
    assert "Least water, on 2021-06-01" in out  # half of 2019 was not seen


def test_an_area_and_zones_apply_to_every_date(command, blue):
    for year, width in ((2020, 10), (2021, 50)):
        write(f"in/{year}.tif", picture(lake(width)))
    write_vector("aoi.gpkg", [box(0, 0, 40, 60)])
    write_vector("zones.gpkg", [box(0, 0, 15, 60), box(15, 0, 80, 60)], name=["west", "east"])
    command("dasam-rt", "series", "in", "--aoi", "aoi.gpkg", "--zones", "zones.gpkg")
    assert pixels("series/series.csv", "water", "observed") == [[200, 2400], [600, 2400]]
    assert [(row["zone"], row["date"]) for row in table("series/zones.csv")][1] == ("east", "2020")
    assert pixels("series/zones.csv", "water", "unobserved") == [
        [100, 0],
        [100, 2400],
        [100, 0],
        [500, 2400],
    ]


def test_an_input_with_no_date_is_named_and_the_rest_go_on(command, blue):
    for name in ("2020-01-01", "lake", "03-04-2021"):
        write(f"in/{name}.tif", picture(lake(10)))
    status, _, err = command("dasam-rt", "series", "in")
    assert status == 1 and "lake.tif has no date" in err and "2021-03-04 or 2021-04-03" in err
    assert len(table("series/series.csv")) == 1


def test_other_settings_or_an_edited_table_are_refused_and_change_nothing(command, blue):
    write("2020-01-01.tif", picture(lake(10)))
    command("dasam-rt", "series", "2020-01-01.tif")
    before = snapshot("series")
    assert "--overwrite" in command("dasam-rt", "series", "2020-01-01.tif", "--threshold", 0.7).err
    assert snapshot("series") == before
    Path("series/bodies.csv").write_text("my notes")
    assert "has been changed" in command("dasam-rt", "series", "2020-01-01.tif").err
    assert Path("series/bodies.csv").read_text() == "my notes"
