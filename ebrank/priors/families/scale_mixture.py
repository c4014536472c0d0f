"""The scale-mixture family: an atom and normals of many widths about one centre."""

from dataclasses import dataclass, replace

import numpy as np

from ebrank.core.errors import InputError
from ebrank.numerics.cells import weighted_quantile
from ebrank.priors.dependence import BEND
from ebrank.priors.evidence import Evidence
from ebrank.priors.fitting.alternation import fit_design
from ebrank.priors.fitting.count_errors import se_follows_estimate
from ebrank.priors.fitting.integration import plug_in
from ebrank.priors.fitting.profile import (
    POWER,
    Fit,
    centre_terms,
    flat_curves,
    move,
    optimise,
    weigh,
)
from ebrank.priors.fitting.shapes import scale_ladder
from ebrank.priors.mixture import NormalMixture

# A unit this far, in log se, beyond the bulk has the scale of the last unit that is not.
STRAY = 4.0
# α cannot be learnt from standard errors that are all within this ratio.
LEAST_SE_RATIO = 1.01


@dataclass(frozen=True)
class ScaleMixture:
    """θ = centre + seᵅ·u, with u an atom at 0 plus normals about 0. This is ashr's model.

    Parameters
    ----------
    alpha
        The power α. By default it is estimated, between 0 and 1.
    dependence
        True fits a smooth centre and scale in log se in place of seᵅ. False sets α to 0.
    """

    alpha: float | None = None
    dependence: bool | None = None

    def __post_init__(self) -> None:
        if self.alpha is not None and not 0 <= self.alpha <= 1:
            raise InputError(f"alpha is {self.alpha}: give a power between 0 and 1.")
        if self.alpha is not None and self.dependence is not None:
            raise InputError("alpha and dependence both say how θ varies with se: give one.")

    def fit(self, evidence: Evidence, rng: np.random.Generator) -> NormalMixture:
        if evidence.covariates and self.alpha is not None:
            raise InputError("With covariates the power of se is fitted too: leave out alpha.")
        if self.dependence or evidence.covariates:
            fit = fit_design(evidence, "scale-mixture", self.dependence is not False)
            return plug_in(fit, "scale-mixture")
        curves = flat_curves(evidence)
        x = curves.position(evidence.design_se)
        low, high = weighted_quantile(x, evidence.weight, [0.1, 0.9])
        usual = x[(x > low - STRAY) & (x < high + STRAY)]
        if len(usual) < len(x):
            curves = replace(curves, limits=(usual.min() - 2 * BEND, usual.max() + 2 * BEND))
        shape = scale_ladder(evidence)

        def at(alpha: float) -> Fit:
            start = move(curves, (POWER,), np.array([alpha]))
            return optimise(weigh(evidence, shape, start, centre_terms(evidence)))

        best = at(self.alpha or 0.0)
        learnable = np.ptp(x) > np.log(LEAST_SE_RATIO) and not se_follows_estimate(evidence)
        if self.alpha is None and self.dependence is None and learnable:
            # With no signal at α = 0 the slope in α is 0 there, so the search also starts midway.
            start = max(best, at(0.5), key=lambda fit: fit.log_likelihood)
            free = optimise(start, (*start.terms, POWER))
            alpha = free.curves.log_scale[1]
            free = free if 0 <= alpha <= 1 else at(float(alpha > 1))
            best = free if free.log_likelihood > best.log_likelihood + 1e-2 else best
        return best.prior("scale-mixture", parameters={"alpha": best.curves.log_scale[1]})
