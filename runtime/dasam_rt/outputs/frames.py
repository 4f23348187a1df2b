"""Results as pandas and geopandas tables, for those who have them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dasam_rt.errors import UsageError
from dasam_rt.files import plain_name

if TYPE_CHECKING:
    from dasam_rt.outputs.zones import Zones


def geopandas_for(path: Path) -> Any:
    if not path.exists():
        raise UsageError(f"There is no {path}. Run with the option that writes it first.")
    try:
        import geopandas
    except ImportError as error:
        raise UsageError(f"This needs geopandas. Install it, or read {path} yourself.") from error
    return geopandas


def read_polygons(path: Path) -> Any:
    return geopandas_for(path).read_file(plain_name(path))


def read_table(path: Path, zones: "Zones | None" = None) -> Any:
    """With `zones`, the rows are those zones, once or for each date, and get their outlines."""
    geopandas = geopandas_for(path)
    import pandas

    table = pandas.read_csv(path, encoding="utf-8-sig", dtype={"date": str})
    if not zones:
        return table
    turns = len(table) // len(zones.names)
    table["zone"] = zones.names * turns
    outlines = np.tile(zones.features.polygons, turns)
    return geopandas.GeoDataFrame(table, geometry=outlines, crs=zones.features.crs)
