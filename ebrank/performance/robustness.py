"""What a wrong working prior costs: over a grid of scenarios, and in a real study."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.types import By, Seed
from ebrank.io.summaries import resolve_by, summarise
from ebrank.performance.checks import one_of
from ebrank.performance.laws import law_of, list_law, one_prior, preposterior, require_scenario
from ebrank.performance.populations import key
from ebrank.performance.scenario import Scenario
from ebrank.priors.fitting import PriorLike, fit, resolve_prior
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ranks import resolve_top

if TYPE_CHECKING:
    import xarray as xr

MOST_CELLS = 40_000
RESULTS = ("performance", "correct", "loss", "worst_loss")


def sweep(
    build: Callable[..., Scenario],
    axes: Mapping[str, Iterable[Any]],
    method: str = "general",
    *,
    top: int | None = None,
    units: int | None = None,
    gamma: float | None = None,
    correct: str | None = None,
) -> xr.Dataset:
    """Assess a grid of scenarios, each against the correct analysis.

    Parameters
    ----------
    build
        Makes a scenario from one value of each axis, passed by name.
    axes
        Each axis's name and values. Values that are not numbers or text, such as priors, come as a
        mapping from their labels.
    method, units, gamma
        As for ``preposterior``. ``gamma`` defaults to suit ``top``.
    top
        Performance is the chance of reaching a list of this size; by default the mean percentile.
    correct
        The correct analysis knows the standard errors and H, and gives the spiked unit the prior
        ``actual`` (W = A) or ``null`` (W = H). By default ``actual``, unless it is ever a point or
        all units share one working prior throughout.

    Returns
    -------
    Dataset
        ``performance``, that of the ``correct`` analysis, and the ``loss`` between them.
        ``worst_loss`` is each analysis's greatest loss over the axes that change the truth.

    Examples
    --------
    >>> from ebrank.performance import normal
    >>> build = lambda w, a: Scenario(normal(0, 1), normal(a, 1), working=normal(w, 1))
    >>> sweep(build, {"w": [0, 1], "a": [1, 2]}).worst_loss.values.round(3)
    array([0.15 , 0.044])
    """
    import xarray as xr

    labels, values = _axes(axes)
    shape = tuple(map(len, values))
    cells = [build(**dict(zip(labels, point, strict=True))) for point in product(*values)]
    for cell in cells:
        require_scenario(cell)
    if top is not None and units is None:
        raise InputError("A top list needs a number of competitors: give units too.")
    correct = _correct(cells, method) if correct is None else correct
    one_of(correct, "correct", ("actual", "null"))

    def performance(scenario: Scenario) -> float:
        if top is None or units is None:
            return preposterior(scenario, method, gamma=gamma, units=units).mean()
        return list_law(scenario, method, top, units, gamma).top(top)

    achieved = np.reshape([performance(cell) for cell in cells], shape)
    truths: dict[Any, int] = {}
    truth = np.reshape([truths.setdefault(_truth(cell), i) for i, cell in enumerate(cells)], shape)
    possible = np.full(len(cells), np.nan)
    for i in truths.values():
        working = getattr(cells[i], correct)
        best = replace(cells[i], working=working, null_working=None, se_ratio=1, spike_se_ratio=1)
        if method == "z" or not (working.is_point or best.competitors.working.is_point):
            possible[i] = performance(best)
    if np.isnan(possible[truth]).any():
        warnings.warn(
            "Where the true prior is a single point it would tie every unit, so there is no "
            "correct analysis, and no loss. Give it some spread to have them.",
            EbrankWarning,
            stacklevel=2,
        )
    dims = tuple(labels)
    loss = xr.DataArray(possible[truth] - achieved, labels, dims)
    changes_truth = [dim for axis, dim in enumerate(dims) if np.ptp(truth, axis=axis).any()]
    results = ((dims, achieved), (dims, possible[truth]), loss, loss.max(changes_truth))
    measure = "mean percentile" if top is None else f"chance of the top {top:,.0f}"
    return xr.Dataset(
        dict(zip(RESULTS, results, strict=True)),
        attrs={"method": method, "measure": measure, "correct_prior": correct},
    )


def _axes(axes: Mapping[str, Iterable[Any]]) -> tuple[dict[str, list[Any]], list[list[Any]]]:
    """Each axis's labels, and its values."""
    try:
        labels = {name: list(axis) for name, axis in axes.items()}
        values = [
            list(a.values()) if isinstance(a, Mapping) else labels[n] for n, a in axes.items()
        ]
    except (TypeError, AttributeError):
        raise InputError('Give the axes as a dict of lists, such as {"sd": [1, 2]}.') from None
    cells = prod(map(len, values)) if values else 0
    if not 0 < cells <= MOST_CELLS:
        raise InputError(f"The sweep has {cells:,} cells: give it from 1 to {MOST_CELLS:,}.")
    if taken := set(labels) & set(RESULTS):
        raise InputError(f"An axis may not be called {taken.pop()}, which names a result.")
    return labels, values


