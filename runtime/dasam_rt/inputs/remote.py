"""Files at URLs: how GDAL reaches them, and whether they have changed."""

import logging
import os
import time
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dasam_rt.errors import InputError, first_line, without_secrets
from dasam_rt.inputs.input import Address

ATTEMPTS = 4
PAUSE_SECONDS = 0.5  # before the first retry; it then doubles
TIMEOUT_SECONDS = 60
PASSING_FAULTS = (408, 429, *range(500, 600))
TOKEN_SERVICE = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",  # or each open asks for a dozen sidecars
    "CPL_VSIL_CURL_USE_HEAD": False,  # a signed URL allows only GET
    "GDAL_INGESTED_BYTES_AT_OPEN": 32768,
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": True,
    "GDAL_HTTP_CONNECTTIMEOUT": TIMEOUT_SECONDS // 3,
    "GDAL_HTTP_LOW_SPEED_TIME": TIMEOUT_SECONDS,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
}
tokens: dict[str, tuple[str, float]] = {}  # for each container: its token, and when that expires


def hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


for library in ("rasterio._env", "rasterio._err", "rasterio._base", "urllib3.connectionpool"):
    logging.getLogger(library).addFilter(hide_secrets)


def retries() -> Any:
    from urllib3 import Retry

    return Retry(
        ATTEMPTS - 1,
        backoff_factor=PAUSE_SECONDS,
        status_forcelist=PASSING_FAULTS,
        allowed_methods=None,  # a search is a POST, but changes nothing
        raise_on_status=False,
    )


@cache
def session() -> Any:
    import requests

    shared = requests.Session()
    for scheme in ("http://", "https://"):
        shared.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32, max_retries=retries()))
    return shared


def pause(attempt: int) -> None:
    time.sleep(PAUSE_SECONDS * 2**attempt)


def fetch(url: str, **options: Any) -> Any:
    import requests

    for attempt in range(ATTEMPTS):
        try:
            response = session().get(url, timeout=TIMEOUT_SECONDS, **options)
            break
        except requests.RequestException as error:
            cut_short = isinstance(error, requests.exceptions.ChunkedEncodingError)
            if not cut_short or attempt == ATTEMPTS - 1:  # the session has retried the others
                cause = first_line(error)
                raise InputError(f"{without_secrets(url)} cannot be fetched ({cause}).") from None
            pause(attempt)
    if not response.ok:
        response.close()
        answer = f"{response.status_code} {response.reason}"
        raise InputError(f"{without_secrets(url)} cannot be fetched: the server answered {answer}.")
    return response


def fetch_json(url: str) -> Any:
    response = fetch(url)
    try:
        return response.json()
    except ValueError:
        raise InputError(f"{without_secrets(url)} is not JSON.") from None


def signed(address: Address) -> str:
    """A token lasts about an hour, so it is asked for only when a file is opened."""
    if not address.needs_signing:
        return address.location
    parts = urlsplit(address.location)
    container = f"{parts.netloc.split('.')[0]}/{parts.path.split('/')[1]}"
    if container not in tokens or tokens[container][1] < time.time() + 300:
        answer = fetch_json(f"{TOKEN_SERVICE}/{container}")
        expiry = datetime.fromisoformat(answer["msft:expiry"].replace("Z", "+00:00"))
        tokens[container] = answer["token"], expiry.timestamp()
    return f"{address.location}?{tokens[container][0]}"


def gdal_name(address: Address) -> str:
    scheme, rest = address.location.split("://", 1)
    if scheme.lower() in ("s3", "gs"):
        return f"/vsi{scheme.lower()}/{rest}"
    return f"/vsicurl/{signed(address)}"


def gdal_options() -> dict[str, Any]:
    """With no credentials in sight, buckets are read as public ones."""
    options = dict(GDAL_OPTIONS)
    amazon = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ROLE_ARN", "AWS_NO_SIGN_REQUEST")
    if (
        not any(map(os.environ.get, amazon))
        and not Path("~/.aws/credentials").expanduser().exists()
    ):
        options["AWS_NO_SIGN_REQUEST"] = True
    if not any(name.startswith(("GS_", "GOOGLE_APPLICATION_")) for name in os.environ):
        options["GS_NO_SIGN_REQUEST"] = True
    return options


def version(address: Address) -> str | None:
    """What the server says that changes with the file. None if it says nothing, or is a bucket."""
    if not address.location.lower().startswith("http"):
        return None
    with fetch(signed(address), headers={"Range": "bytes=0-0"}, stream=True) as response:
        headers = response.headers
    if response.status_code != 206:
        raise InputError(f"The server of {address} cannot send parts of a file. Download it first.")
    stamp = headers.get("ETag") or headers.get("Last-Modified")
    return f"{stamp} {headers.get('Content-Range')}" if stamp else None
