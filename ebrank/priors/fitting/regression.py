"""The coefficients of the centre, the log scale and the share of large effects, given a shape.

They are fitted by Newton's method on the penalised likelihood, and the penalties are chosen anew
at each step. The shape's overall scale and weights move too, so that no coefficient is credited
with what the shape could explain.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ebrank.core.types import Array
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.scales import Identity, Logit
from ebrank.likelihoods.selection.rules import Selection
from ebrank.priors.design.effects import CURVES
from ebrank.priors.design.regressors import POLYNOMIAL, Penalties, Regressors
from ebrank.priors.design.shrinkage import Shrunk, group_variances, shrink
from ebrank.priors.evidence import LINK_CENTRE_SD, LINK_SPREAD
from ebrank.priors.fitting.dictionary import Normals
from ebrank.priors.fitting.marginal import MixtureScores, mixture_scores

# Newton's method stops when a step promises less log-likelihood than this for each parameter ...
GAIN = 0.01
# ... plus this for each unit, or after this many steps.
GAIN_PER_UNIT, MOST_STEPS = 1e-7, 12
# The variance of a flat prior on the centre, in squared spreads.
FLAT_VARIANCE = 1e14
# The prior variances of the log scale's constant and of each log weight, about the shape's own.
SCALE_VARIANCE, WEIGHT_VARIANCE = 0.7, 1.0


@dataclass(frozen=True, eq=False)
class Problem:
    """Nodes with their columns. The centre's coefficients are in units of ``spread``.

    ``repeats`` is how many times each node's data are counted: more than 1 in a sample of units.
    """

    nodes: Units
    repeats: Array
    selection: Selection | None
    symmetric: bool
    median: float
    spread: float
    regressors: Regressors

    @cached_property
    def powers(self) -> Array:
        return self.regressors.powers(self.nodes.likelihood.design_se(self.nodes))

    @cached_property
    def noise(self) -> Array:
        """Each node's se, but no less than its design gives: a count of 0 says little."""
        return np.maximum(self.nodes.se, self.nodes.likelihood.design_se(self.nodes))

    @property
    def variance_information(self) -> float:
        """The prior information about a component's variance."""
        return 0.0 if self.nodes.likelihood.scale.link == Identity() else LINK_SPREAD**-4

    @cached_property
    def lean(self) -> float:
        """How far a normal's mean must fall, for each unit of variance, to keep the mean count.

        Counts reveal the mean rate, but not the mean of its log, so components are centred on it.
        """
        likelihood = self.nodes.likelihood
        if (
            likelihood.mirrors
            or likelihood.scale.link == Identity()
            or likelihood.name == "two-arm"
        ):
            return 0.0
        scale = likelihood.scale
        return -np.tanh(scale.origin / 2) / 2 if isinstance(scale.link, Logit) else 0.5

    @cached_property
    def centre_prior(self) -> tuple[float, float]:
        """The prior mean and variance of the centre's constant, in units of the spread."""
        scale = self.nodes.likelihood.scale
        if scale.link == Identity():
            return self.median / self.spread, FLAT_VARIANCE
        return scale.origin / self.spread, (LINK_CENTRE_SD / self.spread) ** 2

    @cached_property
    def columns(self) -> Array:
        if self.nodes.covariates is None:
            return self.powers
        return np.vstack([self.powers, self.regressors.design.columns(self.nodes.covariates)])

    @cached_property
    def count(self) -> float:
        """The number of independent units."""
        return float((self.counts / self.repeats).sum())

    @cached_property
    def counts(self) -> Array:
        return self.nodes.counts

    @cached_property
    def penalties(self) -> list[Penalties]:
        return [self.regressors.penalties(curve, self.count) for curve in CURVES]

    def largeness(self, shape: Normals) -> Array:
        """From 0 for a component of small effects to 1 for one far beyond the spread."""
        return shape.sizes**2 / (shape.sizes**2 + self.spread**2)

    def predict(self, coefficients: Array) -> Array:
        """``coefficients @ columns``, without forming the columns."""
        curves, design = coefficients[:, :POLYNOMIAL] @ self.powers, self.regressors.design
        if self.nodes.covariates is not None:
            tables = design.effects(coefficients[:, POLYNOMIAL:])
            for points, table, values in zip(
                design.points, tables, self.nodes.covariates, strict=True
            ):
                if (used := table.any(axis=1)).any():
                    curves[used] += points.look_up(table[used], values)
        return curves


