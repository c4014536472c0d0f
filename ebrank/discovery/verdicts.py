"""The methods put together: is there any signal, and which findings can be trusted?"""

from contextlib import suppress
from typing import Any

import numpy as np

from ebrank.core.checks import check_rate
from ebrank.core.errors import FitError, InputError
from ebrank.core.types import Array
from ebrank.discovery.findings import Findings
from ebrank.discovery.inputs.conversion import pvalues
from ebrank.discovery.inputs.p_scales import PValues
from ebrank.discovery.rates.local_rates import cumulative_fdr, fit_local_fdr
from ebrank.discovery.rates.tail_rates import count_listed, null_share
from ebrank.discovery.signal.extremes import max_test, spacing_test
from ebrank.discovery.signal.renyi_plot import renyi
from ebrank.discovery.verdict_wording import headline, paragraphs

# A fitted null whose mean is beyond this z describes the bulk of the real effects, and is not used.
FARTHEST_NULL = 2.0


class Verdict(Findings):
    """The findings, with their meaning in plain words."""

    @property
    def headline(self) -> str:
        """The answer, in one sentence."""
        return headline(self)

    @property
    def paragraphs(self) -> tuple[str, ...]:
        """The evidence, in plain words."""
        return tuple(paragraphs(self))

    @property
    def text(self) -> str:
        """The headline and the paragraphs."""
        return "\n\n".join([self.headline, *self.paragraphs])

    def __repr__(self) -> str:
        return self.text


def verdict(p: Any, fdr: float = 0.05) -> Verdict:
    """Say whether anything stands out from noise, and which findings to trust.

    Parameters
    ----------
    p
        P-values, a table, or the result of :func:`pvalues`.
    fdr
        The share of false findings to accept.
    """
    check_rate(fdr, "The false discovery rate")
    tests = p if isinstance(p, PValues) else pvalues(p)
    tests.require(3, "a verdict")
    plot, share = renyi(tests), null_share(tests)
    spacing, empirical = None, None
    with suppress(InputError):
        spacing = spacing_test(tests)
    discovered = robust = _listed(tests, fdr / share)
    if tests.looks_selected:
        # The rows are no sample of the noise. The strictest cut-off that they allow is the weakest.
        robust = discovered & _listed(tests, fdr * np.exp(-tests.descending[-1]))
    elif plot.shape in ("curve", "slope"):
        with suppress(InputError, FitError):
            empirical = fit_local_fdr(tests, "empirical")
        if empirical is not None and abs(empirical.null.mean) > FARTHEST_NULL:
            empirical = None
        robust = discovered.copy()
        if empirical is not None:
            robust[discovered] = cumulative_fdr(empirical.rates(tests.z[discovered])) <= fdr
        elif discovered.sum() <= tests.count / 2:
            # A normal null that is s times as wide multiplies the slope of the plot's bulk by more
            # than s, and that of its top by s². So the square of the slope is a safe allowance.
            robust &= _listed(tests, fdr, max(plot.slope, 1) ** 2)
    return Verdict(tests, fdr, max_test(tests), spacing, plot, share, discovered, robust, empirical)


def _listed(tests: PValues, level: float, slope: float = 1.0) -> Array:
    """The units that ``count_listed`` counts."""
    count = count_listed(tests.descending, level, slope)
    return tests.at_least(tests.descending[count - 1] if count else np.inf)
