"""Keeping the warnings of a run, for a summary or a page."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ebrank.core.errors import EbrankWarning


@contextmanager
def taking_notes() -> Iterator[Callable[[], list[str]]]:
    """Gives a way to list ebrank's warnings so far. Each is issued, once, when the block ends."""

    def distinct() -> dict[str, warnings.WarningMessage]:
        return {str(warning.message): warning for warning in raised}

    try:
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always", EbrankWarning)
            yield lambda: [note for note, w in distinct().items() if w.category is EbrankWarning]
    finally:
        for warning in distinct().values():
            warnings.warn(warning.message, stacklevel=4)
