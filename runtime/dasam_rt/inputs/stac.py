"""STAC items, and searching a catalogue for them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

import numpy as np

from dasam_rt.errors import InputError, UsageError, first_line, without_secrets
from dasam_rt.inputs import remote
from dasam_rt.inputs.input import IMAGE, URL, Address, Input
from dasam_rt.scene.bands import by_names, plain
from dasam_rt.scene.layout import CLOUD_MASKS

if TYPE_CHECKING:
    from dasam_rt.geo.vectors import Features

MAX_ITEMS = 20_000
PAGE = 100
PLANETARY_COMPUTER = "planetarycomputer.microsoft.com"
WHOLE_IMAGES = ("image", "analytic", "data", "cog", "visual")  # asset keys, best first
RASTER = re.compile(r"(?i)tiff?|jp2|jpe?g|png|vrt")


def looks_like_an_item(address: Address) -> bool:
    if address.name.lower().endswith((".json", ".geojson")):
        return True
    return (
        address.is_remote
        and "/items/" in urlsplit(address.location).path
        and not RASTER.fullmatch(address.name.rpartition(".")[2])
    )


def bands_of(asset: dict[str, Any]) -> list[dict[str, Any]]:
    """What is said of each band, by STAC 1.0's extensions or by 1.1, with the prefixes dropped."""
    lists = [asset.get(key) or [] for key in ("eo:bands", "raster:bands", "bands")]
    bands = [dict(asset) for _ in range(max(1, *map(len, lists)))]
    for each in lists:
        for band, described in zip(bands, each, strict=False):
            band.update(described)
    wanted = ("name", "common_name", "scale", "offset", "nodata")
    return [
        {k.split(":")[-1]: v for k, v in band.items() if k.split(":")[-1] in wanted}
        for band in bands
    ]


def address_of(href: str, base: Address, by_planetary_computer: bool) -> Address:
    if base.is_remote:
        href = urljoin(base.location, href)
        if not URL.match(href):
            raise InputError(f"{base} names a file that is not at a URL, {without_secrets(href)}.")
    elif not URL.match(href):
        return Address(str(Path(base.location).parent / href.removeprefix("file://")))
    parts = urlsplit(href)
    in_azure = parts.netloc.endswith(".blob.core.windows.net") and "sig=" not in parts.query
    return Address(href, needs_signing=by_planetary_computer and in_azure)


def input_of(item: dict[str, Any], base: Address, label: str) -> Input:
    properties = item["properties"]
    hosts = [urlsplit(link.get("href", "")).netloc for link in item.get("links", [])]
    signs = PLANETARY_COMPUTER in (*hosts, urlsplit(base.location).netloc)
    assets = {
        key: asset
        for key, asset in item["assets"].items()
        if RASTER.search(asset.get("type") or urlsplit(asset["href"]).path[-5:])
        and not {"thumbnail", "overview"} & set(asset.get("roles", ()))
    }
    context = f"{item['id']} {item.get('collection', '')} {properties.get('platform', '')}"
    files: dict[str, Address] = {}
    described: dict[str, list[dict[str, Any]]] = {}
    # Earth Search also lists each band as JPEG 2000, in a bucket where the reader pays.
    for key in sorted(assets, key=lambda key: (key.endswith("jp2"), "20m" in key, "60m" in key)):
        bands = bands_of(assets[key])
        name = bands[0].get("common_name") or re.sub(r"_\d0m$", "", key)
        if len(bands) == 1 and name not in files:
            files[name], described[name] = address_of(assets[key]["href"], base, signs), bands
    if not by_names(list(files), context):
        several = [key for key in assets if len(bands_of(assets[key])) >= 3]
        keys = (
            [key for key in WHOLE_IMAGES if key in assets]
            + several
            + list(assets) * (len(assets) == 1)
        )
        if not keys:
            raise InputError(
                f"{label} has no red, green and blue assets, only: {', '.join(item['assets'])}."
            )
        files = {name: address for name, address in files.items() if plain(name) in CLOUD_MASKS}
        files[IMAGE] = address_of(assets[keys[0]]["href"], base, signs)
        described[IMAGE] = bands_of(assets[keys[0]])
    name = re.sub(r"[^\w.+-]+", "_", str(item["id"])).strip(".") or "item"
    return Input(label, name, files, context, {"properties": properties, "bands": described})


def read_items(address: Address) -> list[Input]:
    """One item, or a saved collection of them."""
    try:
        stored = (
            remote.fetch_json(address.location)
            if address.is_remote
            else json.loads(Path(address.location).read_bytes())
        )
        if stored.get("type") != "FeatureCollection":
            return [input_of(stored, address, str(address))]
        return [input_of(item, address, f"{address}#{item['id']}") for item in stored["features"]]
    except InputError as error:
        problem = str(error)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"{address} is not a STAC item ({type(error).__name__}: {first_line(error)})."
    return [Input(str(address), address.name.rpartition(".")[0] or address.name, problem=problem)]


def search_area(area: "Features") -> dict[str, Any]:
    """Its box as GeoJSON: small whatever the outline, and cut in two at 180°."""
    import shapely

    from dasam_rt.geo.vectors import near

    box = shapely.box(*shapely.total_bounds(area.in_degrees()))
    return dict(shapely.geometry.mapping(near(np.array([box]), (-180, -90, 180, 90))[0]))


def pages(
    url: str, collection: str, dates: str | None, area: "Features"
) -> Iterator[dict[str, Any]]:
    from pystac_client import Client
    from pystac_client.stac_api_io import StacApiIO

    transport = StacApiIO(max_retries=remote.retries(), timeout=remote.TIMEOUT_SECONDS)
    catalogue = Client.open(url, stac_io=transport)
    try:
        found = catalogue.search(
            collections=[collection], datetime=dates, intersects=search_area(area), limit=PAGE
        )
    except Exception as error:
        if "datetime" not in str(error).lower() and not isinstance(error, ValueError):
            raise
        raise UsageError(
            f"--dates takes a range such as 2024-01-01/2024-12-31, not '{dates}'."
        ) from error
    yield from found.items_as_dicts()


def search(url: str, collection: str, dates: str | None, area: "Features") -> list[Input]:
    """Every item of `collection` over `area` within `dates`."""
    base = Address(url)
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(f"--stac takes the URL of a STAC API, not '{base}'.")
    inputs: list[Input] = []
    try:
        for item in pages(url, collection, dates, area):
            if len(inputs) == MAX_ITEMS:
                raise UsageError(
                    f"The search finds over {MAX_ITEMS:,} items. Narrow --dates or --aoi."
                )
            try:
                inputs.append(input_of(item, base, str(item["id"])))
            except InputError as error:
                inputs.append(Input(str(item["id"]), "item", item=item, problem=str(error)))
    except UsageError:
        raise
    except Exception as error:  # the client raises many kinds, and their text may hold a token
        raise InputError(
            f"The catalogue at {base} cannot be searched ({first_line(error)})."
        ) from None
    if not inputs:
        raise InputError(
            f"{base} has no item of '{collection}' over {area.path} in {dates or 'any year'}."
        )
    return sorted(inputs, key=lambda found: found.label)
