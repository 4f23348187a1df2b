"""The files under a folder, or in an archive."""

import os
import re
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dasam_rt.errors import first_line
from dasam_rt.inputs.input import Address

ARCHIVE = re.compile(r"(?i)\.(zip|tar|tar\.gz|tgz)$")


def visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


@dataclass
class Listing:
    root: Path
    is_archive: bool = False
    files: list[PurePosixPath] = field(default_factory=list)
    problems: dict[PurePosixPath, str] = field(default_factory=dict)  # what could not be listed

    def address(self, file: PurePosixPath) -> Address:
        if self.is_archive:
            return Address(str(self.root), str(file))
        return Address(str(self.root / file))

    @classmethod
    def of_folder(cls, root: Path, deep: bool = True) -> "Listing":
        """A linked folder is followed once."""
        listing = cls(root)
        waiting = [PurePosixPath()]
        seen = set()
        while waiting:
            folder = waiting.pop()
            try:
                status = (root / folder).stat()
                if (status.st_dev, status.st_ino) in seen and status.st_ino:
                    continue
                seen.add((status.st_dev, status.st_ino))
                with os.scandir(root / folder) as entries:
                    found = sorted((e.name, e.is_dir()) for e in entries if visible(e.name))
            except OSError as error:
                listing.problems[folder] = f"Cannot list {root / folder}: {error.strerror}."
                continue
            listing.files += [folder / name for name, is_folder in found if not is_folder]
            waiting += [folder / name for name, is_folder in reversed(found) if is_folder and deep]
        return listing

    @classmethod
    def of_archive(cls, path: Path) -> "Listing":
        listing = cls(path, is_archive=True)
        try:
            if not path.is_file():
                raise OSError("it is not a regular file")
            if path.suffix.lower() == ".zip":
                with zipfile.ZipFile(path) as zipped:
                    names = [name for name in zipped.namelist() if not name.endswith("/")]
            else:
                with tarfile.open(path) as tar:
                    names = [entry.name for entry in tar if entry.isfile()]
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, tarfile.TarError) as error:
            listing.problems[PurePosixPath()] = (
                f"{path} is damaged or cut short ({first_line(error)})."
            )
            return listing
        members = (PurePosixPath(name) for name in sorted(names) if not name.startswith("/"))
        listing.files = [member for member in members if all(map(visible, member.parts))]
        return listing
