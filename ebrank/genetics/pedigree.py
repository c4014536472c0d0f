"""PLINK's .fam and .bim files, and the ways people write who is a case."""

from pathlib import Path

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.numbers import as_strings, is_missing, to_numbers

FAM = ("family", "person", "father", "mother", "sex", "phenotype")
BIM = ("chromosome", "id", "cm", "position", "effect_allele", "other_allele")
STATUS_WORDS = {
    **dict.fromkeys(["case", "affected", "yes", "true"], 1.0),
    **dict.fromkeys(["control", "unaffected", "no", "false"], 0.0),
}
PLINK_MISSING = -9


def read_fields(path: Path, names: tuple[str, ...]) -> pl.DataFrame:
    """A file with no header and these columns, separated by blanks, as text."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Put it beside the genotypes.")
    text = path.read_text("utf-8-sig", errors="replace").replace("\t", " ")
    fields = pl.Series([text]).str.replace_all("  +", " ").str.split("\n")[0].str.strip_chars()
    filled, fields = fields != "", fields.str.split(" ")
    for line in (filled & (fields.list.len() != len(names))).arg_true()[:1]:
        raise InputError(f"Line {line + 1:,} of {path} does not have {len(names)} fields. Mend it.")
    if not filled.any():
        raise InputError(f"{path} is empty. Write it again.")
    fields = fields.filter(filled)
    return pl.DataFrame({name: fields.list.get(place) for place, name in enumerate(names)})


def case_status(cells: pl.Series, *, plink: bool) -> Array:
    """1 for a case, 0 for a control and NaN for unknown.

    PLINK writes 2, 1, and 0 or −9. In other tables a 2 is taken to mean that coding only where
    there is no 0, since 0, 1 and 2 could as well be three groups.
    """
    text = as_strings(cells).str.strip_chars().str.to_lowercase()
    words = text.replace_strict(STATUS_WORDS, default=None, return_dtype=pl.Float64)
    values = to_numbers(text).fill_null(words).to_numpy()
    known = ~is_missing(text).to_numpy() & (values != PLINK_MISSING)
    has_two, has_zero = (values == 2).any(), (values == 0).any()
    if (has_two or not has_zero) if plink else (has_two and not has_zero):
        known &= values != 0
        values = values - 1
    wrong = known & ~np.isin(values, (0, 1))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"Person {row + 1:,} has {str(cells[row])[:40]!r} as {cells.name}. The trend test "
            "needs cases and controls: write them as 1 and 0, or as 2 and 1."
        )
    return np.where(known, values, np.nan)
