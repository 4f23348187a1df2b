import re
import runpy
import sys
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

from rasters import ROOT, picture, pond

COMMANDS = re.findall(
    r"own data\n.*?```\n(.*?)```", (ROOT / "docs/paper.md").read_text("utf-8"), re.DOTALL
)[0]


def write_stand_ins():
    """Two GID scenes with five wet tiles of six, and ten GLH-water scenes of four tiles."""
    for folder in (
        "GID/image_NirRGB",
        "GID/label_5classes",
        "GLH-water/img/train",
        "GLH-water/label/train",
    ):
        Path(folder).mkdir(parents=True)
    water = np.pad(np.tile(pond(128, 128), (2, 3)), ((0, 30), (0, 20)), constant_values=True)
    water[:128, :128] = False
    for name in ("GF2_PMS1__L1A01-MSS1", "GF2_PMS2__L1A02-MSS2"):
        with rasterio.open(
            f"GID/image_NirRGB/{name}.tif", "w", "GTiff", 404, 286, 4, dtype="uint8", alpha="no"
        ) as file:
            file.write(np.concatenate([np.full((1, *water.shape), 200, np.uint8), picture(water)]))
        ground = np.where(np.arange(404)[:, None] < 200, (0, 255, 255), (255, 0, 0))
        colours = np.where(water[..., None], (0, 0, 255), ground).astype(np.uint8)
        Image.fromarray(colours).save(f"GID/label_5classes/{name}_label.tif")
    for number in range(10):
        Image.fromarray(np.moveaxis(picture(water[:260, :260]), 0, -1)).save(
            f"GLH-water/img/train/{number}.jpg"
        )
        Image.fromarray(water[:260, :260].astype(np.uint8) * 255).save(
            f"GLH-water/label/train/{number}.png"
        )


def test_the_documented_commands_run_on_stand_ins(command, tiny_sam, monkeypatch):
    write_stand_ins()
    *cuts, train, evaluate = (line.split() for line in COMMANDS.splitlines())
    for _, script, *words in cuts:
        monkeypatch.setattr(sys, "argv", [script, *words, "--size", "128"])
        runpy.run_path(str(ROOT / script), run_name="__main__")
    counts = [
        len(list(Path(split, "images").rglob("*.png")))
        for split in ("gid/train", "gid/val", "gid/test", "glh/test")
    ]
    assert counts == [6, 2, 2, 4] and not Path("glh/train").exists()
    for mask in Path("gid").rglob("masks/*.png"):
        labels, rgb = (
            np.asarray(Image.open(mask.parents[1] / part / mask.name))
            for part in ("masks", "images")
        )
        np.testing.assert_array_equal(labels, pond(128, 128))
        assert (rgb[labels == 1] == (20, 45, 90)).all()
    assert (
        command(
            *train, "--sam", tiny_sam, "--segformer", "scratch", "--steps", 2, "--batch", 2
        ).status
        == 0
    )
    status, out, _ = command(*evaluate)
    assert status == 0 and "gid: 2 images" in out and "glh: 4 images" in out
