"""The trend test on a table of dosages: a row for each person, or PLINK's .traw."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.genetics.association.pedigree import case_status, read_people
from ebrank.genetics.association.trend_statistic import ROUNDING, dosage_columns
from ebrank.io.files.containers import open_table
from ebrank.io.files.numbers import as_strings, is_missing, to_numbers
from ebrank.io.files.tables import Table
from ebrank.io.recognise.names import listing, named, plain

STATUS = re.compile(
    "(is)?case|casecontrol|(case|disease|affection)?status|pheno(type)?1?|affected|disease|outcome"
)
# Columns that are not SNPs, though their values may lie from 0 to 2.
COVARIATE = re.compile(
    r"[fis]?id|(sample|person|subject|individual)(id)?|pat|mat|sex|gender|(fe)?male|age|height"
    r"|smok\w*|batch|cohort|site|cent(re|er)|group|pc\d+|column\d+|unnamed0"
)
# Columns that are SNPs, whatever their values.
VARIANT = re.compile(r"(?i)(rs|snp_?)\d+.*|(chr)?(\d+|x|y)[:_]\d+.*")
# PLINK's .raw names a column ID_COUNTED, with (/OTHER) after it on request.
RAW_NAME = r"^(?<id>.*)_(?<effect_allele>[^_(]+)(?:\(/(?<other_allele>.*)\))?$"
TRAW = {
    "CHR": "chromosome",
    "SNP": "id",
    "(C)M": "cm",
    "POS": "position",
    "COUNTED": "effect_allele",
    "ALT": "other_allele",
}


def table_trend(
    path: Path, scores: Array, status_name: str | None, ignore: Sequence[str]
) -> tuple[Array, Iterator[dict]]:
    """Each person's status, and the SNPs' names and results a frame at a time."""

    def known(cells: Sequence[str]) -> int:
        patterns = (STATUS, COVARIATE, VARIANT)
        return sum(
            cell == status_name or cell in TRAW or any(p.fullmatch(plain(cell)) for p in patterns)
            for cell in cells
        )

    table = open_table(path, str(path), known)
    names = table.sample.columns
    if names[: len(TRAW)] == list(TRAW):
        return _by_snp(table, path.with_name(re.sub(r"\.\w+(\.gz)?$", ".fam", path.name)), scores)
    if status_name is None:
        found = [name for name in names if STATUS.fullmatch(plain(name))]
        if len(found) != 1:
            raise InputError(
                f"Cannot tell which column marks the cases, among {listing(found or names)}. "
                "Name it (--status)."
            )
        status_name = found[0]
    left_out = [named(name, names) for name in ignore]
    return _by_person(table, named(status_name, names), left_out, scores)


def _by_person(
    table: Table, status_name: str, left_out: list[str], scores: Array
) -> tuple[Array, Iterator[dict]]:
    names = table.sample.columns
    frame = pl.concat([table.sample.clear(), *table.frames(names, Counter())])
    raw = {"IID", "PHENOTYPE"} <= set(names)
    status = case_status(frame[status_name], plink=raw)
    names = [name for name in names if name != status_name]
    candidates = [
        name
        for name in names
        if not (
            name in left_out or COVARIATE.fullmatch(plain(name)) or STATUS.fullmatch(plain(name))
        )
        and not (raw and name.endswith("_HET"))
    ]
    dosages, wrong = _dosages(frame, candidates)
    for place, name in enumerate(candidates):
        # A few bad cells are mistakes in a SNP. A column full of them is something else.
        if wrong[:, place].any() and (VARIANT.fullmatch(name) or wrong[:, place].mean() < 0.1):
            raise _not_a_dosage(frame, int(wrong[:, place].argmax()), name, table.name)
    fit = np.flatnonzero(~wrong.any(axis=0))
    snps = pl.Series("id", candidates, pl.String).gather(fit)
    if snps.is_empty():
        raise InputError(f"{table.name} has no column of dosages from 0 to 2. Give one per SNP.")
    taken = set(snps)
    if others := [name for name in names if name not in taken]:
        warnings.warn(f"Not taken as SNPs: {listing(others)}.", EbrankWarning, stacklevel=2)
    labels = snps.to_frame()
    if raw and snps.str.contains(RAW_NAME).all():
        labels = snps.str.extract_groups(RAW_NAME).struct.unnest()
    return status, iter([labels.to_dict() | dosage_columns(dosages[:, fit], status, scores)])


def _by_snp(table: Table, fam: Path, scores: Array) -> tuple[Array, Iterator[dict]]:
    people, status = read_people(fam)
    columns = (people["family"] + "_" + people["person"]).to_list()
    if sorted(columns) != sorted(table.sample.columns[len(TRAW) :]):
        raise InputError(f"{table.name} and {fam} list different people. Export them together.")

    def frames() -> Iterator[dict]:
        before = 0
        for frame in table.frames(table.sample.columns, Counter()):
            dosages, wrong = _dosages(frame, columns)
            for row, place in np.argwhere(wrong)[:1].tolist():
                raise _not_a_dosage(frame, row, columns[place], table.name, before)
            before += frame.height
            labels = {new: as_strings(frame[old]) for old, new in TRAW.items() if new != "cm"}
            yield labels | dosage_columns(dosages.T, status, scores)

    return status, frames()


def _dosages(frame: pl.DataFrame, names: list[str]) -> tuple[Array, Array]:
    """These columns as numbers, and which cells are neither a dosage nor missing."""
    cells = pl.concat([pl.Series([], dtype=pl.String), *(as_strings(frame[n]) for n in names)])
    # With no dosage above 2, a comma can only be a decimal mark.
    values = to_numbers(cells.str.replace(",", ".", literal=True)).to_numpy()
    wrong = np.abs(values - 1) > 1 + ROUNDING
    gaps = np.flatnonzero(np.isnan(values))
    wrong[gaps] = ~is_missing(cells.gather(gaps)).to_numpy()
    shape = (len(names), frame.height)
    return values.reshape(shape).T, wrong.reshape(shape).T


def _not_a_dosage(
    frame: pl.DataFrame, row: int, name: str, file: str, before: int = 0
) -> InputError:
    return InputError(
        f"Row {before + row + 1:,} of {file} has {str(frame[name][row])[:40]!r} in {name}. Write "
        "dosages from 0 to 2, and NA for a missing one; or leave a column out with --ignore."
    )
