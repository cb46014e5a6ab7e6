"""A real scheduler and two workers on loopback, started as the docs say."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from typer.testing import CliRunner

import trueup
from tests.pools.cases import animals, as_folder, assert_same_certificate, forecasts
from trueup.cli import app
from trueup.pools import cluster
from trueup.pools.sources import open_pool

TABLE = forecasts(3000)
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def started(tmp_path):
    """Start a scheduler with so many workers, in a folder other than the test's."""
    processes, elsewhere = [], tmp_path / "elsewhere"
    elsewhere.mkdir()

    def dask(*words):
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        processes.append(subprocess.Popen(command, cwd=elsewhere, env=environment))

    def start(workers):
        address = free_address()
        dask("scheduler", "--port", address.rpartition(":")[2])
        for _ in range(workers):
            dask("worker", address, "--nthreads", "1", "--no-nanny")
        client = Client(address, timeout=120, set_as_default=False)
        if workers:
            client.wait_for_workers(workers, 120)
        return address, client

    yield start
    for process in processes:
        process.kill()
        process.wait()


def command(words):
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_a_worker_without_trueup_is_named(started):
    address, client = started(1)
    with client:
        client.run(exec, "import sys; sys.modules['trueup'] = None")
    with pytest.raises(trueup.ClusterError, match="trueup is not installed for tcp"):
        trueup.evaluate(TABLE, "y", "forecast", metric="mse", scheduler=address)


def test_every_job_gives_the_local_result(started, chunks_of):
    address, client = started(2)
    chunks_of(400)
    as_folder(TABLE, "parts")
    for where, option in (("here", ""), ("there", f"--scheduler {address}")):
        command(f"run parts --target y --f0 forecast --sample 1000 --out {where} {option}")
        command(f"predict {where} parts --out {where}/all.parquet {option}")
        command(f"select parts --target y --f0 forecast --budget 40 --out {where}/s.csv {option}")
    for name in ("predictions.csv", "summary.json", "all.parquet", "s.csv"):
        assert Path("there", name).read_bytes() == Path("here", name).read_bytes()

    with client:
        pool = open_pool(np.ones((40 * 400, 1)), cluster.Runner(client))
        assert len(set(pool.map(lambda chunk, start: os.getpid(), "")) - {os.getpid()}) == 2

        _, vectors, truth = animals(1200)
        np.save("e.npy", vectors)
        expected = trueup.certify(vectors, vectors[:40], truth[:40])
        for pool in ("e.npy", da.from_array(vectors, 400)):
            found = trueup.certify(pool, vectors[:40], truth[:40], scheduler=client)
            assert_same_certificate(found, expected)
            picks = trueup.select_labels(pool, 20, scheduler=client)
            np.testing.assert_array_equal(picks, trueup.select_labels(vectors, 20))

        table = dd.from_pandas(TABLE, 4)
        found = trueup.evaluate(table, "y", "forecast", metric="mse", scheduler=client)
        assert found.interval == trueup.evaluate(TABLE, "y", "forecast", metric="mse").interval
        lazy = trueup.predict("here", table, scheduler=client)
        written = pd.read_parquet("here/all.parquet").trueup_prediction
        np.testing.assert_allclose(client.compute(lazy).result().trueup_prediction, written)
        with pytest.raises(trueup.InputError, match="Row 0 of pool"):
            trueup.certify(np.full((9, 6), np.nan), vectors[:40], truth[:40], scheduler=client)


@pytest.mark.long
def test_killing_a_worker_loses_and_repeats_no_row(started, chunks_of):
    address, client = started(2)
    table, tester = TABLE.assign(row=range(3000)), os.getpid()
    killed = Path("killed").absolute()

    def forecast(rows):
        if os.getpid() != tester and 1500 in rows.row.array and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), 9)
        return rows.forecast

    model = trueup.ResidualRegressor(f0=forecast).fit(table.drop(columns="y"), table.y)
    chunks_of(200)
    expected = trueup.predict(model, as_folder(table, "parts", 8))
    trueup.predict(model, "parts", out="all.parquet", scheduler=address)
    with client:
        assert killed.exists() and len(client.nthreads()) == 1
    written = pd.read_parquet("all.parquet")
    assert written.row.tolist() == list(range(3000))
    pd.testing.assert_frame_equal(written, expected)


def test_a_cluster_that_cannot_work_is_named_and_nothing_is_written(started, monkeypatch):
    address, client = started(0)
    client.close()
    monkeypatch.setattr(cluster, "_WAIT_SECONDS", 2)
    for scheduler, message in [
        (address, "has no workers"),
        (free_address(), "No Dask scheduler answers"),
        ("http://127.0.0.1:1", "unknown address scheme"),
        (2, "an address or"),
    ]:
        with pytest.raises(trueup.ClusterError, match=message):
            trueup.select(TABLE, 10, out="s.csv", scheduler=scheduler)
    assert not Path("s.csv").exists()
