"""A run's settings: a preset, changed by a TOML file, changed by flags."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import Field, TypeAdapter, ValidationError

from dasam.model.config import MODELS, ModelConfig
from dasam.training.augment.odds import Odds
from dasam_rt.errors import UsageError, first_line

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Crop = Annotated[int, Field(ge=64, le=2048, multiple_of=64)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


@dataclass(frozen=True)
class DataSettings:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    folders: tuple[str, ...] = ()
    shares: tuple[Positive, ...] = ()  # how often each folder is drawn from; equally if left out
    images: str | None = None
    masks: str | None = None
    labels: str | None = None  # polygons, or one raster, over `images`
    label_field: str | None = None
    labelled_area: str | None = None
    bands: Annotated[tuple[Count, ...], Field(min_length=3, max_length=5)] | None = None
    stretch: tuple[float, float] | None = None
    water: tuple[str, ...] = ()
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    split_seed: Seed = 0  # apart from the seed of training, so that what is held out stays held out


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    steps: Count = 4000
    batch: Count = 8  # crops a step, over all processes
    # Several sizes are taken in turn, each in a batch with about the pixels of the first.
    crop: Crop | Annotated[tuple[Crop, ...], Field(min_length=1)] = 256
    rate: Positive = 1e-3
    decoder_rate: Positive = 2e-4  # for SAM's own decoder, where it is trained
    sam_rate: Weight = 0  # for the blocks of SAM's encoder, which the paper leaves frozen
    weight_decay: Weight = 0.02
    warmup_share: Share = 0.03
    coarse_share: Share = 0.25  # of the steps, for a SegFormer from scratch to train alone first
    # Of the steps, every other one at the end: half as many crops, with a real tile's context.
    wide_share: Share = 0.2
    wide_crop: Crop = 448
    contrastive_every: Count = 8
    contrastive_weight: Weight = 0.5
    temperature: Positive = 0.1
    paired_every: Annotated[int, Field(ge=0)] = 0  # steps whose crops overlap in pairs; 0 for none
    agreement_weight: Weight = 1.0  # of the loss for a pair that disagrees about the same ground
    augment: bool = True
    odds: Odds = Odds()  # noqa: RUF009
    small_share: Share = 0.27  # of the crops, if `augment`: images smaller than a tile
    # Crops given another crop's prompts, so that the decoder cannot just obey.
    wrong_prompts: Share = 0.2
    freeze_norm: Share = 0  # the share of the steps, at the end, with batch norm as it is in use
    average_steps: Count = 1  # the checkpoint is a running mean of the weights of about so many
    # In a fine-tuning, the starting model's share in the checkpoint's weights. It keeps what that
    # model knew of other imagery.
    keep_start: Annotated[float, Field(ge=0, lt=1)] = 0
    gradient_checkpointing: bool = False
    precision: Literal["auto", "fp16", "bf16", "no"] = "auto"
    validations: Count = 8
    seed: Seed = 0

    @property
    def crops(self) -> tuple[int, ...]:
        return self.crop if isinstance(self.crop, tuple) else (self.crop,)


@dataclass(frozen=True)
class Settings:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    model: ModelConfig
    train: Recipe
    data: DataSettings
    init: str | None = None

    def is_same_command(self, earlier: "Settings") -> bool:
        """Whether 0.3.0, with its own defaults, could have made `earlier` of this command."""
        preset = asdict(RECIPES[self.model.preset])
        today = preset | (FINE_TUNING if self.init else {})
        then = preset | (EARLIER_FINE_TUNING if self.init else {}) | {"precision": "fp16"}
        stored = asdict(earlier.train)
        same_recipe = all(
            value == stored[name] or (value == today[name] and stored[name] == then[name])
            for name, value in asdict(self.train).items()
        )
        return same_recipe and earlier == replace(self, train=earlier.train)


RECIPES = {
    "compact": Recipe(),
    "paper": Recipe(  # section 3.8
        steps=27_600,
        batch=16,
        crop=1024,
        rate=2e-4,
        weight_decay=1e-4,
        warmup_share=5000 / 27_600,
        wide_share=0,
        contrastive_every=1,
        augment=False,
        wrong_prompts=0,
        gradient_checkpointing=True,
        validations=50,
    ),
}
EARLIER_FINE_TUNING = {"steps": 500, "rate": 2e-4, "decoder_rate": 5e-5, "warmup_share": 0.1}
FINE_TUNING = EARLIER_FINE_TUNING | {
    "steps": 120,
    "augment": False,
    "keep_start": 0.65,
    "wide_share": 0,
    "freeze_norm": 1,
    "validations": 4,
}
GPU_BATCHES = {20e9: 96, 0: 32}  # for `compact`, by the GPU's memory in bytes


def read_toml(path: Path | None) -> dict[str, Any]:
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read the settings in {path}: {first_line(error)}. It must be UTF-8 TOML."
        ) from error


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key, {}), dict):
            result[key] = merged(base.get(key, {}), value)
        elif value is not None:
            result[key] = value
    return result


def resolve(file: Path | None = None, gpu_bytes: int = 0, **flags: Any) -> Settings:
    """`flags` has the file's layout, as in `train={"steps": 10}`. A flag of None changes nothing.

    `gpu_bytes` is the memory of the GPU, if there is one.
    """
    stored = read_toml(file)
    for table in ("model", "train", "data"):
        if not isinstance(stored.get(table, {}), dict):
            raise UsageError(f"Setting {table} in {file} must be a table: [{table}].")
    given = merged(stored, flags)
    changes = given.get("model", {})
    if init := given.get("init"):
        from dasam.model.checkpoint import read_config

        model = read_config(str(init))
        if clash := [key for key, value in changes.items() if getattr(model, key, None) != value]:
            raise UsageError(
                f"--init takes the network as it is, so its `{clash[0]}` cannot be changed."
            )
    elif (preset := str(changes.get("preset", "compact"))) in MODELS:
        model = MODELS[preset]
    else:
        raise UsageError(f"There is no preset '{preset}'. Choose from: {', '.join(MODELS)}.")
    recipe = asdict(RECIPES[model.preset]) | (FINE_TUNING if init else {})
    if gpu_bytes and model.compact:
        recipe["batch"] = next(batch for least, batch in GPU_BATCHES.items() if gpu_bytes >= least)
    return validated(Settings, merged({"model": asdict(model), "train": recipe, "data": {}}, given))


def stored_settings(text: str) -> Settings:
    """From a run's `settings.json`. What an earlier version lacked is left at its default."""
    return validated(Settings, json.loads(text))


def data_settings(flags: dict[str, Any]) -> DataSettings:
    return validated(DataSettings, flags)


def validated(kind: type, values: dict[str, Any]) -> Any:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = (
            "there is no such setting"
            if problem["type"] == "unexpected_keyword_argument"
            else problem["msg"]
        )
        raise UsageError(f"Setting {'.'.join(map(str, problem['loc']))}: {cause}.") from error
