"""What ``rank``, ``fit`` and ``demo`` show in the terminal."""

from __future__ import annotations

import math
from collections import UserString
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebrank.cli.job import Job
from ebrank.cli.printing import say, say_table, say_wrapped, terminal_width
from ebrank.report.wording import counted

if TYPE_CHECKING:
    from ebrank.pipeline.results import Result
    from ebrank.priors.mixture import NormalMixture
    from ebrank.ranking.ranks import Ranking

LABEL_WIDTH = 8
# Longer ids are cut short here, and only here.
ID_WIDTH = 36
# What the table gives up, in this order, to fit the terminal.
SPARE_COLUMNS = ("\nsd", "\nse", "\nestimate")
ORDERS = {"effect": "largest effect", "lowest": "lowest effect", "magnitude": "magnitude"}


class Number(UserString):
    """A number as it is to be printed. Unlike text, a table aligns it to the right."""


def shown_rows(result: Result, count: int) -> pl.DataFrame:
    """The head of the list, in order of rank. A locus goes by its lead's id."""
    if not count:
        return pl.DataFrame()
    if result.loci:
        return result.loci.listed().head(count).rename({"lead": "id"})
    return result.rows(result.ranking.list_rows()[:count])


def say_item(label: str, text: str) -> None:
    """Print a paragraph beside its label."""
    for line in text.splitlines():
        indent = " " * (LABEL_WIDTH + len(line) - len(line.lstrip()))
        say_wrapped(line, label.ljust(LABEL_WIDTH), indent)
        label = ""


def say_read(job: Job, inflation: float | None = None) -> None:
    """What was read, and what of it could not be used."""
    rows, paths = job.study, job.paths
    total, name = rows.tally.total(), "standard input" if paths == ("-",) else paths[0]
    lines = [
        f"{counted(total, 'row')} from {name if len(paths) == 1 else f'{len(paths)} files'}",
        str(rows.attrs["description"]),
    ]
    if back := rows.attrs.get("back"):
        lines.append(f"Results are on that scale: {back}.")
    if total > rows.count:
        lines.append(f"{counted(total - rows.count, 'row')} cannot be used: {rows.reasons()}")
    if inflation is not None:
        lines.append(
            "No inflation factor λ, since the rows look selected by their p-values"
            if math.isnan(inflation)
            else f"Inflation factor λ = {inflation:.3f}"
        )
    say_item("Read", "\n".join(lines))


def say_prior(prior: NormalMixture) -> None:
    """The prior in words."""
    say_item("Prior", prior.describe())


def say_result(result: Result, shown: pl.DataFrame) -> None:
    """The prior, what the list is, and its head."""
    if loci := result.loci:
        say_item("Loci", loci.describe())
        say_prior(loci.prior)
        say_list(loci.ranking, "loci ")
    else:
        if result.prior:
            say_prior(result.prior)
        say_list(result.ranking)
    say_leaders(shown)


def say_list(ranking: Ranking, units: str = "") -> None:
    """What the top list is, and how much of it can be believed."""
    top, by = ranking.top, ranking.by
    rule = {"effect": "above", "lowest": "below", "magnitude": "larger in size than"}[by]
    bar = "" if math.isnan(ranking.threshold) else f"{rule} {_threshold(ranking)}"
    among = f"{ranking.posterior.count:,} {units}by {ORDERS[by]}"
    hits = ranking.expected_hits
    if top >= ranking.posterior.count:
        text = f"All {among}."
    elif top == 1:
        text = f"The best of {among}: a true effect {bar}.\n"
        text += f"The chance that the first has one is {hits:.0%}."
    else:
        text = f"The top {top:,} of {among}: true effects {bar}.\n"
        text += f"Expect {_about(hits)} of these {top:,} to be truly in the top {top:,}."
    say_item("List", text)


def say_leaders(rows: pl.DataFrame) -> None:
    """The head of the list, as a table."""
    if rows.is_empty():
        return
    cells: dict[str, Any] = {
        "\nrank": [Number(f"{rank:.1f}".removesuffix(".0")) for rank in rows["rank"]],
        "\nid": [_shortened(name) for name in rows["id"]],
    }
    if "locus" in rows:
        places = rows.select(pl.concat_str("chromosome", "position", separator=":").fill_null(""))
        cells["\nposition"] = places.to_series()
    se = rows["se"]
    cells["\nestimate"], cells["\nse"] = _aligned(rows["estimate"], se), _aligned(se, se)
    cells["posterior\nmean"] = _aligned(rows["posterior_mean"], se)
    cells["\nsd"] = _aligned(rows["posterior_sd"], se)
    cells["chance\nin top"] = [_chance(p) for p in rows["chance_in_top"]]
    # A kept column may have a result's name, but it is text.
    results = rows.select(pl.selectors.numeric()).columns
    if "rank_lower" in results:
        ends = rows.select("rank_lower", "rank_upper").iter_rows()
        cells["true rank\ninterval"] = [Number(f"{low:.0f} to {high:.0f}") for low, high in ends]
    if "probability_above" in results:
        cells["chance\nabove"] = [_chance(p) for p in rows["probability_above"]]
    if "credible_set_size" in results:
        cells["\npip"] = [Number(f"{pip:.2f}") for pip in rows["pip"]]
        cells["95%\nset"] = rows["credible_set_size"].to_list()
    for spare in SPARE_COLUMNS:
        if _table_width(cells) > terminal_width():
            cells.pop(spare, None)
    say()
    say_table(list(cells), zip(*cells.values(), strict=True))
    say()


def _table_width(cells: dict[str, Any]) -> int:
    """A header is padded by two, and columns are two apart."""
    headers = (max(map(len, name.split("\n"))) + 2 for name in cells)
    values = (max(len(str(value)) for value in column) for column in cells.values())
    return sum(max(pair) + 2 for pair in zip(headers, values, strict=True)) - 2


def _shortened(name: str) -> str:
    end = ID_WIDTH // 3
    return name if len(name) <= ID_WIDTH else f"{name[: ID_WIDTH - end - 1]}…{name[-end:]}"


def _about(count: float) -> str:
    return f"about {count:,.{1 if count < 9.95 else 0}f}"


def _threshold(ranking: Ranking) -> str:
    return f"{ranking.threshold:.{_digits(ranking.threshold, ranking.posterior.nodes.se.mean())}g}"


def _digits(value: float, se: float) -> int:
    """Enough to tell a value from its neighbours, however far they all are from 0."""
    return min(3 + int(math.log10(max(abs(value) / se, 1))), 12)


def _aligned(values: pl.Series, se: pl.Series) -> list[Number]:
    """Numbers with their points in line, rounded to a twentieth of a typical se or finer."""
    decimals = max(math.ceil(math.log10(20 / np.median(se.to_numpy()))), 0)
    if decimals > 6 or values.abs().max() > 1e11:  # type: ignore[operator]
        return [Number(f"{x:.{_digits(x, s) - 1}e}") for x, s in zip(values, se, strict=True)]
    return [Number(f"{value:z.{decimals}f}") for value in values]


def _chance(probability: float) -> Number:
    return Number(f"{probability:.3f}")
