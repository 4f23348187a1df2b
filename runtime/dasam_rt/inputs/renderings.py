"""Pictures that come with a scene, and are not scenes themselves."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from dasam_rt.inputs.input import Input

PREVIEW = re.compile(
    r"(?i)(?<![a-z])(thumb(nail)?s?|preview|pvi|qkl|ql|quick_?look|browse)(?![a-z])"
)
CLASSES = re.compile(
    r"(?i)(?<![a-z])(scene.classification(.map)?|nd[vwsm]i|moisture.index)(?![a-z])"
)
# Another rendering of a scene, and how good it is to map: the lowest of a place is kept.
RANKS = {
    r"Analytic(MS)?(_SR)?|pansharpened|RGB": 0,
    r"true.?colou?r|visual|TCI": 1,
    r"highlight.optimized.natural.color": 2,
    r"false.?colou?r(.\(?urban\)?)?|NED|SWIR": 3,
}


def rendering_of(stem: str) -> tuple[str, int] | None:
    """The rest of its name, and its rank."""
    for pattern, rank in RANKS.items():
        if found := re.search(rf"(?i)(?<![a-z])({pattern})(?![a-z])", stem):
            rest = f"{stem[: found.start()]} {stem[found.end() :]}"
            return re.sub(r"[\W_]+|8b", "", rest), rank
    return None


def not_scenes(images: list[Input], products: list[Input]) -> Iterator[Input]:
    """Those of `images` that only show a scene that lies beside them, or in the folder above."""

    def folder(found: Input) -> PurePosixPath:
        return PurePosixPath(
            found.main_file.member or found.main_file.location.replace("\\", "/")
        ).parent

    def stem(found: Input) -> str:
        return found.main_file.name.rpartition(".")[0]

    previews = [
        found
        for found in images
        if PREVIEW.search(stem(found)) or PREVIEW.fullmatch(folder(found).name)
    ]
    classes = [found for found in images if CLASSES.search(stem(found))]
    lesser = set(previews) | set(classes)
    scenes = [found for found in (*images, *products) if found not in lesser]
    homes = {home for found in scenes for home in (folder(found), folder(found).parent)}
    yield from classes
    yield from (
        found
        for found in previews
        if {folder(found), folder(found).parent} & homes and found not in classes
    )

    best: dict[tuple[PurePosixPath, str], int] = {}
    for found in products:
        best[folder(found), re.sub(r"[\W_]+", "", PurePosixPath(found.name).name)] = -1
    ranked = [
        (found, known)
        for found in images
        if found not in lesser and (known := rendering_of(stem(found)))
    ]
    for found, (rest, rank) in ranked:
        best[folder(found), rest] = min(rank, best.get((folder(found), rest), rank))
    yield from (found for found, (rest, rank) in ranked if rank > best[folder(found), rest])
