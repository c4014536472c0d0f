import html
import json
import re

import pytest


class Page:
    """A report, read without a browser."""

    def __init__(self, path):
        self.path, self.source = path, path.read_text("utf-8")
        prose = re.sub(r"(?s)<script.*?</script>|<style.*?</style>|<[^>]*>", " ", self.source)
        self.text = " ".join(html.unescape(prose).split())

    def rows(self, table="units"):
        """A table's rows, as the search holds them: a dict of cells for each."""
        tables = json.loads(re.search('(?s)application/json">(.*?)</script>', self.source)[1])
        head = re.search(f'(?s)<table id="{table}">.*?</thead>', self.source)[0]
        titles = [html.unescape(title) for title in re.findall('button">(.*)</button>', head)]
        (rows,) = (each["rows"] for each in tables if each["id"] == table)
        return [dict(zip(titles, row.split("\t"), strict=True)) for row in rows]


@pytest.fixture(scope="session")
def read_page():
    return Page


@pytest.fixture
def quick_page(tmp_path, monkeypatch):
    """Write a report with its figures drawn but not saved, and with no other priors fitted."""
    from matplotlib.figure import Figure

    from ebrank.report import write_report

    labels = []

    def draw(plot, size):
        plot(ax=(ax := Figure().add_subplot()))
        labels.extend([ax.get_xlabel(), ax.get_ylabel()])
        return ""

    monkeypatch.setattr("ebrank.report.page.figures._source", draw)
    monkeypatch.setattr("ebrank.report.page.document.compare_rivals", lambda analysis: None)

    def write(data, **options):
        labels.clear()
        page = Page(write_report(data, tmp_path / "page.html", **options))
        page.labels = set(labels)
        return page

    return write
