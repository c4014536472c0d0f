"""Working storage for columns too long to keep in memory."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock

import numpy as np
from numpy.typing import DTypeLike

from ebrank.core.types import Array

# A column moves to disk past this size: two million numbers.
MEMORY_BYTES = 16 << 20


class Column:
    """Numbers that are appended once and read many times, from any thread.

    Its file has no name, so the system reclaims it however the process ends.
    """

    def __init__(self, folder: Path | None, dtype: DTypeLike) -> None:
        self.size = 0
        self._folder, self._dtype, self._lock = folder, np.dtype(dtype), Lock()
        self._file = SpooledTemporaryFile(MEMORY_BYTES, dir=str(folder) if folder else None)  # noqa: SIM115

    def append(self, values: Array) -> None:
        """Add values at the end."""
        data = np.ascontiguousarray(values, self._dtype).view(np.uint8)
        try:
            with self._lock:
                self._file.seek(self.size * self._dtype.itemsize)
                for start in range(0, len(data), MEMORY_BYTES):
                    self._file.write(data[start : start + MEMORY_BYTES].data)
                self._file.flush()
                self.size += len(values)
        except OSError as error:
            raise OSError(
                f"Could not keep working files in {self._folder or gettempdir()}: "
                f"{error.strerror}. Free some space, or set TMPDIR to another folder."
            ) from error

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """A copy of the values in a stretch; of them all by default."""
        stop = self.size if stop is None else min(stop, self.size)
        values = np.empty(stop - start, self._dtype)
        with self._lock:
            self._file.seek(start * self._dtype.itemsize)
            self._file.readinto(values.view(np.uint8).data)
        return values

    def close(self) -> None:
        """Give back the space."""
        with self._lock, suppress(OSError):  # On a full disk, closing tries the last write again.
            self._file.close()


class Scratch(ExitStack):
    """Columns that last until the end of a ``with`` block, in ``folder`` or the system's own."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self.folder = folder

    def column(self, parts: Iterable[Array] = (), dtype: DTypeLike = float) -> Column:
        """A new column, which starts with these values."""
        column = Column(self.folder, dtype)
        self.callback(column.close)
        for part in parts:
            column.append(part)
        return column
