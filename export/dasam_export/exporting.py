"""Writing a bundle: what `dasam export` does."""

import hashlib
import json
import logging
import shutil
import tempfile
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import find_checkpoint, load_checkpoint, save_checkpoint
from dasam.model.network import DASAM
from dasam.training.data.examples import spread
from dasam_export import half, int8
from dasam_export.attention import fused_attention
from dasam_export.parity import Parity, by_size, compare
from dasam_export.samples import own_tiles, sample_tile
from dasam_export.storage import save_graph, share_weights
from dasam_export.trace import trace
from dasam_rt.backends import obstacle, open_backend
from dasam_rt.backends.openvino import OpenVINOBackend
from dasam_rt.bundle import DEFAULT_BUNDLE, MANIFEST, REFERENCE, WEIGHTS, Bundle, Manifest
from dasam_rt.cores import usable_cores
from dasam_rt.errors import BackendError, ModelError, UsageError
from dasam_rt.files import sha256
from dasam_rt.stages import ENCODER, Stage, Tensors
from dasam_rt.threads import side_by_side

log = logging.getLogger("dasam")
OWN_TILES = 8  # of the user's, on which every graph is measured and checked


@dataclass(frozen=True)
class ExportOptions:
    fp16: bool = False
    packed: bool = False  # every graph points into one FP16 checkpoint
    tiles: Path | None = None  # more images to check on
    overwrite: bool = False
    int8: bool = False  # calibrated and checked on `tiles`


def model_id(model: DASAM) -> str:
    digest = hashlib.sha256(repr(model.config).encode())
    for value in model.state_dict().values():
        digest.update(value.numpy().tobytes())
    return digest.hexdigest()[:12]


def in_half(graph: ir.Model, name: str, examples: list[Tensors], scratch: Path) -> ir.Model:
    """`graph` in FP16, but for the values that come near its limit on `examples`."""
    peaks: dict[str, float] = {}
    for alike in by_size(examples):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            found = half.measure_peaks(graph, alike, Path(folder))
        peaks = {value: max(peak, peaks.get(value, 0)) for value, peak in found.items()}
    kept = sum(not peak < half.LIMIT for peak in peaks.values())
    log.info(
        f"The {name}'s largest value is {max(peaks.values()):,.0f}; "
        f"{kept} are near FP16's limit and stay in FP32."
    )
    return half.to_half(graph, peaks)


def write_graphs(
    model: DASAM, references: list[Tensors], folder: Path, options: ExportOptions
) -> dict[str, dict[str, str]]:
    """Gives each graph's path in the bundle, by precision and stage."""
    paths: dict[str, dict[str, str]] = {}
    # The sample at the largest size, and the user's tiles at any.
    examples = references[len(model.config.tiling.sizes) - 1 :]

    def save(kind: str, stage: Stage, graph: ir.Model) -> None:
        # ONNX reads weights only from a graph's own folder, so a packed bundle has no others.
        name = f"{kind}{'-' if options.packed else '/'}{stage.name}.onnx"
        stored = share_weights(graph, folder / WEIGHTS) if options.packed else graph
        save_graph(stored, folder / name)
        paths.setdefault(kind, {})[stage.name] = name

    def save_all(stage: Stage, graph: ir.Model) -> None:
        save("fp32", stage, graph)
        if options.fp16 and model.config.vit and stage == model.stages[ENCODER]:
            graph = trace(model, stage, references[0], for_gpu=True)
            graph = in_half(graph, stage.name, examples, folder)
            save("fp16", stage, graph)
            save("cuda", stage, fused_attention(graph))
        elif options.fp16:
            save("fp16", stage, in_half(graph, stage.name, examples, folder))

    if model.config.vit:  # one at a time, for its memory
        for stage in model.stages:
            save_all(stage, trace(model, stage, references[0]))
    else:
        traced = [(stage, trace(model, stage, references[0])) for stage in model.stages]
        side_by_side((partial(save_all, *each) for each in traced), usable_cores())
    if "cuda" in paths:
        paths["cuda"] = paths["fp16"] | paths["cuda"]
    kinds = (kind for kind in ("fp32", "fp16", "cuda") if kind in paths)
    return {kind: {stage.name: paths[kind][stage.name] for stage in model.stages} for kind in kinds}


def write_reference(tensors: Tensors, path: Path) -> None:
    def small(name: str, value: np.ndarray) -> np.ndarray:
        fits = value.dtype == np.float32 and name != "points" and abs(value).max() < half.LIMIT
        return value.astype(np.float16) if fits else value

    np.savez_compressed(path, **{name: small(name, value) for name, value in tensors.items()})  # type: ignore[arg-type]


