"""A run's folder: its settings, metrics, best checkpoint and the state from which it resumes."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from dasam.model.checkpoint import BEST, read_tensors, write_tensors
from dasam.training.learner import Learner
from dasam.training.settings import Settings
from dasam_rt.errors import UsageError
from dasam_rt.files import remove_partials, write_text

RUNS = Path("runs")
AVERAGE = "optimizer/average/"


def newest_run() -> Path | None:
    checkpoints = list(RUNS.glob(f"*/{BEST}"))
    return max(checkpoints, key=lambda path: path.stat().st_mtime).parent if checkpoints else None


class Run:
    """Left out, `folder` is named after the settings: the same command carries on, and another starts afresh."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.text = json.dumps(asdict(settings), indent=2) + "\n"
        self.folder = folder or RUNS / f"{settings.model.preset}-{hashlib.sha256(self.text.encode()).hexdigest()[:8]}"
        self.best, self.resume = self.folder / BEST, self.folder / "resume.safetensors"
        self.history: list[dict[str, Any]] = []
        saved = self.folder / "settings.json"
        if self.folder.is_file():
            raise UsageError(f"{self.folder} is a file. Give -o a folder for the run.")
        started = self.best.exists() or self.resume.exists()
        if started and not (saved.exists() and saved.read_text(encoding="utf-8") == self.text):
            raise UsageError(
                f"{self.folder} holds a run with other settings. Repeat its command, or choose another -o."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise UsageError(f"Another run is training in {self.folder}. Stop it, or choose another -o.") from error
        with lock:
            remove_partials(self.folder)
            write_text(self.folder / "settings.json", self.text)
            yield

    def record(self, row: dict[str, Any]) -> None:
        self.history.append(row)
        write_text(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in self.history))

    @property
    def best_score(self) -> float:
        return max((row["score"] for row in self.history if "score" in row), default=-1)

    def save_state(self, learner: Learner, step: int) -> None:
        tensors = dict(learner.model.state_dict())
        for index, moments in learner.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        if learner.average is not learner.model:
            tensors |= learner.average.state_dict(prefix=AVERAGE)
        header = {
            "config": asdict(learner.model.config),
            "step": step,
            "history": self.history,
            "scaler": learner.scaler.state_dict(),
        }
        write_tensors(self.resume, tensors, header)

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
        if header["scaler"]:
            learner.scaler.load_state_dict(header["scaler"])
        self.history = header["history"]
        return header["step"]
