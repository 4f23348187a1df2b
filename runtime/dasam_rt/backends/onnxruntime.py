"""ONNX Runtime on a CPU, and what it shares with the `cuda` backend."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dasam_rt.backends.cpu import CpuBackend
from dasam_rt.bundle import Bundle
from dasam_rt.stages import Tensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import onnxruntime as ort

ERRORS_ONLY = 3
CPU = "CPUExecutionProvider"
ort.disable_telemetry_events()
ort.set_default_logger_severity(ERRORS_ONLY)


def open_session(
    graph: Path,
    provider: Any,
    threads: int = 1,
    sizes: Mapping[str, int] | None = None,
    optimise: bool = True,
) -> Any:
    """`sizes` fixes the graph's named dimensions."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ERRORS_ONLY
    # Three share the cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    return ort.InferenceSession(str(graph), options, [provider], enable_fallback=False)


class OnnxRuntimeBackend(CpuBackend):
    name = "onnxruntime"

    def __init__(
        self, bundle: Bundle, batch: int | None = None, precision: str | None = None
    ) -> None:
        super().__init__(bundle, precision or "fp32")
        threads = self.cores - self.streams + 1  # the streams share one pool, and each works too
        graphs = (bundle.graph(self.precision, index) for index in range(len(self.stages)))
        self.sessions = [open_session(graph, CPU, threads) for graph in graphs]

    def run_stage(self, index: int, tensors: Tensors) -> Tensors:
        session = self.sessions[index]
        outputs = session.run(
            None, {port.name: tensors[port.name] for port in session.get_inputs()}
        )
        return {
            port.name: value for port, value in zip(session.get_outputs(), outputs, strict=True)
        }
