"""Every kind of result, drawn by QGIS itself."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rasters import picture, pond, write

PYTHON = "/usr/bin/python3"
LEGENDS = {
    "water/2020_water.tif": "Water",
    "water/2020_probability.tif": "In doubt (0.5)",
    "water/water.gpkg": "Water",
    "change/change.tif": "Water lost",
    "change/change.gpkg": "Water gained",
    "series/occurrence.tif": "Always water",
    "series/bodies.gpkg": "Ever water",
}


@pytest.mark.skipif(
    not Path("/usr/lib/python3/dist-packages/qgis").is_dir(), reason="no python3-qgis"
)
def test_dry_land_is_transparent_legends_are_named_and_opening_changes_nothing(command, blue):
    write("2020.tif", picture(pond()))
    write("2021.tif", picture(np.roll(pond(), 6, axis=1)))
    commands = ["infer 2020.tif --polygons --probability", "change 2020.tif 2021.tif --polygons"]
    commands.append("series 2020.tif 2021.tif")
    for words in commands:
        command("dasam-rt", *words.split())
    script = Path(__file__).with_name("draw_in_qgis.py")
    headless = {"QT_QPA_PLATFORM": "offscreen", "HOME": str(Path.cwd()), "PATH": os.defpath}
    printed = subprocess.run([PYTHON, script, *LEGENDS], env=headless, capture_output=True).stdout
    legends = json.loads(printed)
    for path, label in LEGENDS.items():
        drawn = np.asarray(Image.open(f"{path}.png"))[..., :3]
        assert label in legends[path] and drawn[1, 1].tolist() == [0, 255, 0], path
        assert drawn[27, 35, 2] > 80, path
    assert [command("dasam-rt", *words.split()).status for words in commands] == [0] * 3
