"""The containers a table comes in. Each offers its column names, its first rows, and frames."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.datasets import dataset_to_frame
from ebrank.io.layout import HEADER_LINES, Score, distinct_names
from ebrank.io.text import TextTable

SAMPLE_ROWS = 5_000
BATCH_ROWS = 250_000


class Table(Protocol):
    """Rows from anywhere. ``name`` is what messages call it."""

    name: str
    sample: pl.DataFrame

    def frames(self, columns: Sequence[str], skipped: Counter[str]) -> Iterator[pl.DataFrame]:
        """These columns of every row, in order. Lines that are not rows are counted."""


class MemoryTable:
    """A frame that is already in memory."""

    def __init__(self, frame: pl.DataFrame, name: str, genetic: bool = False) -> None:
        self.frame, self.name, self.genetic = frame, name, genetic
        self.sample = frame.head(SAMPLE_ROWS)

    def frames(self, columns: Sequence[str], skipped: Counter[str]) -> Iterator[pl.DataFrame]:
        return self.frame[list(columns)].iter_slices(BATCH_ROWS)


class ParquetTable:
    """A Parquet file, streamed."""

    def __init__(self, path: Path, name: str, score: Score) -> None:
        self.path, self.name = path, name
        with _readable(name, "Parquet"):
            self.sample = pl.read_parquet(path, n_rows=SAMPLE_ROWS, glob=False)

    def frames(self, columns: Sequence[str], skipped: Counter[str]) -> Iterator[pl.DataFrame]:
        with _readable(self.name, "Parquet"):
            rows = pl.scan_parquet(self.path, glob=False).select(
                pl.nth(self.sample.columns.index(c)) for c in columns
            )
            yield from rows.collect_batches(chunk_size=BATCH_ROWS)


@contextmanager
def _readable(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{name} cannot be read as {kind} ({reason}). Save or download it again."
        ) from error


def _workbook(path: Path, name: str, score: Score) -> Table:
    """The one sheet of a workbook that has the most known columns."""
    import fastexcel

    found = []
    with _readable(name, "a workbook; if it is a zip archive, unpack it"):
        book = fastexcel.read_excel(path.read_bytes())
        for title in book.sheet_names:
            sheet = book.load_sheet(title, header_row=None, dtypes="string")
            cells = sheet.to_polars()
            scores = [
                score([cell or "" for cell in row]) for row in cells.head(HEADER_LINES).rows()
            ]
            if scores and sheet.visible == "visible":
                found.append((max(scores), title, scores.index(max(scores)), cells))
    if not found:
        raise InputError(f"{name} is empty. Give a table with a header and a row for each unit.")
    _, title, top, cells = max(found, key=lambda sheet: sheet[0])
    names = distinct_names(cell or "" for cell in cells.row(top))
    rows = cells.slice(top + 1).filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    rows.columns = names
    return MemoryTable(rows, f"{name} (sheet {title} of {len(found)})" if len(found) > 1 else name)


def _netcdf(path: Path, name: str, score: Score) -> Table:
    import xarray as xr

    with _readable(name, "netCDF"), xr.open_dataset(path) as dataset:
        dimension = "unit" if "unit" in dataset.dims else str(next(iter(dataset.dims)))
        frame = dataset_to_frame(dataset, dimension)
        return MemoryTable(frame, name, bool(dataset.attrs.get("genetic")))


# By the first bytes of the file. Anything else is text.
CONTAINERS = {
    b"PAR1": ParquetTable,
    b"PK\x03\x04": _workbook,
    b"\xd0\xcf\x11\xe0": _workbook,
    b"\x89HDF": _netcdf,
    b"CDF\x01": _netcdf,
    b"CDF\x02": _netcdf,
}


def open_table(path: Path, name: str, score: Score) -> Table:
    """Open a file by what it holds, whatever it is called. ``score`` counts known names."""
    try:
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
    return CONTAINERS.get(signature, TextTable)(path, name, score)
