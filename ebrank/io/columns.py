"""Giving a table's columns their roles, by the table of formats and the user's choices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.formats import (
    COMPOUNDS,
    ESTIMATE_WORDS,
    FORMATS,
    PLAIN,
    RATIO_WORDS,
    ROW_NAMES,
    SE_WORDS,
    TEXT_ROLES,
    USUAL,
    VAGUE_ESTIMATES,
    Format,
)
from ebrank.io.names import listing, matching, named, plain, stem, words
from ebrank.io.numbers import as_strings, is_filled, is_missing, is_numeric
from ebrank.io.options import Options
from ebrank.io.recipes import COUNTED, RECIPES

# The name of the column that plays each role.
Roles = dict[str, str]


@dataclass(frozen=True)
class Column:
    """Where a role's values are: a column, or an expression that unpacks them from some."""

    label: str
    unpack: pl.Expr | None = None

    @property
    def sources(self) -> list[str]:
        return [self.label] if self.unpack is None else self.unpack.meta.root_names()

    def cells(self, frame: pl.DataFrame) -> pl.Series:
        return frame[self.label] if self.unpack is None else frame.select(self.unpack).to_series()


def assign_roles(sample: pl.DataFrame, options: Options) -> tuple[Format, dict[str, Column]]:
    """The table's format, and the column of each role that it has."""
    names: dict[str, str] = {}
    for name in sample.columns:
        names.setdefault(plain(name), name)
    chosen = named(options.estimate, sample.columns) if options.estimate else None
    row = next((row for row in FORMATS if _describes(row, names, chosen)), PLAIN)
    found = _usual_roles(row, names, sample)
    packed = row.unpack(names, chosen) if row.unpack else {}
    if "estimate" not in packed:
        found = _with_estimate(found, chosen or _loose_estimate(found, sample), row, sample.columns)
    if options.se and chosen == found.get("statistic") and chosen:
        found["estimate"] = chosen
    if not row.genetic:
        found = _without_lookalikes(found, sample)
    _refuse_twins(found, options, sample)
    if identifier := _identifier(matching(row.names("id"), names), found, sample):
        found["id"] = identifier

    columns = {role: Column(name) for role, name in found.items()}
    columns |= {role: Column(*entry) for role, entry in packed.items()}
    for role, (pattern, inner) in COMPOUNDS.items():
        if role in found and inner[0] not in columns:
            groups = pl.col(found[role]).cast(pl.String).str.extract_groups(pattern)
            parts = {part: Column(found[role], groups.struct[n]) for n, part in enumerate(inner)}
            if parts[inner[0]].cells(sample).count():
                columns |= parts
    for role, given in (("se", options.se), ("id", options.id), ("df", options.df)):
        if isinstance(given, str):
            columns[role] = Column(named(given, sample.columns))
    return row, columns


def _describes(row: Format, names: Mapping[str, str], chosen: str | None) -> bool:
    if row.own_estimate_only and chosen:
        own = f"{row.roles['estimate']} {row.roles['ratio']}"
        if chosen not in matching(own, names):
            return False
    return all(matching(pattern, names) for pattern in row.signature.split())


def _usual_roles(row: Format, names: Mapping[str, str], sample: pl.DataFrame) -> Roles:
    """For each role, the preferred column among those that hold the right kind of values."""
    found = {}
    for role in USUAL.keys() - {"id"}:
        matches = matching(row.names(role), names)
        fit = [name for name in matches if role in TEXT_ROLES or is_numeric(sample[name])]
        if not fit and role in ("estimate", "ratio", "se"):
            # Its first unreadable cell makes a clearer message than its absence would.
            fit = [name for name in matches if as_strings(sample[name]).str.contains(r"\d").any()]
        if fit:
            found[role] = next((name for name in fit if is_filled(sample[name])), fit[0])
    return found


def _errors(names: Sequence[str]) -> dict[str, str]:
    """The columns with "se" in their names, by the rest of the name."""
    return {rest: name for name in names if (rest := stem(name, SE_WORDS)) is not None}


def _partner(estimate: str, errors: Mapping[str, str]) -> str | None:
    """The se that is named after this estimate: se_ldl for beta_ldl, or x_se for x."""
    stems = (plain(estimate), stem(estimate, ESTIMATE_WORDS + RATIO_WORDS))
    return next((errors[rest] for rest in stems if rest and rest in errors), None)


