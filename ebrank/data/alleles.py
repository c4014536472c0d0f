"""The alleles of a genetic variant."""

import polars as pl

ALLELES = ("effect_allele", "other_allele")


def other_strand(alleles: pl.Series) -> pl.Series:
    """The reverse complements of alleles in capitals."""
    return alleles.str.replace_many(list("ACGT"), list("TGCA")).str.reverse()
