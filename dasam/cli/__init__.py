"""The `dasam` command: one module a subcommand."""

import os
import sys

from dasam.cli.evaluate import evaluate
from dasam.cli.export import export
from dasam.cli.train import train
from dasam_rt.cli.common import new_app, run_app, say

TRAIN_EXTRA = {
    "accelerate",
    "huggingface_hub",
    "matplotlib",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "pydantic",
    "safetensors",
    "scipy",
    "tomli",
    "torch",
    "transformers",
}

app = new_app("Train, evaluate and export DASAM. To map water, use dasam-rt.")
for command in (train, evaluate, export):
    app.command()(command)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    try:
        run_app(app)
    except ModuleNotFoundError as error:
        if (error.name or "").split(".")[0] not in TRAIN_EXTRA:
            raise
        say(
            f"Error: this command needs {error.name}. Install it with: pip install 'dasam[train]'",
            error=True,
        )
        sys.exit(1)
