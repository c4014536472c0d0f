"""Reading a text table, compressed or not, in blocks of whole lines."""

import codecs
import io
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
from charset_normalizer import from_bytes
from xopen import xopen

from ebrank.core.errors import InputError
from ebrank.io.layout import Layout, Score, find_layout
from ebrank.io.lines import MAX_CELL_LINES, is_regular, records, squeeze

# Memory in use is a small multiple of this, whatever the size of the file.
BLOCK_BYTES = 8 << 20
# The header and the rows that show what the columns hold are taken from this much of the file.
HEAD_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
MAX_PREAMBLE_BYTES = 64 << 20
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


class TextTable:
    """A delimited text file. Every cell is given as text."""

    def __init__(self, path: Path, name: str, score: Score) -> None:
        self.path, self.name = path, name
        with self._open() as file:
            head = file.read(HEAD_BYTES)
        whole = head if len(head) < HEAD_BYTES or b"\0" in head else head[: head.rfind(b"\n") + 1]
        guess = from_bytes(
            whole, steps=1, chunk_size=4, threshold=99, cp_isolation=ENCODINGS
        ).best()
        if guess is None or "\0" in str(guess):
            raise InputError(f"{name} is not a table. Give text (best UTF-8), Parquet or Excel.")
        self.encoding = "utf_8" if guess.encoding == "ascii" else guess.encoding
        self._recode = self.encoding != "utf_8" or head.count(b"\r") > head.count(
            b"\r\n"
        ) + 1 > head.count(b"\n")
        with closing(self._blocks(HEAD_BYTES)) as blocks:
            lines: list[str] = []
            for count, block in enumerate(blocks, 1):
                lines += block.decode(errors="replace").replace("\r", "").split("\n")[:-1]
                if sum(not line.startswith("##") for line in lines[-20:]) == 20:
                    break
                if count * HEAD_BYTES > MAX_PREAMBLE_BYTES:
                    raise InputError(
                        f"{name} has no table in its first 64 MB. Remove the preamble."
                    )
        self.layout: Layout = find_layout(lines, score, name)
        self.names = self.layout.names
        with closing(self._frames(self.names, Counter(), HEAD_BYTES)) as frames:
            self.sample = next(frames, pl.DataFrame(schema=dict.fromkeys(self.names, pl.String)))

    def frames(self, columns: Sequence[str], skipped: Counter[str]) -> Iterator[pl.DataFrame]:
        """These columns, a block at a time. Lines that are not rows are counted in ``skipped``."""
        return self._frames(columns, skipped, BLOCK_BYTES)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as raw:
            try:
                # Without a name to go by, xopen tells the compression from the content.
                with xopen(open(raw.fileno(), "rb", closefd=False), "rb", threads=0) as file:
                    yield file
            except InputError:
                raise
            except UnicodeError as error:
                raise InputError(f"{self.name} has broken characters. Save it as UTF-8.") from error
            except Exception as error:
                # Each decompressor has errors of its own.
                raise InputError(
                    f"{self.name} is truncated or damaged near byte {raw.raw.tell():,} ({error}). "
                    "Download or write it again."
                ) from error

    def _blocks(self, size: int) -> Generator[bytes, None, None]:
        """UTF-8 in blocks that end with a line. The next is decompressed while this one is used."""
        with self._open() as file, ThreadPoolExecutor(1) as pool:
            text = io.TextIOWrapper(file, self.encoding) if self._recode else None

            def line() -> bytes:
                rest = (
                    text.readline(MAX_LINE_BYTES).encode()
                    if text
                    else file.readline(MAX_LINE_BYTES)
                )
                if len(rest) >= MAX_LINE_BYTES:
                    raise _too_long(self.name)
                return rest

            def block() -> bytes:
                data = (text.read(size).encode() if text else file.read(size)) + line()
                if b'"' in data and data.count(b'"') % 2:
                    # The block ends inside a quoted cell, unless the quote is a stray one.
                    for _ in range(MAX_CELL_LINES):
                        data += (more := line())
                        if more.count(b'"') % 2 or not more:
                            break
                return data if data.endswith(b"\n") or not data else data + b"\n"

            data = block().removeprefix(codecs.BOM_UTF8)
            while data:
                coming = pool.submit(block)
                yield data
                data = coming.result()

    def _frames(
        self, columns: Sequence[str], skipped: Counter[str], size: int
    ) -> Generator[pl.DataFrame, None, None]:
        line = 0
        with closing(self._blocks(size)) as blocks:
            for block in blocks:
                ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
                if np.diff(ends, prepend=-1).max() > MAX_LINE_BYTES:
                    raise _too_long(self.name)
                above = min(max(self.layout.start - line, 0), len(ends))
                if above < len(ends):
                    rows = block[ends[above - 1] + 1 :] if above else block
                    frame = self._parse(rows, len(ends) - above, columns)
                    if frame is None:
                        frame = self._mend(rows, line + above, columns, skipped)
                    if self.layout.padded:
                        frame = frame.select(pl.all().str.strip_chars())
                    yield frame
                line += len(ends)

    def _parse(self, block: bytes, lines: int, columns: Sequence[str]) -> pl.DataFrame | None:
        """Parse a block in which every line is a full row; None if it has any other line."""
        separator, width = self.layout.separator, len(self.names)
        if separator == " " and (b"\t" in block or not is_regular(block, separator, width)):
            block = squeeze(block)
        if not is_regular(block, separator, width) or (self.layout.padded and b'"' in block):
            return None
        places = sorted(self.names.index(column) for column in columns)
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=separator,
                quote_char='"' if b'"' in block else None,
                columns=places,
                infer_schema=False,
            )
        except pl.exceptions.PolarsError:
            return None
        frame.columns = [self.names[place] for place in places]
        blank = pl.all_horizontal(pl.all().fill_null("").is_in(["", " "])).any()
        suspect = frame.to_series().null_count() or frame.to_series().str.len_bytes().min() in (
            0,
            1,
        )
        return None if frame.height != lines or (suspect and frame.select(blank).item()) else frame

    def _mend(
        self, block: bytes, line: int, columns: Sequence[str], skipped: Counter[str]
    ) -> pl.DataFrame:
        """Go through an irregular block line by line, to skip what is no row or to name a fault."""
        separator, width = self.layout.separator, len(self.names)
        places = [self.names.index(column) for column in columns]
        try:
            lines = block.decode().replace("\r\n", "\n").split("\n")[:-1]
        except UnicodeDecodeError as error:
            number = line + block.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"Line {number:,} of {self.name} is not UTF-8. Save the file as UTF-8."
            ) from error
        rows = []
        for number, cells in records(lines, separator):
            if not "".join(cells).strip():
                continue
            if len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
                rows.append([cells[place] for place in places])
            elif " ".join(cells).lstrip("\ufeff#").split() == " ".join(self.layout.header).split():
                skipped["repeated header{s}"] += 1
            elif cells[0].startswith("#"):
                skipped["comment line{s}"] += 1
            elif len(cells) < width and not any(self.layout.header[len(cells) - width :]):
                rows.append([cells[place] if place < len(cells) else "" for place in places])
            else:
                raise InputError(
                    f"Line {line + number:,} of {self.name} has {len(cells)} cells, not {width}: "
                    f"{separator.join(cells)[:40]!r}. The file is truncated or ragged; "
                    "mend or remove that line."
                )
        return pl.DataFrame(rows, schema=dict.fromkeys(columns, pl.String), orient="row")


def _too_long(name: str) -> InputError:
    return InputError(f"{name} has a line of over 1 MB. Give a table with a line for each unit.")
