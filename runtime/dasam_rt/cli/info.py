"""`dasam-rt info`."""

from dasam_rt.cli.common import say
from dasam_rt.cli.options import Model


def info(model: Model = None) -> None:
    """Describe the model, the backends that work here, and why the others do not."""
    from dasam_rt.backends import survey_backends
    from dasam_rt.bundle import Bundle
    from dasam_rt.cores import usable_cores

    bundle = Bundle.open(model)
    manifest = bundle.manifest
    say(
        f"Model       {bundle}\nFrom        {manifest.source}\nGraphs      {', '.join(manifest.graphs)}"
    )
    say(
        f"Tiles       {', '.join(map(str, manifest.tiling.sizes))}; overlap {manifest.tiling.overlap} or more"
    )
    say(
        "\n".join(
            [
                f"Cores       {usable_cores()}",
                *(f"Notice      {notice}" for notice in manifest.notices),
                "",
                "Backends",
            ]
        )
    )
    for name, state in survey_backends(bundle):
        say(f"  {name:<12}{state}")
