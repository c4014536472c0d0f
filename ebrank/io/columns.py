"""Giving a table's columns their roles, by the table of formats and the user's choices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import polars as pl

from ebrank.core.errors import InputError
from ebrank.io.formats import FORMATS, PLAIN, USUAL, Format
from ebrank.io.numbers import as_strings, is_missing, to_numbers

TEXT_ROLES = ("id", "chromosome", "effect_allele", "other_allele", "alleles", "test", "interval")
# What pandas, R and Polars call a first column that has no name.
ROW_NAMES = ("column1", "unnamed0", "x", "1", "rownames", "rowname", "row", "indexlevel0", "index")
# Words that give a column's role away inside a longer name, as in beta_ldl and se_ldl.
_ESTIMATE_WORDS = ("beta", "estimate", "effect", "est", "coef", "b", "logfc", "mean", "score")
_RATIO_WORDS = ("or", "hr", "rr")
_SE_WORDS = ("se", "stderr", "stderror", "sebeta", "standarderror", "sem")
_NUMBER = r"([-+−]?\d*\.?\d+(?:[eE][-+]?\d+)?)"
_INTERVAL = rf"{_NUMBER}\s*(?:,|;|to|–|—|-)\s*{_NUMBER}\s*[)\]]?\s*$"


@dataclass(frozen=True)
class Options:
    """The user's choices, as `ebrank.read` documents them."""

    estimate: str | None = None
    se: str | None = None
    id: str | None = None
    df: str | float | None = None
    keep: tuple[str, ...] = ()
    need: Literal["estimates", "pvalues"] = "estimates"

    def score(self, cells: Sequence[str]) -> int:
        """How many of these cells are known column names."""
        chosen = {plain(name) for name in (self.estimate, self.se, self.id) if name}
        names = {plain(cell) for cell in cells}
        loose = any(word in _SE_WORDS for cell in cells for word in _words(cell))
        return sum(name in chosen or bool(_known().fullmatch(name)) for name in names) or int(loose)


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


def plain(name: str) -> str:
    """A name without case, punctuation or spaces."""
    name = name.lower().replace("β", "beta").replace("χ", "chi").replace("²", "2")
    return re.sub(r"[\W_]", "", name)


def _words(name: str) -> list[str]:
    name = re.sub(r"(standard|std)[\W_]*err(or)?", "se", name.lower())
    return re.findall(r"[^\W_]+", name)


@cache
def _known() -> re.Pattern[str]:
    lists = [*USUAL.values(), *(names for row in FORMATS for names in row.roles.values())]
    patterns = [pattern for names in lists for pattern in names.split()]
    return re.compile("|".join(pattern for pattern in patterns if not pattern.isdigit()))


def _matches(patterns: str, names: Mapping[str, str]) -> list[str]:
    compiled = [re.compile(pattern) for pattern in patterns.split()]
    return [name for pattern in compiled for key, name in names.items() if pattern.fullmatch(key)]


def listing(names: Sequence[str], most: int = 20) -> str:
    """Names for a message."""
    shown = [name[:40] if name.isprintable() else repr(name[:40]) for name in names[:most]]
    return ", ".join(shown) + (", …" if len(names) > most else "")


def named(name: str, sample: pl.DataFrame) -> str:
    """The column that the user means by this name."""
    alike = [column for column in sample.columns if plain(column) == plain(name)]
    if name not in sample.columns and len(alike) != 1:
        raise InputError(f"There is no column {name!r}. Choose among {listing(sample.columns)}.")
    return name if name in sample.columns else alike[0]


def is_filled(cells: pl.Series) -> bool:
    """Whether any cell holds a value."""
    return not (
        is_missing(as_strings(cells.head(20))).all() and is_missing(as_strings(cells)).all()
    )


def _is_numeric(cells: pl.Series) -> bool:
    cells = cells.head(200)
    return 2 * to_numbers(cells).count() >= (~is_missing(as_strings(cells))).sum()


def _stem(name: str, words: Sequence[str]) -> str | None:
    """What is left of a name without one of these words; None if it has none of them."""
    parts = _words(name)
    found = next((part for part in parts if part.rstrip("1") in words), None)
    return None if found is None else "".join(part for part in parts if part != found)


