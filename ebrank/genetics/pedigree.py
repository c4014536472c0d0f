"""PLINK's .fam and .bim files, and the ways people write who is a case."""

import codecs
from pathlib import Path

import numpy as np
import polars as pl

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.io.lines import is_regular, squeeze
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
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).strip() + b"\n"
    text = text.replace(b"\t", b" ").replace(b"\r", b"")
    if not is_regular(text, " ", len(names)):
        text = squeeze(text)
    if not is_regular(text, " ", len(names)):
        counts = (len(line.split()) for line in text.splitlines())
        line = next((n for n, count in enumerate(counts, 1) if count != len(names)), 1)
        raise InputError(f"Line {line:,} of {path} does not have {len(names)} fields. Mend it.")
    schema = dict.fromkeys(names, pl.String)
    return pl.read_csv(
        text, has_header=False, separator=" ", quote_char=None, schema=schema, encoding="utf8-lossy"
    )


def case_status(cells: pl.Series, *, plink: bool) -> Array:
    """1 for a case, 0 for a control and NaN for unknown.

    PLINK writes 2, 1, and 0 or −9. In other tables a 2 is taken to mean that coding only where
    there is no 0, since 0, 1 and 2 could as well be three groups.
    """
    text = as_strings(cells).str.strip_chars().str.to_lowercase()
    words = text.replace_strict(STATUS_WORDS, default=None, return_dtype=pl.Float64)
    values = to_numbers(text).fill_null(words).to_numpy()
    known = ~is_missing(text).to_numpy() & (values != PLINK_MISSING)
    if (values == 2).any() and (plink or not (values == 0).any()):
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
