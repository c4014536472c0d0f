"""The one representation of a prior."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.checks import LARGEST
from ebrank.core.errors import InputError
from ebrank.core.mixtures import Mixture, log_sum, update
from ebrank.core.types import Array
from ebrank.data.blocks import batches
from ebrank.io.coercion import as_study
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.normal import NORMAL
from ebrank.priors.dependence import Dependence


@dataclass(frozen=True, eq=False, init=False, repr=False)
class NormalMixture:
    """A prior: θ = centre(se) + scale(se)·u, where u is a mixture of normals.

    Parameters
    ----------
    weights, means, sds
        The components of u. An sd of 0 is a point mass. Weights are scaled to sum to 1. With a
        leading axis, each row is one equally likely draw of an uncertain prior.
    dependence
        How the centre and scale vary with the standard error. Without it, θ = u.
    family, parameters, notes
        What was fitted, its named values, and remarks on the fit in words.
    inference_data
        For a sampled prior, what ArviZ takes.

    Examples
    --------
    >>> NormalMixture([0.9, 0.1], means=[0, 0], sds=[0, 2]).log_likelihood([0.0], [1.0])
    -0.9758...
    """

    weights: Array
    means: Array
    sds: Array
    dependence: Dependence | None
    family: str
    parameters: Mapping[str, float]
    notes: tuple[str, ...]
    inference_data: Any = field(compare=False)

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        sds: ArrayLike,
        *,
        dependence: Dependence | None = None,
        family: str = "fixed",
        parameters: Mapping[str, float] = MappingProxyType({}),
        notes: tuple[str, ...] = (),
        inference_data: Any = None,
    ) -> None:
        weights, means, sds = _checked(weights, means, sds, dependence)
        vars(self).update(
            weights=weights,
            means=means,
            sds=sds,
            dependence=dependence,
            family=family,
            parameters={name: float(value) for name, value in parameters.items()},
            notes=tuple(notes),
            inference_data=inference_data,
        )

    @property
    def draws(self) -> int:
        """The number of hyperparameter draws; 1 for a prior taken as known."""
        return len(self.weights) if self.weights.ndim == 2 else 1

    @cached_property
    def symmetric(self) -> bool:
        """Whether θ and −θ have the same law, in every draw."""
        if self.dependence is not None and self.dependence.centre.any():
            return False
        weights, means, sds = map(np.atleast_2d, (self.weights, self.means, self.sds))
        forward, backward = (np.lexsort([weights, sds, sign * means]) for sign in (1, -1))
        return all(
            np.array_equal(
                np.take_along_axis(part, forward, 1), np.take_along_axis(mirror, backward, 1)
            )
            for part, mirror in ((weights, weights), (means, -means), (sds, sds))
        )

    @property
    def is_point(self) -> bool:
        """Whether every θ is one known value, so that the data can separate no units."""
        used = self.weights > 0
        if self.sds[used].any() or np.ptp(self.means[used]) > 0:
            return False
        if self.dependence is None:
            return True
        centre, scale = self.dependence(self.dependence.reference * np.array([0.5, 1, 2]))
        return bool(np.ptp(centre + scale * self.means[used][0]) == 0)

    def components(self, se: ArrayLike) -> Mixture:
        """The prior of θ for units with these standard errors: draws × units × components."""
        se = np.atleast_1d(np.asarray(se, float))
        shape = (self.draws, len(se), self.weights.shape[-1])
        return Mixture(*(np.broadcast_to(part, shape) for part in self._components(se)))

    def posterior(self, estimate: ArrayLike, se: ArrayLike) -> Mixture:
        """The posterior of θ given each draw of the prior: draws × units × components.

        Draws stay equally likely, since they already reflect all the data. ``.pooled()`` averages
        over them.
        """
        estimate, se = np.broadcast_arrays(*np.atleast_1d(estimate, np.asarray(se, float)))
        return update(self._components(se), estimate, se)

    def given(self, units: Units) -> Mixture:
        """The prior of each of these units, with axes of length 1 where it does not vary."""
        return self._components(units.likelihood.design_se(units))

    def log_marginal(self, units: Units) -> Array:
        """The log probability or density of each unit's data, averaged over the draws."""
        parts = []
        for batch in self.batches(len(units)):
            log_weight, mean, sd = (part.swapaxes(1, 2) for part in self.given(units[batch]))
            joint = log_weight + units.likelihood.log_marginal(units[batch], mean, sd**2)
            parts.append(log_sum(joint.reshape(self.weights.size, -1).T))
        return np.concatenate(parts) - np.log(self.draws)

    def log_density(self, estimate: Array, se: Array) -> Array:
        """``log_marginal`` of normal estimates."""
        return self.log_marginal(NORMAL.units(estimate, se))

    def log_likelihood(self, estimate: Any, se: ArrayLike | None = None) -> float:
        """The exact marginal log-likelihood of the usable units, summed, constants included."""
        return float(sum(map(np.sum, as_study(estimate, se).map_units(self.log_marginal))))

    def batches(self, units: int) -> list[slice]:
        """Slices of ``units`` units whose posteriors are small enough to hold at once."""
        return batches(units, self.weights.size)

    def thinned(self, draws: int) -> Self:
        """At most this many draws, evenly spaced, without the sampler's record."""
        draws = min(draws, self.draws)
        return self.take(((np.arange(draws) + 0.5) * self.draws / draws).astype(int))

    def take(self, draws: Array) -> Self:
        """The prior with only these of its draws, without the sampler's record."""
        if self.inference_data is None and np.array_equal(draws, np.arange(self.draws)):
            return self
        weights, means, sds = (
            np.atleast_2d(a)[draws] for a in (self.weights, self.means, self.sds)
        )
        dependence = self.dependence and self.dependence.take(draws)
        return replace(
            self, weights=weights, means=means, sds=sds, dependence=dependence, inference_data=None
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the prior as versioned JSON, for ``load_prior``."""
        from ebrank.priors.storage import save_prior

        save_prior(self, path)

    def describe(self) -> str:
        """The prior in words."""
        from ebrank.priors.description import describe

        return describe(self)

    def __repr__(self) -> str:
        return f"<NormalMixture>\n{self.describe()}"

    def __str__(self) -> str:
        return self.describe()

    def _components(self, se: Array) -> Mixture:
        """``components``, with axes of length 1 where they do not vary."""
        weight, mean, sd = (np.atleast_2d(a)[:, None] for a in (self.weights, self.means, self.sds))
        with np.errstate(divide="ignore"):
            log_weight = np.log(weight)
        if self.dependence is None:
            return Mixture(log_weight, mean, sd)
        centre, scale = (curve[..., None] for curve in self.dependence(se))
        return Mixture(log_weight, centre + scale * mean, scale * sd)


def _checked(
    weights: ArrayLike, means: ArrayLike, sds: ArrayLike, dependence: Dependence | None
) -> list[Array]:
    try:
        parts = [np.atleast_1d(np.asarray(part, float)) for part in (weights, means, sds)]
        if len({p.shape[-1] for p, given in zip(parts, (weights, means, sds), strict=True)
                if np.ndim(given)}) > 1:  # fmt: skip
            raise ValueError
        curves = () if dependence is None else (dependence.centre, dependence.log_scale)
        shape = np.broadcast_shapes(
            *(p.shape for p in parts), *((*c.shape[:-1], 1) for c in curves)
        )
    except (TypeError, ValueError):
        raise InputError("weights, means and sds must be numbers, as many of each.") from None
    weight, mean, sd = (np.broadcast_to(part, shape).copy() for part in parts)
    if len(shape) > 2 or not weight.size:
        raise InputError(
            "A prior needs one or more components, in a list or as draws × components."
        )
    if not all((np.abs(part) <= LARGEST**2).all() for part in (*parts, *curves)):
        raise InputError("A prior's weights, means and sds must all be finite.")
    total = weight.sum(axis=-1, keepdims=True)
    if (weight < 0).any() or not total.all():
        raise InputError("A prior's weights must not be negative, and must not all be 0.")
    if (sd < 0).any():
        raise InputError("A prior's sds must not be negative; 0 is a point mass.")
    # Weights that already sum to 1 are kept to the bit, so that a saved prior reloads unchanged.
    weight /= np.where(np.abs(total - 1) < 1e-13, 1, total)
    for part in (weight, mean, sd):
        part.setflags(write=False)
    return [weight, mean, sd]
