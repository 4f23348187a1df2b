"""A run's folder: its settings, metrics, best checkpoint and the state from which it resumes."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from dasam.model.checkpoint import BEST, header_of, read_tensors, save_checkpoint, write_tensors
from dasam.model.network import DASAM
from dasam.training.data.datasets import Dataset, data_digest
from dasam.training.learner import Learner
from dasam.training.settings import Settings, stored_settings
from dasam_rt.errors import UsageError
from dasam_rt.files import remove_partials
from dasam_rt.ownership import STATE, OwnFiles

RUNS = Path("runs")
RESUME, SETTINGS, METRICS = "resume.safetensors", "settings.json", "metrics.jsonl"
CURVES, PREDICTIONS = "curves.png", "predictions.png"
AVERAGE = "optimizer/average/"


def newest_run() -> Path | None:
    checkpoints = list(RUNS.glob(f"*/{BEST}"))
    return max(checkpoints, key=lambda path: path.stat().st_mtime).parent if checkpoints else None


def settings_in(folder: Path) -> Settings | None:
    with suppress(OSError, ValueError):
        return stored_settings((folder / SETTINGS).read_text(encoding="utf-8"))
    return None


def is_of_the_last_version(folder: Path) -> bool:
    """A run of 0.3.0 has no markers of its files, and no digest of its data."""
    started = (folder / RESUME).exists() or (folder / BEST).exists()
    return (
        started
        and settings_in(folder) is not None
        and "odds" not in (folder / SETTINGS).read_text("utf-8")
    )


class Run:
    """Left out, `folder` is named after the settings and the data.

    The same command then carries on, and any other starts afresh.
    """

    def __init__(
        self,
        settings: Settings,
        datasets: list[Dataset],
        folder: Path | None,
        overwrite: bool = False,
    ) -> None:
        self.datasets = datasets
        self.origin = data_digest(datasets)
        text = json.dumps(asdict(settings)) + self.origin
        self.folder = (
            folder
            or RUNS / f"{settings.model.preset}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        )
        if not folder and not self.folder.exists():
            earlier = (
                each
                for each in sorted(RUNS.glob("*-*"))
                if self.continues_the_last_version(each, settings)
            )
            self.folder = next(earlier, self.folder)
        if self.folder.is_file():
            raise UsageError(f"{self.folder} is a file. Give -o a folder for the run.")
        self.best = self.folder / BEST
        self.resume = self.folder / RESUME
        self.history: list[dict[str, Any]] = []
        older = self.continues_the_last_version(self.folder, settings)
        self.files = OwnFiles(self.folder, lambda path: older or self.is_continued)
        self.settings = (settings_in(self.folder) if older else None) or settings
        same_settings = settings_in(self.folder) == self.settings
        self.is_continued = older or (
            same_settings and self.files.was_made_from(SETTINGS, self.origin)
        )
        if settings.init and Path(settings.init).resolve() in (
            self.folder.resolve(),
            self.best.resolve(),
            self.resume.resolve(),
        ):
            raise UsageError(
                f"The run would replace its own --init, {settings.init}. Choose another -o."
            )
        if (self.best.exists() or self.resume.exists()) and not (self.is_continued or overwrite):
            what = (
                "whose images or labels have changed since"
                if same_settings
                else "with other settings"
            )
            raise UsageError(
                f"{self.folder} holds a run {what}. "
                "Choose another -o, or start afresh with --overwrite."
            )
        self.files.claim([SETTINGS, METRICS, CURVES, PREDICTIONS, BEST, RESUME], overwrite)

    def continues_the_last_version(self, folder: Path, settings: Settings) -> bool:
        """Whether `folder` is what 0.3.0 made of this command, and none of its data is newer."""
        earlier = settings_in(folder) if is_of_the_last_version(folder) else None
        if not (earlier and settings.is_same_command(earlier)):
            return False
        examples = (
            piece.example for dataset in self.datasets for piece in (*dataset.train, *dataset.val)
        )
        files = {Path(getattr(each.labels, "path", each.file.location)) for each in examples}
        files |= {
            Path(piece.example.file.location)
            for dataset in self.datasets
            for piece in dataset.train
        }
        began = (folder / SETTINGS).stat().st_mtime
        return all(path.stat().st_mtime <= began for path in files)

    @property
    def can_resume(self) -> bool:
        return self.is_continued and self.resume.exists()

    @contextmanager
    def writing(self) -> Iterator[None]:
        (self.folder / STATE).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise UsageError(
                f"Another run is training in {self.folder}. Stop it, or choose another -o."
            ) from error
        with lock:
            remove_partials(self.folder)
            if not self.is_continued:
                for name in (RESUME, BEST):
                    self.files.remove(name)
                with self.files.writing(SETTINGS, self.origin) as partial:
                    partial.write_text(
                        json.dumps(asdict(self.settings), indent=2) + "\n", encoding="utf-8"
                    )
            yield

    def record(self, row: dict[str, Any]) -> None:
        self.history.append(row)
        self.files.write_text(METRICS, "".join(json.dumps(row) + "\n" for row in self.history))

    @property
    def best_row(self) -> dict[str, Any]:
        """The first of the validations with the best score."""
        return max(
            (row for row in self.history if "score" in row),
            key=lambda row: row["score"],
            default={"score": -1},
        )

    def save_best(self, model: DASAM) -> None:
        with self.files.writing(BEST) as partial:
            save_checkpoint(model, partial)

    def save_state(self, learner: Learner, step: int) -> None:
        tensors = dict(learner.model.state_dict())
        for index, moments in learner.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        if learner.average is not learner.model:
            tensors |= learner.average.state_dict(prefix=AVERAGE)
        progress = {"step": step, "history": self.history, "scaler": learner.scaler.state_dict()}
        with self.files.writing(RESUME) as partial:
            write_tensors(partial, tensors, header_of(learner.model) | progress)

    def load_state(self, learner: Learner) -> int:
        """Restores all but the model, which is read as a checkpoint. Gives the steps done."""
        tensors, header = read_tensors(self.resume)
        optimizer = learner.optimizer
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        state: dict[int, dict[str, torch.Tensor]] = {}
        average = {}
        for key, value in tensors.items():
            if key.startswith(AVERAGE):
                average[key.removeprefix(AVERAGE)] = value
            elif key.startswith("optimizer/"):
                _, index, name = key.split("/")
                if value.ndim:  # fused AdamW takes a moment to be laid out as its parameter is
                    value = torch.empty_like(parameters[int(index)]).copy_(value)
                state.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        if average:
            learner.average.load_state_dict(average)
        if header["scaler"] and learner.scaler.is_enabled():
            learner.scaler.load_state_dict(header["scaler"])
        self.history = header["history"]
        return header["step"]
