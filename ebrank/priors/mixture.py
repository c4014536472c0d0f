"""The one representation of a prior, as users meet it."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebrank.data.covariates import with_covariates
from ebrank.io.coercion import as_study
from ebrank.priors.description import describe
from ebrank.priors.law import PriorLaw
from ebrank.priors.storage import read_prior, save_prior


class NormalMixture(PriorLaw):
    """A prior: θ = centre + scale·u, where u is a mixture of normals.

    Parameters
    ----------
    weights, means, sds
        The components of u. An sd of 0 is a point mass. Weights are scaled to sum to 1. With a
        leading axis, each row is one equally likely draw of an uncertain prior.
    dependence
        How the centre and scale vary with the standard error. Without it, θ = u.
    covariates
        How they, and the share of large effects, vary with covariates.
    outlying
        How many components, at the end, serve only for outliers.
    likelihood, scale, by
        What it was fitted to, and for which ranking. θ is on the scale's link, such as the log of
        a ratio. A prior with a scale is refused for data on another.
    family, parameters, notes
        What was fitted, its named values, and remarks on the fit in words.
    inference_data
        For a sampled prior, what ArviZ takes.

    Examples
    --------
    >>> NormalMixture([0.9, 0.1], means=[0, 0], sds=[0, 2]).log_likelihood([0.0], [1.0])
    -0.9758...
    """

    def log_likelihood(self, estimate: Any, se: ArrayLike | None = None) -> float:
        """The exact marginal log-likelihood of the usable units, summed, constants included."""
        study = as_study(estimate, se)
        effects = self.covariates
        blocks = with_covariates(study, effects.names, effects.text) if effects else study
        return float(sum(map(np.sum, blocks.map_units(self.for_data(blocks).log_marginal))))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the prior as versioned JSON, for ``load_prior``."""
        save_prior(self, path)

    def describe(self) -> str:
        """The prior in words."""
        return describe(self)

    def __repr__(self) -> str:
        return f"<NormalMixture>\n{self.describe()}"

    def __str__(self) -> str:
        return self.describe()


def load_prior(path: str | PathLike[str]) -> NormalMixture:
    """Read a prior that ``prior.save`` or ``ebrank fit`` wrote."""
    return read_prior(path, NormalMixture)