def _loose_estimate(found: Roles, sample: pl.DataFrame) -> str | None:
    """Where no column has a usual name for an estimate: the only one that could be it."""
    if {"estimate", "ratio"} & found.keys():
        return None
    errors = _errors(sample.columns)
    counts = [set(RECIPES[way].roles) for way in COUNTED]
    # Readmissions are a count, unless they have a standard error of their own.
    taken = {*errors.values(), *(n for r, n in found.items() if r not in set.union(*counts))}
    free = [name for name in sample.columns if name not in taken]
    candidates = [name for name in free if _partner(name, errors)]
    if not candidates and {"se", "sd", "variance", "lower", "interval"} & found.keys():
        candidates = [
            name
            for name in free
            if plain(name) in VAGUE_ESTIMATES
            or stem(name, ESTIMATE_WORDS + RATIO_WORDS) is not None
        ]
    candidates = [name for name in candidates[:50] if is_numeric(sample[name])]
    if len(candidates) > 1 and any(found.keys() >= roles for roles in counts):
        return None
    if len(candidates) > 1:
        raise InputError(
            f"Several columns could be the estimate: {listing(candidates)}. Name one (--estimate)."
        )
    return candidates[0] if candidates else None


def _role_of(estimate: str, row: Format) -> str:
    """Whether a column that is to be the estimate holds effects, ratios or test statistics."""
    for role in ("estimate", "ratio", "statistic"):
        if matching(row.names(role), {plain(estimate): estimate}):
            return role
    parts = set(words(estimate))
    ratio = parts & set(RATIO_WORDS) or re.search("(odds|hazard|risk)ratio", plain(estimate))
    logged = "log" in plain(estimate) or parts & {"ln", *ESTIMATE_WORDS}
    return "ratio" if ratio and not logged else "estimate"


def _with_estimate(found: Roles, chosen: str | None, row: Format, names: Sequence[str]) -> Roles:
    """Make the chosen column the only estimate, and pair the estimate with its own se."""
    estimate = chosen or found.get("estimate") or found.get("ratio")
    partner = _partner(estimate, _errors(names)) if estimate else None
    roles = dict(found)
    if chosen:
        dropped = {"estimate", "ratio"}
        if partner and found.get("se", partner) != partner:
            # These belong to the estimate that has the plain names.
            dropped |= {"se", "p", "log10_p", "statistic", "chi_square", "lower", "upper"}
        roles = {
            r: n for r, n in found.items() if r not in dropped and (n != chosen or r == "mean")
        }
        roles[_role_of(chosen, row)] = chosen
    if partner:
        roles.setdefault("se", partner)
    if roles.get("mean") != roles.get("estimate"):
        roles.pop("mean", None)
    return roles


def has_alleles(sample: pl.DataFrame) -> bool:
    """Whether a column is named for alleles, and holds them."""
    names = {plain(name): name for name in sample.columns}
    suspects = matching(f"{USUAL['effect_allele']} .*allele.*", names)
    return any(_holds_bases(sample[name]) for name in suspects)


def _holds_bases(cells: pl.Series) -> bool:
    text = as_strings(cells.head(200))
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


def _refuse_twins(found: Roles, options: Options, sample: pl.DataFrame) -> None:
    """Two tables side by side repeat their names, and nothing says which is meant."""
    for role, given in (
        ("estimate", options.estimate),
        ("ratio", options.estimate),
        ("se", options.se),
    ):
        name = found.get(role)
        twin = next((n for n in sample.columns if n.startswith(f"{name} (column ")), None)
        if name and twin and not given and not sample[twin].equals(sample[name]):
            raise InputError(
                f"Two columns are called {name}. Rename one, or name the one to use: "
                f"{name!r} or {twin!r}."
            )


def _identifier(known: list[str], found: Roles, sample: pl.DataFrame) -> str | None:
    """Row names, a known id column, the first text column, or numeric row names, in that order."""

    def filled(name: str) -> bool:
        return is_filled(sample[name])

    def is_text(name: str) -> bool:
        padded = as_strings(sample[name].head(200)).str.contains(r"^0\d").any()
        return bool(padded) or not is_numeric(sample[name])

    first = sample.columns[0]
    free = [name for name in sample.columns if name not in found.values()]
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
    return next(choices, None)