@dataclass(frozen=True, eq=False)
class State:
    """A shape, and coefficients as curves × columns.

    ``offset`` is a further part of each node's centre, and ``blur`` a variance that is added to it.
    """

    problem: Problem
    shape: Normals
    coefficients: Array
    offset: Array | float = 0.0
    blur: Array | float = 0.0

    @cached_property
    def curves(self) -> tuple[Array, Array, Array | None]:
        """Each node's centre, scale, and log odds of a large effect if those vary."""
        centre, log_scale, share = self.problem.predict(self.coefficients)
        scale = np.exp(np.clip(log_scale, -30, 30))
        share = share.clip(-30, 30) if self.coefficients[2].any() else None
        return self.problem.spread * centre + self.offset, scale, share

    @cached_property
    def scores(self) -> MixtureScores:
        problem, (centre, scale, share) = self.problem, self.curves
        log_weight = np.log(self.shape.weights)[:, None]
        if share is not None:
            log_weight = log_weight + problem.largeness(self.shape)[:, None] * share
        variance = (self.shape.sds[:, None] * scale) ** 2 + self.blur
        return mixture_scores(
            problem.nodes, problem.selection, log_weight, self.shape.at(centre, scale), variance
        )

    @cached_property
    def by_centre(self) -> tuple[Array, Array]:
        """Each node's score for its centre, and its information.

        A mixture's own curvature is erratic, so the information has the same total, and is shared
        out as if each node's component were known.
        """
        counts, scores = self.problem.counts, self.scores
        ratio = counts @ scores.curvature / (counts @ scores.known_curvature + 1e-300)
        return scores.by_mean.sum(axis=0), np.clip(ratio, 0.05, 1) * scores.known_curvature


class Block(NamedTuple):
    """A quadratic log-likelihood in some parameters, and their penalties.

    ``fixed`` is the prior variance of those parameters that are in no group.
    """

    gradient: Array
    information: Array
    members: Array
    fixed: Array
    hurdle: Array
    most: Array
    worth: float

    def solve(self, values: Array, variances: Array | None) -> tuple[Array, Array, Shrunk]:
        """From the present values: the groups' variances, the parameters', and their posterior."""
        score = self.gradient + self.information @ values
        variances = group_variances(
            score,
            self.information,
            self.members,
            variances,
            fixed=self.fixed,
            hurdle=self.hurdle,
            most=self.most,
        )
        own = self.fixed + variances @ self.members
        return variances, own, shrink(score, self.information, own)


def _worth(problem: Problem, squares: Array) -> float:
    """The share of its nominal information that a weighted sample of the units really holds."""
    return float(
        (problem.counts @ squares + 1e-300)
        / (problem.counts @ (squares * problem.repeats) + 1e-300)
    )


def _centre_block(state: State) -> Block:
    problem, (used, members, hurdle, most) = state.problem, state.problem.penalties[0]
    if problem.symmetric:  # The centre is held at 0.
        vector, matrix = np.empty(0), np.empty((0, 0))
        return Block(vector, matrix, matrix, vector, vector, vector, 1.0)
    score, information = state.by_centre
    worth = _worth(problem, information)
    columns = problem.columns[used]
    gradient = worth * problem.spread * (columns @ (problem.counts * score))
    columns *= problem.spread * np.sqrt(worth * problem.counts * information)
    fixed = np.where(used == 0, problem.centre_prior[1], 0.0)
    return Block(gradient, columns @ columns.T, members, fixed, hurdle, most, worth)


def _spread_block(state: State) -> Block:
    """The log scale, the share and the log weights. The information is the scores' covariance."""
    problem, scores, sds = state.problem, state.scores, state.shape.sds
    _, of_scale, of_share = problem.penalties
    by_scale = state.shape.by_log_scale(scores, state.curves[1])
    by_share = problem.largeness(state.shape) @ scores.by_log_weight
    worth = _worth(problem, by_scale**2)
    root = np.sqrt(worth * problem.counts)
    rows = np.vstack(
        [
            problem.columns[of_scale.columns] * (root * by_scale),
            problem.columns[of_share.columns] * (root * by_share),
            scores.by_log_weight * root,
        ]
    )
    groups, width = of_scale.members.shape
    members = np.zeros((groups + len(of_share.members), len(rows)))
    members[:groups, :width] = of_scale.members
    members[groups:, width : -len(sds)] = of_share.members
    fixed = np.zeros(len(rows))
    fixed[0], fixed[-len(sds) :] = SCALE_VARIANCE, WEIGHT_VARIANCE
    hurdle, most = (np.append(a, b) for a, b in zip(of_scale[2:], of_share[2:], strict=True))
    return Block(rows @ root, rows @ rows.T, members, fixed, hurdle, most, worth)


