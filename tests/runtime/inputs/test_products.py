"""Products in the layouts in which providers deliver them."""

import shutil

import numpy as np
import pytest
from affine import Affine

from dasam_rt import DasamError, ReadOptions, open_scene
from dasam_rt.inputs.discovery import find_inputs
from rasters import UTM, band, map_blue, picture, pond, seen, write, write_picture

RGB = picture(pond())
REFLECTANCE = RGB / 1000
SHOWN = (REFLECTANCE / 0.3) ** 0.8 * 255
CLOUD = np.zeros(pond().shape, bool)
CLOUD[20:30, 20:60] = True
SHADOW = np.roll(CLOUD, 14, axis=0)
LOSSLESS = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}


def sentinel2(folder, level="2A", offset=1000):
    safe = folder / f"S2B_MSIL{level}_20230601T100559_N0509_R022_T33TVL_20230601T120000.SAFE"
    granule, stem = safe / "GRANULE/L2A_T33TVL_A032569_20230601T100559", "T33TVL_20230601T100559"
    values = dict(zip(("B04", "B03", "B02", "B08"), [*RGB, RGB[0] * 1.5], strict=True))
    coarse = UTM | {"transform": UTM["transform"] @ Affine.scale(2)}
    for name, plane in values.items():
        plane = plane.astype(np.uint16) * 10 + offset
        write(
            granule
            / "IMG_DATA"
            / (f"R10m/{stem}_{name}_10m.jp2" if level == "2A" else f"{stem}_{name}.jp2"),
            plane,
            **LOSSLESS,
        )
        write(granule / f"QI_DATA/MSK_DETFOO_{name}.jp2", RGB[0], **LOSSLESS)
        if level == "2A":
            write(
                granule / f"IMG_DATA/R20m/{stem}_{name}_20m.jp2",
                plane[::2, ::2],
                coarse,
                **LOSSLESS,
            )
    if level == "2A":
        scl = np.select([CLOUD, SHADOW, pond()], [9, 3, 6], 4).astype(np.uint8)[::2, ::2]
        write(granule / f"IMG_DATA/R20m/{stem}_SCL_20m.jp2", scl, coarse, **LOSSLESS)
    write(granule / f"QI_DATA/{stem}_PVI.jp2", RGB, **LOSSLESS)
    write_picture(safe / "preview-ql.jpg", RGB)
    unit, shift = (
        ("BOA_QUANTIFICATION_VALUE", "BOA_ADD_OFFSET")
        if level == "2A"
        else ("QUANTIFICATION_VALUE", "RADIO_ADD_OFFSET")
    )
    offsets = (
        "".join(f'<{shift} band_id="{i}">{-offset}</{shift}>' for i in range(13)) if offset else ""
    )
    others = '<AOT_QUANTIFICATION_VALUE unit="none">1000.0</AOT_QUANTIFICATION_VALUE>'
    (safe / f"MTD_MSIL{level}.xml").write_text(
        f'<n1:Product xmlns:n1="urn:s2">{others}<{unit}>10000</{unit}>{offsets}</n1:Product>'
    )
    return safe


def landsat(folder, satellite="LC08", level=2):
    name = f"{satellite}_{'L2SP' if level == 2 else 'L1TP'}_190027_20200601_20200824_02_T1"
    red = 4 if satellite == "LC08" else 3
    numbers = (REFLECTANCE + 0.2) / 2.75e-5 if level == 2 else (REFLECTANCE * 0.5 + 0.1) / 2e-5
    for n in range(1, 6):
        plane = numbers[red - n] if 0 <= red - n < 3 else numbers[0] + 2000 * ~pond()
        write(
            folder / name / f"{name}_{'SR_' * (level == 2)}B{n}.TIF",
            plane.round().astype(np.uint16),
            nodata=0,
        )
    write(
        folder / name / f"{name}_QA_PIXEL.TIF",
        np.select([CLOUD, SHADOW, pond()], [22280, 23888, 21952], 21824).astype(np.uint16),
    )
    write_picture(folder / name / f"{name}_thumb_large.jpeg", RGB)
    groups = [("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", "2.75e-05", "-0.2")] * (level == 2)
    text = "GROUP = LANDSAT_METADATA_FILE\n  SUN_ELEVATION = 30.00000000\n"
    for group, gain, shift in [
        *groups,
        ("LEVEL1_RADIOMETRIC_RESCALING", "2.0000E-05", "-0.100000"),
    ]:
        lines = "".join(
            f"  REFLECTANCE_MULT_BAND_{n} = {gain}\n  REFLECTANCE_ADD_BAND_{n} = {shift}\n"
            for n in range(1, 6)
        )
        text += f"GROUP = {group}\n{lines}END_GROUP = {group}\n"
    (folder / name / f"{name}_MTL.txt").write_text(text)
    return folder / name


