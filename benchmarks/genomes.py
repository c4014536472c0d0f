"""Association studies simulated on a panel's real LD, with their true effects known."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from bed_reader import open_bed, to_bed

PANEL = "panels/1000G_eur_chr22.bed"
# Variants in different blocks of this many are independent. In a small panel they would otherwise
# be correlated by chance, at any distance.
BLOCK = 1000
SAMPLE_SIZE = 100_000


class Architecture(NamedTuple):
    """Causal variants on each copy of the panel, and the rms of their noncentralities.

    The variance of an allele's effect is proportional to the genotype's variance to ``power``.
    """

    causal: int
    strength: float
    power: float


ARCHITECTURES = {
    "sparse": Architecture(8, 8.0, -0.25),
    "polygenic": Architecture(60, 4.0, -0.25),
    "weak": Architecture(10, 2.8, -0.25),
    "large rare effects": Architecture(10, 8.0, -1.0),
}


@dataclass(frozen=True, eq=False)
class Population:
    """Some of a panel's people. A genome is ``copies`` copies of the panel's chromosome."""

    calls: np.ndarray
    variants: pl.DataFrame
    copies: int = 10
    block: int = BLOCK

    @classmethod
    def read(cls, path, people=slice(None), **options):
        with open_bed(path) as bed:
            variants = {
                "position": bed.bp_position,
                "effect_allele": bed.allele_1,
                "other_allele": bed.allele_2,
            }
            return cls(bed.read(dtype="int8")[people], pl.DataFrame(variants), **options)

    @cached_property
    def genome(self):
        """Every variant of every copy. Past 22, copies share chromosomes, far apart."""
        copies = [
            self.variants.with_columns(
                pl.col("position") + copy // 22 * 10**8, chromosome=copy % 22 + 1
            )
            for copy in sorted(range(self.copies), key=lambda copy: copy % 22)
        ]
        name = pl.format("v{}", pl.int_range(pl.len()))
        return pl.concat(copies).with_columns(id=name)

    @cached_property
    def frequency(self):
        return (self.calls.clip(0).sum(axis=0) + 0.5) / (2 * (self.calls >= 0).sum(axis=0) + 1)

    @cached_property
    def standard(self):
        """People × variants, whose cross-products are the correlations."""
        centred = np.where(self.calls < 0, np.nan, self.calls)
        centred = np.nan_to_num(centred - np.nanmean(centred, axis=0))
        return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)

    def r2(self, first, second):
        """Between two lists of the genome's variants."""
        (copy, i), (other, j) = (np.divmod(rows, self.variants.height) for rows in (first, second))
        linked = (copy[:, None] == other) & (i[:, None] // self.block == j // self.block)
        return linked * (self.standard[:, i].T @ self.standard[:, j]) ** 2

    def write(self, path: Path):
        """The genome as a PLINK panel."""
        names = {
            "sid": "id",
            "chromosome": "chromosome",
            "bp_position": "position",
            "allele_1": "effect_allele",
            "allele_2": "other_allele",
        }
        properties = {key: self.genome[name].to_numpy() for key, name in names.items()}
        to_bed(path, np.asfortranarray(np.tile(self.calls, self.copies)), properties)
        return path

    def simulate(self, architecture, rng):
        """A study's table, with the true marginal effect as ``truth``, and ``causal``."""
        variance = 2 * self.frequency * (1 - self.frequency)
        size = variance ** ((1 + architecture.power) / 2)
        size *= architecture.strength / np.sqrt(np.mean(size**2))
        shape = (len(size), self.copies)
        causal = rng.random(shape) < architecture.causal / len(size)
        causal &= self.standard.any(axis=0)[:, None]
        direct = causal * size[:, None] * rng.standard_normal(shape)
        mean, noise = np.empty((2, *shape))
        for start in range(0, len(size), self.block):
            part = slice(start, start + self.block)
            x = self.standard[:, part]
            mean[part] = x.T @ (x @ direct[part])
            noise[part] = x.T @ rng.standard_normal((len(x), self.copies))
        se = np.tile(1 / np.sqrt(SAMPLE_SIZE * variance), self.copies)
        return self.genome.with_columns(
            estimate=(mean + noise).T.ravel() * se,
            se=se,
            frequency=np.tile(self.frequency, self.copies),
            truth=mean.T.ravel() * se,
            causal=causal.T.ravel(),
        )
