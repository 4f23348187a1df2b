"""Writing a bundle: what `dasam export` does."""

import hashlib
import logging
import shutil
import tempfile
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import find_checkpoint, load_checkpoint, save_checkpoint
from dasam.model.network import DASAM
from dasam.training.data.datasets import spread
from dasam_export import half, int8
from dasam_export.parity import compare
from dasam_export.samples import fitted, own_tiles, sample_picture
from dasam_export.storage import save_graph, share_weights
from dasam_export.trace import trace
from dasam_rt.backends import obstacle, open_backend
from dasam_rt.backends.openvino import OpenVINOBackend
from dasam_rt.bundle import DEFAULT_BUNDLE, MANIFEST, PACKED_WEIGHTS, REFERENCE, Bundle, Manifest
from dasam_rt.errors import ModelError, UsageError
from dasam_rt.files import sha256
from dasam_rt.stages import ENCODER, Tensors

log = logging.getLogger("dasam")
OWN_TILES = 8  # of the user's, on which every graph is measured and checked


@dataclass(frozen=True)
class ExportOptions:
    fp16: bool = False
    packed: bool = False  # store the weights once, in FP16, as a checkpoint that every graph points into
    tiles: Path | None = None  # more images to check on
    overwrite: bool = False
    int8: bool = False  # calibrated and checked on `tiles`


def model_id(model: DASAM) -> str:
    digest = hashlib.sha256(repr(model.config).encode())
    for value in model.state_dict().values():
        digest.update(value.numpy().tobytes())
    return digest.hexdigest()[:12]


def write_graphs(
    model: DASAM, references: list[Tensors], folder: Path, options: ExportOptions
) -> dict[str, dict[str, str]]:
    paths: dict[str, dict[str, str]] = {}
    largest = [tensors for tensors in references if tensors["pixels"].shape == references[-1]["pixels"].shape]
    for index, stage in enumerate(model.stages):
        log.info(f"Tracing the {stage.name}.")
        graphs = {"fp32": trace(model, stage, references[0])}
        if options.fp16:
            refold = index == ENCODER and model.config.vit
            source = trace(model, stage, references[0], for_gpu=True) if refold else graphs["fp32"]
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                peaks = half.measure_peaks(source, largest, Path(scratch))
            graphs["fp16"] = half.to_half(source, peaks)
            kept = sum(not peak < half.LIMIT for peak in peaks.values())
            log.info(
                f"  Its largest value is {max(peaks.values()):,.0f}; {kept} are near FP16's limit and stay in FP32."
            )
        for precision, graph in graphs.items():
            # ONNX reads weights only from a graph's own folder, so a packed bundle has no others.
            name = f"{precision}{'-' if options.packed else '/'}{stage.name}.onnx"
            save_graph(share_weights(graph, folder / PACKED_WEIGHTS) if options.packed else graph, folder / name)
            paths.setdefault(precision, {})[stage.name] = name
    return paths


def write_bundle(model: DASAM, source: str, folder: Path, options: ExportOptions) -> None:
    if options.packed:
        save_checkpoint(model, folder / PACKED_WEIGHTS, half=True)
        model = load_checkpoint(folder / PACKED_WEIGHTS)
    torch_backend, sizes = TorchBackend(model), model.config.tiling.sizes
    own = own_tiles(options.tiles, sizes[-1], int8.TILES if options.int8 else OWN_TILES) if options.tiles else []
    on_own = [torch_backend.chain(tile) for tile in own]
    calibration, unseen = on_own[::2], on_own[1::2]  # for INT8
    references = [torch_backend.chain(fitted(sample_picture(), size)) for size in sizes] + spread(on_own, OWN_TILES)
    if not all(np.isfinite(tensors["logits"]).all() for tensors in references):
        raise ModelError(f"{source} gives values that are not numbers, so its training failed. Nothing was written.")
    if options.int8 and options.tiles:
        int8.check_tiles(unseen, options.tiles)
    graphs = write_graphs(model, references, folder, options)
    if options.int8:
        log.info(f"Calibrating INT8 on {len(calibration)} tiles.")
        int8.quantise(folder / graphs["fp32"]["encoder"], calibration, folder)
        graphs["int8"] = graphs["fp32"] | {"encoder": int8.GRAPH}
    small = {
        n: v.astype(np.float16)
        if v.dtype == np.float32 and v.ndim > 2 and n != "points" and abs(v).max() < half.LIMIT
        else v
        for n, v in references[0].items()
    }
    np.savez_compressed(folder / REFERENCE, **small)  # type: ignore[arg-type]
    checksums = {
        path.relative_to(folder).as_posix(): sha256(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }
    config = model.config
    manifest = Manifest(
        config.preset, model_id(model), source, config.tiling, model.stages, graphs, checksums, notices=config.notices
    )
    checks = []
    for precision in graphs:
        backend = OpenVINOBackend(Bundle(folder, manifest), precision=precision)
        if precision == "int8":
            checks.append(int8.judge(backend, references[0], unseen))
            continue
        checks.append(compare(backend, references))
        log.info(checks[-1])
        if not checks[-1].passed:
            raise ModelError(f"The {precision} graphs do not agree with PyTorch, so nothing was written.")
    replace(manifest, parity=[asdict(check) for check in checks]).write(folder)


def check_destination(out: Path, overwrite: bool) -> None:
    if out.is_file():
        raise UsageError(f"{out} is a file. Give -o a folder for the bundle.")
    if out.exists() and any(out.iterdir()):
        if not (out / MANIFEST).exists():
            raise UsageError(f"{out} holds other files. Give -o a new folder for the bundle.")
        if not overwrite:
            raise UsageError(f"{out} is already a bundle. Replace it with --overwrite, or choose another -o.")


def build_engines(bundle: Bundle) -> None:
    if cause := obstacle("tensorrt"):
        log.info(f"No TensorRT engines yet ({cause}). They will be built at the first run on a GPU.")
        return
    with closing(open_backend(bundle, "tensorrt")):
        log.info("The TensorRT engines are built, and reproduce PyTorch's outputs.")


def export_bundle(checkpoint: str | Path, out: str | Path = "bundle", options: ExportOptions | None = None) -> Bundle:
    """`out` appears only once every graph in it has agreed with PyTorch."""
    out, options, path = Path(out), options or ExportOptions(), find_checkpoint(checkpoint)
    if options.int8 and not options.tiles:
        raise UsageError("--int8 calibrates on images like those that you will map. Name them with --tiles DIR.")
    check_destination(out, options.overwrite)
    model = load_checkpoint(path)
    source = "the default model" if path.parent == DEFAULT_BUNDLE else f"{path.resolve().parent.name}/{path.name}"
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=out.resolve().parent))
    try:
        write_bundle(model, source, staging, options)
        with suppress(ModelError):  # the files of the bundle that is replaced, and no others
            for name in Bundle.open(out).manifest.checksums:
                (out / name).unlink()
        for file in sorted(staging.rglob("*.*"), key=lambda file: file.name == MANIFEST):  # the manifest last
            (target := out / file.relative_to(staging)).parent.mkdir(exist_ok=True)
            shutil.move(file, target)
    finally:
        shutil.rmtree(staging)
        if not any(out.iterdir()):
            out.rmdir()
    bundle = Bundle.open(out)
    if options.fp16:
        build_engines(bundle)
    return bundle
