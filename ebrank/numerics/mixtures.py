"""Mixtures of normals, in which an sd of 0 is an atom: posteriors, tails and quantiles.

Where a function takes ``folded``, it means the law of |θ|.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import Chebyshev, Polynomial

from ebrank.core.compiled import kernel
from ebrank.core.types import Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# A normal has under 1e-19 of its mass more than this many sds above its mean.
REACH = 9.0
# Beyond this many sds, the mass is less than the smallest float.
VANISHING = 38.5
# Stands for an infinite probit, so that differences of probits stay finite.
CERTAIN = 1e145
# A mass below this is summed again in logs.
UNDERFLOW = 1e-280

# The table behind ``quick_normal_above``.
PER_SD = 128
_KNOTS = np.arange(2 * REACH * PER_SD + 1) / PER_SD - REACH
_erfc = np.vectorize(math.erfc)
TAIL, DENSITY = _erfc(_KNOTS / math.sqrt(2)) / 2, np.exp(-(_KNOTS**2) / 2) / math.sqrt(2 * math.pi)
# Behind ``vector_normal_above``: a high root of 1/(2·tail) is nearly a polynomial, as in
# Abramowitz & Stegun 7.1.28. It is exactly 1 at 0, so that ties are split evenly.
SQUARINGS, ROOT_DEGREE = 5, 16
_SLOPE = Chebyshev.interpolate(
    lambda x: np.expm1(-np.log(_erfc(x / math.sqrt(2))) / 2**SQUARINGS) / x,
    ROOT_DEGREE - 1,
    [0, REACH],
)
_ROOT = np.append(_SLOPE.convert(kind=Polynomial).coef[::-1], 1.0)


class Mixture(NamedTuple):
    """Arrays of one shape, with the components along the last axis."""

    log_weight: Array
    mean: Array
    sd: Array

    @property
    def weight(self) -> Array:
        return np.exp(self.log_weight)

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation."""
        return moments(self.weight, self.mean, self.sd)

    def pooled(self) -> "Mixture":
        """From draws × units × components, each unit's average over the draws."""
        draws, units, _ = self.mean.shape
        log_weight, mean, sd = (
            np.ascontiguousarray(part.transpose(1, 0, 2)).reshape(units, -1) for part in self
        )
        return Mixture(log_weight - math.log(draws), mean, sd)

    def sample(self, rng: np.random.Generator) -> Array:
        """One value from each mixture."""
        weight, mean, sd = np.broadcast_arrays(self.weight, self.mean, self.sd)
        reached = np.cumsum(weight, axis=-1)
        level = rng.random((*reached.shape[:-1], 1)) * reached[..., -1:]
        chosen = (reached[..., :-1] <= level).sum(axis=-1, keepdims=True)
        return rng.normal(*(np.take_along_axis(part, chosen, -1)[..., 0] for part in (mean, sd)))

    def probit_above(self, threshold: float, *, share: float = 0.0, folded: bool = False) -> Array:
        """Φ⁻¹ of pr(θ > threshold) + share·pr(θ = threshold), for units × components.

        It orders units as the log-odds do, stays finite where the probability rounds to 0 or 1,
        and is linear in the estimate when the posterior is normal.
        """
        return _probits(*self, float(threshold), float(share), folded)


