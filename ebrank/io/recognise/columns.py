"""Giving a table's columns their roles, by the table of formats and the user's choices."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.files.numbers import FIRST_CELLS, as_strings, is_filled, is_missing, is_numeric
from ebrank.io.recognise.choices import Options
from ebrank.io.recognise.estimates import (
    EFFECTS,
    Roles,
    loose_estimates,
    role_of,
    usual_roles,
    with_estimate,
)
from ebrank.io.recognise.formats import FORMATS, PLAIN, Format
from ebrank.io.recognise.names import listing, matching, named, plain
from ebrank.io.recognise.packed import Column, Columns, compounds, places
from ebrank.io.recognise.vocabulary import ROW_NAMES, USUAL


def assign_roles(sample: pl.DataFrame, options: Options) -> tuple[Format, Columns]:
    """The table's format, and the column of each role that it has."""
    names = sample.columns
    chosen = named(options.estimate, names) if options.estimate else None
    row = next((row for row in FORMATS if _describes(row, names, chosen)), PLAIN)
    own = row.unpack({plain(name): name for name in names}, chosen) if row.unpack else {}
    packed = compounds(sample)
    aside = {*packed, *matching(row.ignored, names)}
    simple = pl.DataFrame([cells for cells in sample if cells.name not in aside])

    found = usual_roles(row, simple)
    if "estimate" not in own:
        if not chosen and not EFFECTS & found.keys():
            chosen = _only(loose_estimates(found, simple, packed))
        eligible = pl.DataFrame([cells for cells in sample if cells.name not in aside - {chosen}])
        found = with_estimate(found, chosen, row, eligible)
    if options.se and chosen and chosen == found.get("statistic"):
        found["estimate"] = chosen
    if not row.genetic:
        found = _without_lookalikes(found, sample)
    if identifier := _identifier(row, {*found.values(), *packed}, sample):
        found["id"] = identifier

    columns = {role: Column(name) for role, name in found.items()} | own
    columns = _with_compounds(columns, packed, chosen, row, names)
    if "position" not in columns and (row.genetic or "effect_allele" in columns):
        columns |= places(sample)
    for role, given in (("se", options.se), ("id", options.id), ("df", options.df)):
        if isinstance(given, str):
            columns[role] = Column(named(given, names))
    return row, columns


def _only(estimates: Sequence[str]) -> str | None:
    if len(estimates) > 1:
        raise InputError(
            f"Several columns could be the estimate: {listing(estimates)}. Name one (--estimate)."
        )
    return next(iter(estimates), None)


def _describes(row: Format, names: Sequence[str], chosen: str | None) -> bool:
    own = row.own_estimate_only and f"{row.names('estimate')} {row.names('ratio')}"
    if own and chosen and not matching(own, [chosen]):
        return False
    return all(matching(pattern, names) for pattern in row.signature.split())


def _with_compounds(
    columns: Columns,
    packed: Mapping[str, Columns],
    chosen: str | None,
    row: Format,
    names: Sequence[str],
) -> Columns:
    """Fill roles from cells that hold several, trying those from the chosen estimate on first."""
    start = names.index(chosen) if chosen else 0
    for name in sorted(packed, key=lambda name: names.index(name) < start):
        effect = "ratio" if role_of(name, row) == "ratio" else "estimate"
        parts = {effect if r == "estimate" else r: part for r, part in packed[name].items()}
        if name == chosen:
            columns = {r: c for r, c in columns.items() if r not in ("se", "variance")} | parts
        elif effect not in parts or (not chosen and "lower" in parts and EFFECTS & columns.keys()):
            # Beside a beta, "OR (95% CI)" may be all that gives an se.
            columns = columns if (parts.keys() - EFFECTS) & columns.keys() else parts | columns
    return columns


def has_alleles(sample: pl.DataFrame) -> bool:
    """Whether a column is named for alleles, and holds them."""
    suspects = matching(f"{USUAL['effect_allele']} .*allele.*", sample.columns)
    return any(_holds_bases(sample[name]) for name in suspects)


def _holds_bases(cells: pl.Series) -> bool:
    text = as_strings(cells.head(FIRST_CELLS))
    return 2 * text.str.contains("^(?i:[ACGT]+|[BDIR])$").sum() > (~is_missing(text)).sum()


def _without_lookalikes(found: Roles, sample: pl.DataFrame) -> Roles:
    """Outside genetics, ALT is an enzyme, ref a citation and position a place in a team."""

    def holds_alleles(role: str) -> bool:
        name = found[role]
        return "allele" in plain(name) or "chromosome" in found or _holds_bases(sample[name])

    dropped = {
        r for r in ("effect_allele", "other_allele") if r not in found or not holds_alleles(r)
    }
    if "effect_allele" in dropped:
        dropped.add("other_allele")
    if "chromosome" not in found:
        dropped.add("position")
    return {role: name for role, name in found.items() if role not in dropped}


def _identifier(row: Format, taken: set[str], sample: pl.DataFrame) -> str | None:
    """Row names, a known id column, the first text column, or numeric row names, in that order."""

    def filled(name: str) -> bool:
        return is_filled(sample[name])

    def is_text(name: str) -> bool:
        padded = as_strings(sample[name].head(FIRST_CELLS)).str.contains(r"^0\d").any()
        return bool(padded) or not is_numeric(sample[name])

    first = sample.columns[0]
    known = matching(row.names("id"), sample.columns)
    free = [name for name in sample.columns if name not in taken]
    leading = [name for name in free if name == first or name.startswith("__")]
    row_names = [name for name in leading if plain(name) in ROW_NAMES and filled(name)]
    keys = [name for name in leading if re.search(r"(\b|_)(?i:id|code)$|[a-z]I[Dd]$", name)]
    choices = chain(
        filter(is_text, row_names),
        filter(filled, known),
        known,
        keys,
        filter(is_text, free),
        (name for name in row_names if name != "x"),
    )
    preferred = next(choices, None)
    if preferred is None or row.genetic or sample.height < 3:
        return preferred
    # A period or an indicator's code is the same in every row, and tells no units apart.
    varied = (name for name in chain([preferred], choices) if sample[name].n_unique() > 1)
    return next(varied, preferred)
