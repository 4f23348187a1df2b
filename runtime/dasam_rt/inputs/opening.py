"""One scene, from whatever holds it."""

from pathlib import Path
from typing import Any

import numpy as np

from dasam_rt.inputs.arrays import numpy_source
from dasam_rt.inputs.describe import describe
from dasam_rt.inputs.discovery import one_input
from dasam_rt.inputs.input import Address, Input
from dasam_rt.scene.layout import image_layout
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.raster import HeldRaster
from dasam_rt.scene.scene import Scene
from dasam_rt.scene.source import BandSource
from dasam_rt.scene.survey import survey


def open_scene(given: Any, options: ReadOptions | None = None) -> Scene:
    """An image, a product, a URL, a STAC item, an open rasterio dataset, or an array (H, W, 3)."""
    options = options or ReadOptions()
    if isinstance(given, np.ndarray):
        source = numpy_source(given, None, options)
    elif isinstance(given, str | Path | Input):
        source = describe(given if isinstance(given, Input) else one_input(given), options)
    else:
        address = Address(given.name)
        source = BandSource(
            image_layout(HeldRaster.of_dataset(given), str(address), options, address.name)
        )
    try:
        return Scene(source, survey(source, options))
    finally:
        source.close()
