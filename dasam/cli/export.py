"""`dasam export`."""

from pathlib import Path
from typing import Annotated

import typer

from dasam_rt.cli.common import say


def export(
    checkpoint: Annotated[
        str | None,
        typer.Argument(
            help="A checkpoint, a run or 'default'.", show_default="the newest run in runs/"
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="BUNDLE", help="The folder to write.")
    ] = Path("bundle"),
    fp16: Annotated[
        bool, typer.Option("--fp16", help="Add FP16 graphs, and build TensorRT engines on a GPU.")
    ] = False,
    int8: Annotated[
        bool, typer.Option("--int8", help="Add an INT8 encoder for CPUs, calibrated on --tiles.")
    ] = False,
    tiles: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Images of your own to check on as well.")
    ] = None,
    packed: Annotated[
        bool, typer.Option("--packed", help="Store the weights once, in FP16, for all graphs.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the bundle that is there.")
    ] = False,
) -> None:
    """Split a model into three ONNX graphs, and check them against PyTorch."""
    from dasam.training.run import newest_run
    from dasam_export.exporting import ExportOptions, export_bundle

    chosen = checkpoint or newest_run() or "default"
    which = ", the newest run" if isinstance(chosen, Path) else ""
    say(f"Exporting {'the default model' if chosen == 'default' else chosen}{which}.")
    export_bundle(chosen, out, ExportOptions(fp16, packed, tiles, overwrite, int8))
    say(f"The bundle is in {out}. Next: dasam-rt infer tiles/ --model {out}")