def _partner(estimate: str, names: Sequence[str]) -> str | None:
    """The se that is named after this estimate: se_ldl for beta_ldl, or x_se for x."""
    stems = (plain(estimate), _stem(estimate, _ESTIMATE_WORDS + _RATIO_WORDS))
    return next(
        (n for n in names if n != estimate and (_stem(n, _SE_WORDS) or "") in filter(None, stems)),
        None,
    )


def _loose_estimate(found: dict[str, str], sample: pl.DataFrame) -> str | None:
    """The one estimate among names that are longer than the usual ones."""
    free = [n for n in sample.columns if n not in found.values() and _stem(n, _SE_WORDS) is None]
    errors = [n for n in sample.columns if _stem(n, _SE_WORDS) is not None]
    paired = [name for name in free if _partner(name, errors)]
    worded = [n for n in free if _stem(n, _ESTIMATE_WORDS + _RATIO_WORDS) is not None]
    candidates = [
        n
        for n in paired or (worded if errors or {"lower", "interval"} & found.keys() else ())
        if _is_numeric(sample[n])
    ]
    if len(candidates) > 1:
        raise InputError(
            f"Several columns could be the estimate: {listing(candidates)}. Name one (--estimate)."
        )
    return candidates[0] if candidates else None


def _role_of_estimate(name: str, row: Format) -> str:
    key = {plain(name): name}
    if _matches(f"{row.roles.get('ratio', '')} {USUAL['ratio']}", key):
        return "ratio"
    if _matches(USUAL["statistic"], key):
        return "statistic"
    words = {word for word in _words(name)}
    logged = words & {"log", "ln", "log2", "log10", "beta", "estimate", "effect", "coef"}
    ratio = words & set(_RATIO_WORDS) or re.search("(odds|hazard|risk)ratio", plain(name))
    return "ratio" if ratio and not logged else "estimate"


def _identifier(known: list[str], taken: set[str], sample: pl.DataFrame) -> str | None:
    """Row names, a known id column, the first text column, or numeric row names, in that order."""

    def is_text(name: str) -> bool:
        text = as_strings(sample[name].head(200))
        return is_filled(text) and (not _is_numeric(text) or text.str.contains(r"^0\d").any())

    first = sample.columns[0]
    free = [name for name in sample.columns if name not in taken]
    row_names = [n for n in free if plain(n) in ROW_NAMES and (n == first or n.startswith("__"))]
    row_names = [name for name in row_names if is_filled(sample[name])]
    filled = [name for name in known if is_filled(sample[name])]
    keyed = [name for name in free if _words(name)[-1:] in (["id"], ["code"]) and name == first]
    for names in (
        filter(is_text, row_names),
        filled,
        known,
        keyed,
        filter(is_text, free),
        row_names,
    ):
        for name in names:
            return name
    return None


