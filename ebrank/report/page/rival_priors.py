"""Would another prior give another list?"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ebrank.comparison.comparing import DEFAULT_PRIORS, compare_on
from ebrank.comparison.scoreboard import Comparison, Score
from ebrank.data.scratch import Scratch
from ebrank.data.study import Study
from ebrank.pipeline.steps import run
from ebrank.posterior.independent import Independent
from ebrank.priors.mixture import NormalMixture
from ebrank.priors.registry import resolve_prior
from ebrank.ranking.ranks import Ranking
from ebrank.ranking.top_lists import top_list
from ebrank.report.analysis import Analysis
from ebrank.report.wording import TextColumn, numbers

GIVEN = "given"
ASSUMPTIONS = {
    "auto": "any smooth shape",
    "gaussian": "a bell curve",
    "scale-mixture": "one peak, with any tails",
    "npmle": "any shape, however rough",
    GIVEN: "what was given",
}


class Rerun(NamedTuple):
    """Another ranking of the same units.

    It ``kept`` so many of the report's list, expects ``belonging`` of that list to be truly on
    top, and gives so many ``verdicts`` of higher or lower.
    """

    kept: int
    belonging: float
    verdicts: int
    prior: NormalMixture | None = None

    @classmethod
    def of(cls, ranking: Ranking, analysis: Analysis) -> Self:
        kept = len(np.intersect1d(ranking.list_rows(), analysis.listed))
        belonging = float(ranking.columns["chance_in_top"].take(analysis.listed).sum())
        return cls(kept, belonging, int(np.count_nonzero(ranking["verdict"])))


class Rival(NamedTuple):
    """A family fitted to the study.

    Its list has ``kept`` a share of the report's. It is ``plausible`` unless it is known to fit
    worse than the best.
    """

    name: str
    prior: NormalMixture
    kept: float
    used: bool
    plausible: bool = True
    score: Score | None = None

    @property
    def fit(self) -> float:
        """Its held-out log-likelihood, if that was measured."""
        return self.score.log_likelihood if self.score else 0.0


@dataclass(frozen=True, eq=False)
class RivalPriors:
    """The usual families, beside the report's prior. With no ``comparison``, fit is unknown."""

    comparison: Comparison | None
    families: list[Rival]

    @property
    def used(self) -> Rival | None:
        """The report's prior, if it is among those compared."""
        return next((rival for rival in self.families if rival.used), None)

    @property
    def best(self) -> Rival:
        return max(self.families, key=lambda rival: rival.fit)

    @property
    def serious(self) -> list[Rival]:
        """The other families that fit about as well as any; failing those, the best other."""
        others = [rival for rival in self.families if not rival.used] or self.families
        runner_up = max(others, key=lambda rival: rival.fit)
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

    def columns(self, *, with_means: bool) -> list[TextColumn]:
        """The comparison as a table; ``with_means`` of each list, which are on the link's scale."""
        families = self.families
        names = [f"{r.name} (used here)" if r.used else r.name for r in families]
        kept = ["all tie" if r.prior.is_point else f"{r.kept:.0%}" for r in families]
        columns = [
            TextColumn("Prior", names, words=True),
            TextColumn("It allows", [ASSUMPTIONS[r.name] for r in families], words=True),
            TextColumn("List kept", kept),
        ]
        if self.comparison is None:
            return columns
        scores = Score(*np.transpose([self.comparison.scores[rival.name] for rival in families]))
        behind = _with_errors(
            scores.log_likelihood_difference, scores.log_likelihood_difference_se, 1.0
        )
        behind = ["0" if r is self.best else text for r, text in zip(families, behind, strict=True)]
        columns.append(TextColumn("Fit", [self._fit(rival) for rival in families], words=True))
        columns.append(TextColumn("Held-out log-likelihood", behind))
        if with_means and self.comparison.repeats:
            effects = _with_errors(scores.top_effect, scores.top_effect_se)
            columns.append(TextColumn("Mean of its list", effects))
        return columns

    def _fit(self, rival: Rival) -> str:
        return "best" if rival is self.best else "close" if rival.plausible else "worse"


def compare_rivals(analysis: Analysis) -> RivalPriors | None:
    """Fit the usual families to the study, and set their lists beside its own.

    None if the list does not come from one of their kind, as with draws, conditions and loci.
    """
    posterior, settings, top = analysis.posterior, analysis.result.settings, analysis.top
    if not isinstance(posterior, Independent):
        return None
    priors = {name: resolve_prior(name) for name in DEFAULT_PRIORS}
    if was_given := analysis.result.evidence is None:
        priors[GIVEN] = posterior.prior
    used = resolve_prior(settings.prior, settings.dependence)
    known = {name: posterior.prior for name, family in priors.items() if family == used}
    if analysis.groups or settings.excess:
        return RivalPriors(None, [_by_rerun(analysis, name, name in known) for name in priors])
    comparison = compare_on(
        posterior.compressed,
        priors,
        analysis.by,
        top,
        analysis.seed,
        cutoff=analysis.cutoff if analysis.cutoff < 1 else settings.cutoff,
        known=known,
        lopsided=bool(analysis.study.attrs.get("lopsided")),
    )
    ours, words = top_list(-analysis.ranking["top_rank"], top), posterior.prior.describe()
    families = [
        Rival(
            name,
            prior,
            kept=ours.shared(comparison.lists[name]) / top,
            used=name == GIVEN if was_given else prior.describe() == words,
            plausible=name in comparison.close,
            score=comparison.scores[name],
        )
        for name, prior in comparison.priors.items()
    ]
    return RivalPriors(comparison, families)


def rerun(analysis: Analysis, study: Study, **changes: Any) -> Rerun:
    """Rank these rows as the report's were ranked, but for some changes to the settings."""
    unneeded: dict[str, Any] = {"interval": None, "s_values": False, "r_values": False}
    settings = replace(analysis.result.settings, **unneeded, rng=analysis.seed, **changes)
    with Scratch(None) as scratch:
        result = run(study, settings, store=scratch)
        return Rerun.of(result.ranking, analysis)._replace(prior=result.prior)


def _by_rerun(analysis: Analysis, name: str, used: bool) -> Rival:
    kept, prior = analysis.ranking.listed, analysis.prior
    if not used:
        kept, _, _, prior = rerun(analysis, analysis.study, prior=name, dependence=None)
    assert prior is not None
    return Rival(name, prior, kept / analysis.ranking.listed, used)


def _with_errors(values: Any, errors: Any, least: float = 0.0) -> list[str]:
    error = max(min(errors, default=math.nan), least)
    pairs = zip(numbers(values, error), numbers(errors, error), strict=True)
    return [f"{value} ± {spread}" for value, spread in pairs]
