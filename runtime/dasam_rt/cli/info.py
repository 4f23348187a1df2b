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
    sizes = ", ".join(map(str, manifest.tiling.sizes))
    facts = [
        ("Model", bundle),
        ("From", manifest.source),
        ("Graphs", ", ".join(manifest.graphs)),
        ("Tiles", f"{sizes}; overlap {manifest.tiling.overlap} or more"),
        ("Cores", usable_cores()),
        *(("Notice", notice) for notice in manifest.notices),
    ]
    for name, value in facts:
        say(f"{name:<12}{value}")
    say("\nBackends")
    for name, state in survey_backends(bundle):
        say(f"  {name:<12}{state}")