def assign_roles(sample: pl.DataFrame, options: Options) -> tuple[Format, dict[str, Column]]:
    """The table's format, and the column of each role that it has."""
    names: dict[str, str] = {}
    for name in sample.columns:
        names.setdefault(plain(name), name)
    chosen = named(options.estimate, sample) if options.estimate else None

    def describes(row: Format) -> bool:
        own = f"{row.roles.get('estimate', '')} {row.roles.get('ratio', '')}"
        # Harmonised alleles go with the harmonised estimate alone.
        if (
            chosen
            and "ratio" in row.roles
            and row.roles["ratio"]
            and chosen not in _matches(own, names)
        ):
            return False
        return all(_matches(pattern, names) for pattern in row.signature.split())

    row = next(filter(describes, FORMATS), PLAIN)
    candidates = {
        role: _matches(row.roles.get(role, usual), names)
        or (
            _matches(usual, names)
            if row.roles.get(role) and role not in ("estimate", "ratio")
            else []
        )
        for role, usual in USUAL.items()
    }
    found: dict[str, str] = {}
    for role, matches in candidates.items():
        fit = [n for n in matches if role in TEXT_ROLES or _is_numeric(sample[n])]
        if not fit and role in ("estimate", "ratio", "se"):
            # Its first unreadable cell will make a clearer message than its absence.
            fit = [n for n in matches if as_strings(sample[n]).str.contains(r"\d").any()]
        if fit and role != "id":
            found[role] = next((name for name in fit if is_filled(sample[name])), fit[0])

    packed: Mapping[str, tuple[str, pl.Expr]] = {}
    if row.unpack:
        if (
            chosen
            and "format" in names
            and sample.columns.index(chosen) > sample.columns.index(names["format"])
        ):
            cut = sample.columns.index(names["format"])
            names = {plain(n): n for n in [*sample.columns[: cut + 1], chosen]}
            chosen = None
        packed = row.unpack(names)

    if (
        not chosen
        and not {"estimate", "ratio"} & (found.keys() | packed.keys())
        and "estimate" not in row.roles
    ):
        chosen = _loose_estimate(found, sample)
    if chosen and chosen not in (found.get("estimate"), found.get("ratio")):
        role = _role_of_estimate(chosen, row)
        if role == "statistic" and options.se:
            role = "estimate"
        partner = _partner(chosen, sample.columns)
        if partner and "se" in found:
            # The usual columns belong to another estimate.
            for other in ("p", "log10_p", "statistic", "chi_square", "lower", "upper"):
                found.pop(other, None)
        found = {r: n for r, n in found.items() if r not in ("estimate", "ratio") and n != chosen}
        found[role] = chosen
        if partner:
            found["se"] = partner
    elif chosen:
        found.pop("ratio" if chosen == found.get("estimate") else "estimate", None)
    if "se" not in found and (own := found.get("estimate") or found.get("ratio")):
        if partner := _partner(own, sample.columns):
            found["se"] = partner
    if options.se:
        found["se"] = named(options.se, sample)
    if isinstance(options.df, str):
        found["df"] = named(options.df, sample)
    if found.get("mean") != found.get("estimate"):
        found.pop("mean", None)
    for role in ("estimate", "ratio", "se"):
        twins = [
            n for n in sample.columns if role in found and n.startswith(f"{found[role]} (column ")
        ]
        if (
            twins
            and not (options.se if role == "se" else options.estimate)
            and not sample[twins[0]].equals(sample[found[role]])
        ):
            raise InputError(
                f"Two columns are called {found[role]}. Rename one, or name the one to use: "
                f"{found[role]!r} or {twins[0]!r}."
            )
    if not row.genetic:
        _drop_lookalikes(found, sample)
    taken = {found[role] for role in found}
    if (
        identifier := named(options.id, sample)
        if options.id
        else _identifier(candidates["id"], taken, sample)
    ):
        found["id"] = identifier

    columns = {role: Column(name) for role, name in found.items()}
    columns |= {
        role: Column(*entry) for role, entry in packed.items() if not (role == "se" and options.se)
    }
    if "interval" in found and "lower" not in found:
        limits = pl.col(found["interval"]).cast(pl.String).str.extract_groups(_INTERVAL)
        columns |= {
            role: Column(found["interval"], limits.struct[n])
            for n, role in enumerate(("lower", "upper"))
        }
    if "alleles" in found and "effect_allele" not in columns:
        pair = pl.col(found["alleles"]).cast(pl.String).str.extract_groups(r"^(\w+)[,/](\w+)$")
        columns |= {
            role: Column(found["alleles"], pair.struct[n])
            for n, role in enumerate(("effect_allele", "other_allele"))
        }
    return row, columns


def _drop_lookalikes(found: dict[str, str], sample: pl.DataFrame) -> None:
    """Outside genetics, ALT is an enzyme, ref a citation and position a place in a team."""
    for role in ("effect_allele", "other_allele"):
        if role in found and "allele" not in plain(found[role]):
            text = as_strings(sample[found[role]].head(200))
            bases = text.str.contains(r"^(?i:[ACGT]+|[ABDIR])$").sum()
            coded = {"chromosome", "effect_allele", "other_allele"} <= found.keys()
            if 2 * bases < (~is_missing(text)).sum() and not coded:
                del found[role]
    if "effect_allele" not in found:
        found.pop("other_allele", None)
    if "chromosome" not in found:
        found.pop("position", None)
