"""Water masks of arrays and scenes of any size, in memory."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from dasam_rt.backends import open_backend
from dasam_rt.backends.base import Backend
from dasam_rt.bundle import Bundle
from dasam_rt.errors import UsageError
from dasam_rt.geo.window import Window
from dasam_rt.inference.blending import Patch
from dasam_rt.inference.cutting import Job
from dasam_rt.inference.pipeline import Between, Finished, Notice, stream
from dasam_rt.inputs.arrays import Cube, is_xarray, numpy_source
from dasam_rt.pixels import UNOBSERVED
from dasam_rt.scene.options import ReadOptions
from dasam_rt.scene.scene import Scene
from dasam_rt.scene.source import Source
from dasam_rt.scene.survey import survey

LAZY_CHUNK = 4096  # of a lazy result. A chunk also computes the tiles that reach into it


class Wanted(NamedTuple):
    """What to make of each patch."""

    name: str
    of_patch: Callable[[Patch], np.ndarray]
    unobserved: np.generic


class Segmenter:
    """A model on a backend. With no arguments: the default model, on the fastest backend here.

    `fast` halves the resolution at which the model sees a scene. `batch` is tiles a call on a GPU.
    """

    def __init__(
        self,
        model: str | Path | Bundle | None = None,
        backend: str | Backend | None = None,
        batch: int | None = None,
        fast: bool = False,
    ) -> None:
        self.fast = fast
        self.threshold = 0.5
        self.arguments = model, backend, batch, fast
        self.lock = Lock()  # the backend serves one stream at a time
        if not isinstance(backend, Backend):
            bundle = model if isinstance(model, Bundle) else Bundle.open(model)
            self.threshold = bundle.manifest.threshold
            backend = open_backend(bundle, backend, batch)
        self.backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker opens the model for itself."""
        return Segmenter, self.arguments

    def segment(
        self,
        rgb: Any,
        valid: Any = None,
        threshold: float | None = None,
        options: ReadOptions | None = None,
    ) -> Any:
        """uint8: 0 dry, 1 water, and 255 where nothing was observed or `valid` is false.

        An array (H, W, 3) gives an array (H, W), and a DataArray one on the same grid.
        """
        return self.of_array(rgb, valid, options or ReadOptions(), self.masks(threshold))

    def probability(self, rgb: Any, valid: Any = None, options: ReadOptions | None = None) -> Any:
        """As `segment`, but float32 from 0 to 1, and NaN where nothing was observed."""
        wanted = Wanted("probability", Patch.probability, np.float32("nan"))
        return self.of_array(rgb, valid, options or ReadOptions(), wanted)

    def mask(self, scene: Scene, threshold: float | None = None) -> np.ndarray:
        """The whole mask of a scene from `open_scene`."""
        with closing(scene):
            return self.gather(scene, scene.place.whole, self.masks(threshold))

    def masks(self, threshold: float | None) -> Wanted:
        threshold = self.threshold if threshold is None else check_threshold(threshold)
        return Wanted("water", partial(Patch.mask, threshold=threshold), np.uint8(UNOBSERVED))

    def job(self, scene: Scene, window: Window | None = None) -> Job:
        grid = self.backend.tiling.grid(scene.shape, scene.shrink, self.fast)
        return Job(scene, grid, window or scene.place.whole)

    def stream(
        self, jobs: Iterable[Job | Notice], remote: bool = False
    ) -> Generator[Patch | Between, None, None]:
        with self.lock:
            yield from stream(self.backend, jobs, remote)

    def gather(self, scene: Scene, window: Window, wanted: Wanted) -> np.ndarray:
        result = np.full(window.shape, wanted.unobserved)
        with closing(self.stream([self.job(scene, window)], scene.source.is_remote)) as events:
            for event in events:
                if isinstance(event, Patch):
                    result[event.window.within(window)] = wanted.of_patch(event)
                elif isinstance(event, Finished) and event.error:
                    raise event.error
        return result

    def of_array(self, given: Any, valid: Any, options: ReadOptions, wanted: Wanted) -> Any:
        if not is_xarray(given):
            scene = surveyed(numpy_source(given, valid, options), options)
            return self.gather(scene, scene.place.whole, wanted)
        cube = Cube.of(given)
        compute = self.at_once if cube.array.chunks is None else self.lazily
        steps = cube.array.shape[:-3]
        planes = [
            compute(partial(cube.source, index, valid, options), cube.place.whole, options, wanted)
            for index in np.ndindex(steps)
        ]
        values = np.stack(planes).reshape(*steps, *cube.place.shape) if steps else planes[0]
        result = cube.result(values, wanted.unobserved.item(), wanted.name)
        if hasattr(given, "data_vars"):
            return result
        return result.transpose(*(dim for dim in given.dims if dim in result.dims))

    def at_once(
        self, open_source: Callable[[], Source], whole: Window, options: ReadOptions, wanted: Wanted
    ) -> np.ndarray:
        return self.gather(surveyed(open_source(), options), whole, wanted)

    def lazily(
        self, open_source: Callable[[], Source], whole: Window, options: ReadOptions, wanted: Wanted
    ) -> Any:
        """Not even the sample for the stretch is read until the result is computed."""
        import dask
        import dask.array

        scene = dask.delayed(lambda: surveyed(open_source(), options), traverse=False)()
        segmenter = dask.delayed(self, traverse=False, name=f"segmenter-{id(self)}")
        rows: dict[int, list[Any]] = {}
        for window in whole.cells(LAZY_CHUNK, LAZY_CHUNK):
            task = dask.delayed(lambda model, read, part=window: model.gather(read, part, wanted))(
                segmenter, scene
            )
            chunk = dask.array.from_delayed(task, window.shape, wanted.unobserved.dtype)
            rows.setdefault(window.top, []).append(chunk)
        return dask.array.block(list(rows.values()))


def surveyed(source: Source, options: ReadOptions) -> Scene:
    return Scene(source, survey(source, options))


def check_threshold(threshold: float) -> float:
    if not 0 < threshold < 1:
        raise UsageError(f"The threshold is a probability between 0 and 1, not {threshold}.")
    return threshold
