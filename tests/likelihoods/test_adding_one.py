"""A new likelihood is one file, here ``waiting.py``, and one row."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

# The row must be there before the reader is imported, so this needs a process of its own.
SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
from ebrank.likelihoods.kinds import KINDS, Kind
KINDS["waiting"] = Kind("waiting:Waiting", ("waited", "arrivals"), "waiting times")

import ebrank
from ebrank.cli.main import main
from ebrank.likelihoods.checking import check_likelihood
from waiting import Waiting

check_likelihood(Waiting(), [3, 50, 900], [1, 4, 300])
ebrank.fit(ebrank.read("queues.csv"), prior="gaussian").save("prior.json")
main("rank queues.csv --prior prior.json -o ranks.csv".split())
main("discover queues.csv".split())
main("report queues.csv --prior prior.json -o report.html".split())
"""


def test_waiting_times_go_through_python_the_shell_a_saved_prior_and_the_report(tmp_path):
    rng = np.random.default_rng(0)
    arrivals, truth = rng.integers(1, 20, 60), rng.lognormal(3, 0.5, 60)
    waited = rng.gamma(arrivals, truth)
    pl.DataFrame({"waited": waited, "arrivals": arrivals}).write_csv(tmp_path / "queues.csv")
    command = [sys.executable, "-c", SCRIPT, Path(__file__).parent]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr

    # The posterior means under the true prior.
    wait = np.exp(3 + 0.5 * np.linspace(-6, 6, 241))[:, None]
    mass = np.exp(-2 * (np.log(wait) - 3) ** 2 - arrivals * np.log(wait) - waited / wait)
    found = pl.read_csv(tmp_path / "ranks.csv")["posterior_mean"].to_numpy()
    assert found == pytest.approx((mass * wait).sum(axis=0) / mass.sum(axis=0), rel=0.2)
    assert "against the overall wait" in run.stdout + run.stderr
    assert "raw wait" in (tmp_path / "report.html").read_text(encoding="utf-8")
