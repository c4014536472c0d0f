"""The page's table of units."""

from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.genetics.places import POSITION_BITS, UNPLACED
from ebrank.report.analysis import LEVEL, REMOTE, Analysis
from ebrank.report.wording import TextColumn, chance, numbers, place, shortened

# A study of up to this many units is listed whole, so that anyone can look their own up. Of a
# larger one the top list is, within these bounds. A row takes about 150 bytes.
MOST_ROWS, FEWEST_ROWS = 10_000, 1000
LONGEST_ID = 120


class UnitTable(NamedTuple):
    """Columns of text, and for each row its chance in percent and whether it is on the list."""

    columns: list[TextColumn]
    percent: list[int]
    listed: list[bool]


def unit_table(analysis: Analysis) -> UnitTable:
    """The best units, in the order of their standing."""
    count, top = analysis.count, analysis.top
    size = count if count <= MOST_ROWS else min(max(top, FEWEST_ROWS), MOST_ROWS)
    units = analysis.leaders(size)

    def column(name: str) -> Array:
        intervals = analysis.intervals
        return (intervals[name] if name in intervals else analysis.usable(name))[units]

    def effects(name: str) -> list[str]:
        return numbers(back(column(name)), shown_error)

    def interval(lower: list[str], upper: list[str]) -> list[str]:
        return [a if a == b else f"{a} to {b}" for a, b in zip(lower, upper, strict=True)]

    error = float(
        np.quantile(np.clip(column("posterior_sd"), column("se") / 10, column("se")), 0.25)
    )
    natural = analysis.natural
    noun, back = (natural.noun, natural.back) if natural else ("estimate", np.asarray)
    mean = column("posterior_mean")
    shown_error = float(np.median(back(mean + error) - back(mean))) if natural else error
    raw = natural.raw(column("estimate"), column("se")) if natural else column("estimate")
    edge = numbers(back(np.array([analysis.threshold])), shown_error)[0]
    probability = column("top_probability")
    ids = [shortened(id, LONGEST_ID) for id in analysis.names(units)]
    columns = [
        TextColumn(
            "Rank",
            _ranks(analysis.standing[units]),
            meaning=f"The best order for choosing {top:,}: by the chance of the top (top_rank). "
            f"Those whose chance is under {REMOTE:.0%} follow by overall rank. Ties share a place.",
        ),
        TextColumn("Id", ids, words=True),
        TextColumn(
            f"Chance of top {top:,}",
            [chance(p) for p in probability.tolist()],
            meaning=f"How likely its true effect is to be past the edge of the top {top:,}, "
            f"which is about {edge} (top_probability).",
        ),
        TextColumn(
            f"Adjusted {noun}",
            effects("posterior_mean"),
            meaning="The best guess at the true effect. The noisier a raw estimate, the further "
            "it is pulled towards what is typical (posterior_mean).",
        ),
        TextColumn(
            f"Likely {noun if natural else 'effect'}",
            interval(effects("posterior_lower"), effects("posterior_upper")),
            meaning=f"The true effect has a {LEVEL:.0%} chance of being in this range.",
        ),
        TextColumn(f"Raw {noun}", numbers(raw, shown_error)),
        TextColumn(
            "Standard error",
            numbers(column("se"), error),
            meaning=f"How noisy the raw {natural.working if natural else noun} is.",
        ),
        TextColumn(
            "Likely rank",
            interval(_ranks(column("rank_lower")), _ranks(column("rank_upper"))),
            meaning=f"The true rank has a {LEVEL:.0%} chance of being in this range.",
        ),
        TextColumn(
            "Overall rank",
            _ranks(column("rank")),
            meaning="The best order if the whole table matters, not only its top (rank).",
        ),
        *_positions(analysis, units),
        *_loci(analysis, units),
    ]
    percent = np.rint(100 * probability).astype(int).tolist()
    return UnitTable(columns, percent, (column("top_rank") <= top).tolist())


def _ranks(ranks: Array) -> list[str]:
    return [place(rank) for rank in ranks.tolist()]


def _positions(analysis: Analysis, units: Array) -> list[TextColumn]:
    if analysis.places is None:
        return []
    places = analysis.places[units].tolist()
    chromosomes = analysis.ranks["chromosome"].values[analysis.rows[units]]
    positions = [
        "" if at == UNPLACED else f"{str(name)[:LONGEST_ID]}:{at % (1 << POSITION_BITS)}"
        for name, at in zip(chromosomes, places, strict=True)
    ]
    return [TextColumn("Position", positions, words=True)]


def _loci(analysis: Analysis, units: Array) -> list[TextColumn]:
    if analysis.loci is None:
        return []
    locus, lead = (part[units].tolist() for part in analysis.loci)
    return [
        TextColumn(
            "Locus",
            [f"{number}{' lead' * leads}" for number, leads in zip(locus, lead, strict=True)],
            words=True,
            meaning=f"A locus is a lead variant and the others within {analysis.window / 1000:,g} "
            "kb of it. Search for “lead” to see each locus once.",
        ),
    ]