def planet(folder, count):
    values = np.tile(np.where(pond(), 100, 3000).astype(np.uint16), (count, 1, 1))
    values[[2, 1, 0] if count == 4 else [5, 3, 1]] = RGB.astype(np.uint16) * 10
    udm = np.zeros((8, *CLOUD.shape), np.uint8)
    udm[0], udm[2], udm[5], udm[6] = ~(CLOUD | SHADOW), SHADOW, CLOUD, 90
    write(folder / "20230601_093012_44_2479_3B_udm2_clip.tif", udm)
    return write(
        folder / f"20230601_093012_44_2479_3B_AnalyticMS_SR{'_8b' * (count == 8)}_clip.tif",
        values,
        nodata=0,
    )


def packed(folder, kind, inside):
    archive = shutil.make_archive(
        str(folder), kind, folder.parent if inside else folder, folder.name if inside else "."
    )
    shutil.rmtree(folder)
    return archive


PRODUCTS = {
    "sentinel2-l2a": sentinel2,
    "sentinel2-before-2022": lambda folder: sentinel2(folder, offset=0),
    "sentinel2-l1c": lambda folder: sentinel2(folder, "1C"),
    "sentinel2-zip": lambda folder: packed(sentinel2(folder), "zip", True),
    "landsat8": landsat,
    "landsat5": lambda folder: landsat(folder, "LT05"),
    "landsat8-level1": lambda folder: landsat(folder, level=1),
    "landsat8-tar": lambda folder: packed(landsat(folder), "tar", False),
    "planet4": lambda folder: planet(folder, 4),
    "planet8": lambda folder: planet(folder, 8),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_a_product_is_one_input_in_true_colour_with_its_clouds_masked(tmp_path, kind):
    path = PRODUCTS[kind](tmp_path / "in")
    hidden = (CLOUD | SHADOW) & (kind != "sentinel2-l1c")
    rgb, valid = seen(path)
    np.testing.assert_allclose(rgb, SHOWN, atol=0.6)
    np.testing.assert_array_equal(valid, ~hidden)
    (result,) = map_blue(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(
        band(tmp_path / "out" / result.mask), np.where(hidden, 255, pond())
    )
    assert result.clouds == ("masked" if hidden.any() else "detected") and "/" not in result.mask


def test_loose_sentinel2_bands_are_one_input_but_rgb_tiles_of_such_names_are_not(tmp_path):
    for name, plane in zip(("B04", "B03", "B02"), RGB, strict=True):
        write(tmp_path / f"bands/{name}.tif", plane.astype(np.uint16) * 10)
        write(tmp_path / f"grid/tile_{name}.tif", RGB)
    assert [source.name for source in find_inputs([tmp_path]).inputs] == [
        "bands",
        "grid/tile_B02",
        "grid/tile_B03",
        "grid/tile_B04",
    ]
    assert len(find_inputs((tmp_path / "bands").iterdir()).inputs) == 1
    np.testing.assert_array_equal(seen(tmp_path / "bands", ReadOptions(stretch=(0, 2550)))[0], RGB)


def test_a_broken_product_names_what_is_wrong(tmp_path):
    safe = sentinel2(tmp_path)
    with pytest.raises(DasamError, match="reflectance from 0 to 1"):
        open_scene(safe, ReadOptions(stretch=(0, 3000)))
    (safe / "MTD_MSIL2A.xml").write_text("<cut")
    with pytest.raises(DasamError, match="damaged metadata"):
        open_scene(safe)
    for file in safe.rglob("T33*_B03_*"):
        file.unlink()
    with pytest.raises(DasamError, match="green band"):
        open_scene(safe)
    (tmp_path / "half.zip").write_bytes(b"PK\3\4")
    with pytest.raises(DasamError, match="cut short"):
        open_scene(tmp_path / "half.zip")
