"""A bundle: the three graphs, with a manifest that describes and checks them."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dasam_rt.errors import ModelError, first_line
from dasam_rt.files import sha256, write_text
from dasam_rt.inference.tiling import Tiling
from dasam_rt.stages import Stage, Tensors

FORMAT = 2
MANIFEST = "manifest.json"
REFERENCE = "reference.npz"
WEIGHTS = "model.safetensors"
INT8_RANGES = "int8.npz"
DEFAULT_BUNDLE = Path(__file__).parent / "default_model"


@dataclass(frozen=True)
class Manifest:
    preset: str
    model_id: str  # of the weights: the same for every export of one checkpoint
    source: str
    tiling: Tiling
    stages: tuple[Stage, ...]
    graphs: dict[str, dict[str, str]]  # precision, then stage, to a path in the bundle
    checksums: dict[str, str]
    threshold: float = 0.5
    input: str = "uint8 RGB (batch, height, width, 3); scaling is inside the graphs"
    parity: list[dict[str, Any]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    trained_on: str = ""  # a short digest of each image that the model learnt from, end to end

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Manifest":
        tiling = Tiling(tuple(stored["tiling"]["sizes"]), stored["tiling"]["overlap"])
        stages = tuple(
            Stage(s["name"], tuple(s["inputs"]), tuple(s["outputs"])) for s in stored["stages"]
        )
        manifest = replace(
            cls(**stored), graphs=dict(stored["graphs"]), tiling=tiling, stages=stages
        )
        graphs = [
            paths[stage.name]
            for paths in (manifest.graphs["fp32"], *manifest.graphs.values())
            for stage in stages
        ]
        if unchecked := {*graphs, REFERENCE} - set(manifest.checksums):
            raise ValueError(f"{min(unchecked)} has no checksum")
        return manifest

    def write(self, folder: Path) -> None:
        stored = asdict(self)
        write_text(
            folder / MANIFEST,
            json.dumps({"format": FORMAT, **stored, "seal": seal(stored)}, indent=1) + "\n",
        )


def seal(stored: dict[str, Any]) -> str:
    """The manifest's own checksum. It finds damage; it is not a signature."""
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | Path | None = None) -> "Bundle":
        """Checks every file. Left out, `model` is the default model."""
        folder = DEFAULT_BUNDLE if model is None or model == "default" else Path(model)
        if not (folder / MANIFEST).is_file():
            if (
                folder.suffix in (".safetensors", ".pth", ".pt")
                or (folder / "settings.json").exists()
            ):
                raise ModelError(
                    f"{folder} is a checkpoint, not a bundle. Make one with: dasam export {folder}"
                )
            raise ModelError(
                f"{folder} is not a bundle: it has no {MANIFEST}. `dasam export` makes one."
            )
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            if (version := stored.pop("format")) > FORMAT:
                raise ModelError(
                    f"{folder} has format {version}, from a newer DASAM. Upgrade to run it."
                )
            sealed, manifest = stored.pop("seal"), Manifest.parse(stored)
        except ModelError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(
                f"{folder / MANIFEST} is damaged ({first_line(error)}). Export it again."
            ) from error
        for name, checksum in manifest.checksums.items():
            if Path(name).anchor or ".." in Path(name).parts:
                raise ModelError(f"{folder / MANIFEST} names {name}, which is outside the bundle.")
            if not (folder / name).is_file() or sha256(folder / name) != checksum:
                raise ModelError(
                    f"{folder / name} is missing or has changed (wrong checksum). "
                    "Copy or export it again."
                )
        if sealed != seal(stored):
            raise ModelError(
                f"{folder / MANIFEST} has changed since export (wrong checksum). "
                "Copy or export it again."
            )
        if version == 1 and manifest.preset == "compact" and "fp16" in manifest.graphs:
            # Its FP16 decoder takes means over more values than FP16 can count, which fails on a
            # GPU.
            manifest.graphs["fp16"] = manifest.graphs["fp16"] | {
                "decoder": manifest.graphs["fp32"]["decoder"]
            }
        return cls(folder, manifest)

    def __str__(self) -> str:
        name = "default model" if self.folder == DEFAULT_BUNDLE else f"model in {self.folder}"
        return f"{name} ({self.manifest.preset}, {self.manifest.model_id})"

    def graph(self, precision: str, index: int) -> Path:
        return self.folder / self.manifest.graphs[precision][self.manifest.stages[index].name]

    @property
    def digest(self) -> str:
        """Names all of its files, for caches."""
        return seal(self.manifest.checksums)[:16]

    @property
    def gpu_precision(self) -> str:
        return "fp16" if "fp16" in self.manifest.graphs else "fp32"

    def reference(self) -> Tensors:
        """Every tensor that passed between the stages in PyTorch, for one real tile."""
        with np.load(self.folder / REFERENCE) as stored:
            return {
                name: value.astype(np.float32) if value.dtype == np.float16 else value
                for name, value in stored.items()
            }
