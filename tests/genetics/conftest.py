import numpy as np
import polars as pl
import pytest

from benchmarks.genomes import Population


@pytest.fixture(scope="session")
def population():
    """400 people, on 8 chromosomes of 600 variants 20 kb apart. LD fades over about 100 kb."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((600, 2, 400))
    for j in range(1, 600):
        latent[j] = 0.97 * latent[j - 1] + np.sqrt(1 - 0.97**2) * latent[j]
    calls = (latent > rng.uniform(0, 1.3, (600, 1, 1))).sum(axis=1).T.astype(np.int8)
    variants = pl.DataFrame({"position": 20_000 * np.arange(1, 601)}).with_columns(
        effect_allele=pl.lit("A"), other_allele=pl.lit("G")
    )
    return Population(calls, variants, copies=8, block=100)


@pytest.fixture(scope="session")
def panel(population, tmp_path_factory):
    return population.write(tmp_path_factory.mktemp("panel") / "panel.bed")
