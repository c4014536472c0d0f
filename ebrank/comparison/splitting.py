"""Each unit's data as two independent parts: one to make a list from, and one to judge it by."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ebrank.core.types import Array
from ebrank.likelihoods.base import Likelihood, Units
from ebrank.likelihoods.binomial import Binomial
from ebrank.likelihoods.counted import log_odds
from ebrank.likelihoods.gamma import Gamma
from ebrank.likelihoods.normal import Normal
from ebrank.likelihoods.poisson import Poisson
from ebrank.likelihoods.student import Student
from ebrank.likelihoods.two_arm import Conditional, TwoArm

# The share of each unit's information that is kept for making the list.
KEPT = 0.8
# The noise that is added to an estimate, in standard errors.
NOISE = math.sqrt(1 / KEPT - 1)
# NumPy draws a hypergeometric variable from fewer trials than this.
MOST_TRIALS = 9e8
HALF_ADDED = "Half a success is added to each arm, which draws small tests' log ratios to 0."


class Splitter(NamedTuple):
    """How to split one kind of data.

    Attributes
    ----------
    split
        The part to rank by, and an estimate of each true value from the other part.
    whole
        That estimate from all of a unit's data, and its standard error.
    linked
        The estimates are on the link's scale, and not on the natural one.
    remark
        Any approximation, in a sentence.
    """

    split: Callable[[Any, Units, np.random.Generator], tuple[Units, Array]]
    whole: Callable[[Any, Units], tuple[Array, Array]]
    linked: bool = False
    remark: str = ""


def splitter_for(likelihood: Likelihood) -> Splitter | None:
    """None if there is no way to split such data."""
    return next((SPLITTERS[kind] for kind in type(likelihood).__mro__ if kind in SPLITTERS), None)


def _add_noise(_: Likelihood, units: Units, rng: np.random.Generator) -> tuple[Units, Array]:
    """Y + τ·se·ε and Y − se·ε/τ are uncorrelated, and so independent if Y is normal."""
    noise = units.se * rng.standard_normal(len(units))
    part = replace(units, estimate=units.estimate + NOISE * noise, se=units.se / math.sqrt(KEPT))
    return part, units.estimate - noise / NOISE


def _estimates(_: Likelihood, units: Units) -> tuple[Array, Array]:
    return units.estimate, units.se


def _thin_events(poisson: Poisson, units: Units, rng: np.random.Generator) -> tuple[Units, Array]:
    """Each event is kept by chance, which leaves two independent Poisson counts."""
    count, exposure = poisson.effective(units)
    kept = _thinned(count, rng)
    part = poisson.units(kept * poisson.overdispersion, KEPT * exposure * poisson.overdispersion)
    return _with_data(units, part.estimate, part.se), (count - kept) / ((1 - KEPT) * exposure)


def _rates(poisson: Poisson, units: Units) -> tuple[Array, Array]:
    count, exposure = poisson.effective(units)
    return count / exposure, np.sqrt(np.maximum(count, 0)) / exposure


def _dealt(successes: Array, trials: Array, rng: np.random.Generator) -> tuple[Array, ...]:
    """A fixed number of the trials, and at least one, are set aside at random.

    Gives the successes and failures that are kept, and the successes and trials set aside.
    """
    whole = np.clip(np.rint(trials), 1, MOST_TRIALS)
    # Counts that overdispersion made fractional are rounded at random, which keeps their mean.
    good = np.clip(np.floor(successes / trials * whole + rng.random(whole.shape)), 0, whole)
    aside = np.maximum(np.rint((1 - KEPT) * whole), 1)
    held = rng.hypergeometric(*(n.astype(np.int64) for n in (good, whole - good, aside)))
    # A unit with one trial has none left. A sliver keeps its precision finite.
    return good - held, np.maximum(whole - good - (aside - held), 1e-6), held, aside


def _deal_trials(binomial: Binomial, units: Units, rng: np.random.Generator) -> tuple[Units, Array]:
    successes, failures, held, aside = _dealt(*binomial.effective(units), rng)
    return _with_data(units, *log_odds(successes, failures)), binomial.link.at_share(held / aside)


def _deal_arms(two_arm: TwoArm, units: Units, rng: np.random.Generator) -> tuple[Units, Array]:
    arms = two_arm.arms(units).copy()
    successes, failures, held, aside = _dealt(arms[::2], arms[1::2], rng)
    arms[::2], arms[1::2] = successes, successes + failures
    treated, control = np.log((held + 0.5) / (aside + 0.5))
    return two_arm.with_arms(units, arms), treated - control


def _proportions(binomial: Binomial, units: Units) -> tuple[Array, Array]:
    successes, trials = binomial.effective(units)
    # The variance is taken nearer ½, since a list favours units whose few trials all went one way.
    smoothed = (successes + 1) / (trials + 2)
    link, se = binomial.link, np.sqrt(smoothed * (1 - smoothed) / trials)
    return link.at_share(successes / trials), (link.high - link.low) * se


def _thin_arms(two_arm: Conditional, units: Units, rng: np.random.Generator) -> tuple[Units, Array]:
    """Each arm's successes are thinned."""
    treated, total = two_arm.effective(units)
    arms = np.maximum([treated, total - treated], 0)
    allocation = logit((treated + 0.5) / (total + 1)) - units.estimate
    kept = _thinned(arms, rng)
    estimate, se = log_odds(*kept)
    return _with_data(units, estimate - allocation, se), log_odds(*(arms - kept))[0] - allocation


def _part_totals(_: Gamma, units: Units, rng: np.random.Generator) -> tuple[Units, Array]:
    """A beta variable parts a gamma one into two that are independent."""
    shape = units.se**-2
    share = np.maximum(rng.beta(KEPT * shape, (1 - KEPT) * shape), 1e-300)
    part = _with_data(units, units.estimate + np.log(share / KEPT), units.se / math.sqrt(KEPT))
    return part, np.exp(units.estimate) * (1 - share) / (1 - KEPT)


def _positive_means(_: Gamma, units: Units) -> tuple[Array, Array]:
    return np.exp(units.estimate), np.exp(units.estimate) * units.se


def _thinned(counts: Array, rng: np.random.Generator) -> Array:
    """The events that are kept. A count that overdispersion made fractional has a part-event."""
    whole = np.floor(np.maximum(counts, 0) + 1e-6)
    rest = np.maximum(counts - whole, 0) * (rng.random(counts.shape) < KEPT)
    return rng.binomial(whole.astype(np.int64), KEPT) + rest


def _with_data(units: Units, estimate: Array, se: Array) -> Units:
    return replace(units, estimate=estimate, se=se)


SPLITTERS: dict[type, Splitter] = {
    Normal: Splitter(_add_noise, _estimates),
    Student: Splitter(
        _add_noise,
        _estimates,
        remark="Splitting an estimate is Gaussian by nature: it takes each se as known.",
    ),
    Gamma: Splitter(_part_totals, _positive_means),
    Poisson: Splitter(_thin_events, _rates),
    Binomial: Splitter(_deal_trials, _proportions),
    TwoArm: Splitter(_deal_arms, _estimates, linked=True, remark=HALF_ADDED),
    Conditional: Splitter(_thin_arms, _estimates, linked=True, remark=HALF_ADDED),
}
