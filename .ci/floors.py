"""Prints the plain install's dependencies, and ONNX Runtime, each pinned to its lowest version."""

from pathlib import Path

import tomli

pyproject = Path(__file__).parent.parent / "pyproject.toml"
project = tomli.loads(pyproject.read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["onnxruntime"]:
    print(requirement.replace(">=", "=="))
