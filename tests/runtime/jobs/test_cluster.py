"""A real scheduler and worker processes, on loopback."""

import socket
from dataclasses import replace

import numpy as np
import pytest
from pyogrio import raw

from dasam_rt import DasamError, Run, cluster
from dasam_rt.cluster import Cluster
from rasters import at, band, coast, table, write

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module")
def workers():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as local:
        yield local


def test_results_equal_a_local_runs_also_for_a_scene_in_blocks(command, workers):
    write("in/tall.tif", np.tile(coast()[:, :, -150:], (1, 12, 1)))
    write("in/small.tif", coast()[:, -99:, -99:])
    write("in/grey.tif", coast()[0])
    with distributed.Client(workers, set_as_default=False) as client:
        client.run(lambda: setattr(cluster, "SPLIT_TILES", 2))
        for out, more in (("local", ()), ("spread", ("--scheduler", workers.scheduler_address))):
            assert (
                command(
                    "dasam-rt",
                    "infer",
                    "in",
                    "--polygons",
                    "--probability",
                    "--min-area",
                    500,
                    "-o",
                    out,
                    *more,
                ).status
                == 1
            )
        assert (
            client.run_on_scheduler(
                lambda dask_scheduler: dask_scheduler.task_prefixes["run_block"].state_counts[
                    "memory"
                ]
            )
            == 2
        )
    for name in ("tall_water.tif", "tall_probability.tif", "small_water.tif"):
        np.testing.assert_array_equal(band(f"local/{name}"), band(f"spread/{name}"))
    local, spread = (
        [row | {"seconds": 0} for row in table(f"{out}/summary.csv")] for out in ("local", "spread")
    )
    assert local == spread
    assert raw.read("local/water.gpkg")[2].tolist() == raw.read("spread/water.gpkg")[2].tolist()


def test_a_worker_with_another_model_is_reported_before_any_work(tmp_path, workers):
    run = Run(write(tmp_path / "a.tif", coast()), tmp_path / "out")
    executor = Cluster(workers.scheduler_address, run.bundle)
    executor.model = replace(executor.model, digest="other")
    with pytest.raises(DasamError, match="cannot take part: it has another model"):
        run.execute(executor)
    assert not (tmp_path / "out/a_water.tif").exists()


def test_a_worker_that_cannot_see_the_files_says_so(tmp_path):
    (token := tmp_path / "token").touch()
    release = cluster.version("dasam")
    with pytest.raises(DasamError, match=r"cannot see \S*elsewhere"):
        cluster.check_here(None, release, [tmp_path / "elsewhere.tif"], token, 0)
    with pytest.raises(DasamError, match="cannot see and write"):
        cluster.check_here(None, release, [], tmp_path / "out/.dasam/scratch/token", 0)


def test_a_mosaic_and_a_series_equal_local_ones(command, workers):
    tall = np.tile(coast()[:, :, -150:], (1, 12, 1))
    write("in/2020-01-01_north.tif", tall[:, :2000])
    write("in/2020-01-01_south.tif", tall[:, 1900:], at(0, 1900))
    write("in/2021-01-01.tif", tall[:, :300])
    with distributed.Client(workers, set_as_default=False) as client:
        client.run(lambda: setattr(cluster, "SPLIT_TILES", 2))
    for out, more in (("local", ()), ("spread", ("--scheduler", workers.scheduler_address))):
        assert command("dasam-rt", "infer", "in", "--mosaic", "-o", out, *more).status == 0
        assert command("dasam-rt", "series", "in", "-o", f"{out}/series", *more).status == 0
    for name in ("mosaic_water.tif", "series/occurrence.tif"):
        np.testing.assert_array_equal(band(f"local/{name}"), band(f"spread/{name}"))


def test_a_killed_worker_costs_only_its_tasks(tmp_path, workers):
    for i in range(32):
        write(tmp_path / f"in/{i}.tif", coast()[:, -99:, -99:])
    run, victims = Run(tmp_path / "in", tmp_path / "out"), [workers.workers[0].process.process]
    results = run.execute(
        Cluster(workers.scheduler_address, run.bundle),
        progress=lambda _: victims and psutil.Process(victims.pop().pid).kill(),
    )
    assert (
        not victims and len(results) == 32 and len({result.water_pixels for result in results}) == 1
    )
    assert all(result.status in ("done", "skipped") for result in results)


def test_an_unreachable_scheduler_is_a_clear_error(command, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    write("a.tif", coast())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, err = command(
            "dasam-rt",
            "infer",
            "a.tif",
            "--scheduler",
            f"tcp://127.0.0.1:{unused.getsockname()[1]}",
        )
    assert status == 1 and "No Dask scheduler" in err
