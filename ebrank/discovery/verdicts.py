"""The methods put together: is there any signal, and which findings can be trusted?"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ebrank.core.checks import check_rate
from ebrank.core.errors import FitError, InputError
from ebrank.core.types import Array
from ebrank.discovery.inputs.conversion import pvalues
from ebrank.discovery.inputs.p_scales import PValues
from ebrank.discovery.rates.local_rates import FEWEST, cumulative_fdr, fit_local_fdr
from ebrank.discovery.rates.tail_rates import benjamini_hochberg, count_listed, null_share
from ebrank.discovery.signal.extremes import MaxTest, SpacingTest, max_test, spacing_test
from ebrank.discovery.signal.renyi_plot import Renyi, renyi
from ebrank.discovery.verdict_wording import headline, paragraphs

if TYPE_CHECKING:
    import xarray as xr

# A fitted null whose centre is itself significant is no null: it is the bulk of the effects.
FARTHEST_NULL = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """What a study's tests show. ``text`` says it in plain words, and ``table`` unit by unit.

    Attributes
    ----------
    discovered
        Which units have a q-value of at most ``fdr``.
    robust
        Which of those still stand out if the null is as wide as the data suggest.
    spacing
        None if there are too few tests, or the top ones are tied.
    empirical
        The columns and attributes of the empirical null's local rates, if the stated null is in
        doubt and one could be fitted.
    """

    tests: PValues
    fdr: float
    maximum: MaxTest
    spacing: SpacingTest | None
    renyi: Renyi
    null_share: float
    discovered: Array
    robust: Array
    empirical: tuple[dict[str, Array], dict[str, float]] | None

    @property
    def answer(self) -> Literal["yes", "no", "unclear"]:
        """Whether there is a signal: ``unclear`` if a wrong null could explain it."""
        if self.robust.any():
            return "yes"
        excess = self.renyi.shape != "line" and self.renyi.slope > 1
        return "unclear" if self.discovered.any() or excess else "no"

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

    @cached_property
    def table(self) -> xr.Dataset:
        """Each unit's p-value and false discovery rates, in input order."""
        tests = self.tests
        adjusted = benjamini_hochberg(tests)
        columns = {"z": tests.z} if tests.signed else {}
        columns |= {"p": tests.p, "neg_log10_p": np.abs(tests.log_p) / np.log(10)}
        columns |= {"bh_adjusted_p": adjusted, "q_value": self.null_share * adjusted}
        if tests.count >= FEWEST["theoretical"]:
            columns["local_fdr"] = fit_local_fdr(tests, "theoretical")[0]["local_fdr"]
        if self.empirical is not None:
            columns["empirical_local_fdr"] = self.empirical[0]["local_fdr"]
        kind = self.discovered.astype(int) + self.robust
        columns["finding"] = np.array(["no", "if the null holds", "yes"], object)[kind]
        columns["status"] = np.array(["no test", "ok"], object)[tests.usable.astype(int)]
        if tests.dataset is not None:
            for name, given in tests.dataset.data_vars.items():
                # A table of p-values alone has columns of estimates that hold nothing.
                empty = name in ("estimate", "se") and np.isnan(given.values).all()
                if not empty and name not in ("log_p", "status"):
                    columns[f"{name}_input" if name in columns else str(name)] = given.values
        return tests.table(columns, fdr=self.fdr, cutoff=tests.cutoff)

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
    if plot.shape in ("curve", "slope"):
        with suppress(InputError, FitError):
            empirical = fit_local_fdr(tests, "empirical")
        if empirical is not None and abs(empirical[1]["null_mean"]) > FARTHEST_NULL:
            empirical = None
        robust = discovered.copy()
        if empirical is not None:
            robust[discovered] = cumulative_fdr(empirical[0]["local_fdr"][discovered]) <= fdr
        elif discovered.sum() <= tests.count / 2:
            # Widening a normal null by s steepens the bulk of the plot by over s, its top by s².
            robust &= _listed(tests, fdr, max(plot.slope, 1) ** 2)
    return Verdict(tests, fdr, max_test(tests), spacing, plot, share, discovered, robust, empirical)


def _listed(tests: PValues, level: float, slope: float = 1.0) -> Array:
    """The units that ``count_listed`` counts."""
    count = count_listed(tests.descending, level, slope)
    return tests.exponential >= (tests.descending[count - 1] if count else np.inf)
