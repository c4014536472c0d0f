"""The one check that every likelihood must pass."""

import pickle
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.core.types import Array
from ebrank.likelihoods.base import Likelihood, Units
from ebrank.numerics.mixtures import Mixture, log_normal, log_sum

# The errors allowed: in a posterior mean, in posterior sds; in a probability; in a log-likelihood.
MEAN_ERROR, PROBABILITY_ERROR, LOG_ERROR = 0.005, 0.002, 1e-4
# Priors are tried with these sds, in standard errors, and this many standard errors off centre.
PRIOR_SDS, PRIOR_OFFSETS = (0.1, 0.7, 3.0), (-2.0, 0.5)
GRID, SIMULATIONS = np.linspace(-10, 10, 1601), 4000


def check_likelihood(likelihood: Likelihood, *columns: ArrayLike) -> None:
    """Check a likelihood on a few usable rows, and raise an AssertionError that lists what fails.

    Its marginal likelihood, slopes, posterior and simulations must all agree with its
    log-likelihood, which is ``log_marginal`` at a variance of 0.

    Examples
    --------
    >>> from ebrank.likelihoods.poisson import Poisson
    >>> check_likelihood(Poisson(), [0, 3, 200], [0.5, 2, 150])
    """
    arrays = [np.asarray(column, float) for column in columns]
    likelihood = likelihood.calibrated(lambda function: iter([function(*arrays)]))
    units = likelihood.units(*arrays)
    faults = [] if _marks_rows(likelihood, arrays) else [_marks_rows.__doc__]
    for check in (_portable, _integrates, _has_slopes, _updates, _simulates, _mirrors):
        if not check(units):
            faults.append(check.__doc__)
    if faults:
        lines = "".join(f"\n- {fault}" for fault in faults)
        raise AssertionError(f"{type(likelihood).__name__} does not conform:{lines}")


def _marks_rows(likelihood: Likelihood, columns: list[Array]) -> bool:
    """It must pass usable rows, and mark missing ones."""
    missing = np.full(len(columns[0]), np.nan)
    marked = likelihood.status(missing, *columns[1:])
    return bool(marked.all() and not likelihood.status(*columns).any())


def _portable(units: Units) -> bool:
    """It must survive pickling, and be finite between the coordinates that data can give."""
    likelihood = pickle.loads(pickle.dumps(units.likelihood))
    moved = replace(units, estimate=units.estimate + 0.1 * units.se, se=1.05 * units.se)
    found = [likelihood.log_marginal(moved, units.estimate, units.se**2)]
    found += [likelihood.design_se(moved), likelihood.z_scores(moved)]
    return likelihood == units.likelihood and bool(np.isfinite(found).all())


def _priors(units: Units) -> list[tuple[Array, Array]]:
    return [
        (units.estimate + offset * units.se, sd * units.se)
        for sd in PRIOR_SDS
        for offset in PRIOR_OFFSETS
    ]


def _on_grid(units: Units, mean: Array, sd: Array) -> tuple[Array, Array]:
    """Units × points: values of θ, and the log of prior × likelihood at each."""
    theta = mean + sd * GRID[:, None]
    log_prior = log_normal(GRID, np.ones(1)) + np.log(GRID[1] - GRID[0])
    return theta.T, units.likelihood.log_marginal(units, theta, np.zeros(1)).T + log_prior


def _integrates(units: Units) -> bool:
    """Its marginal likelihood must be the integral of its likelihood."""
    errors = [
        units.likelihood.log_marginal(units, mean, sd**2) - log_sum(_on_grid(units, mean, sd)[1])
        for mean, sd in _priors(units)
    ]
    return bool(np.all(np.abs(errors) < LOG_ERROR))


def _has_slopes(units: Units) -> bool:
    """Its slopes must be the derivatives of its marginal likelihood."""
    likelihood, errors = units.likelihood, []
    steps = np.array([[1e-2], [-1e-2]])
    for mean, sd in _priors(units):
        slopes = likelihood.slopes(units, mean, sd**2)
        up, down = likelihood.log_marginal(units, mean + steps * units.se, sd**2)
        errors.append((up - down) / 2e-2 - slopes.by_mean * units.se)
        up, down = likelihood.log_marginal(units, mean, sd**2 * (1 + steps))
        errors.append((up - down) / 2e-2 - slopes.by_variance * sd**2)
    return bool(np.all(np.abs(errors) < 1e-2))


def _updates(units: Units) -> bool:
    """Its posterior must have the right probabilities, and the right mean on the natural scale."""
    link = units.likelihood.scale.link
    for mean, sd in _priors(units):
        theta, joint = _on_grid(units, mean, sd)
        mass, natural = np.exp(joint - log_sum(joint)[:, None]), link.inverse(theta)
        centre = (mass * natural).sum(axis=1)
        spread = np.sqrt((mass * (natural - centre[:, None]) ** 2).sum(axis=1))
        prior = Mixture(np.zeros((1, 1, 1)), mean[None, :, None], sd[None, :, None])
        laws = units.likelihood.update(prior, units).pooled()
        below = ndtr((theta[:, ::10, None] - laws.mean[:, None]) / laws.sd[:, None])
        exact = (np.cumsum(mass, axis=1) - mass / 2)[:, ::10]
        errors = (
            np.abs(link.moments(laws)[0] - centre) / spread / MEAN_ERROR,
            np.abs((laws.weight[:, None] * below).sum(axis=-1) - exact) / PROBABILITY_ERROR,
        )
        if not all((error < 1).all() for error in errors):
            return False
    return True


def _simulates(units: Units) -> bool:
    """Simulated data must have a score of mean 0 and the right variance, and keep the design."""
    likelihood = units.likelihood
    many = units[np.tile(np.arange(len(units)), SIMULATIONS)]
    drawn = likelihood.simulate(many, many.estimate, np.random.default_rng(0))
    # At a variance of 0 these are ℓ′ and (ℓ″ + ℓ′²)/2, which average 0 by Bartlett's identities.
    scores = np.reshape(
        likelihood.slopes(drawn, many.estimate, np.zeros(1))[1:], (2, -1, len(units))
    )
    centred = np.abs(scores.mean(axis=1)) <= 5 * scores.std(axis=1) / np.sqrt(SIMULATIONS) + 1e-9
    return centred.all() and np.allclose(likelihood.design_se(drawn), likelihood.design_se(many))


def _mirrors(units: Units) -> bool:
    """If it says that it mirrors, changing the signs of the estimate and of θ must do nothing."""
    likelihood, theta = units.likelihood, units.estimate + units.se
    flipped = replace(units, estimate=-units.estimate)
    return not likelihood.mirrors or np.allclose(
        likelihood.log_marginal(units, theta, units.se**2),
        likelihood.log_marginal(flipped, -theta, units.se**2),
    )
