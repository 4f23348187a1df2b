"""What every job does with what the user asked for, before any work."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dasam_rt.bundle import Bundle
from dasam_rt.errors import UsageError
from dasam_rt.geo.place import Place
from dasam_rt.inputs.discovery import find_inputs
from dasam_rt.inputs.input import Address, Input
from dasam_rt.jobs.ledger import Ledger
from dasam_rt.jobs.options import MapOptions
from dasam_rt.jobs.plan import Plan
from dasam_rt.outputs.preview import preview_side

if TYPE_CHECKING:
    from dasam_rt.outputs.zones import Zones

Paths = str | Path | Iterable[str | Path]
log = logging.getLogger("dasam")


def found_in(paths: Paths, masks: bool = False) -> list[Input]:
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    found = find_inputs(given, masks)
    if names := found.passed_over:
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        log.warning(
            "Passed over, as previews, second renderings or other formats: "
            f"{', '.join(names[:5])}{more}. "
            "To map one, name it."
        )
    if not found.inputs:
        raise UsageError(
            f"There are no images in {', '.join(str(Address(str(each))) for each in given)}."
        )
    return found.inputs


def make_plan(out: str | Path, options: MapOptions, bundle: Bundle, scenes: int) -> Plan:
    aoi = None
    if options.aoi:
        from dasam_rt.geo.vectors import Features

        aoi = Features.read(options.aoi)
    manifest = bundle.manifest
    threshold = options.threshold or manifest.threshold
    return Plan(
        Ledger(Path(out)),
        options,
        threshold,
        manifest.model_id,
        manifest.tiling,
        preview_side(scenes),
        aoi,
    )


def read_zones(options: MapOptions) -> "Zones | None":
    if not options.zones:
        return None
    from dasam_rt.outputs.zones import Zones

    return Zones.read(options.zones, options.zone_field)


def protect_inputs(
    plan: Plan, inputs: Iterable[Input], stems: Iterable[str], names: Iterable[str]
) -> None:
    """No option lets a result replace an input.

    `stems` are of tasks, and `names` of other files.
    """
    folder = os.path.realpath(plan.ledger.folder)
    endings = ("_water.tif", "_water.png", "_probability.tif")
    written = [*names, *(stem + ending for stem in stems for ending in endings)]
    results = {os.path.normpath(f"{folder}/{name}") for name in written}
    addresses = (address for found in inputs for address in found.files.values())
    files = [address.location for address in addresses if not address.is_remote]
    files += [str(path) for path in (plan.options.aoi, plan.options.zones) if path]
    for file in files:
        if os.path.realpath(file) in results:
            raise UsageError(f"A result would replace the input {file}. Choose another -o.")


def check_reached(plan: Plan, zones: "Zones | None", places: Sequence[Place]) -> None:
    """That the area of interest, and the zones, each lie over some of `places`."""
    for features in filter(None, (plan.aoi, zones.features if zones else None)):
        if places and all(part.is_empty for place in places for part in features.on(place)):
            raise features.misses(places)
