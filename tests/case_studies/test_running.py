"""Fetching the data, filling a page, and the command line."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import pytest
from click.testing import CliRunner

from case_studies import data, pages

pytestmark = pytest.mark.usefixtures("no_download")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, and a source for ``small.txt``, whose content is ``right``."""
    source = data.Source("owner/project", "abc", hashlib.sha256(b"right").hexdigest())
    monkeypatch.setitem(data.SOURCES, "small.txt", source)
    monkeypatch.setenv("EBRANK_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


def serve(monkeypatch, content):
    """Answer every download with this content, and record the addresses asked for."""
    asked = []

    def download(self, url, target, *arguments):
        asked.append(url)
        Path(target).write_bytes(content)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", download)
    return asked


def test_a_file_is_downloaded_once_from_its_pinned_address(cache, monkeypatch):
    asked = serve(monkeypatch, b"right")
    assert data.fetch("small.txt") == data.fetch("small.txt") == cache / "small.txt"
    assert asked == ["https://raw.githubusercontent.com/owner/project/abc/data/small.txt"]


def test_a_download_with_the_wrong_checksum_is_not_kept(cache, monkeypatch):
    serve(monkeypatch, b"wrong")
    with pytest.raises(OSError, match="checksum"):
        data.fetch("small.txt")
    assert not list(cache.iterdir())


def test_without_a_network_the_command_says_what_to_do(cache, tmp_path):
    done = CliRunner().invoke(pages.command("dialysis"), ["-o", str(tmp_path / "pages")])
    assert done.exit_code == 1
    assert "SHR.rda" in done.stderr and "set EBRANK_DATA" in done.stderr
    assert not (tmp_path / "pages").exists()


def test_the_command_prints_the_page_that_it_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(pages.command("louis_ruczinski"))
    page = tmp_path / "build" / "case_studies" / "louis_ruczinski" / "README.md"
    assert done.exit_code == 0 and done.stdout.strip() == page.read_text("utf-8").strip()


def test_a_table_keeps_its_ids_and_leaves_missing_cells_empty():
    table = pd.DataFrame({"a": [0.5, np.nan], "b": [1200, 3]}, pd.Index(["007", "1e3"], name="id"))
    rows = pages.PageFormatter().format("{table:.2f ,}", table=table).replace(" ", "").split()
    assert rows[2:] == ["|007|0.50|1,200|", "|1e3||3|"]
