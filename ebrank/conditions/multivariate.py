"""A study across conditions: its joint prior, and its target's posterior."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ebrank.conditions.borrowing import Borrowing
from ebrank.conditions.fitting import fit_joint
from ebrank.conditions.joint import Alone, JointPrior
from ebrank.conditions.long_tables import LongTable, StudyInFrame
from ebrank.conditions.reduction import COMPONENTS
from ebrank.conditions.targets import Target, resolve_noise, resolve_target, some_of, target_weights
from ebrank.core.checks import require_units
from ebrank.core.errors import EbrankWarning, InputError
from ebrank.core.status import STATUS
from ebrank.core.threads import one_blas_thread
from ebrank.core.types import Array
from ebrank.data.stores import Column, Store
from ebrank.data.study import Study
from ebrank.numerics.mixtures import Mixture
from ebrank.posterior.indexed import indexed
from ebrank.posterior.protocol import Posterior
from ebrank.priors.mixture import NormalMixture

# Fits the ordinary prior to one condition or contrast, with or without leave to depend on the se.
# It also says whether the rows were selected.
FitAlone = Callable[[Study, bool], tuple[NormalMixture, bool]]
# An own prior with less than this share of the target's is not worth a second fit.
SLIGHT_SHARE = 0.05
# The columns that each condition adds.
SUMMARIES = ("posterior_mean", "lfsr")


class Conditions(NamedTuple):
    """The joint prior behind a ranking, and what was ranked."""

    prior: JointPrior
    target: Target


class Across:
    """A long table, with the user's choices of target and correlation, and any given prior."""

    def __init__(
        self, table: LongTable, target: Any, correlation: Any, given: JointPrior | None
    ) -> None:
        self.table, self.given = table, given
        names = table.conditions if given is None else given.conditions
        if unknown := [name for name in table.conditions if name not in names]:
            raise InputError(
                f"The prior has no condition {unknown[0]!r}, only {some_of(names)}: fit a new one."
            )
        used: Any = [] if target is None else np.flatnonzero(target_weights(target, names)[1])
        self.noise = (
            None if correlation is None else resolve_noise(correlation, names, table.as_seen)
        )
        table.align_alleles(names[used[0]] if len(used) == 1 else None)
        self.panel = panel = table.panel(names)
        require_units(panel.count, 1 if given else 3, "use a prior" if given else "fit a prior")
        link = panel.likelihood.scale.link.name
        if given and given.link not in (None, link):
            raise InputError(
                f"The prior is on the {given.link} scale, not the {link}: fit one to these data."
            )
        for name, (positions, _) in zip(names, panel.measured, strict=True):
            if not given and not len(positions):
                raise InputError(
                    f"No row of {table.across} {name} can be used "
                    f"({table.of_condition(name).reasons()}): leave that condition out."
                )
        self.target = None if target is None else resolve_target(target, panel)

    def fit(self, fit_alone: FitAlone, *, symmetric: bool, dependence: bool) -> JointPrior:
        """The joint prior, unless it was given, with the target's own if it lacks that."""
        with one_blas_thread():
            prior = self.given or fit_joint(
                self.panel, self.noise, symmetric=symmetric, dependence=dependence
            )
            if self.given and self.noise:
                prior = replace(prior, noise=self.noise, noise_source="given")
            if self.target is None or not prior.units:
                return prior
            if prior.alone and np.array_equal(prior.alone.weights, self.target.weights):
                return prior
            borrowing = Borrowing(self.panel, prior, self.target)
            if len(borrowing.measured.positions) < 3:
                return replace(prior, alone=None)
            return replace(prior, alone=self._alone(borrowing, fit_alone))

    def _alone(self, borrowing: Borrowing, fit_alone: FitAlone) -> Alone:
        """The target's own prior, and its share."""
        study, weights = self._target_study(borrowing), borrowing.target.weights
        prior, selected = fit_alone(study, True)
        if selected:
            warnings.warn(
                "The target's rows were selected, which a joint prior cannot allow for, so the "
                "other conditions are not used for it. Give the whole table.",
                EbrankWarning,
                stacklevel=2,
            )
            return Alone(weights, prior, 1.0)
        contest = borrowing.contest(prior)
        if prior.dependence is not None and contest.share > SLIGHT_SHARE:
            # Precision stands in for a unit's level, and can follow its luck: a batter in a slump
            # is benched. The other conditions measure that level, so they are preferred if they
            # add even a quarter as much to the likelihood.
            plain = fit_alone(study, False)[0]
            without = borrowing.contest(plain)
            if -without.lead > max(contest.lead - without.lead, 0) / 4:
                return Alone(weights, plain, without.share)
        return Alone(weights, prior, contest.share)

    def posterior(
        self, prior: JointPrior, store: Store
    ) -> tuple[Study, Posterior, Conditions, dict[str, Column]]:
        """A study with a row for each unit, the target's posterior, and the columns to add."""
        panel, target = self.panel, self.target
        assert target is not None
        borrowing = Borrowing(panel, prior, target)
        has_atoms = False

        def watched(block: list[Array]) -> list[Array]:
            nonlocal has_atoms
            has_atoms |= bool(((block[0]["sd"] == 0) & (block[0]["log_weight"] > -np.inf)).any())
            return block

        with one_blas_thread():
            blocks = map(watched, borrowing.posterior(prior.alone))
            laws, *summaries = store.keep_blocks(blocks, panel.count)
        names = (f"{what}_{name}" for name in panel.conditions for what in SUMMARIES)
        columns = dict(zip(names, summaries, strict=True))

        def mixtures(rows: Array) -> Mixture:
            found = laws.take(rows)
            return Mixture(*(found[name] for name in Mixture._fields))

        # A unit with no data on the target has a Z-score of 0.
        rows, units = borrowing.measured
        estimate, se = np.zeros(panel.count), np.full(panel.count, units.se.max(initial=1))
        se[rows] = units.se
        z = units.likelihood.z_scores(units) if target.condition is not None else None
        estimate[rows] = units.estimate - target.scale.origin if z is None else z * units.se
        posterior = indexed(
            estimate, se, mixtures, components=COMPONENTS, has_atoms=has_atoms, scale=target.scale
        )
        return self._by_unit(borrowing), posterior, Conditions(prior, target), columns

    def _target_study(self, borrowing: Borrowing) -> Study:
        """The target's data, as if nothing else had been measured."""
        if (condition := borrowing.target.condition) is not None:
            return self.table.of_condition(self.panel.conditions[condition])
        units = borrowing.measured.units
        frame = pl.DataFrame({"estimate": units.estimate, "se": units.se, "status": STATUS[0]})
        return StudyInFrame(frame, {"lopsided": int(self.panel.counted)})

    def _by_unit(self, borrowing: Borrowing) -> Study:
        table, target, attrs = self.table, borrowing.target, dict(self.table.study.attrs)
        if target.condition is not None:
            return StudyInFrame(table.by_unit(self.panel.conditions[target.condition]), attrs)
        rows, units = borrowing.measured
        raw = np.full((2, len(table.usable)), np.nan)
        # The standard error goes to the natural scale by the delta method.
        low, middle, high = (
            target.scale.link.inverse(units.estimate + step * units.se) for step in (-1e-4, 0, 1e-4)
        )
        se = (high - low) / 2e-4 if self.panel.counted else units.se
        raw[:, np.flatnonzero(table.usable)[rows]] = middle, se
        frame = table.by_unit(None).with_columns(estimate=raw[0], se=raw[1])
        return StudyInFrame(frame, attrs | {"likelihood": "normal"})
