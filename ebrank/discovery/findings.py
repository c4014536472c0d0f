"""What the methods found, for the study and for each of its rows."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from ebrank.core.types import Array
from ebrank.discovery.inputs.p_scales import PValues, tidy
from ebrank.discovery.rates.local_rates import FEWEST, LocalRates, fit_local_fdr
from ebrank.discovery.rates.tail_rates import benjamini_hochberg
from ebrank.discovery.signal.extremes import MaxTest, SpacingTest
from ebrank.discovery.signal.renyi_plot import Renyi

if TYPE_CHECKING:
    import xarray as xr

# The columns of words. Each row holds its word's place in the list.
WORDS = {"finding": ["no", "if the null holds", "yes"], "status": ["no test", "ok"]}


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """What a study's tests show. ``table`` gives it unit by unit.

    Attributes
    ----------
    discovered
        Which units have a q-value of at most ``fdr``.
    robust
        Which of those still stand out if the null is as wide as the data suggest.
    spacing
        None if there are too few tests, or the top ones are tied.
    empirical
        The local rates under an empirical null, if the stated null is in doubt and one could be
        fitted.
    """

    tests: PValues
    fdr: float
    maximum: MaxTest
    spacing: SpacingTest | None
    renyi: Renyi
    null_share: float
    discovered: Array
    robust: Array
    empirical: LocalRates | None

    @property
    def answer(self) -> Literal["yes", "no", "unclear"]:
        """Whether there is a signal: ``unclear`` if a wrong null could explain it."""
        if self.robust.any():
            return "yes"
        excess = self.renyi.shape != "line" and self.renyi.slope > 1
        return "unclear" if self.discovered.any() or excess else "no"

    @cached_property
    def table(self) -> xr.Dataset:
        """Each unit's p-value and false discovery rates, in input order."""
        columns = self._columns(slice(None))
        columns |= {name: np.array(words, object)[columns[name]] for name, words in WORDS.items()}
        if (dataset := self.tests.dataset) is not None:
            over_units = [str(name) for name, given in dataset.items() if given.dims == ("unit",)]
            carried = self._carried(over_units, columns)
            columns |= {new: dataset[name].values for name, new in carried.items()}
        return self.tests.table(columns, **self.attrs)

    @property
    def attrs(self) -> dict[str, float]:
        return {"fdr": self.fdr, "cutoff": self.tests.cutoff}

    def summary(self) -> dict[str, Any]:
        """What a program needs to know of the findings, for JSON."""
        return {
            "answer": self.answer,
            "tests": self.tests.count,
            "basis": self.tests.basis,
            "alternative": self.tests.alternative,
            **self.attrs,
            "findings": int(self.discovered.sum()),
            "robust_findings": int(self.robust.sum()),
            "null_share": self.null_share,
        }

    def frames(self) -> Iterator[pl.DataFrame]:
        """``table`` for a study that need not fit in memory, a frame at a time."""
        for frame, start in self.tests.frames():
            yield self._beside(frame, slice(start, start + frame.height))

    def rows(self, places: Array) -> pl.DataFrame:
        """Some rows of `frames`, in the order given."""
        return self._beside(self.tests.rows(places), places)

    def _beside(self, given: pl.DataFrame, rows: Array | slice) -> pl.DataFrame:
        columns: dict[str, Any] = {"id": given["id"], **self._columns(rows)}
        columns |= {name: pl.Series(words).gather(columns[name]) for name, words in WORDS.items()}
        carried = self._carried(given.columns, columns)
        return pl.DataFrame(columns | {new: given[name] for name, new in carried.items()})

    @cached_property
    def _adjusted(self) -> Array:
        return benjamini_hochberg(self.tests)

    @cached_property
    def _theoretical(self) -> LocalRates | None:
        enough = self.tests.count >= FEWEST["theoretical"]
        return fit_local_fdr(self.tests, "theoretical") if enough else None

    def _columns(self, rows: Array | slice) -> dict[str, Array]:
        tests = self.tests
        log_p, adjusted = tests.log_p[rows], self._adjusted[rows]
        columns = {"z": tests.z[rows]} if tests.signed else {}
        columns |= {"p": tidy(np.exp(log_p)), "neg_log10_p": np.abs(log_p) / np.log(10)}
        columns |= {"bh_adjusted_p": adjusted, "q_value": self.null_share * adjusted}
        fits = {"local_fdr": self._theoretical, "empirical_local_fdr": self.empirical}
        columns |= {name: fit.rates(tests.z[rows]) for name, fit in fits.items() if fit}
        columns["finding"] = self.discovered[rows].astype(np.uint8) + self.robust[rows]
        columns["status"] = tests.usable[rows].astype(np.uint8)
        return columns

    def _carried(self, names: Iterable[str], taken: Container[str]) -> dict[str, str]:
        """The input's columns that go to the output, with their names there."""
        # A table of p-values alone has columns of estimates that hold nothing.
        empty = () if self.tests.has_estimates else ("estimate", "se")
        kept = [name for name in names if name not in ("id", "log_p", "status", *empty)]
        return {name: f"{name}_input" if name in taken else name for name in kept}
