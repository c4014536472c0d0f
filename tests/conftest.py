import os

import pytest
from hypothesis import settings

from benchmarks.studies import real_data

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("MPLBACKEND", "agg")
# Lists drop columns to fit the terminal, and the tests are not to depend on its width.
os.environ["COLUMNS"] = "100"


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real data sets, which is not distributed with ebrank."""
    if not (folder := real_data()):
        pytest.skip("the real data sets are absent: set EBRANK_TEST_DATA to their folder")
    return folder


@pytest.fixture
def run(capsys, monkeypatch):
    """Run the command line in this process, for its status, output and standard error."""
    from ebrank.cli.main import main

    # A first call may compile for long enough to draw a progress bar on standard error.
    monkeypatch.setattr("ebrank.cli.progress.LOG_PACE", (3600, 3600))

    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
