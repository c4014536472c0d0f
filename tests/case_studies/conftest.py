import pooch
import pytest


@pytest.fixture
def no_download(monkeypatch):
    """Every download fails, as it would without a network."""

    def refuse(self, url, *arguments, **options):
        raise ConnectionError(url)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", refuse)
