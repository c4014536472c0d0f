"""The fitted prior, and how well it accounts for the data."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ebrank.core.compiled import one_blas_thread
from ebrank.core.errors import FitError
from ebrank.core.mixtures import log_joint
from ebrank.core.solver import solve_weights
from ebrank.core.types import Array
from ebrank.posterior.ensembles import Ensemble
from ebrank.priors.mixture import NormalMixture
from ebrank.report import style
from ebrank.report.analysis import Analysis, analyse
from ebrank.report.plots.axes import AxisScale, tick

# Units whose log se is within one of this many steps share a prior and a sampling law.
PRECISIONS = 40
DRAWS = 200
PRIOR_BINS = 61
# From this many units, the tails hold too small a share of them to show on a linear axis.
LOG_FROM = 500
BAND = (0.05, 0.95)
RESAMPLES = 60
# Weights this far from the best in log-likelihood were not fitted to these units.
FITTED = 3.0


def plot_prior(
    data: Any, se: ArrayLike | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """The fitted prior and its uncertainty, over the ensemble of these units' true effects.

    A prior that depends on the standard error is averaged over the study's. The band comes from
    the prior's draws; or, for a mixture without draws, from refitting its weights to resampled
    units. A prior that was not fitted to these units, or a single normal, then has none.

    Parameters
    ----------
    data, se, **options
        As for ``rank``; or the result of ``analyse``, alone.
    ax
        Where to draw; by default, a new figure.
    """
    analysis = analyse(data, se, **options)
    ax = style.axes(ax)
    folded, count = analysis.by == "magnitude", analysis.count
    ensemble = Ensemble.average(
        analysis.posterior.oriented_ensembles(
            "magnitude" if analysis.by == "magnitude" else "effect"
        )
    )
    tail = min(0.005, 0.5 / count)
    ends = ensemble.ppf([0 if folded else tail, 1 - tail])
    typical = np.clip(ensemble.sample(4000, rng=0), *ends)
    scale = AxisScale.spanning(typical, analysis.centre, [*ends, analysis.threshold])
    bins = scale.bins_for(PRIOR_BINS)
    edges = scale.edges(bins)
    # Bins are open on the left, and an atom on the first edge must count.
    cuts = np.append(np.nextafter(edges[0], -np.inf), edges[1:])

    widths = np.diff(edges)
    held = -np.diff(ensemble.sf(cuts)) / widths
    ax.stairs(held, edges, fill=True, color=style.PALE, label="These units (ensemble)")
    by_draw = _shares(analysis, analysis.prior.thinned(DRAWS), cuts) / widths
    middles = scale.middles(bins)
    ax.plot(middles, by_draw.mean(axis=0), color=style.BLUE, label="Prior")
    if len(by_draw) == 1:
        by_draw = _shares(analysis, _resampled(analysis), cuts) / widths
    if len(by_draw) > 1:
        band = np.quantile(by_draw, BAND, axis=0)
        ax.fill_between(
            middles, *band, color=style.BLUE, alpha=0.18, lw=0, label="Prior's 90% band"
        )
    label = f"Edge of the top {analysis.top:,}"
    ax.axvline(analysis.threshold, color=style.VERMILION, ls="--", lw=1.2, label=label)

    scale.apply(ax, "x", "Size of the true effect" if folded else "True effect")
    _heights(ax, "Density", count >= LOG_FROM, 0.15 / count / widths.max())
    style.legend(ax)
    return ax


def plot_fit(
    data: Any, se: ArrayLike | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """The observed z-scores, beside what the fitted prior predicts and what noise alone would.

    Z is measured from the data's centre, or from 0 for magnitudes and selected rows. With many
    units the counts are on a log scale, so that the tails show. The arguments are those of
    `plot_prior`.
    """
    analysis = analyse(data, se, **options)
    ax = style.axes(ax)
    estimate, se = analysis.summaries.estimates
    folded, count, centre = analysis.posterior.folded, analysis.count, analysis.centre
    z = np.abs(estimate / se) if folded else (estimate - centre) / se
    scale = AxisScale.spanning(z, 0.0, [0 if folded else -3, 3])
    bins = scale.bins_for(int(np.clip(2.5 * count ** (1 / 3), 7, 70)))
    edges = scale.edges(bins)
    observed = np.bincount(scale.bin(z, bins), minlength=bins)
    ax.stairs(observed, edges, fill=True, color=style.PALE, label="Observed")

    # The curves count the units in a bin that slides, so they are smooth and meet the bars' tops.
    steps = 6
    fine = scale.edges(steps * bins)
    noise = NormalMixture([1], [centre], [0])
    for prior, look in (
        (analysis.prior, {"color": style.BLUE, "label": "Predicted by the prior"}),
        (noise, {"color": style.VERMILION, "ls": "--", "lw": 1.2, "label": "Noise alone"}),
    ):
        below = expected_below(analysis, prior, fine)
        if folded:
            below = below - expected_below(analysis, prior, -fine)
        ax.plot(fine[steps // 2 : -steps // 2], below[steps:] - below[:-steps], **look)

    name = "Z-score" if centre == 0 else "Standard errors from the centre"
    scale.apply(ax, "x", "Size of the Z-score" if folded else name)
    _heights(ax, "Number of units", count >= LOG_FROM, 0.3)
    if count < LOG_FROM:
        ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    style.legend(ax)
    return ax


def expected_below(analysis: Analysis, prior: NormalMixture, z: Array) -> Array:
    """How many of the study's units a prior expects below each z, given any cut-off."""
    se, units = _precisions(analysis)
    mixture = prior.thinned(DRAWS // 4).components(se).pooled()
    spread = np.hypot(mixture.sd, se[:, None])

    def cdf(estimate: Array) -> Array:
        return (mixture.weight * ndtr((estimate[..., None] - mixture.mean) / spread)).sum(axis=-1)

    estimate = analysis.centre + np.multiply.outer(z, se)
    limit = analysis.evidence.cutoff * se
    if not limit.any():
        return cdf(estimate) @ units
    left_out = cdf(np.clip(estimate, -limit, limit)) - cdf(-limit)
    kept = np.maximum(1 - cdf(limit) + cdf(-limit), np.finfo(float).tiny)
    return ((cdf(estimate) - left_out) / kept) @ units


def _precisions(analysis: Analysis) -> tuple[Array, Array]:
    """A few standard errors, and the number of units that each stands for."""
    se, weight = analysis.posterior.nodes.se, analysis.posterior.nodes.counts
    order = np.argsort(se)
    se, weight = se[order], weight[order]
    # A group ends at each step in log se and at each step in the share of units.
    share = (np.cumsum(weight) - weight / 2) / weight.sum()
    steps = AxisScale.logarithmic(se).bin(se, PRECISIONS // 2) + (share * (PRECISIONS // 2)).astype(
        int
    )
    group = np.unique(steps, return_inverse=True)[1]
    units = np.bincount(group, weight)
    return np.exp(np.bincount(group, weight * np.log(se)) / units), units


def _resampled(analysis: Analysis) -> NormalMixture:
    """The prior, with a draw of its weights from each Bayesian bootstrap of the units."""
    prior, evidence = analysis.prior, analysis.evidence
    if prior.family == "fixed" or prior.weights.size == 1 or evidence.cutoff:
        return prior
    estimate, se, units = evidence.estimate, evidence.se, evidence.weight
    components = prior.components(se)._replace(log_weight=np.zeros(1))
    densities = log_joint(components, estimate, se)[0]
    if evidence.symmetric:
        densities = np.logaddexp(densities, log_joint(components, -estimate, se)[0])
    likelihood = np.exp(densities - densities.max(axis=1, keepdims=True))
    start = prior.weights.ravel()
    with one_blas_thread():
        try:
            best = solve_weights(likelihood, units, start)
            if units @ np.log(likelihood @ best / (likelihood @ start)) > FITTED:
                return prior
            counts = np.random.default_rng(analysis.seed).gamma(units, size=(RESAMPLES, len(se)))
            weights = [solve_weights(likelihood, count, best, gap=0.1) for count in counts]
        except FitError:
            return prior
    return replace(prior, weights=np.array(weights))


def _shares(analysis: Analysis, prior: NormalMixture, cuts: Array) -> Array:
    """The prior's mass between the cuts: draws × bins."""
    se, units = _precisions(analysis) if prior.dependence else (np.ones(1), np.ones(1))
    mixture = prior.components(se)
    weights = mixture.weight * (units / units.sum())[:, None]
    laws = (
        Ensemble(weight.flatten(), mean.flatten(), sd.flatten(), analysis.by == "magnitude")
        for weight, mean, sd in zip(weights, mixture.mean, mixture.sd, strict=True)
    )
    return np.array([-np.diff(law.sf(cuts)) for law in laws])


def _heights(ax: Axes, label: str, logarithmic: bool, floor: float) -> None:
    if logarithmic:
        peak = ax.dataLim.ymax
        ax.set_yscale("log")
        ax.set_ylim(floor, 2 * peak)
        ax.yaxis.set_minor_locator(NullLocator())
    else:
        ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(FuncFormatter(tick))
    ax.set_ylabel(label + " (log scale)" * logarithmic)
