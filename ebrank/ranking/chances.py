"""The chance that a unit's true rank is at most N, without simulation.

A unit is in the top N when fewer than N others are above it. On a ladder of values t, the number of
units above t is a sum of independent indicators, so its characteristic function is a product.
Dividing by the unit's own factor leaves that of the others, and inverting gives the chance that
they number fewer than N. That is then averaged over the unit's own θ.
"""

import math
from typing import NamedTuple

import numpy as np

from ebrank.core.compiled import kernel
from ebrank.core.threads import in_threads
from ebrank.core.types import Array, By
from ebrank.numerics.mixtures import REACH, Mixture, quick_normal_above, upper_quantile
from ebrank.posterior.ensembles import oriented, oriented_posterior
from ebrank.posterior.protocol import Posterior

# The ladder reaches this many sds of the count, and this many units more, on each side of N.
SDS, MARGIN = 4.0, 6.0
# Rungs are at most this many sds of the count apart, which leaves an error of about 0.003.
STEP, LEAST_SD = 0.3, 0.6
# The characteristic function has died away by this many frequencies, or they reach π.
FREQUENCIES = 20
# A count with a larger sd than this is described well by three cumulants.
NEARLY_NORMAL = 4.0
# Units with less chance than this of passing the ladder's foot count as a Poisson number.
CONTENDING = 0.02
# A unit whose chance of being above t changes by less than this along the whole ladder has the
# same chance of the top N as of passing the list's threshold, to within about 0.002.
STEADY = 0.03
# A chance this near to 0 or 1 is taken as sure.
SURE = 3e-4
# Lighter components are left out.
NEGLIGIBLE = 1e-5
# An atom is given this share of a typical sd, which puts its units in random order.
ATOM_WIDTH = 1e-6
# Room for the rungs, and for halving a step down to the last bit of a float.
MOST_RUNGS = 2400

# Weights, means and sds, with the components along the last axis.
Laws = tuple[Array, Array, Array]


class Ladder(NamedTuple):
    """For one draw of the prior: values of t, falling, and the law of the count above each."""

    rungs: Array
    #: Rungs × frequencies: the characteristic function, times the weights that invert it.
    terms: Array
    #: exp(iω) − 1 at each frequency.
    turns: Array
    atom_sd: float


def ladders(posterior: Posterior, top: int, by: By, threshold: float) -> list[Ladder]:
    """A ladder for each draw, about the oriented ``threshold`` of a list of ``top``."""
    nodes, marginals, folded = posterior.summed, posterior.marginals, by == "magnitude"
    ensembles = posterior.oriented_ensembles(by)
    reach = top + SDS * math.sqrt(top) + MARGIN
    foot = posterior.threshold(reach, by)[0] if 20 * reach < posterior.count else -np.inf
    highest = oriented(posterior.survey.ranges, by).max(axis=0)
    rows = np.flatnonzero(highest >= min(foot, highest.max()))

    def contenders(batch: slice) -> tuple[Array, ...]:
        part = nodes[rows[batch]]
        laws = oriented_posterior(marginals(part), by)
        weight, kept = laws.weight, slice(None)
        if foot > -np.inf:
            kept = _any_above(weight, laws.mean, laws.sd, foot, folded)  # type: ignore[assignment]
        return weight[:, kept], laws.mean[:, kept], laws.sd[:, kept], part.counts[kept]

    *parts, kept_counts = zip(*in_threads(contenders, marginals.batches(len(rows))), strict=True)
    (weight, mean, sd), units = map(_joined, parts), np.concatenate(kept_counts)
    width = _atom_sd(ensembles[0].mean, ensembles[0].sd, threshold)
    made = []
    for draw, h in enumerate(ensembles):
        # With several draws, this one's ladder may reach below the foot of them all.
        near = oriented(h.mean, "magnitude" if folded else "effect") + REACH * h.sd >= foot
        near |= len(ensembles) > 1
        ensemble = h.weight[near], h.mean[near], np.maximum(h.sd[near], width)
        laws = weight[draw], mean[draw], np.maximum(sd[draw], width)
        made.append(_ladder(ensemble, posterior.count, laws, units, top, folded, width))
    return made


def excess_chance(ladders: list[Ladder], laws: Mixture, passing: Array, folded: bool) -> Array:
    """The chance of the top N, less ``passing``, the chance of being beyond its threshold.

    ``laws`` are oriented, and are draws × units × components.
    """
    total, changing = np.zeros(len(passing)), np.zeros(len(passing), bool)
    for ladder, weight, mean, sd in zip(ladders, laws.weight, laws.mean, laws.sd, strict=True):
        _add_chances(*ladder, weight, mean, sd, folded, len(ladders) == 1, total, changing)
    return np.where(changing, total / len(ladders) - passing, 0.0)


