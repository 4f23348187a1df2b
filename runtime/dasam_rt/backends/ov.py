"""OpenVINO, imported without its telemetry."""

from typing import Any

import numpy as np

from dasam_rt.quiet import hidden

# Importing it starts its model converter, which sends usage statistics, unless that is absent.
with hidden("openvino.tools.ovc"):
    import openvino as ov
    import openvino.opset13 as ops
    from openvino.passes import ConstantFolding

__all__ = ["ConstantFolding", "feeds", "ops", "ov"]

# Its bindings set up numpy on first use, and deadlock if two threads are first together.
np.asarray(ov.Tensor(np.zeros(1, np.float32), shared_memory=True).data)


def feeds(model: Any, by_name: dict[str, Any]) -> dict[str, Any]:
    """Those that `model` takes. An input also gains the names of operations that were removed."""
    return {name: by_name[name] for port in model.inputs for name in port.names if name in by_name}
