"""A text file, in any usual compression and encoding, as blocks of whole UTF-8 lines."""

import codecs
import io
import math
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from xopen import xopen

from ebrank.core.errors import InputError
from ebrank.io.files.lines import MAX_CELL_LINES

# The encoding, the header and the kinds of the columns are judged from this much of a file.
HEAD_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# bgzip starts each block with these bytes at 0 and 12, and ends a file with an empty block.
_BGZIP_START, _BGZIP_MARK = b"\x1f\x8b\x08\x04", b"BC"
_BGZIP_END = b"BC\x02\x00\x1b\x00\x03" + bytes(9)


def _check_bgzip_end(path: Path, name: str) -> None:
    """A bgzip file that was cut between two blocks is still valid gzip."""
    with path.open("rb") as file:
        start = file.read(len(_BGZIP_END))
        if start.startswith(_BGZIP_START) and start[12:14] == _BGZIP_MARK:
            file.seek(max(path.stat().st_size - len(_BGZIP_END), 0))
            if file.read() != _BGZIP_END:
                raise InputError(
                    f"{name} is truncated: bgzip's end marker is missing. Download it again."
                )


def _decoded(head: bytes, allowed: list[str]) -> tuple[str, str]:
    """An encoding in which these bytes are valid, and their text; or two empty strings."""
    if "utf_8" in allowed:
        with suppress(UnicodeError):
            return "utf_8", head.decode()
    from charset_normalizer import from_bytes

    # Tables are not prose, so take the first encoding that is valid and not the most readable.
    valid = from_bytes(head, threshold=math.inf, cp_isolation=allowed)
    return next(((match.encoding, str(match)) for match in valid), ("", ""))


class TextFile:
    """A file of text. ``name`` is what messages call it."""

    def __init__(self, path: Path, name: str, encoding: str | None = None) -> None:
        self.path, self.name = path, name
        _check_bgzip_end(path, name)
        with self._open() as file:
            head = file.read(HEAD_BYTES)
        if len(head) == HEAD_BYTES and b"\0" not in head:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        self.encoding, text = _decoded(head, [encoding] if encoding else ENCODINGS)
        if not self.encoding or "\0" in text:
            raise InputError(f"{name} is binary, or text in an unusual encoding (--encoding).")
        bare_returns = head.count(b"\r") > 1.5 * head.count(b"\n")
        self._recode = self.encoding != "utf_8" or bare_returns

    def line_too_long(self) -> InputError:
        return InputError(f"{self.name} has a line of over 1 MB. Give a line for each unit.")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        # With no name to go by, xopen tells the compression from the content.
        with self.path.open("rb") as raw, open(raw.fileno(), "rb", closefd=False) as nameless:
            try:
                with xopen(nameless, "rb", threads=0) as file:
                    yield file
            except (InputError, MemoryError, RuntimeError):
                raise
            except UnicodeError as error:
                raise InputError(f"{self.name} is not all in one encoding (--encoding).") from error
            except Exception as error:
                # Each decompressor has errors of its own.
                raise InputError(
                    f"{self.name} is truncated or damaged by byte {raw.tell():,} ({error}). "
                    "Download or write it again."
                ) from error

    def blocks(self, size: int) -> Generator[bytes, None, None]:
        """Blocks of about ``size`` bytes. The next is decompressed while this one is used."""
        with self._open() as file, ThreadPoolExecutor(1) as pool:
            text = io.TextIOWrapper(file, self.encoding) if self._recode else None

            def line() -> bytes:
                rest = (
                    text.readline(MAX_LINE_BYTES).encode()
                    if text
                    else file.readline(MAX_LINE_BYTES)
                )
                if len(rest) >= MAX_LINE_BYTES:
                    raise self.line_too_long()
                return rest

            def block() -> bytes:
                pieces = [text.read(size).encode() if text else file.read(size), line()]
                # After an odd number of quotes, the block would end inside a cell.
                quotes = sum(piece.count(b'"') for piece in pieces if b'"' in piece)
                while quotes % 2 and pieces[-1] and len(pieces) < MAX_CELL_LINES:
                    pieces.append(line())
                    quotes += pieces[-1].count(b'"')
                return b"".join(pieces)

            data = block().removeprefix(codecs.BOM_UTF8)
            while data:
                coming = pool.submit(block)
                yield data
                data = coming.result()
