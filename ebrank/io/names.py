"""Comparing column names, whatever their case and punctuation."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from ebrank.core.errors import InputError
from ebrank.io.formats import FORMATS, SE_WORDS, USUAL


def plain(name: str) -> str:
    """A name without case, punctuation or spaces."""
    name = name.lower().replace("β", "beta").replace("χ", "chi").replace("²", "2")
    # Without its point, the 2.5% limit would look like the lower quartile.
    name = re.sub(r"^[xq]?(2\.5|0\.025)\W*$", "lower", name)
    name = re.sub(r"^[xq]?(97\.5|0\.975)\W*$", "upper", name)
    return re.sub(r"[\W_]", "", name)


def words(name: str) -> list[str]:
    """The words of a name, in lower case, with any spelling of standard error as ``se``."""
    return re.findall(r"[^\W_]+", re.sub(r"(standard|std)[\W_]*err(or)?", "se", name.lower()))


def stem(name: str, marks: Sequence[str]) -> str | None:
    """What is left of a name without one of these words; None if it has none of them."""
    parts = words(name)
    mark = next((part for part in parts if part.removesuffix("1") in marks), None)
    return None if mark is None else "".join(part for part in parts if part != mark)


def matching(patterns: str, names: Mapping[str, str]) -> list[str]:
    """The names, keyed by their plain form, that match these patterns, in the patterns' order."""
    return [
        name for pattern in patterns.split() for key, name in names.items() if _fits(pattern, key)
    ]


def _fits(pattern: str, key: str) -> bool:
    # Most patterns are bare words, and compiling them all would slow every start.
    return pattern == key if pattern.isalnum() else bool(re.fullmatch(pattern, key))


@cache
def _known() -> tuple[set[str], re.Pattern[str]]:
    """Every format's names: the bare words, and one pattern for the rest."""
    tables = (USUAL, *(row.roles for row in FORMATS))
    patterns = {each for roles in tables for names in roles.values() for each in names.split()}
    bare = set(filter(str.isalnum, patterns))
    return bare, re.compile("|".join(patterns - bare))


def count_known(cells: Sequence[str], chosen: Sequence[str]) -> int:
    """How many of these cells are usual column names, or among those that the user chose."""
    bare, pattern = _known()
    names, wanted = {plain(cell) for cell in set(cells)}, bare | {plain(name) for name in chosen}
    known = sum(name in wanted or bool(pattern.fullmatch(name)) for name in names)
    return known or int(any(stem(cell, SE_WORDS) is not None for cell in set(cells)))


def listing(names: Sequence[str], most: int = 20) -> str:
    """Names for a message."""
    shown = [name[:40] if name.isprintable() else repr(name[:40]) for name in names[:most]]
    return ", ".join(shown) + (", …" if len(names) > most else "")


def named(name: str, names: Sequence[str]) -> str:
    """The column that the user means by this name."""
    alike = [name] if name in names else [other for other in names if plain(other) == plain(name)]
    if len(alike) != 1:
        raise InputError(f"There is no column {name!r}. Choose among {listing(names)}.")
    return alike[0]