def moments(weight: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
    """The means and sds of mixtures, whose components run along the last axis."""
    shape = np.broadcast_shapes(weight.shape, mean.shape, sd.shape)
    parts = (
        part if part.shape == shape else np.broadcast_to(part, shape) for part in (weight, mean, sd)
    )
    found = _moments(
        *(np.require(part, float, ["C", "W"]).reshape(-1, shape[-1]) for part in parts)
    )
    return found[0].reshape(shape[:-1]), found[1].reshape(shape[:-1])


@kernel
def _moments(weight: Array, mean: Array, sd: Array) -> Array:
    """Summed in order, so that components of no weight do not change the rounding."""
    found = np.empty((2, len(weight)))
    for i in range(len(weight)):
        centre = variance = 0.0
        for k in range(weight.shape[1]):
            centre += weight[i, k] * mean[i, k]
        for k in range(weight.shape[1]):
            variance += weight[i, k] * (sd[i, k] ** 2 + (mean[i, k] - centre) ** 2)
        found[0, i], found[1, i] = centre, math.sqrt(variance)
    return found


def log_normal(deviation: Array, variance: Array) -> Array:
    """The log density of a normal with mean 0."""
    return -0.5 * (deviation**2 / variance + np.log(variance)) - LOG_ROOT_TWO_PI


def log_sum(terms: Array) -> Array:
    """log Σ exp, over the last axis."""
    peak = terms.max(axis=-1)
    return peak + np.log(_total(terms - peak[..., None]))


def _total(logs: Array) -> Array:
    """Σ exp of logs that peak at 0. An exp that underflows takes ten times as long."""
    return np.exp(np.maximum(logs, -100.0)).sum(axis=-1)


def log_joint(prior: Mixture, estimate: Array, se: Array) -> Array:
    """log pr(component, estimate), for units on the last axis but one."""
    return prior.log_weight + log_normal(
        estimate[:, None] - prior.mean, prior.sd**2 + se[:, None] ** 2
    )


def update(prior: Mixture, estimate: Array, se: Array) -> Mixture:
    """The posterior of θ given estimate ~ N(θ, se²)."""
    joint = log_joint(prior, estimate, se)
    joint -= joint.max(axis=-1, keepdims=True)
    gain = prior.sd**2 / (prior.sd**2 + se[:, None] ** 2)
    return Mixture(
        joint - np.log(_total(joint))[..., None],
        prior.mean + gain * (estimate[:, None] - prior.mean),
        np.sqrt(gain) * se[:, None],
    )


def log_selected(mean: Array, variance: Array, limit: Array) -> Array:
    """log pr(|Y| > limit) for Y ~ N(mean, variance)."""
    sd = np.sqrt(variance)
    log_ndtr = scipy.special.log_ndtr
    return np.logaddexp(log_ndtr((mean - limit) / sd), log_ndtr((-mean - limit) / sd))


@kernel
def normal_above(x: float) -> float:
    """1 − Φ(x)."""
    return 0.5 * math.erfc(x * math.sqrt(0.5))


@kernel
def normal_density(x: float) -> float:
    """φ(x)."""
    return math.exp(-0.5 * x * x - LOG_ROOT_TWO_PI)


@kernel
def _mills_ratio(x: float) -> float:
    """(1 − Φ(x))/φ(x), by its asymptotic series: to 6e-9 at REACH, and to 1e-15 from 30."""
    r = 1 / (x * x)
    return (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r * (1 - 11 * r)))))) / x


@kernel
def quick_normal_above(x: float) -> float:
    """``normal_above`` to within 1e-11, from a table: it is most of the cost of a ranking."""
    if not abs(x) < REACH:
        return 1.0 if x < 0 else 0.0
    knot = int((x + REACH) * PER_SD + 0.5)
    at = knot / PER_SD - REACH
    d = x - at
    return TAIL[knot] - DENSITY[knot] * d * (1 - at * d / 2 + (at * at - 1) * d * d / 6)


@kernel
def vector_normal_above(x: float) -> float:
    """``normal_above`` to 1e-8 of itself, by arithmetic alone, so that loops over it vectorise."""
    size, root = min(abs(x), REACH), 0.0
    for power in range(ROOT_DEGREE + 1):
        root = root * size + _ROOT[power]
    for _ in range(SQUARINGS):
        root *= root
    tail = 0.5 / root
    return tail if x > 0 else 1 - tail


@kernel
def normal_cdf(x: Array, shift: float = 0.0) -> Array:
    """Φ(x + shift), to seven digits or better, at a quarter of the cost of SciPy's ``ndtr``."""
    cdf = np.empty(len(x))
    for i in range(len(x)):
        upper = -(x[i] + shift)
        if upper < REACH:
            cdf[i] = quick_normal_above(upper)
        else:
            cdf[i] = normal_density(upper) * _mills_ratio(upper) if upper < VANISHING else 0.0
    return cdf


@kernel
def _log_normal_above(x: float) -> float:
    if x < 30:
        return math.log(normal_above(x))
    return -0.5 * x * x - LOG_ROOT_TWO_PI + math.log(_mills_ratio(x))


@kernel
def _normal_quantile(log_tail: float) -> float:
    """The x ≥ 0 with this log of 1 − Φ(x), at most CERTAIN.

    Abramowitz & Stegun 26.2.23 is within 5e-4, and a step of Halley's method cubes the error.
    """
    t = math.sqrt(-2 * log_tail)
    if t > 1e9:
        return min(t, CERTAIN)
    x = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    reached = _log_normal_above(x)
    hazard = normal_density(x) / math.exp(reached) if x < 30 else 1 / _mills_ratio(x)
    step = (reached - log_tail) / hazard
    return x + step / (1 + step * (hazard - x) / 2)


@kernel
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high


