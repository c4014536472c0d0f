"""A ranking as a user asks for it: overall or within groups, with the uncertainty wanted."""

import math
from typing import Any

import numpy as np
import polars as pl

from ebrank.core.types import By
from ebrank.data.covariates import levels_of
from ebrank.data.stores import MEMORY, Store
from ebrank.posterior.protocol import Posterior
from ebrank.ranking.groups import rank_groups
from ebrank.ranking.ranks import Ranking, rank_posterior

# The name of the group of rows that give none.
NO_GROUP = "(missing)"


def rank_list(
    posterior: Posterior,
    top: int | None,
    by: By,
    groups: pl.Series | None = None,
    *,
    above: float | None = None,
    store: Store = MEMORY,
    **extras: Any,
) -> Ranking:
    """Rank for a list of ``top``, or of √n. The ``extras`` are those of ``with_extras``."""

    def rank(part: Posterior, store: Store) -> Ranking:
        size = top or round(math.sqrt(part.count))
        ranking = rank_posterior(
            part, size, by, above=above, pooled_average=groups is None, store=store
        )
        if above is None and not any(extras.values()):
            return ranking
        from ebrank.ranking.uncertainty.extras import with_extras

        return with_extras(ranking, above=above, store=store, **extras)

    if groups is None:
        return rank(posterior, store)
    names, group = levels_of(groups)
    if np.isnan(group).any():
        names, group = (*names, NO_GROUP), np.nan_to_num(group, nan=len(names))
    return rank_groups(posterior, group, names, rank, by, store)
