"""The hierarchical family's shapes, and the choice among them.

A shape has the same number of components for every study, so that its model compiles only once.
"""

import numpy as np

from ebrank.core.cells import weighted_quantile
from ebrank.core.types import Array
from ebrank.priors.dependence import Dependence
from ebrank.priors.evidence import Evidence
from ebrank.priors.families.gaussian import fit_gaussian
from ebrank.priors.fitting.precision import dependent_fit, term_cost
from ebrank.priors.fitting.profile import (
    CENTRE,
    GAIN,
    Fit,
    Shape,
    Term,
    centre_terms,
    flat_curves,
    move,
    optimise,
    weigh,
)

# The log-likelihood that each shape must gain over the Gaussian before ``auto`` takes it. Chance
# alone seldom gives a Gaussian study as much.
COSTS = {"gaussian": 0.0, "scale-mixture": 2.0, "nonparametric": 10.0}
# The knots always fit very many units a little better, and can fit a few far too well. So they
# must also gain this much for each unit, and need this many. A slope must gain a tenth as much.
DETAIL, FEWEST_FOR_KNOTS = 2e-4, 50
# The scale mixture's sds between its narrowest and its widest, and the bounds on their ratio.
RUNGS, RUNG_RATIO = 10, (1.2, 2.2)
# Two rungs only roughly mimic a normal between them, so the ladder is tried at these offsets.
SHIFTS = (0.0, 1 / 3, 2 / 3)
# The nonparametric shape's narrow components; half as many ± pairs if it is symmetric.
KNOTS = 24


def best_shape(evidence: Evidence, shapes: tuple[str, ...], dependence: bool) -> tuple[str, Fit]:
    """The shape's name and its maximum-likelihood fit, around which the sampler is laid out."""
    # Under a cut-off, a Gaussian would leave no room for the nulls that passed it by chance.
    unsuited = {"gaussian": evidence.cutoff > 0, "nonparametric": evidence.count < FEWEST_FOR_KNOTS}
    shapes = tuple(name for name in shapes if not unsuited.get(name)) or shapes
    flat = flat_curves(evidence)
    if evidence.cutoff:  # The median of two separate tails lies in one of them.
        flat = move(flat, (CENTRE,), -flat.centre[:1])
    fits = _fits(evidence, shapes, flat, centre_terms(evidence))
    # What looks like a dependence under heavy tails may be no more than another shape.
    if dependence and (found := dependent_fit(evidence)):
        fits += _fits(evidence, shapes, found.curves, found.terms)

    slope_cost = term_cost(evidence) + DETAIL * evidence.count / 10
    costs = dict(COSTS)
    costs["nonparametric"] += DETAIL * evidence.count

    def score(candidate: tuple[str, Fit]) -> float:
        name, fit = candidate
        return fit.log_likelihood - costs[name] - fit.slope_count * slope_cost

    return max(fits, key=score)


def _fits(
    evidence: Evidence, shapes: tuple[str, ...], curves: Dependence, terms: tuple[Term, ...]
) -> list[tuple[str, Fit]]:
    u = evidence.standardised(curves)
    # The knots' weights can already put the mass anywhere, so their centre needs no constant.
    slopes = tuple(term for term in terms if term != CENTRE)
    fitters = {
        "gaussian": lambda: fit_gaussian(evidence, curves, terms, GAIN),
        "scale-mixture": lambda: max(
            (optimise(weigh(evidence, _ladder(u, shift), curves, terms)) for shift in SHIFTS),
            key=lambda fit: fit.log_likelihood,
        ),
        "nonparametric": lambda: optimise(weigh(evidence, _knots(u), curves, slopes)),
    }
    return [(name, fitter()) for name, fitter in fitters.items() if name in shapes]


def _ladder(u: Evidence, shift: float) -> Shape:
    """Normals about one centre. An outlier takes the widest, and moves none of the others."""
    narrowest, reach = _narrowest(u), _reach(u)
    low = max(_detail(u) / 4, 1.6 * narrowest)
    high = weighted_quantile(reach, u.weight, 1 - 2.5 / u.count) / 1.5
    ratio = np.clip((high / low) ** (1 / (RUNGS - 1)), *RUNG_RATIO)
    sds = low * ratio ** (np.arange(RUNGS + 1) + shift)
    sds[-1] = max(sds[-1], reach.max())
    # An atom whose place is unknown would give the centre a mode at every precise estimate.
    return Shape(np.zeros(RUNGS + 2), np.append(0.0 if u.symmetric else narrowest, sds))


def _knots(u: Evidence) -> Shape:
    """Overlapping normals, closest where the estimates are densest, and two wide ones."""
    count = KNOTS // 2 if u.symmetric else KNOTS
    width = _detail(u) * max(0.25, 2 * u.count ** (-1 / 3))
    # The noisiest estimates say little about where the effects are, so they are drawn in.
    places = np.sign(u.estimate) * np.maximum(
        _reach(u), np.minimum(np.abs(u.estimate), 2 * u.spread)
    )
    if u.cutoff:  # The units that were left out still have effects.
        places = np.append(places, places * np.linspace(0, 1, len(places)))
    bins, which = np.unique(np.floor(places / width), return_inverse=True)
    # Knots as dense as the cube root of the density minimise the squared error of rounding to them.
    share = np.bincount(which, np.resize(u.weight, len(places))) ** (1 / 3)
    reached = np.cumsum(share)
    wanted = (np.arange(count) + 0.5) / count * reached[-1]
    at = np.searchsorted(reached, wanted)
    means = width * (bins[at] + 1 - (reached[at] - wanted) / share[at])
    gaps = np.diff(means)
    sds = np.maximum(
        0.7 * np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1])), _narrowest(u)
    )
    narrowest = 0.0 if u.symmetric else _narrowest(u)
    wide = 2 * max(float(weighted_quantile(np.abs(means), np.ones(count), 0.9)), u.spread)
    return Shape(
        np.append(means, [0.0, 0.0, 0.0]),
        np.append(sds, [narrowest, wide, max(1.5 * wide, _reach(u).max())]),
        u.symmetric,
    )


def _reach(u: Evidence) -> Array:
    """How far each effect is from the centre, beyond what its noise could explain."""
    return np.sqrt(np.maximum(u.estimate**2 - (2 * u.se) ** 2, 0))


def _detail(u: Evidence) -> float:
    """The width of the bulk of the estimates, those below a cut-off included."""
    return u.se_quantile(0.25) if u.cutoff else u.spread


def _narrowest(u: Evidence) -> float:
    """An sd too small for this many units to tell from 0."""
    return float(0.7 * _detail(u) * u.count**-0.25)
