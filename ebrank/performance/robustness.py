"""What a wrong working prior costs the top list of a real study."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from ebrank.core.errors import InputError
from ebrank.core.types import By, Seed
from ebrank.io.summaries import resolve_by, summarise
from ebrank.performance.checks import one_of
from ebrank.performance.laws import law_of
from ebrank.performance.scenario import Scenario
from ebrank.priors.fitting import PriorLike, fit, resolve_prior
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ranks import resolve_top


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