def checked(bundle: Bundle, references: list[Tensors], unseen: list[Tensors]) -> list[Parity]:
    checks = []
    for precision in (kind for kind in bundle.manifest.graphs if kind != "cuda"):
        backend = OpenVINOBackend(bundle, precision=precision, keep=False)
        if precision == "int8":
            checks.append(int8.judge(backend, references[0], unseen))
            continue
        checks.append(compare(backend, references))
        log.info(checks[-1])
        if not checks[-1].passed:
            raise ModelError(
                f"The {precision} graphs do not agree with PyTorch, so nothing was written."
            )
    return checks


def write_bundle(model: DASAM, source: str, folder: Path, options: ExportOptions) -> None:
    if options.packed or options.fp16:
        save_checkpoint(model, folder / WEIGHTS, half=True)
    if options.packed:
        model = load_checkpoint(folder / WEIGHTS)
    config, tensors_of = model.config, TorchBackend(model).tensors
    most = int8.TILES if options.int8 else OWN_TILES
    own = (
        [tensors_of(tile) for tile in own_tiles(options.tiles, config.tiling, most)]
        if options.tiles
        else []
    )
    calibration, unseen = own[::2], own[1::2]  # for INT8
    references = [tensors_of(sample_tile(size)) for size in config.tiling.sizes] + spread(
        own, OWN_TILES
    )
    if not all(np.isfinite(tensors["logits"]).all() for tensors in references):
        raise ModelError(
            f"{source} gives values that are not numbers, so its training failed. "
            "Nothing was written."
        )
    if options.int8 and options.tiles:
        int8.check_tiles(unseen, options.tiles)

    graphs = write_graphs(model, references, folder, options)
    if options.int8:
        log.info(f"Calibrating INT8 on {len(calibration)} tiles.")
        int8.calibrate(folder / graphs["fp32"]["encoder"], calibration, folder)
        graphs["int8"] = graphs["fp32"]
    write_reference(references[0], folder / REFERENCE)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    manifest = Manifest(
        config.preset,
        model_id(model),
        source,
        config.tiling,
        model.stages,
        graphs,
        {path.relative_to(folder).as_posix(): sha256(path) for path in files},
        notices=config.notices,
        trained_on=model.trained_on,
    )
    checks = checked(Bundle(folder, manifest), references, unseen)
    replace(manifest, parity=[asdict(check) for check in checks]).write(folder)


def own_files(out: Path) -> list[Path]:
    """Those of the bundle in `out` that are as it was exported."""
    try:
        checksums = json.loads((out / MANIFEST).read_bytes())["checksums"]
        inside = {
            name: out / name
            for name in checksums
            if (out / name).resolve().is_relative_to(out.resolve())
        }
        return [
            path
            for name, path in inside.items()
            if path.is_file() and sha256(path) == checksums[name]
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def check_destination(out: Path, checkpoint: Path, overwrite: bool) -> None:
    if out.is_file():
        raise UsageError(f"{out} is a file. Give -o a folder for the bundle.")
    if out.resolve() == checkpoint.resolve().parent and checkpoint.name == WEIGHTS:
        raise UsageError(f"The bundle would replace the input {checkpoint}. Choose another -o.")
    if out.exists() and any(out.iterdir()):
        if not (out / MANIFEST).is_file() or b'"checksums"' not in (out / MANIFEST).read_bytes():
            raise UsageError(f"{out} holds other files. Give -o a new folder for the bundle.")
        if not overwrite:
            raise UsageError(
                f"{out} is already a bundle. Replace it with --overwrite, or choose another -o."
            )


def build_engines(bundle: Bundle) -> None:
    """The bundle is good whether or not this machine can run it."""
    if cause := obstacle("tensorrt"):
        log.info(
            f"No TensorRT engines yet ({cause}). They will be built at the first run on a GPU."
        )
        return
    try:
        with closing(open_backend(bundle, "tensorrt")):
            log.info("The TensorRT engines are built, and reproduce PyTorch's outputs.")
    except BackendError as error:
        log.warning(f"The bundle is good, but has no TensorRT engines: {error.__cause__ or error}.")


def export_bundle(
    checkpoint: str | Path, out: str | Path = "bundle", options: ExportOptions | None = None
) -> Bundle:
    """`out` appears only once every graph in it has agreed with PyTorch."""
    out = Path(out)
    options = options or ExportOptions()
    path = find_checkpoint(checkpoint)
    if options.int8 and not options.tiles:
        raise UsageError(
            "--int8 calibrates on images like those that you will map. Name them with --tiles DIR."
        )
    check_destination(out, path, options.overwrite)
    model = load_checkpoint(path)
    source = (
        "the default model"
        if path.parent == DEFAULT_BUNDLE
        else f"{path.resolve().parent.name}/{path.name}"
    )
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.resolve().parent) as folder:
        staging = Path(folder)
        write_bundle(model, source, staging, options)
        for file in own_files(out):
            file.unlink()
        for file in sorted(staging.rglob("*.*"), key=lambda file: file.name == MANIFEST):  # it last
            target = out / file.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)
    bundle = Bundle.open(out)
    if options.fp16:
        build_engines(bundle)
    return bundle
