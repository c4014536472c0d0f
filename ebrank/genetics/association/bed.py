"""The trend test on a PLINK .bed file, a block of SNPs at a time."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bed_reader import open_bed

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import Array
from ebrank.genetics.association.pedigree import BIM, read_fields, read_people
from ebrank.genetics.association.trend_statistic import case_groups, trend_columns

# Genotypes in one block, a byte each. Smaller ones spend their time starting bed-reader's threads.
BLOCK = 1 << 22
# SNPs in one frame of results.
FRAME = 50_000
# This many SNPs, or at least the fewest, show where the people end and the padding begins.
SAMPLED, FEWEST_SAMPLED = 200, 30
MAGIC = b"\x6c\x1b\x01"
X_CHROMOSOME = "(?i)^(chr)?(x|23)$"
MALE = r"(?i)^(1(\.0*)?|m|male)$"
# bed-reader gives the bytes 0, 1, 2, and 0x81 for a missing call. So these bits mark one copy or
# a missing call, two copies, and a missing call.
BITS = (0x01, 0x02, 0x80)


def bed_trend(path: Path, scores: Array) -> tuple[Array, Iterator[dict]]:
    """Each person's status, and the SNPs' names and results a frame at a time."""
    people, status = read_people(path.with_suffix(".fam"))
    snps = read_fields(path.with_suffix(".bim"), BIM)
    _check(path, people.height, snps.height)
    _check_padding(path, people.height, snps.height)
    groups = case_groups(status)
    on_x = snps["chromosome"].str.contains(X_CHROMOSOME).to_numpy()
    diploid = groups & ~people["sex"].str.contains(MALE).to_numpy()
    if on_x.any() and (diploid != groups).any():
        warnings.warn("On chromosome X males are left out, as in PLINK.", EbrankWarning, 2)
    bed = open_bed(path, iid_count=people.height, sid_count=snps.height)

    def frames() -> Iterator[dict]:
        for start in range(0, snps.height, FRAME):
            x = on_x[start : start + FRAME]
            counts = np.empty((3, 2, x.size))
            for chosen, members in ((~x, groups), (x, diploid)):
                counts[..., chosen] = _count(bed, start + np.flatnonzero(chosen), members)
            weights = (np.ones(3), scores, scores**2, np.arange(3))
            columns = trend_columns(*(np.einsum("g,gcs->cs", w, counts) for w in weights))
            yield snps.slice(start, FRAME).drop("cm").to_dict() | columns

    return status, frames()


def _check(path: Path, people: int, snps: int) -> None:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError(f"{path} is not a PLINK 1 genotype file. Make one with --make-bed.")
    size, wanted = path.stat().st_size, len(MAGIC) + snps * -(-people // 4)
    if size != wanted:
        raise InputError(
            f"{path} has {size:,} bytes, but {people:,} people and {snps:,} SNPs take {wanted:,}. "
            "It is truncated, or its .bim and .fam belong to another file."
        )


def _check_padding(path: Path, people: int, snps: int) -> None:
    """Notice a .fam that is a few lines off, which shifts each status to the wrong person.

    People are packed four to a byte, so the size cannot show it. Padding reads as two copies.
    """
    bed = open_bed(path, iid_count=people + -people % 4, sid_count=snps)
    calls = bed.read(np.s_[:, :: max(snps // SAMPLED, 1)], dtype="int8")
    twos = (calls[:people] == 2).mean(axis=1)
    short = (calls[people:] == 1).any()
    long = snps >= FEWEST_SAMPLED and twos[-1] == 1 and twos[:-3].max(initial=0) < 0.9
    if short or long:
        raise InputError(
            f"{path} holds {'more' if short else 'fewer'} people than the {people:,} in its .fam. "
            "Restore the .fam, and add or remove people with PLINK."
        )


def _count(bed: open_bed, snps: Array, groups: Array) -> Array:
    """How many have 0, 1 and 2 copies: genotypes × (controls, cases) × SNPs."""
    sizes = groups.sum(axis=1)
    # Each group is padded to whole 64-bit words, so that eight people are counted at a time.
    words = sizes // 8 + 1
    order, real = np.zeros(8 * words.sum(), np.intp), np.zeros(8 * words.sum(), np.uint8)
    starts = np.array([0, words[0]])
    for group, start, size in zip(groups, 8 * starts, sizes, strict=True):
        order[start : start + size], real[start : start + size] = np.flatnonzero(group), 1
    marked = np.empty((3, snps.size, 2), np.uint32)
    width = max(BLOCK // order.size, 1)
    for start in range(0, snps.size, width):
        part = slice(start, start + width)
        block = bed.read((order, snps[part]), dtype="int8").T.view(np.uint64)
        for bit, total in zip(BITS, marked, strict=True):
            ones = np.bitwise_count(block & (real * bit).view(np.uint64))
            total[part] = np.add.reduceat(ones, starts, axis=1, dtype=np.uint32)
    odd, two, missing = marked.transpose(0, 2, 1)
    return np.array([sizes[:, None] - odd - two, odd - missing, two])
