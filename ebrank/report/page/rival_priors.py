"""Would another prior give another list?"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ebrank.comparison.comparing import DEFAULT_PRIORS, compare_on
from ebrank.comparison.scoreboard import Comparison, Score
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import resolve_prior
from ebrank.ranking.top_lists import top_list
from ebrank.report.analysis import Analysis
from ebrank.report.wording import TextColumn, numbers

GIVEN = "given"


class Rival(NamedTuple):
    """A family fitted to the study.

    Its list has ``kept`` a share of the report's. It is ``plausible`` if it fits about as well as
    the best.
    """

    name: str
    prior: NormalMixture
    score: Score
    kept: float
    used: bool
    plausible: bool


@dataclass(frozen=True, eq=False)
class Rivals:
    """The usual families, beside the prior of the report."""

    comparison: Comparison
    families: list[Rival]

    @property
    def used(self) -> Rival | None:
        """The report's prior, if it is among those compared."""
        return next((rival for rival in self.families if rival.used), None)

    @property
    def best(self) -> Rival:
        return next(rival for rival in self.families if rival.name == self.comparison.best)

    @property
    def serious(self) -> list[Rival]:
        """The other families that fit about as well as any; failing those, the best other."""
        others = [rival for rival in self.families if not rival.used] or self.families
        runner_up = max(others, key=lambda rival: rival.score.log_likelihood)
        return [rival for rival in others if rival.plausible] or [runner_up]

    @property
    def least_kept(self) -> float:
        """The least share of the list that a serious rival keeps."""
        return min(rival.kept for rival in self.serious)

    @property
    def kept_without_dependence(self) -> float:
        """The most of the list kept by a prior under which effects do not vary with the se."""
        return max((rival.kept for rival in self.families if not rival.prior.dependence), default=1)

    @property
    def better(self) -> Rival | None:
        """The best family, if the user overruled the default with one that is clearly worse.

        A given prior may rightly fit worse, as when the units were picked from an earlier study.
        """
        used = self.used
        overruled = used is not None and used.name not in ("auto", GIVEN) and not used.plausible
        return self.best if overruled and not self.best.prior.is_point else None

    def columns(self) -> list[TextColumn]:
        """The comparison as a table."""
        families = self.families
        scores = Score(*np.transpose([rival.score for rival in families]))
        behind = _with_errors(
            scores.log_likelihood_difference, scores.log_likelihood_difference_se, 1.0
        )
        columns = [
            TextColumn(
                "Prior", [f"{r.name}{' (used here)' * r.used}" for r in families], words=True
            ),
            TextColumn("Fit", [self._fit(rival) for rival in families], words=True),
            TextColumn(
                "List kept",
                ["all units tie" if r.prior.is_point else f"{r.kept:.0%}" for r in families],
            ),
            TextColumn(
                "Held-out log-likelihood",
                ["0" if r is self.best else text for r, text in zip(families, behind, strict=True)],
            ),
        ]
        if self.comparison.repeats:
            effects = _with_errors(scores.top_effect, scores.top_effect_se)
            columns.append(TextColumn("Mean effect of its list", effects))
        return columns

    def _fit(self, rival: Rival) -> str:
        return "best" if rival is self.best else "close" if rival.plausible else "worse"


def compare_rivals(analysis: Analysis) -> Rivals:
    """Fit the usual families to the study, and set their lists beside its own."""
    study, top = analysis.posterior, analysis.top
    priors = {name: resolve_prior(name) for name in DEFAULT_PRIORS}
    if analysis.result.evidence is None:
        priors[GIVEN] = study.prior
    used = resolve_prior(analysis.result.settings.prior, analysis.result.settings.dependence)
    known = {name: study.prior for name, family in priors.items() if family == used}
    comparison = compare_on(
        study.compressed,
        priors,
        analysis.by,
        top,
        analysis.seed,
        cutoff=analysis.cutoff,
        known=known,
    )
    ours = top_list(-analysis.usable("top_rank"), top)
    families = [
        Rival(
            name,
            prior,
            comparison.scores[name],
            kept=ours.shared(comparison.lists[name]) / top,
            used=name == GIVEN if GIVEN in priors else prior.describe() == study.prior.describe(),
            plausible=name in comparison.close,
        )
        for name, prior in comparison.priors.items()
    ]
    return Rivals(comparison, families)


def _with_errors(values: Any, errors: Any, least: float = 0.0) -> list[str]:
    error = max(min(errors, default=math.nan), least)
    pairs = zip(numbers(values, error), numbers(errors, error), strict=True)
    return [f"{value} ± {spread}" for value, spread in pairs]
