"""Two-stage studies: whom to follow up, and what the two stages show together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from ebrank.api import fit
from ebrank.core.arrays import for_each_unit
from ebrank.core.checks import check_rate, number, resolve_by, whole
from ebrank.core.errors import InputError
from ebrank.core.mixtures import Mixture, update
from ebrank.core.status import status_codes
from ebrank.core.types import Array, By, Seed
from ebrank.data.memory import StudyInMemory
from ebrank.io.coercion import aligned, as_study
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import PriorLike

# A sampled prior is averaged over this many draws, which moves a chance by about 0.01 at most.
DRAWS = 100


def plan_follow_up(
    data: Any,
    se: ArrayLike | None = None,
    *,
    follow_up_se: ArrayLike,
    carry: int | None = None,
    alpha: float = 0.05,
    against: float = 0.0,
    prior: PriorLike = "auto",
    by: By | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Choose the units that a follow-up study is most likely to confirm.

    Parameters
    ----------
    data, se
        The whole first stage, as for :func:`ebrank.rank`.
    follow_up_se
        The standard error that the follow-up will have: a number, or one for each unit.
    carry
        How many units to carry forward. By default, those more likely than not to replicate.
    alpha, against
        A unit replicates if the follow-up's two-sided test against this value has p < alpha, in
        the direction wanted.
    prior, by, rng
        As for :func:`ebrank.rank`. The direction wanted is up for ``effect``, down for
        ``lowest``, and that of the unit's first estimate for ``magnitude``.

    Returns
    -------
    xarray.Dataset
        ``replication_probability``, ``carry_forward``, and the first stage's ``posterior_mean``
        and ``posterior_sd``. ``expected_replications`` is an attribute.
    """
    check_rate(alpha, "alpha")
    first, against = as_study(data, se), number(against, "against")
    later_se = _for_usable(follow_up_se, "follow_up_se", first, data)
    if status_codes(np.zeros(first.count), later_se).any():
        raise InputError("follow_up_se must be finite and above 0 for every usable unit.")
    carry = None if carry is None else whole(carry, "carry", 1, first.count)
    by = resolve_by(by, genetic=first.genetic)
    direction = np.where(
        first.estimates[0] < against if by == "magnitude" else by == "lowest", -1, 1
    )
    direction = np.broadcast_to(direction, later_se.shape)

    def summary(posterior: Mixture, part: slice) -> list[Array]:
        noise = later_se[part, None]
        margin = direction[part, None] * (posterior.mean - against) + ndtri(alpha / 2) * noise
        passing = ndtr(margin / np.hypot(posterior.sd, noise))
        return [*posterior.moments(), (posterior.weight * passing).sum(axis=-1)]

    mean, sd, chance = _summarise(first, fit(first, prior=prior, by=by, rng=rng), summary)
    chosen = chance > 0.5
    if carry is not None:
        # Chances that round to 1 are told apart by their margins.
        order = np.lexsort([direction * (against - mean) / np.hypot(sd, later_se), -chance])
        chosen[:] = False
        chosen[order[: int(carry)]] = True
    columns = {"posterior_mean": mean, "posterior_sd": sd, "replication_probability": chance}
    table = first.table(columns, expected_replications=float(chance[chosen].sum()))
    return table.assign(carry_forward=("unit", first.spread(chosen) == 1))


def combine_stages(
    data: Any,
    se: ArrayLike | None = None,
    *,
    follow_up_estimate: ArrayLike,
    follow_up_se: ArrayLike,
    against: float = 0.0,
    prior: PriorLike = "auto",
    by: By | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Estimate each effect from both stages, free of the winner's curse.

    The prior is fitted to the whole first stage. A posterior is not changed by selecting on the
    data that it conditions on, so it does not matter how the followed units were chosen.

    Parameters
    ----------
    data, se
        The whole first stage, the units that were not followed up included.
    follow_up_estimate, follow_up_se
        One for each unit of the first stage, in its order, with NaN where there was no follow-up.
    against
        The value that ``lfsr`` and ``follow_up_p`` refer to.
    prior, by, rng
        As for :func:`ebrank.rank`.

    Returns
    -------
    xarray.Dataset
        ``posterior_mean``, ``posterior_sd`` and ``lfsr`` given both stages; the two-sided
        ``follow_up_p``; and ``pooled_estimate``, the usual weighted mean, which is biased.
    """
    first, against = as_study(data, se), number(against, "against")
    later = _for_usable(follow_up_estimate, "follow_up_estimate", first, data)
    later_se = _for_usable(follow_up_se, "follow_up_se", first, data)
    followed = ~np.isnan(later)
    if status_codes(later[followed], later_se[followed]).any():
        raise InputError("Each follow-up estimate must be finite, with a standard error above 0.")

    def summary(posterior: Mixture, part: slice) -> list[Array]:
        rows = followed[part]
        both = update(
            Mixture(*(x[rows] for x in posterior)), later[part][rows], later_se[part][rows]
        )
        for first_only, updated in zip(posterior, both, strict=True):
            first_only[rows] = updated
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (posterior.mean - against) / posterior.sd
        # An atom at the value tested has neither sign, so it counts against both.
        tails = [(posterior.weight * np.nan_to_num(ndtr(x), nan=1)).sum(axis=-1) for x in (z, -z)]
        return [*posterior.moments(), np.minimum(*tails)]

    mean, sd, lfsr = _summarise(first, fit(first, prior=prior, by=by, rng=rng), summary)
    estimate, first_se = first.estimates
    weight = first_se**2 / (first_se**2 + later_se**2)
    columns = {"posterior_mean": mean, "posterior_sd": sd, "lfsr": lfsr}
    columns["follow_up_p"] = 2 * ndtr(-np.abs(later - against) / later_se)
    columns["pooled_estimate"] = estimate + np.where(followed, weight * (later - estimate), 0)
    return first.table(columns)


def _for_usable(values: ArrayLike, name: str, first: StudyInMemory, data: Any) -> Array:
    values = aligned(values, data, f"The first stage and {name}")
    return for_each_unit(values, name, first.estimate)[first.usable]


def _summarise(
    first: StudyInMemory, prior: NormalMixture, summary: Callable[[Mixture, slice], list[Array]]
) -> Array:
    """StudyInMemory of the first stage's posteriors, a few units at a time."""
    estimate, se = first.estimates
    prior = prior.thinned(DRAWS)
    parts = []
    for part in prior.batches(first.count):
        posterior = Mixture(*np.broadcast_arrays(*prior.posterior(estimate[part], se[part])))
        parts.append(summary(Mixture(*map(np.array, posterior.pooled())), part))
    return np.concatenate(parts, axis=1)