def _joined(parts: tuple[Array, ...]) -> Array:
    """Batches of draws × units × components as one. Those with fewer components are padded."""
    if len(parts) == 1:
        return np.ascontiguousarray(parts[0])
    most = max(part.shape[-1] for part in parts)
    return np.hstack([np.pad(part, [(0, 0), (0, 0), (0, most - part.shape[-1])]) for part in parts])


def _atom_sd(mean: Array, sd: Array, threshold: float) -> float:
    if sd.all():
        return 0.0
    typical = np.median(sd[sd > 0]) if sd.any() else np.ptp(mean) or 1.0
    return float(max(ATOM_WIDTH * typical, 1e-11 * abs(threshold)))


@kernel
def _above(weight: Array, mean: Array, sd: Array, least_sd: float, t: float, folded: bool) -> float:
    """One mixture's mass above t."""
    total = 0.0
    for k in range(len(weight)):
        if weight[k] > NEGLIGIBLE:
            m, s = mean[k], max(sd[k], least_sd)
            share = quick_normal_above((t - m) / s)
            total += weight[k] * (share + quick_normal_above((t + m) / s) if folded else share)
    return total


@kernel
def _any_above(weight: Array, mean: Array, sd: Array, t: float, folded: bool) -> Array:
    """Which units contend in some draw."""
    kept = np.zeros(weight.shape[1], np.bool_)
    for d in range(len(weight)):
        for i in range(len(kept)):
            kept[i] |= _above(weight[d, i], mean[d, i], sd[d, i], 1e-300, t, folded) >= CONTENDING
    return kept


def _ladder(
    ensemble: Laws, count: int, laws: Laws, units: Array, top: int, folded: bool, atom_sd: float
) -> Ladder:
    """The ladder for one draw, from its ensemble and the laws of the nodes that contend."""
    centre = upper_quantile(*ensemble, top / count, folded)
    count_sd = math.sqrt(max(top - _sum_of_squares(*laws, units, centre, folded), 0.0))
    weight, mean, sd = ensemble
    highest = ((np.abs(mean) if folded else mean) + REACH * sd).max()
    lowest = 0.0 if folded else (mean - REACH * sd).min()
    rungs, expected = _rungs(count * weight, mean, sd, lowest, highest, top, count_sd, folded)

    # Counts within ``half`` of N are told apart. The frequencies avoid 0 and π.
    half = math.ceil(2 * SDS * count_sd + 1.5 * MARGIN)
    angle = (np.arange(min(half, FREQUENCIES)) + 0.5) * (math.pi / half)
    turns = np.exp(1j * angle) - 1
    # The units that are not multiplied in one by one count by their first three cumulants, which
    # start as those of a Poisson count.
    terms, cumulants = np.ones((len(rungs), len(angle)), complex), np.array([expected] * 3)
    _multiply(
        *laws, units, rungs, expected, turns, count_sd < NEARLY_NORMAL, folded, terms, cumulants
    )
    first, second, third = cumulants[..., None]
    phase = (first - top + 0.5) * angle + third * (turns.imag - angle)
    terms *= np.exp(np.maximum(second, 0) * turns.real + 1j * phase) / (
        2 * half * np.sin(angle / 2)
    )

    # Only the rungs between the last at which the count is surely below N, and the first at which
    # it is surely above, are kept. Further out the count may be too certain for these frequencies
    # to describe, and its chances ripple.
    below = 0.5 - terms.imag.sum(axis=1)
    beyond = 0.5 + (terms @ (1 + turns).conj()).imag
    start = np.flatnonzero((below > 1 - SURE) & (expected < top)).max(initial=0)
    stop = np.flatnonzero((beyond > 1 - SURE) & (expected > top)).min(initial=len(rungs)) + 1
    return Ladder(rungs[start:stop], terms[start:stop], turns, atom_sd)


@kernel
def _sum_of_squares(
    weight: Array, mean: Array, sd: Array, units: Array, t: float, folded: bool
) -> float:
    """Σ pr(θ > t)², by which the count's variance falls short of its mean."""
    total = 0.0
    for i in range(len(units)):
        total += units[i] * _above(weight[i], mean[i], sd[i], 0.0, t, folded) ** 2
    return total