@dataclass(frozen=True, eq=False)
class Laplace:
    """The normal approximation to the posterior of the two blocks of parameters, about a state."""

    state: State
    values: list[Array]
    blocks: tuple[Block, ...]
    group_variances: tuple[Array, ...]
    variances: tuple[Array, ...]
    posteriors: tuple[Shrunk, ...]

    @classmethod
    def at(cls, state: State, values: list[Array] | None = None, *, last: Self | None) -> Self:
        """The search for the penalties starts from those of ``last``."""
        values = values or _parameters(state)
        blocks = _centre_block(state), _spread_block(state)
        starts = last.group_variances if last else (None, None)
        solved = zip(*map(Block.solve, blocks, values, starts), strict=True)
        return cls(state, values, blocks, *solved)

    @property
    def slope_gain(self) -> float:
        """About how much log-likelihood lies between the state's curves and the best."""
        steps = [p.mean - value for p, value in zip(self.posteriors, self.values, strict=True)]
        steps[1] *= self.blocks[1].fixed == 0  # The overall scale and the weights are the shape's.
        return sum(s @ b.information @ s / 2 for s, b in zip(steps, self.blocks, strict=True))

    @property
    def freedom(self) -> float:
        """The effective number of parameters."""
        return sum(
            float((block.information[np.ix_(live, live)] * covariance).sum())
            for block, (_, live, covariance) in zip(self.blocks, self.posteriors, strict=True)
        )

    def height(self, state: State, values: list[Array]) -> float:
        """The log-likelihood of a state, less these penalties on its parameters."""
        penalty = sum(
            (value[variance > 0] ** 2 / variance[variance > 0]).sum() / block.worth / 2
            for block, value, variance in zip(self.blocks, values, self.variances, strict=True)
        )
        return float(state.problem.counts @ state.scores.value - penalty)

    @property
    def centre_variance(self) -> Array:
        """The posterior variance of each node's centre."""
        problem, (_, live, covariance) = self.state.problem, self.posteriors[0]
        columns = problem.columns[problem.penalties[0].columns[live]]
        return problem.spread**2 * ((covariance @ columns) * columns).sum(axis=0)


def _parameters(state: State) -> list[Array]:
    """The values of the two blocks, each measured from its prior mean."""
    centre, scale, share = (
        row[p.columns] for row, p in zip(state.coefficients, state.problem.penalties, strict=True)
    )
    centre[0] -= state.problem.centre_prior[0]
    scale[0] = 0
    spread = np.concatenate([scale, share, np.zeros(len(state.shape.sds))])
    return [centre[:0] if state.problem.symmetric else centre, spread]


def moved(state: State, steps: list[Array]) -> State:
    """The state with steps added to its two blocks of parameters."""
    of_centre, of_scale, of_share = (p.columns for p in state.problem.penalties)
    scale, share, log_weight = np.split(steps[1], [len(of_scale), len(of_scale) + len(of_share)])
    coefficients = state.coefficients.copy()
    coefficients[0, of_centre[: len(steps[0])]] += steps[0]
    coefficients[1, of_scale] += scale
    coefficients[2, of_share] += share
    weights = state.shape.weights * np.exp(log_weight.clip(-30, 30))
    shape = state.shape._replace(weights=weights / weights.sum())
    return replace(state, shape=shape, coefficients=coefficients)


def regress(laplace: Laplace) -> Laplace:
    """Climb from a state to the mode of the penalised likelihood."""
    visited: list[bytes] = []
    for _ in range(MOST_STEPS):
        state, values = laplace.state, laplace.values
        # Two faint terms can displace each other for ever. Either then fits about as well.
        visited.append((np.concatenate(laplace.variances) > 0).tobytes())
        if len(visited) >= 4 and visited[-2:] == visited[-4:-2] and visited[-1] != visited[-2]:
            break
        # Coefficients whose variance has fallen to 0 go there at once, whatever the step's length.
        dropped = [np.where(v > 0, 0, -x) for v, x in zip(laplace.variances, values, strict=True)]
        if any(map(np.any, dropped)):
            state, values = moved(state, dropped), list(map(np.add, values, dropped))
        steps = [p.mean - x for p, x in zip(laplace.posteriors, values, strict=True)]
        promised = sum(s @ b.information @ s for s, b in zip(steps, laplace.blocks, strict=True))
        if promised / 2 > GAIN * laplace.freedom + GAIN_PER_UNIT * state.problem.count:
            state, values = _line_search(laplace, state, values, steps)
        if state is laplace.state:
            break
        laplace = Laplace.at(state, values, last=laplace)
    return laplace


def _line_search(
    laplace: Laplace, state: State, values: list[Array], steps: list[Array]
) -> tuple[State, list[Array]]:
    """The state and its parameters after the longest part of the steps that gains, if any does."""
    height = laplace.height(state, values)
    for length in 3.0 ** -np.arange(8):
        part = [length * step for step in steps]
        trial = moved(state, part), list(map(np.add, values, part))
        if laplace.height(*trial) > height:
            return trial
    return state, values
