"""The DASAM runtime: water maps from imagery, without PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dasam_rt.errors import DasamError
    from dasam_rt.inference.segmenter import Segmenter
    from dasam_rt.inputs.opening import open_scene
    from dasam_rt.jobs.change import compare
    from dasam_rt.jobs.options import MapOptions
    from dasam_rt.jobs.run import Run
    from dasam_rt.jobs.series import Catalogue, Series
    from dasam_rt.scene.options import ReadOptions

MODULES = {
    "Catalogue": "jobs.series",
    "DasamError": "errors",
    "MapOptions": "jobs.options",
    "ReadOptions": "scene.options",
    "Run": "jobs.run",
    "Segmenter": "inference.segmenter",
    "Series": "jobs.series",
    "compare": "jobs.change",
    "open_scene": "inputs.opening",
}
__all__ = [
    "Catalogue",
    "DasamError",
    "MapOptions",
    "ReadOptions",
    "Run",
    "Segmenter",
    "Series",
    "compare",
    "open_scene",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` is quick."""
    if name not in MODULES:
        raise AttributeError(f"module 'dasam_rt' has no attribute '{name}'")
    return getattr(import_module(f"dasam_rt.{MODULES[name]}"), name)
