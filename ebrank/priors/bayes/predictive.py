"""What ArviZ needs to criticise a fit: the units, replicates of them, and their log-likelihood."""

from typing import Any

import arviz
import numpy as np
import xarray as xr
from scipy.special import log_ndtr, ndtri_exp

from ebrank.core.types import Array
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.selection.rules import Cutoff, Selection
from ebrank.numerics.mixtures import log_sum
from ebrank.priors.bayes.specification import Specification
from ebrank.priors.mixture import NormalMixture

PRIOR_DRAWS = 500
# A count that would have been hidden is drawn again, up to this many times.
MOST_TRIES = 200


def to_inference_data(groups: dict[str, xr.Dataset]) -> Any:
    """The groups as the installed ArviZ takes them: a DataTree from version 1."""
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def observed_groups(specification: Specification) -> dict[str, xr.Dataset]:
    """``observed_data`` and ``constant_data``, on the link's scale."""
    rows, units, count = specification.observed
    return {
        group: xr.Dataset({name: ("unit", values)}, {"unit": rows}, {"units": count})
        for group, name, values in (
            ("observed_data", "estimate", units.estimate),
            ("constant_data", "se", units.se),
        )
    }


def predictive_groups(
    prior: NormalMixture, model: Any, specification: Specification, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """A fit's own groups, with its log-likelihood and its prior and predictive draws."""
    import pymc as pm

    record, selection = prior.inference_data, specification.blueprint.selection
    groups = {
        name: xr.Dataset(record[name].data_vars, attrs=record[name].attrs)
        for name in ("posterior", "sample_stats", "observed_data", "constant_data")
    }
    posterior, (rows, units, _) = groups["posterior"], specification.observed

    names = list(map(str, posterior))
    values = pm.draw([model[name] for name in names], PRIOR_DRAWS, rng, mode="FAST_COMPILE")
    draws = dict(zip(names, values, strict=True))
    groups["prior"] = hyperprior = xr.Dataset(
        {name: (posterior[name].dims, draws[name][None]) for name in names},
        dict(posterior.coords) | {"chain": [0], "draw": np.arange(PRIOR_DRAWS)},
    )

    def group(source: xr.Dataset, values: Array) -> xr.Dataset:
        coords = {"chain": source.chain, "draw": source.draw, "unit": rows}
        values = values.reshape(len(source.chain), -1, len(rows))
        return xr.Dataset({"estimate": (tuple(coords), values)}, coords)

    unfitted = specification.prior(draws)
    return groups | {
        "log_likelihood": group(posterior, pointwise_log_likelihood(prior, units, selection)),
        "posterior_predictive": group(posterior, replicate(prior, units, selection, rng)),
        "prior_predictive": group(hyperprior, replicate(unfitted, units, selection, rng)),
    }


def pointwise_log_likelihood(
    prior: NormalMixture, units: Units, selection: Selection | None
) -> Array:
    """Draws × units: the log probability of each unit's data, given that it was shown."""
    values = np.empty((prior.draws, len(units)))
    for batch in prior.batches(len(units)):
        values[:, batch] = log_sum(_log_terms(prior, units[batch], units.likelihood.log_marginal))
        if selection is not None:
            values[:, batch] -= log_sum(_log_terms(prior, units[batch], selection.log_chance))
    return values


def replicate(
    prior: NormalMixture, units: Units, selection: Selection | None, rng: np.random.Generator
) -> Array:
    """Draws × units: the estimates of new units like these, that would have been shown."""
    values = np.empty((prior.draws, len(units)))
    for batch in prior.batches(len(units)):
        part = units[batch]
        shape = (prior.draws, len(part), prior.weights.shape[-1])
        logs, mean, sd = (np.broadcast_to(array, shape) for array in prior.given(part))
        if selection is not None:
            logs = _log_terms(prior, part, selection.log_chance)
        chosen = np.argmax(logs + rng.gumbel(size=shape), axis=-1, keepdims=True)
        mean, sd = (np.take_along_axis(array, chosen, -1).ravel() for array in (mean, sd))
        copies = part[np.tile(np.arange(len(part)), prior.draws)]
        values[:, batch] = _shown(copies, mean, sd, selection, rng).reshape(shape[:2])
    return values


def _log_terms(prior: NormalMixture, units: Units, log_probability: Any) -> Array:
    """Draws × units × components: log weight, plus the log probability under that component."""
    log_weight, mean, sd = (part.swapaxes(1, 2) for part in prior.given(units))
    return (log_weight + log_probability(units, mean, sd**2)).swapaxes(1, 2)


def _shown(units: Units, mean: Array, sd: Array, selection: Any, rng: np.random.Generator) -> Array:
    """New estimates for θ ~ N(mean, sd²), given that the selection shows them."""
    if isinstance(selection, Cutoff):  # Choose the upper or the lower tail, then invert its cdf.
        sd = np.hypot(sd, units.se)
        up, down = (log_ndtr((sign * mean - selection.z * units.se) / sd) for sign in (1, -1))
        upper = -rng.exponential(size=len(sd)) < up - np.logaddexp(up, down)
        z = ndtri_exp(np.where(upper, up, down) - rng.exponential(size=len(sd)))
        return mean + sd * np.where(upper, -z, z)
    estimate, left = np.empty(len(units)), np.arange(len(units))
    for _ in range(MOST_TRIES):
        # A vague hyperprior can draw a θ whose exponential overflows.
        with np.errstate(over="ignore"):
            new = units.likelihood.simulate(units[left], rng.normal(mean[left], sd[left]), rng)
        estimate[left] = new.estimate
        if selection is None or not len(left := left[~selection.shows(new)]):
            break
    return estimate
