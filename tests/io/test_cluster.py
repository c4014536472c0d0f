"""Dask, on a real cluster of two worker processes."""

import os
import signal
import socket

import numpy as np
import polars as pl
import pytest
import xarray as xr

import ebrank
from ebrank.data import cluster as on_dask
from ebrank.ranking import ranks

distributed = pytest.importorskip("distributed")

ROWS = 11_000


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    folder = str(tmp_path_factory.mktemp("workers"))
    with (
        distributed.LocalCluster(
            **settings, dashboard_address=None, local_directory=folder
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    se = rng.lognormal(0, 0.5, ROWS)
    estimate = rng.normal(rng.standard_t(3, ROWS), se)
    estimate[::97] = estimate[:600] = np.nan
    place = {"chromosome": np.arange(ROWS) // 500 + 1, "position": rng.integers(1, 10**7, ROWS)}
    return pl.DataFrame({"estimate": estimate, "se": se, "df": 30.0, **place}).with_row_index("id")


@pytest.fixture
def expected(run, study, tmp_path):
    """The table made on this machine from one file. The same rows are left in 22 files."""
    for (number,), part in study.group_by("chromosome"):
        part.write_csv(tmp_path / f"chr{number}.csv")
    study.write_csv(tmp_path / "whole.csv")
    assert run("rank", tmp_path / "whole.csv", "-o", tmp_path / "local.tsv")[0] == 0
    return (tmp_path / "local.tsv").read_bytes()


def tasks_run(client):
    return np.array(list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))


@pytest.mark.parametrize("files", ["chr*.csv", "whole.csv"])
def test_a_cluster_gives_the_same_table(run, client, expected, tmp_path, monkeypatch, files):
    monkeypatch.setattr(on_dask, "TASK_ROWS", 3000)
    before, output = tasks_run(client), tmp_path / "dask.tsv"
    status, _, err = run(
        "rank", tmp_path / files, "--scheduler", client.scheduler.address, "-o", output
    )
    assert status == 0, err
    assert output.read_bytes() == expected
    assert (tasks_run(client) > before).sum() >= (2 if "*" in files else 1)


def test_a_chunked_dataset_gives_the_same_ranks(client, study):
    data = xr.Dataset({name: ("unit", study[name].to_numpy()) for name in ("estimate", "se", "df")})
    before = tasks_run(client).sum()
    with client.as_current():
        ranks = ebrank.rank(data.chunk(unit=3000), top=50)
    assert tasks_run(client).sum() > before
    xr.testing.assert_identical(ranks.compute(), ebrank.rank(data, top=50))


def test_fitting_a_chunked_dataset_does_not_load_it(study, monkeypatch):
    data = xr.Dataset({name: ("unit", study[name].to_numpy()) for name in ("estimate", "se")})
    monkeypatch.delattr(on_dask.ChunkedStudy, "columns")
    chunked, whole = (ebrank.fit(d, prior="gaussian", df=9) for d in (data.chunk(unit=550), data))
    assert (chunked.means, chunked.sds) == (whole.means, whole.sds)


def test_a_worker_reports_a_bad_file_in_one_line(run, client, study, tmp_path):
    (tmp_path / "cut.csv").write_text(study.write_csv() * 3 + "7,0.1\n")
    status, _, err = run("rank", tmp_path / "cut.csv", "--scheduler", client.scheduler.address)
    assert (status, err.count("\n")) == (1, 1)
    assert "cut.csv" in err


def test_an_absent_scheduler_is_one_line(run, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(on_dask, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        status, _, err = run("rank", tmp_path / "whole.csv", "--scheduler", address)
    assert (status, err.count("\n")) == (1, 1)
    assert "No Dask scheduler" in err


def test_a_worker_ended_mid_run_changes_nothing(run, client, expected, tmp_path, monkeypatch):
    make_scorer, ended = ranks.make_scorer, []

    def end_a_worker(*arguments):
        workers = client.run(lambda dask_worker: (len(dask_worker.data), os.getpid()))
        ended.append(max(workers.values()))
        os.kill(ended[0][1], getattr(signal, "SIGKILL", signal.SIGTERM))
        return make_scorer(*arguments)

    monkeypatch.setattr(ranks, "make_scorer", end_a_worker)
    output, address = tmp_path / "dask.tsv", client.scheduler.address
    status, _, err = run("rank", tmp_path / "chr*.csv", "--scheduler", address, "-o", output)
    assert status == 0, err
    assert ended[0][0] > 0, "the worker held part of the study"
    assert output.read_bytes() == expected
