"""Truths drawn at random, for which the oracle is found by summing over a fine grid."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

# The oracle's u takes this many equally likely values.
QUANTILES = 2000


def _normals(rng, size):
    count = rng.integers(2, 5)
    means, sds = rng.normal(0, 1.5, count), np.exp(rng.uniform(-1.6, 0.3, count))
    which = rng.choice(count, size, p=rng.dirichlet(np.full(count, 2)))
    return rng.normal(means[which], sds[which])


def _sparse(rng, size):
    large = rng.random(size) < np.exp(rng.uniform(np.log(0.03), np.log(0.4)))
    return large * rng.normal(rng.choice([0, rng.uniform(0, 2)]), 1, size)


# Each draws its own parameters, and then a sample.
KINDS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "normal mixture": _normals,
    "sparse": _sparse,
    "t": lambda rng, size: rng.standard_t(rng.uniform(2.5, 8), size),
    "Laplace": lambda rng, size: rng.laplace(size=size),
    "gamma": lambda rng, size: rng.choice([-1, 1]) * rng.gamma(rng.uniform(1, 6), size=size),
    "lognormal": lambda rng, size: rng.lognormal(0, rng.uniform(0.3, 0.9), size),
    "beta": lambda rng, size: rng.beta(*rng.uniform(1, 4, 2), size),
}


@dataclass(frozen=True)
class Simulated:
    """A study in which θ = centre + scale·u, and u is equally likely to be any of ``values``."""

    kind: str
    estimate: np.ndarray
    se: np.ndarray
    theta: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    values: np.ndarray

    def oracle_chances(self, top):
        """Each unit's chance of being beyond the true threshold of the top list."""
        rng = np.random.default_rng(0)
        units = rng.integers(len(self.se), size=100_000)
        population = self.centre[units] + self.scale[units] * rng.choice(self.values, len(units))
        threshold = np.quantile(population, 1 - top / len(self.se))
        chances = []
        for rows in np.array_split(np.arange(len(self.se)), len(self.se) // 50 + 1):
            theta = self.centre[rows, None] + self.scale[rows, None] * self.values
            logs = -(((self.estimate[rows, None] - theta) / self.se[rows, None]) ** 2) / 2
            weight = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(-60))
            chances.append((weight * (theta > threshold)).sum(axis=1) / weight.sum(axis=1))
        return np.concatenate(chances)

    def refitted(self):
        """The study as seen by a fit that knows the shape of u, and which curves vary with se."""
        x = np.log(self.se)
        free = np.array([1, np.ptp(self.centre), 1, np.ptp(self.scale)]) > 0

        def curves(step):
            shift, slope, stretch, power = step * free
            return self.centre + shift + slope * x, self.scale * np.exp(stretch + power * x)

        def loss(step):
            centre, scale = curves(step)
            z = (self.estimate - centre - scale * self.values[2::5, None]) / self.se
            return -special.logsumexp(-(z**2) / 2, axis=0).sum()

        centre, scale = curves(
            optimize.minimize(loss, np.zeros(4), bounds=[(-3, 3)] * 4, tol=1e-6).x
        )
        return replace(self, centre=centre, scale=scale)


def random_study(units, rng, kind=None, ratio=None):
    """A shape, a strength of signal, a range of se and, half the time, a dependence on se."""
    kind = kind or rng.choice(list(KINDS))
    sample = np.sort(KINDS[kind](rng, 50 * QUANTILES))
    values = (sample[25::50] - np.median(sample)) / sample.std()
    values *= np.exp(rng.uniform(np.log(0.6), np.log(3)))
    ratio = ratio or np.exp(rng.uniform(np.log(1.5), np.log(100)))
    spread = rng.uniform(-0.5, 0.5, units) if rng.random() < 0.5 else rng.normal(0, 0.28, units)
    se = ratio**spread
    slope = rng.choice([0, rng.normal(0, 0.4)], p=[0.7, 0.3]) * values.std()
    power = rng.choice([0, rng.uniform(0, 1)], p=[0.7, 0.3])
    centre, scale = slope * np.log(se), se**power
    theta = centre + scale * rng.choice(values, units)
    return Simulated(kind, rng.normal(theta, se), se, theta, centre, scale, values)