def _correct(cells: list[Scenario], method: str) -> str:
    shared = all(one_prior(cell.competitors, cell.spike) for cell in cells)
    point = any(cell.resolve(cell.actual).is_point for cell in cells)
    return "null" if shared or point or method == "z" else "actual"


def _truth(cell: Scenario) -> tuple[Any, ...]:
    """Equal for scenarios that differ only in the analysis."""
    return cell.by, *(
        (key(units.truth), units.se.values.tobytes(), units.weight.tobytes())
        for units in (cell.competitors, cell.spike)
    )


@dataclass(frozen=True)
class ListLoss:
    """The expected share of the true ``top`` of ``units`` units that a list of that size holds.

    It is ``found`` with the working prior, and ``found_correct`` with the true one.
    """

    top: int
    units: int
    found: float
    found_correct: float

    @property
    def loss(self) -> float:
        """The share of the true top units that the working prior loses."""
        return self.found_correct - self.found

    def __str__(self) -> str:
        return (
            f"A list of {self.top:,} from {self.units:,} units holds {self.found:.1%} of the true "
            f"top {self.top:,}. With the true prior it holds {self.found_correct:.1%}, so "
            f"{self.loss:z.1%} of them are lost."
        )


def list_loss(
    data: Any,
    se: ArrayLike | None = None,
    *,
    truth: PriorLike = "npmle",
    working: PriorLike = "gaussian",
    top: int | None = None,
    by: By | None = None,
    method: str = "threshold",
    rng: Seed = None,
) -> ListLoss:
    """If one prior is the truth and a study is ranked with another, how much of its top is lost?

    The answer is the average over studies with these standard errors and effects from ``truth``.

    Parameters
    ----------
    data, se, top, by, rng
        As for ``rank``.
    truth, working
        Each a family to fit to this study, or a prior. ``working`` may be ``"flat"``.
    method
        The order that the list is taken from: ``threshold`` (``top_rank``), ``general`` (``rank``)
        or ``z``. The correct analysis is always ``threshold``, which finds the most.

    Examples
    --------
    >>> sparse = NormalMixture([0.99, 0.01], [0, 0], [0, 1])
    >>> se = np.geomspace(0.05, 1, 10_000)
    >>> round(list_loss(0 * se, se, truth=sparse, working="flat", top=20).loss, 1)
    0.6
    """
    one_of(method, "method", ("threshold", "general", "z"))
    summaries = summarise(data, se)
    by = resolve_by(by, genetic=summaries.genetic)
    top, units = resolve_top(top, summaries.count), summaries.count

    def fitted(prior: PriorLike, name: str) -> NormalMixture:
        chosen = resolve_prior(prior)
        if not isinstance(chosen, NormalMixture):
            chosen = fit(summaries, prior=chosen, by=by, rng=rng)
        if chosen.is_point:
            raise InputError(
                f"The {name} prior ({chosen.family}) is a single point, under which every unit "
                "ties. Choose another."
            )
        return chosen

    null = fitted(truth, "true")
    assumed = "flat" if working == "flat" or method == "z" else fitted(working, "working")
    correct = Scenario(null, null, se=summaries, by=by)
    everyone = correct.competitors
    threshold = everyone.pool(everyone.effects.mean, everyone.effects.sd).threshold(top / units)
    best = everyone.beyond(*threshold)

    def found(scenario: Scenario, method: str) -> float:
        rivals = scenario.competitors
        spike = replace(best, working=rivals.working)
        return law_of(rivals, spike, method, 1 - top / units, units - 1).top(top)

    mistaken = replace(correct, null_working=assumed)
    return ListLoss(top, units, found(mistaken, method), found(correct, "threshold"))
