"""A web server on this machine, for benchmarks and tests: files by range, and a STAC API."""

import json
import re
import sys
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

CUT = 0  # among `faults`: a reply that ends half way
PAGE = 2
CONFORMS = [f"https://api.stacspec.org/v1.0.0/{part}" for part in ("core", "item-search")]


class Loopback(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder: Path, delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.delay = delay
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[str] = []
        self.sent = 0  # bytes of files
        self.faults: deque[int] = deque()  # statuses for the next requests of a file's blocks
        self.token: str | None = None  # the query that a request for a raster must have
        self.items: list[dict[str, Any]] = []
        self.searches: list[dict[str, Any]] = []
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Loopback

    def log_message(self, format: str, *args: Any) -> None:
        """Silent."""

    def reply(self, status: int, body: bytes = b"", cut: bool = False, **headers: str) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content_Length": str(len(body))}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def reply_json(self, value: Any) -> None:
        self.reply(200, json.dumps(value).encode(), Content_Type="application/json")

    def do_POST(self) -> None:
        self.search(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def search(self, asked: dict[str, Any]) -> None:
        server = self.server
        server.searches.append(asked)
        first, last = asked.get("datetime", "0/9").split("/")
        items = [item for item in server.items if first <= item["properties"]["datetime"] <= last]
        start = asked.get("start", 0)
        following = {"rel": "next", "href": f"{server.url}/stac/search", "method": "POST"}
        links = [following | {"body": asked | {"start": start + PAGE}}]
        page = {"type": "FeatureCollection", "features": items[start : start + PAGE]}
        self.reply_json(page | {"links": links if start + PAGE < len(items) else []})

    def do_GET(self) -> None:
        server = self.server
        server.requests.append(self.path)
        time.sleep(server.delay)
        parts = urlsplit(self.path)
        path = server.folder / unquote(parts.path).lstrip("/")
        if parts.path == "/stac":
            search = {"rel": "search", "href": f"{server.url}/stac/search", "method": "POST"}
            links = [search | {"type": "application/geo+json"}]
            catalogue = {"type": "Catalog", "id": "here", "description": "Here", "links": links}
            self.reply_json(catalogue | {"stac_version": "1.0.0", "conformsTo": CONFORMS})
        elif not path.is_file() or not path.resolve().is_relative_to(server.folder.resolve()):
            self.reply(404)
        elif (
            server.token
            and path.suffix == ".tif"
            and parse_qs(server.token) != parse_qs(parts.query)
        ):
            self.reply(403)
        else:
            self.send_file(path)

    def send_file(self, path: Path) -> None:
        server, status = self.server, path.stat()
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not asked:
            self.reply(200, path.read_bytes())
            return
        start = int(asked[1])
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(int(asked[2] or status.st_size) + 1 - start)
        fault = server.faults.popleft() if start and server.faults else None
        if fault:
            self.reply(fault)
            return
        server.sent += len(body)
        span = f"bytes {start}-{start + len(body) - 1}/{status.st_size}"
        self.reply(206, body, fault == CUT, Content_Range=span, ETag=f'"{status.st_mtime_ns}"')
