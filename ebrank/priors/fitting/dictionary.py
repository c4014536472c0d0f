"""The shape of u, as a mixture over a dictionary of normals of many widths.

Maximum likelihood alone would fit the noise with narrow components. Akaike's argument says by how
much: a component with k parameters that is fitted to m units flatters each of them by about k/m.
So the likelihood of each one away from the centre is discounted by that much. The problem stays
convex, its solution is sparse, and such a component is used only if enough units call for it.
"""

from typing import NamedTuple, Self

import numpy as np

from ebrank.core.types import Array
from ebrank.numerics.cells import weighted_quantile
from ebrank.priors.fitting.marginal import Columns, MixtureScores

# Centred components have this many sds to each doubling, and fewer beyond the bulk of the units.
RUNGS = 3
# Other components are this many sds apart, counting the noise of the more precise units. Each width
# has at most this many of them, where the units are densest.
SPACING, MOST_PLACES = 0.8, 24
# The log-likelihood that a component away from the centre costs, if it is as wide as the study. It
# grows as the square root of how much narrower the component is.
PLACED_COST = 3.0
# Far from the centre, one whose sd is this share of its mean counts as that wide.
TAIL_WIDTH = 0.45
# It is higher by this for each unit, since very many units can tell apart shapes that rank alike.
DETAIL_COST = 1e-4
# The dictionary starts at this share of the sd that the data could just tell from an atom.
FLOOR = 0.8
# No component's sd is under this share of the least width of the cells where it lies.
CELL_SHARE = 0.55
# On a log or logit scale, no component is wider than this unless the bulk of the units is.
WIDEST_LOG_SD = 3.0
# Noise alone seldom takes a unit this many standard errors from the centre.
REMOTE = 4.0
# This many steps of EM give a smooth first estimate of each unit's density.
PILOT_STEPS = 10
# The weights are solved to within this much log-likelihood, and this much more for each unit.
GAP, GAP_PER_UNIT = 0.01, 1e-6


class Normals(NamedTuple):
    """Normals on the scale of u. If ``mirrored``, each stands for an equal pair at ± its mean."""

    weights: Array
    means: Array
    sds: Array
    mirrored: bool = False

    @property
    def sizes(self) -> Array:
        """Each component's root mean square."""
        return np.hypot(self.means, self.sds)

    def at(self, centre: Array, scale: Array) -> list[Array]:
        """The means of θ, as components × nodes, and their mirror images if there are any."""
        shift = self.means[:, None] * scale
        if self.mirrored and self.means.any():
            return [centre + shift, centre - shift]
        return [centre + shift]

    def by_log_scale(self, scores: MixtureScores, scale: Array) -> Array:
        """The scores for each component's log scale, as components × nodes."""
        by_variance = 2 * (self.sds[:, None] * scale) ** 2 * scores.by_variance
        return self.means[:, None] * scale * scores.by_mean + by_variance

    def written_out(self) -> tuple[Self, Array]:
        """Each mirrored pair as two components, and the place that each component came from.

        The weights may have a leading axis of draws.
        """
        copies = 1 + (self.mirrored & (self.means != 0))
        source = np.repeat(np.arange(len(copies)), copies)
        means = np.where(np.diff(source, prepend=-1), 1, -1) * self.means[source]
        return type(self)((self.weights / copies)[..., source], means, self.sds[source]), source

    def take(self, which: Array) -> Self:
        return type(self)(self.weights[which], self.means[which], self.sds[which], self.mirrored)


def ladder(floor: float, bulk: float, farthest: float) -> Array:
    """Sds from ``floor`` to beyond ``farthest``. Past ``bulk`` the rungs grow apart."""
    top = np.log2(max(bulk, 2 * floor) / floor)
    start = max(top - 7, min(1.0, top - 1))
    fine = np.arange(start, top + 0.01, 1 / RUNGS)
    coarse = fine[-1] + np.cumsum(np.repeat([0.5, 1, 2, 8], [2, 5, 12, 60]))
    rungs = np.concatenate([np.arange(0, start - 0.2, max(start / 6, 0.5)), fine, coarse])
    return floor * 2 ** rungs[: np.searchsorted(rungs, np.log2(farthest / floor)) + 1]


