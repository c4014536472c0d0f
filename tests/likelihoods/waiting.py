"""Exponential waiting times: a likelihood as a newcomer would write it."""

from dataclasses import dataclass, replace

import numpy as np

from ebrank.core.status import first_fault
from ebrank.likelihoods.base import Units, totals
from ebrank.likelihoods.integrated import Integrated
from ebrank.likelihoods.scales import Log, Scale

WAIT = Scale("wait", Log())


@dataclass(frozen=True)
class Waiting(Integrated):
    """waited ~ Gamma(arrivals, scale = exp θ)."""

    scale: Scale = WAIT

    name = "waiting"

    def status(self, waited, arrivals):
        return first_fault({"missing estimate": ~(waited > 0), "missing count": ~(arrivals > 0)})

    def raw(self, waited, arrivals):
        return waited / arrivals, waited / arrivals**1.5

    def calibrated(self, study):
        waited, arrivals = totals(study)
        return replace(self, scale=replace(WAIT, origin=float(np.log(waited / arrivals))))

    def units(self, waited, arrivals):
        return Units(self, np.log(waited / arrivals), arrivals**-0.5)

    def log_likelihood(self, units, theta):
        excess = units.estimate - theta
        return (excess - np.expm1(excess)) / units.se**2

    def simulate(self, units, theta, rng):
        return replace(units, estimate=theta + np.log(rng.gamma(units.se**-2, units.se**2)))