@kernel
def _rungs(
    units: Array,
    mean: Array,
    sd: Array,
    lowest: float,
    highest: float,
    top: int,
    count_sd: float,
    folded: bool,
) -> tuple[Array, Array]:
    """Values of t, and the expected count above each, by halving every step that is too long.

    Finished rungs fill the arrays from the front, and those that wait are stacked from the back.
    """
    rungs, expected = np.empty(MOST_RUNGS), np.empty(MOST_RUNGS)
    done, waiting, reach = 0, MOST_RUNGS - 1, SDS * count_sd + MARGIN
    rungs[done], expected[done] = highest, 0.0
    rungs[waiting], expected[waiting] = lowest, _above(units, mean, sd, 0.0, lowest, folded)
    while waiting < MOST_RUNGS and expected[done] < top + reach:
        fewer, more = expected[done], expected[waiting]
        middle = (rungs[done] + rungs[waiting]) / 2
        longest = STEP * max(max(count_sd, LEAST_SD), max(fewer - top, top - more) / 2)
        if more < top - reach:
            rungs[done], expected[done] = rungs[waiting], more
            waiting += 1
        elif (
            more - fewer > longest and rungs[waiting] < middle < rungs[done] and waiting > done + 1
        ):
            waiting -= 1
            rungs[waiting], expected[waiting] = middle, _above(units, mean, sd, 0.0, middle, folded)
        else:
            done += 1
            rungs[done], expected[done] = rungs[waiting], more
            waiting += 1
    return rungs[: done + 1], expected[: done + 1]


@kernel
def _multiply(
    weight: Array,
    mean: Array,
    sd: Array,
    units: Array,
    rungs: Array,
    expected: Array,
    turns: Array,
    exactly: bool,
    folded: bool,
    terms: Array,
    cumulants: Array,
) -> None:
    """Bring each node into the characteristic function: by its factor, or by its cumulants."""
    for i in range(len(units)):
        w = units[i]
        least = _above(weight[i], mean[i], sd[i], 0.0, rungs[0], folded)
        rise = _above(weight[i], mean[i], sd[i], 0.0, rungs[-1], folded) - least
        for j in range(len(rungs)):
            if rise > (STEADY if exactly else 3 * STEADY):
                s = _above(weight[i], mean[i], sd[i], 0.0, rungs[j], folded)
            else:
                s = least + rise * (expected[j] - expected[0]) / (expected[-1] - expected[0])
            if exactly and s * (1 - s) > CONTENDING:
                for m in range(len(turns)):
                    real, imaginary = 1 + s * turns[m].real, s * turns[m].imag
                    if w != 1:
                        size = math.pow(real * real + imaginary * imaginary, w / 2)
                        angle = w * math.atan2(imaginary, real)
                        real, imaginary = size * math.cos(angle), size * math.sin(angle)
                    terms[j, m] *= complex(real, imaginary)
                for order in range(3):
                    cumulants[order, j] -= w * s
            else:
                cumulants[1, j] -= w * s * s
                cumulants[2, j] -= w * s * s * (3 - 2 * s)


@kernel
def _add_chances(
    rungs: Array,
    terms: Array,
    turns: Array,
    atom_sd: float,
    weight: Array,
    mean: Array,
    sd: Array,
    folded: bool,
    skip_steady: bool,
    total: Array,
    changing: Array,
) -> None:
    """Add each unit's chance given one draw, and mark those whose chance is not steady."""
    for i in range(len(weight)):
        w, m, s = weight[i], mean[i], sd[i]
        own = _above(w, m, s, atom_sd, rungs[0], folded)
        last = _above(w, m, s, atom_sd, rungs[-1], folded)
        changing[i] |= last - own > STEADY
        if last - own < 1e-4 or (skip_steady and not changing[i]):
            total[i] += (own + last) / 2
            continue
        # Between rungs the unit is listed with the chance that the N-th of the others is below it.
        room = 1.0
        for j in range(len(rungs)):
            before, own = own, _above(w, m, s, atom_sd, rungs[j], folded)
            fewer = 0.5
            for k in range(len(turns)):
                a, b = 1 + own * turns[k].real, own * turns[k].imag
                fewer -= (terms[j, k].imag * a - terms[j, k].real * b) / (a * a + b * b)
            between = (before + own) / 2
            if own - before > 2 * STEP:  # The unit is far more precise than the ladder is fine.
                between = 0.0
                for part in range(16):
                    t = rungs[j] + (rungs[j - 1] - rungs[j]) * (part + 0.5) / 16
                    between += _above(w, m, s, atom_sd, t, folded) / 16
            total[i] += (room - fewer) * between
            room = fewer
        total[i] += room * own
