"""Whether a sampler's draws can be trusted, in numbers and in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ebrank.core.errors import InputError
from ebrank.priors.mixture import NormalMixture

# The limits of Vehtari et al. (2021), for four chains.
HIGHEST_R_HAT = 1.01
LOWEST_ESS = 400


class Check(NamedTuple):
    """One diagnostic as text: what it is, its value, what it should be, and what that means."""

    name: str
    value: str
    target: str
    passed: bool
    verdict: str


@dataclass(frozen=True)
class Diagnostics:
    """The worst R-hat and the least ESS, bulk or tail, of any parameter; and the divergences."""

    r_hat: float
    ess: float
    divergences: int

    @property
    def checks(self) -> tuple[Check, ...]:
        """The three diagnostics, each with its verdict."""
        agree, enough = self.r_hat <= HIGHEST_R_HAT, self.ess >= LOWEST_ESS
        return (
            Check(
                "R-hat",
                f"{self.r_hat:.3f}",
                f"at most {HIGHEST_R_HAT}",
                agree,
                "the chains agree" if agree else "the chains disagree",
            ),
            Check(
                "ESS",
                f"{self.ess:,.0f}",
                f"at least {LOWEST_ESS}",
                enough,
                f"there are {'enough' if enough else 'too few'} independent draws",
            ),
            Check(
                "divergences",
                f"{self.divergences:,}",
                "none",
                not self.divergences,
                f"the sampler {'may have missed part of' if self.divergences else 'could follow'} "
                "the posterior",
            ),
        )

    @property
    def passed(self) -> bool:
        """Whether all three are as they should be."""
        return all(check.passed for check in self.checks)

    def __str__(self) -> str:
        values = ", ".join(f"{check.name} {check.value}" for check in self.checks)
        if self.passed:
            return f"The sampler passed its checks ({values})."
        faults = "; ".join(check.verdict for check in self.checks if not check.passed)
        return f"The sampler FAILED its checks ({values}): {faults}."


def diagnose(fitted: Any) -> Diagnostics:
    """R-hat, effective sample size and divergences, with plain verdicts.

    Parameters
    ----------
    fitted
        A sampled prior, or the inference data of any PyMC model.

    Returns
    -------
    Diagnostics
        It prints as one sentence. ``.passed`` is the verdict, and ``.checks`` has a row for each.
    """
    from arviz_stats.base import array_stats

    record = fitted.inference_data if isinstance(fitted, NormalMixture) else fitted
    if not (hasattr(record, "posterior") and hasattr(record, "sample_stats")):
        raise InputError(
            "There are no sampler's draws to check: fit with prior='hierarchical'. "
            "A saved prior keeps only the verdict, in its description."
        )
    draws = np.concatenate(
        [
            variable.values.reshape(*variable.shape[:2], -1)
            for variable in record.posterior.data_vars.values()
        ],
        axis=-1,
    ).transpose(2, 0, 1)
    # A constant has no R-hat. But if nothing varies, the chains never moved.
    draws = draws[np.ptp(draws, axis=(1, 2)) != 0]
    divergences = int(record.sample_stats["diverging"].sum())
    if not len(draws):
        return Diagnostics(np.inf, 0.0, divergences)
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = array_stats.rhat(draws)
        ess = [array_stats.ess(draws), array_stats.ess(draws, method="tail", prob=(0.05, 0.95))]
    return Diagnostics(float(np.max(r_hat)), float(np.min(ess)), divergences)
