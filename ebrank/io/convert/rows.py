"""Telling a table's units from its other rows."""

import re

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.convert.cell_checks import NEW_ORDER
from ebrank.io.convert.plans import Plan
from ebrank.io.files.numbers import as_strings, is_missing, to_numbers
from ebrank.io.files.tally import COMMENTS, HEADERS, OTHER_TESTS, TOTALS, UNITS, Tally
from ebrank.io.recognise.names import plain
from ebrank.io.recognise.vocabulary import FOOTNOTE, SUMMARY_ID

# Footnotes are looked for in this many last rows.
MOST_FOOTNOTES = 50

# A unit of measurement, the second line of a name, or a rule.
_SUBHEADING = r"(?i) *(?!inf)([(\[]?([^\W\d_]|[%$€£°](?! ?[-\d.]))|:?-+:? *$)"


def main_rows(plan: Plan, frame: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """The rows that are units. The others go in the tally."""
    for note, without in (
        (HEADERS, _without_headers),
        (OTHER_TESTS, _without_other_tests),
        (UNITS, _without_subheading),
        (COMMENTS, _without_footnotes),
        (TOTALS, _without_total),
    ):
        before, frame = frame.height, without(plan, frame)
        tally[note] += before - frame.height
    return frame


def _first_cells(plan: Plan, frame: pl.DataFrame) -> pl.Series:
    return plan.columns[plan.way.roles[0]].cells(frame)


def _without_headers(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    cells = frame[plan.columns[plan.way.roles[0]].sources[0]]
    if cells.dtype != pl.String:
        return frame
    header = cells.str.contains(f"(?i)^{pl.escape_regex(cells.name)}$").fill_null(False)
    if not header.any():
        return frame
    for column in frame.filter(header):
        names = {plain(cell or "") for cell in as_strings(column).unique()}
        if names != {plain(column.name)} and not re.search(r"column \d", column.name):
            raise InputError(f"A repeated header differs from the first. {NEW_ORDER}")
    return frame.filter(~header)


def _without_other_tests(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    if not plan.test:
        return frame
    return frame.filter(as_strings(plan.columns["test"].cells(frame)).eq_missing(plan.test))


def _without_subheading(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    """A first row with no id and no number, but with words under the header."""
    top = frame.head(1)
    if frame.height < 2 or not re.fullmatch(r"(:?---+:?)?", plan.ids(top).item()):
        return frame
    cells = pl.concat([as_strings(plan.columns[r].cells(top)).alias("") for r in plan.way.roles])
    written = cells.filter(~is_missing(cells) | (cells == "-"))
    is_heading = len(written) and all(re.match(_SUBHEADING, cell) for cell in written)
    return frame.slice(1) if is_heading else frame


def _without_footnotes(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    """The empty last rows, from the first whose id starts as a footnote does."""
    last = frame.tail(MOST_FOOTNOTES).reverse()
    empty = last.filter(is_missing(as_strings(_first_cells(plan, last))).cum_min())
    notes = plan.ids(empty).str.contains(FOOTNOTE).arg_true()
    return frame.head(-notes[-1] - 1) if len(notes) else frame


def _without_total(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    """A last row that is called a summary, and is the others' sum or a more precise average."""
    if frame.height < 3 or not re.match(SUMMARY_ID, plan.ids(frame.tail(1)).item()):
        return frame
    numbers = to_numbers(_first_cells(plan, frame), plan.mark or ".").to_numpy()
    is_sum = np.isclose(numbers[-1], np.nansum(numbers[:-1]), rtol=1e-4, atol=0)
    estimate, se = plan.summaries(plan.values(frame, plan.roles))
    is_between = (estimate[:-1] < estimate[-1]).any() and (estimate[:-1] > estimate[-1]).any()
    is_pooled = is_between and se[-1] > 0 and not (se[:-1] <= se[-1]).any()
    return frame.head(-1) if is_sum or is_pooled else frame
