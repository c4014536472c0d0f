"""Writing results: whole or not at all, and never over an input."""

from __future__ import annotations

import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebrank.core.errors import InputError

if TYPE_CHECKING:
    import polars as pl
    import xarray as xr

PathLike = str | os.PathLike[str]

TABLE_SUFFIXES = (".tsv", ".csv", ".tsv.gz", ".csv.gz", ".parquet", ".nc")
# Rows turned into text at a time, some tens of megabytes, and in pieces of how many. Polars writes
# one piece while it makes the next.
TEXT_ROWS, PIECE_ROWS = 400_000, 10_000


def check_output(
    path: PathLike,
    inputs: Iterable[PathLike] | PathLike = (),
    suffixes: Sequence[str] | None = TABLE_SUFFIXES,
) -> None:
    """Refuse, before any long work, an output that could not or must not be written.

    Parameters
    ----------
    path
        The output.
    inputs
        Files that must not be overwritten, under any name. ``"-"`` is standard input.
    suffixes
        The endings allowed, or None for any.
    """
    path = Path(path).expanduser()
    for given in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(0) if given == "-" else Path(given).stat()):
                raise InputError(f"{path} is an input. Choose another name for the output.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    if suffixes and not path.name.lower().endswith(tuple(suffixes)):
        raise InputError(f"The output's name, {path}, must end in {' or '.join(suffixes)}.")
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make it, or choose another.")
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise InputError(f"You may not write to {path}. Choose another place.")


@contextmanager
def whole_file(path: PathLike, inputs: Iterable[PathLike] | PathLike = ()) -> Iterator[Path]:
    """Give a temporary path, with the same suffix, that replaces ``path`` only on success."""
    check_output(path, inputs, suffixes=None)
    target = Path(os.path.realpath(Path(path).expanduser()))
    partial = target.with_name(f".partial-{secrets.token_hex(4)}-{Path(path).name[-50:]}")
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        reason = os.strerror(error.errno) if error.errno else str(error).partition("\n")[0]
        failure = OSError(f"Could not write {path}: {reason}. Nothing was changed.")
        failure.errno = error.errno
        raise failure from error
    finally:
        partial.unlink(missing_ok=True)


def write_table(
    table: pl.DataFrame | Iterable[pl.DataFrame] | xr.Dataset,
    path: PathLike,
    inputs: Iterable[PathLike] | PathLike = (),
    attrs: Mapping[str, Any] | None = None,
) -> None:
    """Write a table in the format that the suffix of ``path`` names.

    Parameters
    ----------
    table
        A Polars frame, frames that are written one after another in bounded memory, or a Dataset
        over ``unit``, which is written with ``id`` first.
    path
        Ends in ``.tsv`` or ``.csv``, either with ``.gz``, or in ``.parquet`` or ``.nc``.
    inputs
        Files that must not be overwritten.
    attrs
        What a netCDF file records about the table. By default, a Dataset's own.
    """
    import polars as pl

    from ebrank.io.datasets import dataset_to_frame, is_dataset

    check_output(path, inputs)
    given: Any = dataset_to_frame(table) if is_dataset(table) else table
    frames = iter([given] if isinstance(given, pl.DataFrame) else given)
    frames = chain([next(frames, pl.DataFrame(schema={"id": pl.String}))], frames)
    name = Path(path).name.lower()
    with whole_file(path, inputs) as partial:
        if name.endswith(".nc"):
            from ebrank.io.write.netcdf import write_netcdf

            write_netcdf(frames, partial, attrs or getattr(table, "attrs", {}))
        elif name.endswith(".parquet"):
            _write_parquet(frames, partial)
        else:
            separator = "," if name.removesuffix(".gz").endswith(".csv") else "\t"
            _write_text(frames, partial, separator, "gz" if name.endswith(".gz") else None)


def _write_text(
    frames: Iterator[pl.DataFrame], path: Path, separator: str, compression: Any
) -> None:
    import polars as pl
    from xopen import xopen

    from ebrank.io.files.formulas import as_text

    with xopen(path, "wb", compresslevel=1, threads=0, format=compression) as file:
        for index, frame in enumerate(frames):
            for start in range(0, max(frame.height, 1), TEXT_ROWS):
                rows = as_text(frame.slice(start, TEXT_ROWS).fill_nan(None))
                rows = pl.concat([rows.clear(), *rows.iter_slices(PIECE_ROWS)], rechunk=False)
                # Polars writes to a file's descriptor where it can, which would skip compression.
                text = io.BytesIO()
                header = index == start == 0
                rows.write_csv(
                    text if compression else file, separator=separator, include_header=header
                )
                file.write(text.getvalue())


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    import pyarrow.parquet as pq

    tables = (frame.fill_nan(None).to_arrow() for frame in frames)
    first = next(tables)
    # Dictionaries of measurements would cost time and save nothing.
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
