"""Traces the default network's three templates again. Run it after changing a forward pass."""

from dasam.model.backend import TorchBackend
from dasam.model.checkpoint import load_checkpoint
from dasam_export import trace
from dasam_export.samples import sample_tile


def main() -> None:
    model = load_checkpoint("default")
    example = TorchBackend(model).tensors(sample_tile(model.config.tiling.sizes[0]))
    trace.quieten()
    for stage in model.stages:
        template = trace.traced_template(model, stage, example, for_gpu=False)
        trace.save_template(template, trace.SHIPPED / trace.template_name(model, stage, False))


if __name__ == "__main__":
    main()
