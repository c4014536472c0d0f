"""Finding the table in a text file: its header, its separator and where its rows start."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ebrank.core.errors import InputError
from ebrank.io.lines import split

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ("\t", ",", ";", "|", " ")
# The header is among this many lines, not counting blank ones and those that start with ##.
HEADER_LINES = 200
# The rows under a candidate header that vote on whether it fits them.
VOTERS = 10
MAX_COLUMNS = 10_000

Score = Callable[[Sequence[str]], int]

_VALUE = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?%?|#?NA|-?nan|\.", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out. ``start`` lines come before its first row."""

    separator: str
    header: tuple[str, ...]
    start: int
    row_names: bool
    padded: bool

    @property
    def names(self) -> list[str]:
        """A distinct name for each cell of a row."""
        return distinct_names(("",) * self.row_names + self.header)


def distinct_names(cells: Iterable[str]) -> list[str]:
    """Name blank header cells by their place, and number the repeats of a name."""
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column {place}"
        names[f"{name} (column {place})" if name in names else name] = None
    return list(names)


def _filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds something."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def find_layout(lines: Sequence[str], score: Score, name: str) -> Layout:
    """Take as header the line, split the way, that names known columns and fits the rows below.

    ``score`` counts the known names among a line's cells.
    """
    numbered = [
        (number, line)
        for number, line in enumerate(lines, 1)
        if line.strip(' \t,;|"') and not line.startswith("##")
    ][: HEADER_LINES + VOTERS]
    if not numbered:
        raise InputError(f"{name} is empty. Give a table with a header and a row for each unit.")
    candidates = []
    for index, (number, line) in enumerate(numbered[:HEADER_LINES]):
        if line.count('"') % 2 and index + 1 < len(numbered):
            # A spreadsheet's header cell can hold a line break.
            while line.count('"') % 2 and number < min(len(lines), numbered[index][0] + VOTERS):
                line, number = f"{line} {lines[number]}", number + 1
            if line.count('"') % 2:
                number, line = numbered[index]
        below = [text for n, text in numbered[index + 1 :] if n > number and text[0] != "#"]
        for separator in SEPARATORS:
            if separator != " " and separator not in line:
                continue
            header = split(re.sub(r"^#+ *", "", line) if line != "#" else line, separator)
            if len(header) > MAX_COLUMNS:
                raise InputError(
                    f"{name} has more than {MAX_COLUMNS:,} columns. Give one row for each unit."
                )
            if index and any(_VALUE.fullmatch(cell) for cell in header[1:3]):
                continue
            known = score(header)
            if index and not known:
                continue
            rows = [split(text, separator) for text in below[:VOTERS]]
            width, padded = len(header), any(cell != cell.strip() for cell in header)
            # R's write.table leaves out the header cell of the row names.
            row_names = bool(rows) and (
                all(len(row) == width + 1 for row in rows)
                and any(row[-1].strip() for row in rows)
                and len({row[0] for row in rows}) > len(rows) // 2
            )
            fitting = sum(
                _filled(header) <= len(row) and _filled(row) <= width + row_names for row in rows
            )
            values = any(_VALUE.fullmatch(cell.strip()) for row in rows for cell in row)
            fits = 2 * fitting > len(rows) and values
            layout = Layout(
                separator, tuple(cell.strip() for cell in header), number, row_names, padded
            )
            candidates.append(((known > 0, fits, known), layout))
        if (
            candidates
            and max(merit for merit, _ in candidates) >= (True, True, 2)
            and (number > max(candidates, key=lambda candidate: candidate[0])[1].start + VOTERS)
        ):
            break
    return max(candidates, key=lambda candidate: candidate[0])[1]
