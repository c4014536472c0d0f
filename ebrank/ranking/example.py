"""A simulated study whose truth is known, to see what each ranking finds."""

import numpy as np
import polars as pl

from ebrank.core.types import Seed

# The share of units with a real effect, whose sizes have an sd of 1. The rest have none.
REAL_SHARE = 0.1
# Standard errors are spread evenly, on the log scale, between these.
SE_RANGE = (0.1, 2.0)


def simulate_study(units: int, rng: Seed = None) -> pl.DataFrame:
    """Noisy estimates of unequal precision: ``id``, ``estimate``, ``se`` and ``truth``."""
    rng = np.random.default_rng(rng)
    truth = np.where(rng.random(units) < REAL_SHARE, rng.standard_normal(units), 0.0)
    se = np.exp(rng.uniform(np.log(SE_RANGE[0]), np.log(SE_RANGE[1]), units))
    number = pl.int_range(1, units + 1, eager=True).cast(pl.String).str.zfill(len(str(units)))
    return pl.DataFrame(
        {"id": "unit" + number, "estimate": rng.normal(truth, se), "se": se, "truth": truth}
    )


def true_hits(score: pl.Series, truth: pl.Series, top: int) -> int:
    """How many of the ``top`` units with the largest score are among the true ``top``."""
    chosen, best = (column.arg_sort(descending=True)[:top] for column in (score, truth))
    return len(np.intersect1d(chosen, best))
