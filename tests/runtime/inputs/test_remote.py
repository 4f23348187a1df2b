"""URLs and STAC, against a real server on loopback."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio

from dasam_rt.inputs import remote, stac
from dasam_rt.inputs.input import Address
from loopback import CUT
from rasters import PIXEL_M2, at, band, box, picture, pond, snapshot, table, write, write_vector

pytestmark = pytest.mark.usefixtures("blue")
WATER = pond(700, 700)
SECRET = "sig=s3cr3tt0ken"


@pytest.fixture
def url(server):
    write(server.folder / "a.tif", picture(WATER), driver="COG", blocksize=256)
    return f"{server.url}/a.tif"


def item(folder, date, water, href="{}"):
    """As Earth Search lists a scene, with cloud over its first ten rows."""
    name = f"S2B_33TVL_{date.replace('-', '')}_0_L2A"
    planes = dict(zip(("red", "green", "blue"), picture(water).astype(np.uint16) * 10, strict=True))
    planes["nir"] = np.where(water, 100, 3000).astype(np.uint16)
    assets = {}
    for key, plane in planes.items():
        write(folder / name / f"{key}.tif", plane + 1000)
        stated = [{"nodata": 0, "scale": 0.0001, "offset": -0.1}]
        assets[key] = {"eo:bands": [{"common_name": key}], "raster:bands": stated}
    classes = np.full(water[::2, ::2].shape, 4, np.uint8)
    classes[:5] = 9
    write(folder / name / "scl.tif", classes, at(0, 0, size=20))
    assets["scl"] = {}
    for key, asset in assets.items():
        asset.update(href=href.format(f"{name}/{key}.tif"), type="image/tiff; application=geotiff")
    assets["thumbnail"] = {"href": "absent.jpg", "type": "image/jpeg", "roles": ["thumbnail"]}
    properties = {"datetime": f"{date}T10:00:00Z", "platform": "sentinel-2b"}
    return {"type": "Feature", "id": name, "properties": properties, "assets": assets, "links": []}


def test_a_url_gives_what_the_file_does_and_a_changed_one_is_mapped_again(command, server, url):
    assert command("dasam-rt", "infer", url).status == 0
    np.testing.assert_array_equal(band("water/a_water.tif"), WATER)
    assert "1 already done" in command("dasam-rt", "infer", url).out
    write(server.folder / "a.tif", picture(~WATER), driver="COG", blocksize=256)
    assert command("dasam-rt", "infer", url).status == 0
    np.testing.assert_array_equal(band("water/a_water.tif"), ~WATER)


@pytest.mark.parametrize("fault", [429, 500, 503, CUT])
def test_a_failed_read_is_tried_again_and_then_fails_its_input(command, server, url, fault):
    server.faults.extend([fault] * 2)
    assert command("dasam-rt", "infer", url).status == 0 and not server.faults
    np.testing.assert_array_equal(band("water/a_water.tif"), WATER)
    server.faults.extend([fault] * 999)
    write("local.tif", picture(pond()))
    status, out, err = command("dasam-rt", "infer", url, "local.tif", "-o", "out")
    assert status == 1 and "1 of 2 inputs" in out and f"{url} cannot be fetched" in err
    assert not Path("out/a_water.tif").exists()


def test_a_token_reaches_no_result_or_message(command, server, url):
    server.token = SECRET
    words = f"{url}?{SECRET}", f"{server.url}/absent.tif?{SECRET}", "--polygons"
    status, out, err = command("dasam-rt", "infer", *words)
    assert status == 1 and "404" in err and band("water/a_water.tif").any()
    written = b"".join(os.fsencode(path) + data for path, data in snapshot("water").items())
    assert b"s3cr3t" not in written + (out + err).encode()
    server.token = "sig=another"
    assert "1 already done" in command("dasam-rt", "infer", f"{url}?sig=another").out


def test_an_area_of_interest_fetches_little_more_than_its_tiles(command, server):
    water = np.tile(pond(512, 512), (8, 8))
    path = write(server.folder / "a.tif", picture(water), driver="COG", compress="deflate", level=1)
    write_vector("aoi.gpkg", [box(2500, 2500, 2900, 2900)])
    assert command("dasam-rt", "infer", f"{server.url}/a.tif", "--aoi", "aoi.gpkg").status == 0
    part = np.s_[2500:2900, 2500:2900]
    np.testing.assert_array_equal(band("water/a_water.tif")[part], water[part])
    with rasterio.open(path) as file:
        blocks = range(4, 7)  # under the four tiles that the area lies in
        touched = sum(file.block_size(1, row, column) for row in blocks for column in blocks)
    assert server.sent < 1.2 * touched


def test_only_what_the_user_names_leads_to_the_network(command, server, url):
    Path("in").mkdir()
    named = f"<SourceFilename>/vsicurl/{url}</SourceFilename>"
    source = f"<SimpleSource>{named}<SourceBand>{{0}}</SourceBand></SimpleSource>"
    bands = f'<VRTRasterBand dataType="Byte" band="{{0}}">{source}</VRTRasterBand>'
    three = "".join(map(bands.format, "123"))
    vrt = f'<VRTDataset rasterXSize="700" rasterYSize="700">{three}</VRTDataset>'
    for name in ("found.vrt", "disguised.tif"):
        Path("in", name).write_text(vrt)
    write("in/plain.tif", picture(WATER))
    overviews = (
        f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/{url}</MDI></Metadata>'
    )
    Path("in/plain.tif.aux.xml").write_text(f"<PAMDataset>{overviews}</PAMDataset>")
    status, out, err = command("dasam-rt", "infer", "in")
    assert status == 1 and "1 of 3 inputs" in out and "named on the command line" in err
    assert not server.requests
    assert command("dasam-rt", "infer", "in/found.vrt", "-o", "named").status == 0
    assert table("named/summary.csv")[0]["water_pixels"] == str(WATER.sum())


@pytest.mark.parametrize("where", ["local", "remote"])
def test_an_item_gives_its_bands_scale_and_clouds(command, server, where):
    (server.folder / "item.json").write_text(json.dumps(item(server.folder, "2024-06-01", pond())))
    base = server.folder if where == "local" else server.url
    assert command("dasam-rt", "infer", f"{base}/item.json").status == 0
    (row,) = table("water/summary.csv")
    assert (row["clouds"], row["infrared"]) == ("masked", "near, as reflectance")
    expected = np.where(np.arange(60)[:, None] < 10, 255, pond())
    np.testing.assert_array_equal(band(f"water/{row['mask']}"), expected)


@pytest.mark.parametrize("text", ["", "[]", '{"type": "Feature"}', '{"type": "Catalog"}'])
def test_json_that_is_no_item_is_named(command, text):
    Path("a.json").write_text(text)
    status, _, err = command("dasam-rt", "infer", "a.json")
    assert status == 1 and "a.json is not a STAC item" in err


def test_a_search_pages_through_a_lakes_history(command, server):
    for month in range(1, 8):
        water = np.zeros((60, 80), bool)
        water[20:40, : 10 * month] = True
        server.items.append(item(server.folder, f"2024-0{month}-15", water, server.url + "/{}"))
    write_vector("lake.geojson", [box(0, 0, 80, 60)], "EPSG:4326")
    search = (
        "--stac",
        f"{server.url}/stac",
        "--collection",
        "sentinel-2-l2a",
        "--aoi",
        "lake.geojson",
    )
    assert command("dasam-rt", "series", *search, "--dates", "2024-02-01/2024-06-30").status == 0
    areas = {row["date"]: float(row["water_m2"]) / PIXEL_M2 for row in table("series/series.csv")}
    assert areas == pytest.approx({f"2024-0{month}-15": 200 * month for month in range(2, 7)})
    assert len(server.searches) == 3 and server.searches[0]["intersects"]["type"] == "Polygon"
    assert "has no item" in command("dasam-rt", "series", *search, "--dates", "2030").err
    assert command("dasam-rt", "series", *search, "--dates", "June").status == 2


def test_planetary_computers_files_are_signed_once_for_each_container(server, monkeypatch):
    (server.folder / "account").mkdir()
    answer = {"token": SECRET, "msft:expiry": "2999-01-01T00:00:00Z"}
    (server.folder / "account/sentinel2-l2").write_text(json.dumps(answer))
    monkeypatch.setattr(remote, "TOKEN_SERVICE", server.url)
    monkeypatch.setattr(remote, "tokens", {})
    href = "https://account.blob.core.windows.net/sentinel2-l2/{}.tif"
    assets = {name: {"href": href.format(name)} for name in ("B02", "B03", "B04", "B08", "SCL")}
    links = [{"rel": "root", "href": f"https://{stac.PLANETARY_COMPUTER}/api/stac/v1"}]
    listed = {"id": "S2B_MSIL2A_x", "properties": {}, "assets": assets, "links": links}
    found = stac.input_of(listed, Address("item.json"), "item")
    signed = [remote.signed(found.files[name]) for name in assets]
    assert (
        signed == [f"{href.format(name)}?{SECRET}" for name in assets] and len(server.requests) == 1
    )


def test_a_bucket_is_read_as_a_public_one(command, server, monkeypatch):
    write(server.folder / "bucket/a.tif", picture(pond()))
    monkeypatch.setenv("AWS_S3_ENDPOINT", server.url.removeprefix("http://"))
    for name, value in (("HTTPS", "NO"), ("VIRTUAL_HOSTING", "FALSE"), ("NO_SIGN_REQUEST", "YES")):
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("CPL_GS_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv("GS_NO_SIGN_REQUEST", "YES")
    for scheme in ("s3", "gs"):
        assert command("dasam-rt", "infer", f"{scheme}://bucket/a.tif", "-o", scheme).status == 0
        np.testing.assert_array_equal(band(f"{scheme}/a_water.tif"), pond())
