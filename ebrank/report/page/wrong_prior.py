"""The W ≠ A check: what the list loses if the truth A is not the working prior W."""

from typing import NamedTuple

from ebrank.core.errors import InputError
from ebrank.performance.robustness import list_loss
from ebrank.report.analysis import Analysis
from ebrank.report.page.rival_priors import Rivals
from ebrank.report.plots.funnel_plots import compares_methods
from ebrank.report.wording import TextColumn, about

# A loss of less than this share of the list is not worth a number.
NEGLIGIBLE = 0.01


class WrongPrior(NamedTuple):
    """The check's conclusion, and a row for each truth."""

    conclusion: str
    columns: list[TextColumn]


def wrong_prior(analysis: Analysis, rivals: Rivals | str | None) -> WrongPrior | None:
    """Take each fitted family as the truth in turn, and rank with the report's prior.

    None unless the data are plain estimates, which the theory is for.
    """
    if analysis.prior is None or not compares_methods(analysis) or rivals is None:
        return None
    if analysis.cutoff < 1:
        raise InputError("It needs a whole study, and these rows were selected by p-value.")
    if isinstance(rivals, str):
        raise InputError("It needs other priors to take as the truth.")
    truths = [rival for rival in rivals.families if not (rival.used or rival.prior.is_point)]
    if analysis.prior.is_point or not truths:
        raise InputError("It needs two priors under which the units differ.")
    top, units, by = analysis.top, analysis.units, analysis.by
    priors = {"this report's prior": analysis.prior} | {t.name: t.prior for t in truths}
    losses = {
        name: list_loss(
            units.estimate, units.se, truth=prior, working=analysis.prior, top=top, by=by
        )
        for name, prior in priors.items()
    }
    close = [truth.name for truth in truths if truth.plausible]
    credible = max(truths, key=lambda truth: truth.fit).name
    worst = max(close or [credible], key=lambda name: losses[name].loss)
    if len(close) > 1:
        truth, bound = "any of the priors that fit well", "at most"
    else:
        truth, bound = f"“{worst}”, the most credible of the others", "about"
    loss = losses[worst].loss
    cost = "almost nothing" if loss < NEGLIGIBLE else f"{bound} {about(loss * top)} of the {top:,}"
    rows = losses.values()
    return WrongPrior(
        f"If the truth is {truth}, this ranking loses {cost}.",
        [
            TextColumn("If the truth is", list(losses), words=True),
            TextColumn("This ranking finds", [f"{row.found:.1%}" for row in rows]),
            TextColumn("The right prior finds", [f"{row.found_correct:.1%}" for row in rows]),
            TextColumn("Lost", [f"{max(row.loss, 0):.1%}" for row in rows]),
        ],
    )
