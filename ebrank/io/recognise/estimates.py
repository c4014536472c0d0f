"""Finding the estimate among a table's columns, and those that say how sure it is."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

import polars as pl

from ebrank.io.convert.recipes import COUNTED, RECIPES
from ebrank.io.files.numbers import as_strings, is_filled, is_numeric
from ebrank.io.recognise.formats import PLAIN, Format
from ebrank.io.recognise.names import matching, plain, qualifiers, stem, words
from ebrank.io.recognise.packed import Columns
from ebrank.io.recognise.vocabulary import (
    COMPANIONS,
    ESTIMATE_WORDS,
    RATIO_PHRASES,
    RATIO_WORDS,
    SE_WORDS,
    TEXT_ROLES,
    USUAL,
    VAGUE_ESTIMATES,
)

# The name of the column that plays each role.
Roles = dict[str, str]
EFFECTS = {"estimate", "ratio"}
# Of a very wide table, no more columns than this are tried as the estimate.
MOST_CANDIDATES = 50


def usual_roles(row: Format, sample: pl.DataFrame) -> Roles:
    """For each role, the preferred column among those that hold the right kind of values."""
    found = {}
    for role in USUAL.keys() - {"id"}:
        matches = matching(row.names(role), sample.columns)
        fit = [name for name in matches if role in TEXT_ROLES or is_numeric(sample[name])]
        if not fit and role in ("estimate", "ratio", "se", "p"):
            # Its first unreadable cell makes a clearer message than its absence would.
            fit = [n for n in matches if as_strings(sample[n]).str.contains(r"^\W*\d").any()]
        if fit:
            found[role] = next((name for name in fit if is_filled(sample[name])), fit[0])
    # Cases are the events among a population, but the trials beside deaths.
    if found.get("successes") == found.get("trials"):
        found.pop("successes", None)
    return found


def _errors(names: Sequence[str]) -> dict[str, str]:
    """The columns with "se" in their names, by the rest of the name."""
    return {rest: name for name in names if (rest := stem(name, SE_WORDS)) is not None}


def _partner(estimate: str, errors: Mapping[str, str]) -> str | None:
    """The se that is named after this estimate: se_ldl for beta_ldl, or x_se for x."""
    stems = (plain(estimate), stem(estimate, ESTIMATE_WORDS + RATIO_WORDS))
    return next((errors[rest] for rest in stems if rest and rest in errors), None)


def _namesakes(estimate: str, row: Format, sample: pl.DataFrame) -> Roles:
    """The companions that are named after an estimate, as lower_ldl is after beta_ldl."""
    own = set(qualifiers(estimate, ESTIMATE_WORDS + RATIO_WORDS))
    named_alike = (name for name in sample.columns if own and own < set(words(name)))
    full = {" ".join(w for w in words(name) if w not in own): name for name in named_alike}
    found = usual_roles(row, pl.DataFrame({short: sample[name] for short, name in full.items()}))
    roles = {role: full[found[role]] for role in (*COMPANIONS, "size") if role in found}
    partner = _partner(estimate, _errors(sample.columns))
    return roles | {"se": partner} if partner else roles


def loose_estimates(found: Roles, sample: pl.DataFrame, packed: Mapping[str, Columns]) -> list[str]:
    """Where no column has a usual name for an estimate: those that could be it."""
    errors = _errors(sample.columns)
    counts = [set(RECIPES[way].roles) for way in COUNTED]
    counted = any(found.keys() >= roles for roles in counts)
    # Readmissions are a count, unless they have a standard error of their own.
    taken = {*errors.values(), *(n for r, n in found.items() if r not in set.union(*counts))}
    free = [name for name in sample.columns if name not in taken]
    candidates = [name for name in free if _partner(name, errors)][:MOST_CANDIDATES]
    if not candidates:
        intervals = (parts for parts in packed.values() if "estimate" not in parts)
        has_error = errors or {"se", "sd", "variance", "lower"} & set(chain(found, *intervals))
        vague = matching(VAGUE_ESTIMATES, free)
        likely = [name for name in free if name in vague or _sounds_like_estimate(name)]
        candidates = [
            name
            for name in likely[:MOST_CANDIDATES]
            if has_error or (not counted and _namesakes(name, PLAIN, sample))
        ]
    joined = [name for name, p in packed.items() if "estimate" in p and not (counted and "sd" in p)]
    candidates = joined or [name for name in candidates if is_numeric(sample[name])]
    return [] if counted and len(candidates) > 1 else candidates


def _sounds_like_estimate(name: str) -> bool:
    has_word = stem(name, ESTIMATE_WORDS + RATIO_WORDS) is not None
    return has_word or bool(re.search(RATIO_PHRASES, plain(name)))


def _loose_se(sample: pl.DataFrame) -> str | None:
    """The only column with "se" in its name, unless it is named after another column."""
    errors = _errors(sample.columns)
    if len(errors) != 1:
        return None
    ((rest, name),) = errors.items()
    others = (plain(other) for other in sample.columns if other != name)
    spoken_for = any(other.startswith(rest) for other in others)
    return None if spoken_for or not is_numeric(sample[name]) else name


def role_of(estimate: str, row: Format) -> str:
    """Whether a column that is to be the estimate holds effects, ratios or test statistics."""
    for role in ("estimate", "ratio", "statistic"):
        if matching(row.names(role), [estimate]):
            return role
    parts = set(words(estimate))
    ratio = parts & set(RATIO_WORDS) or re.search(RATIO_PHRASES, plain(estimate))
    logged = "log" in plain(estimate) or parts & {"ln", *ESTIMATE_WORDS}
    return "ratio" if ratio and not logged else "estimate"


def with_estimate(found: Roles, chosen: str | None, row: Format, sample: pl.DataFrame) -> Roles:
    """Make the chosen column the only estimate, and give the estimate its own companions."""
    names = sample.columns
    usual = found.get("estimate") or found.get("ratio")
    estimate = chosen or usual
    if not estimate:
        return found
    namesakes = _namesakes(estimate, row, sample)
    roles = namesakes | found
    if chosen:
        if namesakes and usual not in (None, chosen):
            # The others belong to the estimate that has the usual name.
            roles = {role: name for role, name in found.items() if role not in COMPANIONS}
        else:
            # Where a table repeats its limits or p-values, each set follows its estimate.
            later = usual_roles(row, sample[names[names.index(chosen) :]])
            roles |= {role: later[role] for role in (*COMPANIONS, "size") if role in later}
        roles = {r: n for r, n in (roles | namesakes).items() if r not in EFFECTS and n != chosen}
        roles[role_of(chosen, row)] = chosen
        if found.get("mean") == chosen or ("sd" in roles and "mean" in words(chosen)):
            roles["mean"] = chosen
    if not roles.keys() & COMPANIONS and (se := _loose_se(sample)):
        roles["se"] = se
    if roles.get("mean") != roles.get("estimate"):
        roles.pop("mean", None)
    return roles
