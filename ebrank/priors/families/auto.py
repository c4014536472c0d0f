"""The default: a smooth mixture of any shape, whose centre and scale follow what predicts them."""

from dataclasses import dataclass

import numpy as np

from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.alternation import fit_design
from ebrank.priors.fitting.integration import integrated
from ebrank.priors.mixture import NormalMixture


@dataclass(frozen=True)
class Auto:
    """A mixture of normals with as much detail as the data support, by penalised likelihood.

    The fit is deterministic. No component is narrower than the data can resolve, and with few
    units the prior's parameters are averaged over, so the result is not falsely certain.

    Parameters
    ----------
    dependence
        Let the centre and scale vary with the standard error, where the data support that.
    """

    dependence: bool = True

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> NormalMixture:
        return integrated(fit_design(evidence, dependence=self.dependence, tail=True), "auto")
