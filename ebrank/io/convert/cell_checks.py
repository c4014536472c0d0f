"""Checking cells: a word such as "withheld" is a gap, but an unreadable number is an error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.files.numbers import EITHER_MARK, as_strings, is_missing
from ebrank.io.files.tally import WORDS, ZERO_P, Tally

NEW_ORDER = "The columns change order here. Give the joined files separately."


@dataclass(frozen=True)
class CellCheck:
    """A column's cells, in rows that follow ``before`` others."""

    cells: pl.Series
    label: str
    before: int
    tally: Tally

    def p_values(self, numbers: Array, *, give_se: bool) -> None:
        """Check for bounds, their range and, if the se comes from them, those that are 0."""
        gaps = np.flatnonzero(np.isnan(numbers))
        bounds = as_strings(self.cells.gather(gaps)).str.contains(r"^\W*[<>≤≥].*\d")
        self._refuse(
            gaps[bounds.fill_null(False).to_numpy()],
            "A bound does not say how strong the result is. Give exact p-values, or add an se.",
        )
        outside = (numbers < 0) | (numbers > 1)
        self._refuse(np.flatnonzero(outside), "A p-value is from 0 to 1; correct it.")
        if give_se and len(zeros := np.flatnonzero(numbers == 0)):
            text = as_strings(self.cells.gather(zeros))
            rounded = text.str.contains("^ *0?[.,]00+ *$").to_numpy()
            self._refuse(zeros[rounded], "That is too rounded to give an se. Add a column of se.")
            self.tally[ZERO_P] += int((~text.str.contains("[1-9].*[eE]")).sum())

    def gaps(self, numbers: Array, header: Sequence[str], *, counts: bool) -> None:
        """Look at the cells that gave no number."""
        gaps = np.flatnonzero(np.isnan(numbers))
        if not len(gaps):
            return
        text = as_strings(self.cells.gather(gaps))
        # Usually every gap has the same mark, and one look will do.
        if is_missing(text.unique()).all():
            return
        odd = ~is_missing(text)
        gaps, text = gaps[odd.to_numpy()], text.filter(odd)
        self._refuse(gaps[text.is_in(header).to_numpy()], NEW_ORDER)
        self._refuse(
            gaps[text.str.contains(EITHER_MARK).to_numpy()],
            "Its comma could mark decimals or thousands. Write numbers as in 1234.5.",
        )
        # A spreadsheet's errors start with #, and small counts are often withheld as "<11".
        withheld = text.str.contains("^[#<]" if counts else "^#")
        self._refuse(
            gaps[(text.str.contains(r"\d") & ~withheld).to_numpy()],
            "Write it as a plain number, such as 1234.5, or leave the cell empty.",
        )
        self.tally[WORDS] += len(text)

    def _refuse(self, rows: Array, advice: str) -> None:
        for row in rows[:1].tolist():
            cell = str(self.cells[row])[:40]
            raise InputError(
                f"Row {self.before + row + 1:,} has {cell!r} in {self.label}. {advice}"
            )
