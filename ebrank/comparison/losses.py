"""What a list loses when it is made with one prior, W, and another, A, is the truth."""

import numpy as np

from ebrank.comparison.lists import Aim, Lists
from ebrank.core.types import Array, By
from ebrank.data.blocks import Held, collect_units
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.scales import Identity
from ebrank.posterior.independent import Independent
from ebrank.priors.mixture import NormalMixture
from ebrank.ranking.ranks import rank_posterior, z_scores
from ebrank.ranking.top_lists import TopList, list_maker, top_list

# Studies are simulated until they hold this many units in all, and there are at most this many.
SIMULATED_UNITS, MOST_STUDIES = 20_000, 40
# The sd of a nearly flat prior: on a log or logit scale, and otherwise in the estimates' range.
FLAT_SD = 10.0


def simulated_members(
    units: Held,
    truth: NormalMixture,
    working: NormalMixture | None,
    method: str,
    top: int,
    by: By,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """The true members of the working prior's list and of the truth's, over studies like this.

    ``method`` is as for ``list_loss``. With no working prior, a nearly flat one is used.
    """
    truth, working = truth.for_data(units), (working or _flat(units.units)).for_data(units)
    found = []
    for _ in range(int(np.clip(SIMULATED_UNITS // units.count, 1, MOST_STUDIES))):
        theta = _true_values(truth, units.units, rng)
        study = Held(units.likelihood.simulate(units.units, theta, rng), units.covariates)
        posterior, lists = Independent.of(study, truth, by), Lists(Aim(top, by), study)
        made = {
            "working": _listed(study, working, method, top, by),
            "correct": lists.maker(posterior)(study),
        }
        found.append(list(lists.true_members(posterior, made).values()))
    mistaken, correct = np.mean(found, axis=0)
    return float(mistaken), float(correct)


def _listed(study: Held, prior: NormalMixture, method: str, top: int, by: By) -> TopList:
    if method == "z":
        return top_list(collect_units(study, lambda units: z_scores(by, units)), top)
    posterior = Independent.of(study, prior, by)
    if method == "general":
        return top_list(-np.asarray(rank_posterior(posterior, top, by)["rank"]), top)
    return list_maker(posterior, top, by)(study)


def _flat(units: Units) -> NormalMixture:
    scale = units.likelihood.scale
    unit = np.ptp(units.estimate) + np.median(units.se) if scale.link == Identity() else 1.0
    return NormalMixture(1.0, scale.origin, FLAT_SD * unit)


def _true_values(prior: NormalMixture, units: Units, rng: np.random.Generator) -> Array:
    """A θ for each unit, from the average of the prior's draws."""
    prior = prior.thinned(32)
    laws = (prior.for_each(units[batch]).pooled() for batch in prior.batches(len(units)))
    return np.concatenate([law.sample(rng) for law in laws])
