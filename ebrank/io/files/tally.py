"""Keeping count of what a reading left out or had to assume, so that nothing goes unsaid."""

from collections import Counter

# How often each note applies. A note takes its count as {n}, and the plural's ending as {s}.
Tally = Counter[str]

HEADERS = "Skipped {n} repeated header{s}."
COMMENTS = "Skipped {n} line{s} of comments or footnotes."
UNITS = "Skipped {n} row{s} of units under the header."
TOTALS = "Skipped {n} row{s} holding the total or average of those above."
OTHER_TESTS = "Left out {n} row{s} of covariates or other tests."
WORDS = "Took {n} cell{s} with words in place of a number as missing."
UNSPLIT = "Took {n} cell{s} as missing that could not be split into an estimate and its error."
ZERO_P = "Took {n} p-value{s} of 0 as the smallest float, 5e-324, to find the se."
SUMMARY_ROW = "The last row looks like a summary of the others, but is taken as a unit."
CUT_SHORT = "A file ends without a line break, in an unusually short cell: it may be truncated."


def in_words(tally: Tally) -> dict[str, str]:
    """Each note that applies, filled in."""
    return {note: note.format(n=f"{n:,}", s="s" * (n > 1)) for note, n in tally.items() if n}
