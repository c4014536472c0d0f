"""The page's figures, each with a title and a caption that says how to read it."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from ebrank.discovery.inputs.p_scales import PValues
from ebrank.discovery.signal.renyi_plot import renyi
from ebrank.report import style
from ebrank.report.analysis import Analysis
from ebrank.report.discovery_plots import plot_renyi
from ebrank.report.page.sampler_checks import SamplerChecks
from ebrank.report.plots.genome_plots import WIDE, plot_manhattan
from ebrank.report.plots.interval_plots import SHOWN, plot_intervals, plot_rank_intervals, size_for
from ebrank.report.plots.prior_plots import plot_fit, plot_prior
from ebrank.report.plots.ranking_plots import FEW_UNITS, plot_funnel, plot_shrinkage
from ebrank.report.plots.sampler_plots import chains, draw_predictive, plot_chain_ranks, plot_trace

# Narrow enough that the labels can still be read when a phone shrinks the figure to fit.
SIZE = WIDTH, HEIGHT = 5.0, 3.8
TRACED = 2


class Picture(NamedTuple):
    """A figure, as an address that holds its SVG; and, if it has one, a form for wide screens."""

    title: str
    caption: str
    source: str
    wide_source: str = ""


def picture(
    title: str, caption: str, plot: Callable[..., object], size: tuple[float, float] = SIZE
) -> Picture:
    """Draw ``plot(ax=...)``, whatever the user's Matplotlib settings and backend are."""
    if size == WIDE:
        return Picture(title, caption, _source(plot, SIZE), _source(plot, WIDE))
    return Picture(title, caption, _source(plot, size))


def _source(plot: Callable[..., object], size: tuple[float, float]) -> str:
    svg = io.BytesIO()
    with matplotlib.style.context("default"), warnings.catch_warnings():
        # The text stays text, so the browser supplies any glyphs that Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        plot(ax=figure.add_subplot())
        style.save(figure, svg, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def ranking_pictures(analysis: Analysis) -> Iterator[Picture]:
    """The list, and why it is not that of the raw estimates or the p-values."""
    top = f"the top {analysis.top:,}"
    size = WIDTH, size_for(len(analysis.highlights(SHOWN)))[1]
    if analysis.places is not None:
        yield picture(
            "Where in the genome",
            f"Blue variants are {top}. They are chosen for the size of their effects, so a precise "
            "variant with a small effect can stay grey above the line.",
            partial(plot_manhattan, analysis),
            WIDE,
        )
    yield picture(
        "How large the best effects are",
        "Blue shows where each true effect probably lies. A bar that crosses the dashed line may "
        f"be inside or outside {top}.",
        partial(plot_intervals, analysis),
        size,
    )
    yield picture(
        "How sure the order is",
        "Each bar covers the ranks that the unit could truly have. Where bars overlap, the order "
        "could easily be different. A dot can lie off its bar, because the list puts the surest "
        "units first.",
        partial(plot_rank_intervals, analysis),
        size,
    )
    reading = (
        "Each line joins a unit's raw estimate to its adjusted one."
        if analysis.count <= FEW_UNITS
        else "On the dotted line, an estimate is taken at face value."
    )
    if analysis.equal_se:  # Every method then picks the same list.
        reading += " Each is pulled towards what is typical."
    else:
        reading += " The noisier it is (yellow), the further it is pulled towards what is typical."
        yield picture(
            "Why methods pick different lists",
            "Each method picks the units beyond its line, and this report uses the solid one. Raw "
            "estimates favour noisy units that were lucky; p-values favour precise ones.",
            partial(plot_funnel, analysis),
        )
    yield picture("How far the estimates were adjusted", reading, partial(plot_shrinkage, analysis))


def prior_pictures(analysis: Analysis, tests: PValues) -> Iterator[Picture]:
    """The prior, its fit, and the evidence of signal."""
    whole = ", for the whole study that these rows were kept from" * (analysis.cutoff < 1)
    yield picture(
        "How the true effects are spread",
        f"The line is the prior{whole}. The bars are the best guess at these very units' true "
        "effects, with the noise taken out.",
        partial(plot_prior, analysis),
    )
    yield picture(
        "Whether the prior fits",
        "The solid line should follow the bars, most of all in the tails. What the bars hold "
        "beyond the dashed line is signal.",
        partial(plot_fit, analysis),
    )
    if tests.count >= 3:
        null = "0" if analysis.tested_against_zero else "the average"
        yield picture(
            "Whether anything stands out",
            f"The evidence that each unit differs from {null}, in order, against what noise alone "
            "would give. Points above the upper dashed rail are more than luck.",
            partial(plot_renyi, renyi(tests)),
        )


def sampler_pictures(analysis: Analysis, checks: SamplerChecks) -> Iterator[Picture]:
    """Traces and ranks of the parameters that mixed worst, and the predictive check."""
    agree, enough, _ = checks.sampler
    for name in list(chains(analysis.prior))[:TRACED]:
        yield picture(
            f"Trace of {name}",
            f"It should look like even noise, with no drift and no flat stretch. By ESS, "
            f"{enough.verdict}.",
            partial(plot_trace, analysis.prior, name),
            (WIDTH, 0.7 * HEIGHT),
        )
        yield picture(
            f"Ranks of {name}",
            f"Each chain's bars should stay near its dashed line. By R-hat, {agree.verdict}.",
            partial(plot_chain_ranks, analysis.prior, name),
            (WIDTH, 0.7 * HEIGHT),
        )
    if checks.scores is not None:
        yield picture(
            "Posterior predictive check",
            f"Most points should lie in the band. Here, {checks.model[0].verdict}.",
            partial(draw_predictive, *checks.scores),
        )
