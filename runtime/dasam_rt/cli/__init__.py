"""The `dasam-rt` command: one module a subcommand.

They import the library only when run, so `--help` is quick.
"""

import os

from dasam_rt.cli.change import change
from dasam_rt.cli.common import new_app, run_app
from dasam_rt.cli.infer import infer
from dasam_rt.cli.info import info
from dasam_rt.cli.series import series

app = new_app("Map surface water in satellite and aerial images.")
for command in (infer, change, series, info):
    app.command()(command)


def main() -> None:
    # The pipeline has its own threads, and these libraries' idle ones would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    run_app(app)
