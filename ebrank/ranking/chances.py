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
from ebrank.core.mixtures import REACH, Mixture, quick_normal_above, upper_quantile
from ebrank.core.threads import in_threads
from ebrank.core.types import Array, By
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
    nodes, marginals, folded = posterior.nodes, posterior.marginals, by == "magnitude"
    ensembles = posterior.oriented_ensembles(by)
    reach = top + SDS * math.sqrt(top) + MARGIN
    foot = posterior.threshold(reach, by)[0] if 20 * reach < posterior.count else -np.inf
    highest = oriented(posterior.survey.ranges, by).max(axis=0)
    nodes = nodes[highest >= min(foot, highest.max())]
    counts = nodes.counts

    def contenders(batch: slice) -> tuple[Array, ...]:
        laws = oriented_posterior(marginals(nodes[batch]), by)
        weight, kept = laws.weight, slice(None)
        if foot > -np.inf:
            kept = _any_above(weight, laws.mean, laws.sd, foot, folded)  # type: ignore[assignment]
        return weight[:, kept], laws.mean[:, kept], laws.sd[:, kept], counts[batch][kept]

    *parts, kept_counts = zip(*in_threads(contenders, marginals.batches(len(nodes))), strict=True)
    (weight, mean, sd), units = map(_joined, parts), np.concatenate(kept_counts)
    width = _atom_sd(ensembles[0].mean, ensembles[0].sd, threshold)
    made = []
    for draw, h in enumerate(ensembles):
        # With several draws, this one's ladder may reach below the foot of them all.
        near = oriented(h.mean, "magnitude" if folded else "effect") + REACH * h.sd >= foot
        near |= len(ensembles) > 1
        ensemble = h.weight[near] * posterior.count, h.mean[near], np.maximum(h.sd[near], width)
        laws = weight[draw], mean[draw], np.maximum(sd[draw], width)
        made.append(Ladder(*_ladder(ensemble, laws, units, float(top), folded), width))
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


@kernel
def _rungs(ensemble: tuple[Array, Array, Array], top: float, sd: float, folded: bool) -> Array:
    """Rungs × (t, the expected count above it), by halving each step that is too long."""
    weight, mean, sds = ensemble
    high = (np.abs(mean) if folded else mean) + REACH * sds
    low = 0.0 if folded else (mean - REACH * sds).min()
    reach = SDS * sd + MARGIN
    rungs = [(high.max(), 0.0)]
    waiting = [(low, weight.sum())]
    while waiting and rungs[-1][1] < top + reach:
        (upper, fewer), (lower, more) = rungs[-1], waiting[-1]
        middle = (upper + lower) / 2
        distance = max(fewer - top, top - more, 0.0)
        if more < top - reach:
            rungs[-1] = waiting.pop()
        elif more - fewer > STEP * max(sd, LEAST_SD, distance / 2) and lower < middle < upper:
            waiting.append((middle, _above(weight, mean, sds, 0.0, middle, folded)))
        else:
            rungs.append(waiting.pop())
    return np.array(rungs)


@kernel
def _ladder(
    ensemble: tuple[Array, Array, Array],
    laws: tuple[Array, Array, Array],
    units: Array,
    top: float,
    folded: bool,
) -> tuple[Array, Array, Array]:
    weight, mean, sd = laws
    count = ensemble[0].sum()
    centre = upper_quantile(ensemble[0] / count, ensemble[1], ensemble[2], top / count, folded)
    variance = top
    for i in range(len(units)):
        variance -= units[i] * _above(weight[i], mean[i], sd[i], 0.0, centre, folded) ** 2
    count_sd = math.sqrt(max(variance, 0.0))
    found = _rungs(ensemble, top, count_sd, folded)
    rungs, expected = found[:, 0].copy(), found[:, 1]

    # Counts within half a period of N are told apart. The frequencies avoid 0 and π.
    half = math.ceil(2 * SDS * count_sd + 1.5 * MARGIN)
    angle = (np.arange(min(half, FREQUENCIES)) + 0.5) * math.pi / half
    turns = np.exp(1j * angle) - 1
    product = np.ones((len(rungs), len(angle)), np.complex128)
    # The cumulants of the rest start as those of a Poisson count.
    first, second, third = expected.copy(), expected.copy(), expected.copy()
    for i in range(len(units)):
        w = units[i]
        least = _above(weight[i], mean[i], sd[i], 0.0, rungs[0], folded)
        most = _above(weight[i], mean[i], sd[i], 0.0, rungs[-1], folded)
        for j in range(len(rungs)):
            if most - least > (0.1 if count_sd > NEARLY_NORMAL else STEADY):
                s = _above(weight[i], mean[i], sd[i], 0.0, rungs[j], folded)
            else:
                s = least + (most - least) * (expected[j] - expected[0]) / (
                    expected[-1] - expected[0]
                )
            if count_sd < NEARLY_NORMAL and s * (1 - s) > CONTENDING:
                for m in range(len(angle)):
                    factor = 1 + s * turns[m]
                    product[j, m] *= factor if w == 1 else factor**w
                first[j], second[j], third[j] = (
                    first[j] - w * s,
                    second[j] - w * s,
                    third[j] - w * s,
                )
            else:
                second[j] -= w * s * s
                third[j] -= w * s * s * (3 - 2 * s)
    for m, omega in enumerate(angle):
        turn, inverting = turns[m], 1 / (2 * half * math.sin(omega / 2))
        for j in range(len(rungs)):
            phase = (first[j] - top + 0.5) * omega + third[j] * (turn.imag - omega)
            product[j, m] *= np.exp(complex(max(second[j], 0.0) * turn.real, phase)) * inverting
    # Only the rungs at which the list's end is in doubt are kept: where the count of all the units
    # is neither surely below N nor surely above it.
    below = 0.5 - product.imag.sum(axis=1)
    beyond = 0.5 + (product * np.exp(-1j * angle)).imag.sum(axis=1)
    start, stop = 0, len(rungs)
    while start < stop - 2 and below[start + 1] > 1 - SURE:
        start += 1
    while start < stop - 2 and beyond[stop - 2] > 1 - SURE:
        stop -= 1
    return rungs[start:stop], product[start:stop], turns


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
