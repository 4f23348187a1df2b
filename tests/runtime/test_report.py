"""The report, in a real browser."""

import os
import shutil
from dataclasses import replace

import pytest

from dasam_rt.outputs.folder import OutputFolder
from dasam_rt.outputs.report import write_report
from rasters import map_blue, picture, pond, write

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
    page.click("main .picture")
    assert not overlay.is_visible()
    page.uncheck("#overlay")
    page.check("#overlay")
    assert overlay.is_visible()


def test_ten_thousand_scenes_are_paged_and_can_be_searched(page, tmp_path):
    (result,) = map_blue(write(tmp_path / "a.tif", picture(pond())), tmp_path / "out")
    preview = OutputFolder(tmp_path / "out").preview(result)
    write_report(
        tmp_path / "big.html",
        [replace(result, input=f"t{i}.tif") for i in range(10_000)],
        lambda _: preview,
        "test",
    )
    page.goto((tmp_path / "big.html").as_uri())
    page.click("#on")
    assert (
        page.inner_text("#place") == "49–96 of 10000" and page.locator("main figure").count() == 48
    )
    page.fill("#filter", "t9876")
    assert page.locator("main b").all_inner_texts() == ["t9876.tif"]
