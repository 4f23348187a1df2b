"""Small rasters for tests, and a stand-in model whose right answer is known."""

import csv
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import shapely
from affine import Affine
from PIL import Image
from pyogrio import raw

from dasam_rt import Run, open_scene
from dasam_rt.backends.base import Backend, batched
from dasam_rt.inference.tiling import Tiling

ROOT = Path(__file__).parents[1]
UTM = {
    "crs": "EPSG:32633",
    "transform": Affine(10, 0, 500_000, 0, -10, 5_000_000),
}  # scale 0.9996 there
PIXEL_M2 = 100 / 0.9996**2


class BlueIsWater(Backend):
    """A pixel is water if it is bluer than it is red. `edge` adds an error within each tile."""

    name = "stand-in"
    precision = "fp32"

    def __init__(self, tiling=None, batch=1, edge=0):
        self.tiling = tiling or Tiling((256, 384, 512, 576, 640), 32)
        self.batch = batch
        self.edge = edge
        self.tiles = 0

    def run_stage(self, index, tensors):
        raise NotImplementedError

    def run(self, tiles):
        for pixels in batched(tiles, self.batch):
            self.tiles += len(pixels)
            ramp = self.edge * np.linspace(-1, 1, pixels.shape[1], dtype=np.float32)[:, None]
            yield from (pixels[..., 2].astype(np.float32) - pixels[..., 0] - 0.5) / 16 + ramp


def map_blue(paths, out, options=None, **backend):
    return Run(paths, out, options).execute(BlueIsWater(**backend))


def picture(water, seed=0):
    """uint8 (3, H, W): blue where `water`, and textured brown elsewhere."""
    noise = np.random.default_rng(seed).integers(-12, 13, (3, *water.shape))
    return np.where(
        water,
        np.array([20, 45, 90])[:, None, None],
        np.array([150, 125, 80])[:, None, None] + noise,
    ).astype(np.uint8)


def pond(height=60, width=80):
    rows, columns = np.ogrid[:height, :width]
    return ((rows / height - 0.45) / 0.25) ** 2 + ((columns / width - 0.4) / 0.2) ** 2 < 1


def coast():
    """uint8 (3, H, W) of the real sample scene."""
    with rasterio.open(ROOT / "examples/tiles/olinda.tif") as file:
        return file.read()


def write(path, values, place=UTM, driver="GTiff", edit=None, **profile):
    values = values[None] if values.ndim == 2 else values
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=values.dtype, **place, **profile
    ) as file:
        for name, value in (edit or {}).items():
            setattr(file, name, value)
        file.write(values)
    return Path(path)


def write_picture(path, values, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.moveaxis(values, 0, -1) if values.ndim == 3 else values).save(
        path, **options
    )
    return Path(path)


def write_labelled(folder, count=4):
    for i in range(count):
        water = np.roll(pond(140, 150), 11 * i, axis=1)
        write_picture(folder / f"images/{i}.png", picture(water, i))
        write_picture(folder / f"masks/{i}.png", water.astype(np.uint8))
    return folder


def band(path):
    with rasterio.open(path) as file:
        return file.read(1)


def seen(path, options=None):
    """What the model would be shown: colours (3, H, W), and where they are valid."""
    scene = open_scene(path, options)
    rgb, valid, _ = scene.read(scene.place.whole)
    scene.close()
    return np.moveaxis(rgb, -1, 0), valid


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def iou(first, second):
    return np.sum((first == 1) & (second == 1)) / np.sum((first == 1) | (second == 1))


def at(column, row, size=10):
    """The place of a raster whose corner is this pixel of UTM's grid."""
    corner = UTM["transform"] @ Affine.translation(column, row)
    return UTM | {"transform": corner @ Affine.scale(size / 10)}


def box(left, top, right, bottom):
    """A rectangle of pixels of UTM's grid, on the map."""
    return shapely.box(*(UTM["transform"] @ (left, bottom)), *(UTM["transform"] @ (right, top)))


def write_vector(path, polygons, crs=UTM["crs"], layer=None, **fields):
    """`polygons` are in UTM, and are saved in `crs`."""
    moved = pyproj.Transformer.from_crs(UTM["crs"], crs, always_xy=True).transform
    shapes = shapely.transform(shapely.segmentize(polygons, 100), moved, interleaved=False)
    columns = [
        np.array(each, object if isinstance(each[0], str) else None) for each in fields.values()
    ]
    raw.write(
        str(path),
        shapely.to_wkb(shapes),
        columns,
        list(fields),
        layer=layer,
        crs=crs,
        geometry_type="Polygon",
    )
    return Path(path)


def features(path):
    """The coordinate system, the polygons, and their two fields."""
    meta, _, geometry, (labels, areas) = raw.read(path)
    return meta["crs"], shapely.from_wkb(geometry), labels, areas


def snapshot(folder):
    """Every file's bytes, but for locks."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if not path.name.endswith("lock")}
