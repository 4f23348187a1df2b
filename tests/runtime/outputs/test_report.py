"""The report, in a real browser."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dasam_rt.jobs.ledger import Ledger
from dasam_rt.outputs.report import Page, write_report
from rasters import PIXEL_M2, map_blue, picture, pond, write

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM or os.name == "nt", reason="no Chromium on the PATH")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def page():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page, errors = browser.new_context(offline=True).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert not errors


def test_failures_come_first_names_stay_text_and_the_overlay_switches(page, tmp_path):
    write(tmp_path / "in/</script><b>x.tif", picture(pond()))
    (tmp_path / "in/<i>bad.tif").write_text("")
    map_blue(tmp_path / "in", tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["Failures", "Scenes"]
    assert "<i>bad.tif" in page.inner_text("#failures") and "</script><b>x.tif" in page.inner_text(
        "figcaption"
    )
    overlay = page.locator("main .overlay")
    assert (
        overlay.is_visible()
        and overlay.evaluate("image => image.decode().then(() => image.naturalWidth)") == 80
    )
    page.uncheck("#overlay")
    assert not overlay.is_visible()


def test_a_scene_opens_large_with_a_slider_for_the_opacity(page, tmp_path):
    map_blue(write(tmp_path / "a.tif", picture(pond())), tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    page.click("main .picture")
    large = page.locator("dialog .overlay")
    assert large.bounding_box()["width"] > 2 * page.locator("main .overlay").bounding_box()["width"]
    page.fill("#opacity", "20")
    assert large.evaluate("image => getComputedStyle(image).opacity") == "0.2"


def test_a_series_has_its_map_a_date_slider_and_a_chart_for_each_body(page, command):
    for year, hidden_columns in ((2020, 0), (2021, 60), (2022, 0)):
        mask = np.hstack([pond(), pond()]).astype(np.uint8)
        mask[:, :hidden_columns] = 255
        write(f"in/{year}-06-01.tif", mask)
    command("dasam-rt", "series", "in")
    page.goto(Path("series/report.html").absolute().as_uri())
    assert page.locator("#map .overlay").is_visible() and page.locator("#charts svg").count() == 3
    bars = page.locator("#charts svg").first.locator(".seen").all()
    assert [float(bar.get_attribute("height")) / 24 for bar in bars] == pytest.approx([1, 0.625, 1])
    first = page.get_attribute("#dated .overlay", "src")
    page.fill("#date", "1")
    assert page.inner_text("#day") == "2021-06-01"
    assert page.get_attribute("#dated .overlay", "src") != first


def test_a_change_leads_with_what_was_gained_and_lost(page, command):
    write("a.tif", pond().astype(np.uint8))
    write("b.tif", np.roll(pond(), 9, axis=1).astype(np.uint8))
    command("dasam-rt", "change", "a.tif", "b.tif")
    page.goto(Path("change/report.html").absolute().as_uri())
    assert page.locator("dt").all_inner_texts()[:2] == ["Gained", "Lost"]
    area = np.sum(pond() > np.roll(pond(), 9, axis=1)) * PIXEL_M2
    assert page.locator("dd").all_inner_texts()[:2] == [f"{area:,.0f} m²"] * 2
    assert page.locator("#map .overlay").is_visible() and "Water lost" in page.inner_text("#map")


def test_ten_thousand_scenes_are_paged_and_can_be_searched(page, tmp_path):
    (result,) = map_blue(write(tmp_path / "a.tif", picture(pond())), tmp_path / "out")
    preview = Ledger(tmp_path / "out").preview(result)
    results = [replace(result, input=f"t{i}.tif") for i in range(10_000)]
    write_report(tmp_path / "big.html", Page("Many", {}), results, lambda _: preview)
    page.goto((tmp_path / "big.html").as_uri())
    page.click("#on")
    assert (
        page.inner_text("#place") == "49–96 of 10000" and page.locator("main figure").count() == 48
    )
    page.fill("#filter", "t9876")
    assert page.locator("main b").all_inner_texts() == ["t9876.tif"]
