"""What ArviZ needs to criticise a fit: the units, replicates of them, and their log-likelihood."""

from collections.abc import Iterator

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import log_ndtr, ndtri_exp

from ebrank.core.mixtures import Mixture, log_joint, log_selected, log_sum
from ebrank.core.types import Array
from ebrank.data.blocks import Blocks
from ebrank.priors.bayes.design import Design
from ebrank.priors.mixture import NormalMixture

# With 4,000 draws, each group of this many units takes 32 MB.
MOST_UNITS = 1000
PRIOR_DRAWS = 500


def observed_groups(blocks: Blocks) -> dict[str, xr.Dataset]:
    """``observed_data`` and ``constant_data``: every unit, or a random sample of very many."""
    # The sample is the same for every fit to a study, or their ELPDs could not be compared.
    rng = np.random.default_rng(0)
    kept = np.sort(rng.choice(blocks.count, min(blocks.count, MOST_UNITS), replace=False))
    parts, start = [], 0
    for block in blocks.map(_stacked):
        stop = start + block.shape[1]
        parts.append(block[:, kept[(start <= kept) & (kept < stop)] - start])
        start = stop
    estimate, se = np.concatenate(parts, axis=1)
    return {
        group: xr.Dataset({name: ("unit", values)}, {"unit": kept}, {"units": blocks.count})
        for group, name, values in (
            ("observed_data", "estimate", estimate),
            ("constant_data", "se", se),
        )
    }


def predictive_groups(
    prior: NormalMixture, model: pm.Model, design: Design, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """A fit's own groups, with its log-likelihood and its prior and predictive draws."""
    record, cutoff = prior.inference_data, design.cutoff
    groups = {
        name: xr.Dataset(record[name].data_vars, attrs=record[name].attrs)
        for name in ("posterior", "sample_stats", "observed_data", "constant_data")
    }
    posterior, estimate = groups["posterior"], groups["observed_data"]["estimate"]
    se = groups["constant_data"]["se"].values

    names = list(map(str, posterior))
    values = pm.draw([model[name] for name in names], PRIOR_DRAWS, rng, mode="FAST_COMPILE")
    draws = dict(zip(names, values, strict=True))
    groups["prior"] = hyperprior = xr.Dataset(
        {name: (posterior[name].dims, draws[name][None]) for name in names},
        dict(posterior.coords) | {"chain": [0], "draw": np.arange(PRIOR_DRAWS)},
    )

    def group(source: xr.Dataset, values: Array) -> xr.Dataset:
        coords = {"chain": source.chain, "draw": source.draw, "unit": estimate.unit}
        values = values.reshape(len(source.chain), -1, len(se))
        return xr.Dataset({"estimate": (tuple(coords), values)}, coords)

    logs = pointwise_log_likelihood(prior, estimate.values, se, cutoff)
    return groups | {
        "log_likelihood": group(posterior, logs),
        "posterior_predictive": group(posterior, replicate(prior, se, cutoff, rng)),
        "prior_predictive": group(hyperprior, replicate(design.prior(draws), se, cutoff, rng)),
    }


def pointwise_log_likelihood(
    prior: NormalMixture, estimate: Array, se: Array, cutoff: float
) -> Array:
    """Draws × units: the log density of each estimate, given that it passed the cut-off."""
    values = np.empty((prior.draws, len(se)))
    for batch, mixture in _mixtures(prior, se):
        values[:, batch] = log_sum(log_joint(mixture, estimate[batch], se[batch]))
        if cutoff:
            values[:, batch] -= log_sum(_log_kept(mixture, se[batch], cutoff))
    return values


def replicate(prior: NormalMixture, se: Array, cutoff: float, rng: np.random.Generator) -> Array:
    """Draws × units: the estimates of new units with these standard errors, past the cut-off."""
    values = np.empty((prior.draws, len(se)))
    for batch, mixture in _mixtures(prior, se):
        logs = _log_kept(mixture, se[batch], cutoff) if cutoff else mixture.log_weight
        reached = np.exp(logs - logs.max(axis=-1, keepdims=True)).cumsum(axis=-1)
        point = rng.random((*logs.shape[:2], 1)) * reached[..., -1:]
        chosen = (reached < point).sum(axis=-1, keepdims=True)
        mean, sd = (np.take_along_axis(part, chosen, -1)[..., 0] for part in mixture[1:])
        sd = np.hypot(sd, se[batch])
        # Choose the upper or the lower tail, then invert its cdf.
        up, down = (log_ndtr((sign * mean - cutoff * se[batch]) / sd) for sign in (1, -1))
        upper = -rng.exponential(size=sd.shape) < up - np.logaddexp(up, down)
        z = ndtri_exp(np.where(upper, up, down) - rng.exponential(size=sd.shape))
        values[:, batch] = mean + sd * np.where(upper, -z, z)
    return values


def _mixtures(prior: NormalMixture, se: Array) -> Iterator[tuple[slice, Mixture]]:
    return ((batch, prior.components(se[batch])) for batch in prior.batches(len(se)))


def _log_kept(mixture: Mixture, se: Array, cutoff: float) -> Array:
    variance = mixture.sd**2 + se[:, None] ** 2
    return mixture.log_weight + log_selected(mixture.mean, variance, cutoff * se[:, None])


def _stacked(estimate: Array, se: Array) -> Array:
    return np.array([estimate, se])
