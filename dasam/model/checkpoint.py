"""Checkpoints: one safetensors file that carries its own configuration."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from dasam.model.config import ModelConfig
from dasam.model.matching import ColourMatch
from dasam.model.network import DASAM
from dasam_rt.bundle import DEFAULT_BUNDLE, WEIGHTS
from dasam_rt.errors import ModelError, first_line
from dasam_rt.files import atomic

FORMAT = 2
BEST = "best.safetensors"


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], header: dict[str, object]) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, {"dasam": json.dumps({"format": FORMAT, **header})}))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["dasam"])
            version = header["format"]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise ModelError(
            f"{path} is not a DASAM checkpoint, or is damaged ({first_line(error)})."
        ) from error
    if version > FORMAT:
        raise ModelError(f"{path} has format {version}, from a newer DASAM. Upgrade to open it.")
    return tensors, header


def header_of(model: DASAM) -> dict[str, object]:
    return {"config": asdict(model.config), "trained_on": model.trained_on}


def save_checkpoint(model: DASAM, path: Path, half: bool = False) -> None:
    state = model.state_dict()
    if half:
        state = {
            name: value.half() if value.is_floating_point() else value
            for name, value in state.items()
        }
    write_tensors(path, state, header_of(model))


def find_checkpoint(model: str | Path) -> Path:
    """The file meant by a checkpoint's path, a run folder, or the word "default"."""
    path = DEFAULT_BUNDLE if model == "default" else Path(model)
    for candidate in (path, path / BEST, path / WEIGHTS):
        if candidate.is_file():
            return candidate
    raise ModelError(f"{model} is not a checkpoint, a run folder with a {BEST}, or 'default'.")


def config_in(header: dict, path: Path) -> ModelConfig:
    try:
        return TypeAdapter(ModelConfig).validate_python(header["config"])
    except (KeyError, ValidationError) as error:
        raise ModelError(
            f"{path} does not describe a DASAM model ({first_line(error)})."
        ) from error


def read_config(model: str | Path) -> ModelConfig:
    path = find_checkpoint(model)
    return config_in(read_tensors(path)[1], path)


def without_optimizer(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in tensors.items() if not name.startswith("optimizer/")}


def added_in_format_2() -> dict[str, torch.Tensor]:
    """An untrained colour match, which changes no result.

    Seeded, so that a checkpoint keeps one identity.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return ColourMatch().state_dict(prefix="decoder.detail.match.")


def load_checkpoint(model: str | Path) -> DASAM:
    path = find_checkpoint(model)
    stored, header = read_tensors(path)
    network, tensors = DASAM(config_in(header, path)), without_optimizer(stored)
    if header["format"] == 1 and network.config.compact:
        tensors |= added_in_format_2()
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(f"{path} does not hold all of the tensors of its model.") from error
    network.trained_on = header.get("trained_on", "")
    return network.eval()