def places(
    u: Array, se: Array, weight: Array, floor: float, noise: float, widest: float, mirrored: bool
) -> tuple[Array, Array]:
    """The means and sds of components away from the centre: a grid for each doubling of the sd."""
    means, sds = [np.empty(0)], [np.empty(0)]
    # Widths far below the noise are all alike, so only the narrowest of them is kept.
    widths = widest / 2.0 ** np.arange(12)
    for sd in [*widths[widths > max(1.5 * floor, noise / 3)], floor]:
        spacing = SPACING * np.hypot(sd, noise)
        # A unit much noisier than a component says little of where it should be.
        say = weight / (1 + (se / spacing / 2) ** 2)
        cells, which = np.unique(
            np.rint((np.abs(u) if mirrored else u) / spacing), return_inverse=True
        )
        held = np.bincount(which, say)
        densest = np.argsort(-held, kind="stable")[: MOST_PLACES // (1 + mirrored)]
        if held[densest].sum() < say.sum() / 4:
            break
        cells = np.sort(cells[densest[(held[densest] > 1) & (cells[densest] != 0)]])
        means.append(spacing * cells)
        sds.append(np.full(len(cells), sd))
    return np.concatenate(means), np.concatenate(sds)


def tail_places(remote: Array, spread: float) -> tuple[Array, Array]:
    """Components for one tail alone, which widen in proportion to their distance.

    Without them a one-sided tail would be fitted by narrow components on a few leading units.
    """
    remote = remote[TAIL_WIDTH * np.abs(remote) > spread]
    rungs = np.sign(remote) * 2 ** (np.rint(2 * np.log2(np.abs(remote) / spread)) / 2)
    means = spread * np.unique(rungs)
    return means, TAIL_WIDTH * np.abs(means)


class Residuals(NamedTuple):
    """Where a study's nodes lie on the scale of u, with their weights as in ``Problem``."""

    u: Array
    se: Array
    counts: Array
    repeats: Array
    #: The prior information about a component's variance; 0 except on a log or logit scale.
    known: float = 0.0
    #: As ``Evidence.relative_cell``.
    relative_cell: float = 0.0

    @property
    def units(self) -> Array:
        """How many independent units each node holds."""
        return self.counts / self.repeats

    def dictionary(self, *, placed: bool, mirrored: bool, lean: float) -> tuple[Normals, Array]:
        """Centred components, others too if ``placed``, and the log-likelihood that each costs.

        A centred component's mean is −``lean`` times its variance.
        """
        (u, se, counts, _, known, relative_cell), units = self, self.units
        noise, typical = weighted_quantile(se, counts, [0.1, 0.5])
        spread = max(weighted_quantile(np.abs(u), counts / (se**2 + noise**2), 0.5) / 0.6745, noise)
        floor = resolution(se, units)
        floor *= FLOOR * (1 + known * floor**4) ** -0.25
        farthest = 1.5 * np.abs(u)[np.abs(u) > REMOTE * se].max(initial=4 * spread)
        sds = ladder(floor, 3 * spread, max(farthest, 3 * typical))
        if known:
            sds = sds[sds <= max(WIDEST_LOG_SD, spread)]
        means = np.zeros(len(sds))
        if placed:
            at, widths = places(u, se, counts, floor, noise, spread, mirrored)
            # One that is narrower than the cells around it would fit single nodes.
            cell = CELL_SHARE * relative_cell * np.abs(at)
            least = np.sqrt(np.maximum(cell**2 - se.min() ** 2, 0))
            more = np.array([at, np.maximum(widths, least)])[:, widths > least / 2]
            # The centred components serve a symmetric prior's tails.
            tails = tail_places(u[:0] if mirrored else u[np.abs(u) > REMOTE * se], spread)
            means, sds = np.hstack([(means, sds), more, tails])
        plain = np.maximum(spread, TAIL_WIDTH * np.abs(means))
        detail = PLACED_COST * np.sqrt(plain / sds) + DETAIL_COST * units.sum()
        costs = np.where(means == 0, 0.0, detail)
        if known:  # On a log scale, each component's size has a standard half-normal prior.
            costs += (means**2 + sds**2) / 2
        means = np.where(means == 0, -lean * sds**2, means)
        return Normals(np.ones(len(sds)), means, sds, mirrored), costs


def resolution(se: Array, units: Array) -> float:
    """The sd of the narrowest normal that these data could tell from an atom.

    The information about a variance near 0 is Σ 1/(2 se⁴). The few most precise units are counted
    as no better than the next, so that one of them cannot set the answer.
    """
    least = weighted_quantile(se, units, min(5 / units.sum() + 0.002, 0.25))
    return float(least * (units @ np.minimum(least / se, 1) ** 4 / 2) ** -0.25)


def discounted_weights(columns: Columns, costs: Array, counts: Array, repeats: Array) -> Array:
    """The best weights, once each component's cost is shared among the units that it rests on.

    ``repeats`` is how many times each node's data are counted: more than 1 in a sample of units.
    The columns are discounted in place.
    """
    joint = columns.joint
    pilot = np.ones(len(joint))
    for _ in range(PILOT_STEPS):
        pilot *= joint @ (counts / (pilot @ joint))
    # The number of those units is the effective sample size of the component's likelihood ratios.
    density = pilot @ joint
    squares = np.einsum("kn,kn,n->k", joint, joint, counts * repeats / density**2)
    members = np.maximum((joint @ (counts / density)) ** 2 / squares, 1)
    discount = np.exp(-np.minimum(costs / members, 50))
    joint *= discount[:, None]
    return columns.best_weights(counts, gap=GAP + GAP_PER_UNIT * counts.sum())