@kernel
def _split(m: float, s: float, t: float, share: float, folded: bool) -> tuple[float, float]:
    """One component's mass above and below t, where an atom at t has ``share`` of it above."""
    m = abs(m) if folded else m
    if s == 0:
        up = share if m == t else (1.0 if m > t else 0.0)
        return up, 1 - up
    x = (t - m) / s
    small = normal_above(abs(x))
    up, down = (small, 1 - small) if x > 0 else (1 - small, small)
    mirror = normal_above((max(t, 0.0) + m) / s) if folded else 0.0
    return min(up + mirror, 1.0), max(down - mirror, 0.0)


@kernel
def _log_deep_tail(
    log_weight: Array, mean: Array, sd: Array, t: float, share: float, folded: bool, upper: bool
) -> float:
    """The log of one mixture's mass on one side of t, where that mass would underflow."""
    total = -math.inf
    for k in range(len(mean)):
        m, s = abs(mean[k]) if folded else mean[k], sd[k]
        if s == 0:
            term = np.log(_split(m, s, t, share, folded)[0 if upper else 1])
        else:
            term = _log_normal_above((t - m) / s if upper else (m - t) / s)
            if folded:
                ratio = math.exp(_log_normal_above((max(t, 0.0) + m) / s) - term)
                term += np.log1p(min(ratio, 1.0) if upper else -min(ratio, 1.0))
        total = _log_add(total, log_weight[k] + term)
    return total


@kernel
def _probits(
    log_weight: Array, mean: Array, sd: Array, t: float, share: float, folded: bool
) -> Array:
    """For each unit, the probit of its mass above t, found from the smaller of its two tails."""
    probits = np.empty(len(mean))
    for unit in range(len(mean)):
        above = below = 0.0
        for k in range(mean.shape[1]):
            weight = math.exp(log_weight[unit, k])
            if weight > 1e-14 * min(above, below):
                up, down = _split(mean[unit, k], sd[unit, k], t, share, folded)
                above, below = above + weight * up, below + weight * down
        upper, log_tail = above <= below, np.log(min(above, below))
        if min(above, below) < UNDERFLOW:
            log_tail = _log_deep_tail(
                log_weight[unit], mean[unit], sd[unit], t, share, folded, upper
            )
        size = 0.0 if above == below else _normal_quantile(log_tail)
        probits[unit] = -size if upper else size
    return probits


@kernel
def mass_above(
    weight: Array, mean: Array, sd: Array, t: float, folded: bool
) -> tuple[float, float]:
    """One mixture's mass above t, and its mass at t."""
    above = at = 0.0
    for k in range(len(weight)):
        m, s = abs(mean[k]) if folded else mean[k], sd[k]
        if s == 0 and m == t:
            at += weight[k]
        elif t < m - REACH * s or (folded and t < 0):
            above += weight[k]
        elif t < m + REACH * s:
            above += weight[k] * normal_above((t - m) / s)
            if folded and t + m < REACH * s:
                above += weight[k] * normal_above((t + m) / s)
    return above, at


@kernel
def upper_quantile(weight: Array, mean: Array, sd: Array, tail: float, folded: bool) -> float:
    """The smallest t above which one mixture has at most ``tail`` of mass, for 0 < tail < 1."""
    low, high = math.inf, -math.inf
    for k in range(len(weight)):
        m = abs(mean[k]) if folded else mean[k]
        low, high = min(low, m - REACH * sd[k]), max(high, m + REACH * sd[k])
    low = 0.0 if folded else low
    over, under = 1 - tail, -tail  # The excess of mass above ``low`` and above ``high``.
    for k in range(len(weight)):
        m = abs(mean[k]) if folded else mean[k]
        if sd[k] == 0 and low <= m <= high:
            above, at = mass_above(weight, mean, sd, m, folded)
            if above > tail:
                low, over = m, above - tail
            elif above + at > tail:
                return m
            else:
                high, under = m, above + at - tail
    # Between atoms the tail is continuous: the Illinois method, halving when it stalls.
    side, width = 0, math.inf
    for step in range(2000):
        t = low + (high - low) * over / (over - under)
        if step % 3 == 2:
            if high - low > width / 4:
                t = (low + high) / 2
            width = high - low
        if not low < t < high:
            t = (low + high) / 2
            if not low < t < high:
                break
        excess = mass_above(weight, mean, sd, t, folded)[0] - tail
        if abs(excess) <= 1e-13 * min(tail, 1 - tail):
            return t
        if excess > 0:
            low, over, under, side = t, excess, under / 2 if side > 0 else under, 1
        else:
            high, under, over, side = t, excess, over / 2 if side < 0 else over, -1
    return high
