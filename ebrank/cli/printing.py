"""Results go to standard output; notes and progress go to standard error."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import click

WIDEST = 100


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    """Print part of the result."""
    click.echo(printable(text))


def terminal_width() -> int:
    """How long a printed line may be."""
    return min(max(shutil.get_terminal_size((WIDEST, 0)).columns, 40), WIDEST)


def say_wrapped(text: str, first: str = "", indent: str = "") -> None:
    """Print a paragraph. Its first line starts with ``first``, and the others with ``indent``."""
    wrapper = textwrap.TextWrapper(
        terminal_width(), first, indent, break_long_words=False, break_on_hyphens=False
    )
    say(wrapper.fill(text))


def note(text: str) -> None:
    """Print a remark about the run."""
    click.echo(printable(text), err=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        if value != value:
            return ""
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "" if value is None else printable(str(value)).replace("\n", " ")


def say_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table: text to the left and as typed, numbers to the right."""
    from tabulate import tabulate

    rows = list(rows)
    align = ["left" if isinstance(value, str) else "right" for value in rows[0]] if rows else None
    cells = [[_cell(value) for value in row] for row in rows]
    say(tabulate(cells, headers, disable_numparse=True, colalign=align))
