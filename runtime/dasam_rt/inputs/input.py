"""What discovery finds: where a file is, and which files make one scene."""

import hashlib
import os
import re
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dasam_rt.errors import without_secrets

URL = re.compile(r"(?i)(https?|s3|gs)://")
SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|s[a-z]{1,4}|expires|policy|.*(token|key|auth|sig|secret|pass|credential).*"
)
MAX_METADATA_BYTES = 16 << 20


@dataclass(frozen=True)
class Address:
    """A file on a disk, in an archive, or at a URL."""

    location: str = field(repr=False)  # a URL may hold a token
    member: str | None = None  # of the archive at `location`
    named: bool = False  # by the user, and not merely found in a folder
    needs_signing: bool = False  # by Planetary Computer

    def __str__(self) -> str:
        if self.is_remote:
            return without_secrets(self.location)
        return f"{self.location}/{self.member}" if self.member else self.location

    @property
    def is_remote(self) -> bool:
        return bool(URL.match(self.location))

    @property
    def name(self) -> str:
        if self.is_remote:
            return PurePosixPath(unquote(urlsplit(self.location).path)).name
        return os.path.basename(self.member or self.location)  # noqa: PTH119

    @property
    def query_mark(self) -> str:
        """Tells apart URLs that differ in their query, other than in how they are signed."""
        query = [
            pair
            for pair in parse_qsl(urlsplit(self.location).query)
            if not SIGNING.fullmatch(pair[0])
        ]
        return "_" + hashlib.sha256(repr(sorted(query)).encode()).hexdigest()[:6] if query else ""

    @property
    def identity(self) -> str:
        """The same by whichever path, link or token the file is reached."""
        if self.is_remote:
            return f"{self}{self.query_mark}"
        return str(Address(os.path.realpath(self.location), self.member))

    def read_bytes(self) -> bytes:
        """Of a small local file, such as a product's metadata."""
        if not self.member:
            with Path(self.location).open("rb") as file:
                return file.read(MAX_METADATA_BYTES)
        if self.location.lower().endswith(".zip"):
            with zipfile.ZipFile(self.location) as zipped:
                return zipped.open(self.member).read(MAX_METADATA_BYTES)
        with tarfile.open(self.location) as tar:
            entry = next(each for each in tar if each.name.removeprefix("./") == self.member)
            packed = tar.extractfile(entry)
            return packed.read(MAX_METADATA_BYTES) if packed else b""


@dataclass(frozen=True, eq=False)
class Input:
    """One scene: an image, or a product of many files."""

    label: str  # what the user knows it as
    name: str  # its result's path under the output folder, without an ending
    files: dict[str, Address] = field(default_factory=dict)  # by band name, or IMAGE or METADATA
    context: str = ""  # text in which its sensor and date may be named
    item: dict[str, Any] | None = field(default=None, repr=False)  # what a STAC item says of it
    problem: str | None = None

    @classmethod
    def image(cls, address: Address, name: str) -> "Input":
        return cls(str(address), name, {IMAGE: address}, address.name)

    @property
    def main_file(self) -> Address:
        """One that it has however it was found."""
        if IMAGE in self.files or not self.files:
            return self.files.get(IMAGE, Address(self.label))
        return self.files[min(name for name in self.files if name != METADATA)]

    @property
    def identity(self) -> str:
        return self.main_file.identity


IMAGE, METADATA = "<image>", "<metadata>"
