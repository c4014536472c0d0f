"""The simulator: the real ``rank``, run on studies drawn from a scenario."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ebrank.core.errors import InputError
from ebrank.core.rivals import rival_tree
from ebrank.core.types import Array, By, Seed
from ebrank.io.blocks import collect
from ebrank.io.summaries import summarise
from ebrank.performance.checks import number, whole
from ebrank.performance.laws import METHODS, one_prior, require_method, require_scenario
from ebrank.performance.populations import Population
from ebrank.performance.scenario import Scenario, usable
from ebrank.performance.score_laws import tie_broken
from ebrank.performance.tallies import Simulation
from ebrank.priors.fitting import prepare
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ensembles import Ensemble, ensembles_by_draw
from ebrank.ranking.ranks import rank, z_scores
from ebrank.ranking.scores import RANK_SCORE, TOP_SCORE, make_scorer

# Competitors that are drawn once come in this many independent pools, which give their error.
POOLS = 16
# Limits that keep the memory to a few gigabytes.
LARGEST_STUDY, MOST_RUNS = 20_000_000, 2_000_000
COLUMNS = {"general": "rank", "threshold": "top_rank", "expected": "expected_rank"}


class _Units(NamedTuple):
    """Simulated estimates, with the standard errors and the prior that the analysis assumes."""

    estimate: Array
    se: Array
    working: NormalMixture


def draws_needed(top: int, units: int, relative_error: float = 0.01) -> int:
    """How many competitors to draw once, to place the edge of a top list (section 5).

    The share of competitors above the edge then has this relative standard error.

    Examples
    --------
    >>> draws_needed(top=100, units=999_999)
    100000000
    """
    units = whole(units, "units")
    variance = number(relative_error, "relative_error", 1e-6, 1) ** 2
    return math.ceil(round((units + 1) / (whole(top, "top", 1, units) * variance), 6))


def simulate(
    scenario: Scenario,
    methods: str | Iterable[str] = "general",
    *,
    units: int,
    gamma: float | None = None,
    runs: int = 1000,
    competitors: int | None = None,
    rng: Seed = None,
) -> Simulation:
    """Estimate by simulation what ``preposterior`` integrates.

    Parameters
    ----------
    scenario, units, gamma
        As for ``preposterior``.
    methods
        One method or several, assessed on the same runs.
    runs
        How many times the spiked unit is drawn.
    competitors
        By default every run ranks a new study of K + 1 units. Given a number, that many
        competitors are drawn once and serve every run (section 2.4): see ``draws_needed``.
    rng
        A seed or generator.

    Examples
    --------
    >>> value, error = simulate(Scenario(0, 1), "z", units=99, runs=200, rng=0).mean("z")
    >>> abs(value - 0.755) < 3 * error
    True
    """
    require_scenario(scenario)
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    if not methods:
        raise InputError(f"Give one or more methods, from {', '.join(METHODS)}.")
    for method in methods:
        require_method(scenario.competitors, scenario.spike, method, gamma)
    runs, rng = whole(runs, "runs", 2, MOST_RUNS), np.random.default_rng(rng)
    spikes, true_se = _draw(scenario, scenario.actual, scenario.working, scenario.spike, runs, rng)
    contest = _Contest(scenario, methods, gamma or 0.5, rng)
    if competitors is None:
        units = whole(units, "units", 2, LARGEST_STUDY)
        each = (
            _Units(*(part[[run]] for part in spikes[:2]), spikes.working) for run in range(runs)
        )
        shares = np.hstack([contest.within(spike, units) for spike in each])[:, None]
    else:
        units = whole(units, "units")
        pool = whole(competitors, "competitors", 2 * POOLS, POOLS * LARGEST_STUDY) // POOLS
        shares = np.stack([contest.against(spikes, pool) for _ in range(POOLS)], axis=1)
    beaten_by, weight = dict(zip(methods, shares, strict=True)), np.full(runs, 1 / runs)
    return Simulation(units, beaten_by, usable(scenario.actual), spikes.estimate, true_se, weight)


class _Contest(NamedTuple):
    """Draws competitors, and finds the share of them above each spiked unit: methods × spikes."""

    scenario: Scenario
    methods: tuple[str, ...]
    gamma: float
    rng: np.random.Generator

    def within(self, spike: _Units, count: int) -> Array:
        """Rank one spiked unit together with the competitors, as a user would."""
        scenario = self.scenario
        if not one_prior(scenario.competitors, scenario.spike):  # ``rank`` takes only one.
            return self.against(spike, count)
        rivals = self._rivals(count)
        shares = self._unranked(spike, rivals)
        if self._bayes:
            estimate, se = np.hstack([spike[:2], rivals[:2]])
            table = rank(
                estimate, se, prior=spike.working, top=self._top(count + 1), by=scenario.by
            )
            shares |= {m: (table[column].values[:1] - 1) / count for m, column in COLUMNS.items()}
        return np.array([shares[method] for method in self.methods])

    def against(self, spikes: _Units, count: int) -> Array:
        """Score the competitors as ``rank`` does, and the spiked units against their ensemble."""
        rivals, by = self._rivals(count), self.scenario.by
        shares = self._unranked(spikes, rivals)
        if self._bayes:
            summaries = summarise(rivals.estimate, rivals.se)
            study = prepare(summaries, rivals.working, by)
            scorer = make_scorer(study, self._top(count))
            own: Any = scorer
            if not one_prior(self.scenario.competitors, self.scenario.spike):
                h = Ensemble.average(ensembles_by_draw(study))
                h = h.mirrored() if by == "lowest" else h
                trees = [rival_tree(h.weight, h.mean, h.sd, count, h.folded)] * spikes.working.draws
                own = replace(scorer.exact, prior=spikes.working, rivals=trees)
            mine, theirs = own(spikes.estimate, spikes.se), collect(summaries, scorer)
            my_z, their_z = z_scores(by, *spikes[:2]), z_scores(by, *rivals[:2])
            for method, row in (("general", RANK_SCORE), ("threshold", TOP_SCORE)):
                keys = tie_broken(mine[row], my_z), tie_broken(theirs[row], their_z)
                shares[method] = self._share_above(*keys)
            expected_rank = (count + 1) * expit(-mine[RANK_SCORE])
            shares["expected"] = np.clip((expected_rank - 0.5) / count, 0, 1)
        return np.array([shares[method] for method in self.methods])

    @property
    def _bayes(self) -> bool:
        return any(method in COLUMNS for method in self.methods)

    def _top(self, count: int) -> int:
        return min(max(round((1 - self.gamma) * count), 1), count - 1)

    def _rivals(self, count: int) -> _Units:
        given = self.scenario
        return _draw(given, given.null, given.null_working, given.competitors, count, self.rng)[0]

    def _unranked(self, spikes: _Units, rivals: _Units) -> dict[str, Array]:
        """The methods that need no ensemble."""
        by, shares = self.scenario.by, {}
        if "z" in self.methods:
            shares["z"] = self._share_above(z_scores(by, *spikes[:2]), z_scores(by, *rivals[:2]))
        if "draw" in self.methods:
            draws = (_posterior_draw(units, by, self.rng) for units in (spikes, rivals))
            shares["draw"] = self._share_above(*draws)
        return shares

    def _share_above(self, mine: Array, theirs: Array) -> Array:
        """Ties are broken at random."""
        theirs = np.sort(theirs)
        low, high = np.searchsorted(theirs, mine, "left"), np.searchsorted(theirs, mine, "right")
        return 1 - self.rng.integers(low, high, endpoint=True) / len(theirs)


def _draw(
    scenario: Scenario,
    truth: Any,
    working: Any,
    units: Population,
    count: int,
    rng: np.random.Generator,
) -> tuple[_Units, Array]:
    """Units as the analysis sees them, and their true standard errors."""
    truth, se = usable(truth), units.se.sample(count, rng)
    component = rng.choice(truth.weights.size, count, p=truth.weights.ravel() / truth.draws)
    effect = rng.normal(truth.means.ravel()[component], truth.sds.ravel()[component])
    if truth.dependence:
        draw = component // truth.weights.shape[-1]
        centre, scale = (
            curve[draw % len(curve), np.arange(count)] for curve in truth.dependence(se)
        )
        effect = centre + scale * effect
    return _Units(rng.normal(effect, se), units.ratio * se, usable(scenario.resolve(working))), se


def _posterior_draw(units: _Units, by: By, rng: np.random.Generator) -> Array:
    """One draw of each unit's effect, turned so that larger is better."""
    draws = []
    for batch in units.working.batches(len(units.se)):
        posterior = units.working.posterior(units.estimate[batch], units.se[batch]).pooled()
        reached = np.cumsum(posterior.weight, axis=1)
        component = (reached[:, :-1] < rng.random((len(reached), 1))).sum(axis=1)
        chosen = np.arange(len(component)), component
        draws.append(rng.normal(posterior.mean[chosen], posterior.sd[chosen]))
    return z_scores(by, np.concatenate(draws), np.ones(1))
