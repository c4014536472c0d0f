"""Estimates that are normal about their true effects, with known standard errors."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ebrank.core.mixtures import Mixture, log_normal, update
from ebrank.core.status import status_codes
from ebrank.core.types import Array
from ebrank.likelihoods.base import Likelihood, Slopes, Units


@dataclass(frozen=True)
class Normal(Likelihood):
    """estimate ~ N(θ, se²)."""

    name = "normal"
    columns = ("estimate", "se")
    mirrors = True
    table_slack = 1.0

    def status(self, *columns: Array) -> Array:
        return status_codes(*columns)

    def raw(self, *columns: Array) -> tuple[Array, Array]:
        return columns[0], columns[1]

    def units(self, *columns: Array) -> Units:
        estimate, se = columns
        if self.overdispersion != 1:
            se = se * math.sqrt(self.overdispersion)
        return Units(self, estimate, se)

    def log_marginal(self, units: Units, mean: Array, variance: Array) -> Array:
        return log_normal(units.estimate - mean, variance + units.se**2)

    def slopes(self, units: Units, mean: Array, variance: Array) -> Slopes:
        deviation, total = units.estimate - mean, variance + units.se**2
        by_mean = deviation / total
        return Slopes(log_normal(deviation, total), by_mean, (by_mean**2 - 1 / total) / 2)

    def update(self, prior: Mixture, units: Units) -> Mixture:
        return update(prior, units.estimate, units.se)

    def simulate(self, units: Units, theta: Array, rng: np.random.Generator) -> Units:
        return replace(units, estimate=rng.normal(theta, units.se))


NORMAL = Normal()
