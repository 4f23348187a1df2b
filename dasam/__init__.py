"""DASAM in PyTorch: the model, its training, and the `dasam` command."""

import os

# Read when PyTorch is imported. Its threads otherwise spin so long between operations that, beside
# any other work, a step takes ten times as long.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("KMP_BLOCKTIME", "1")
