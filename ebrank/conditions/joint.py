"""``JointPrior``: a prior for the true values in all the conditions at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ebrank.conditions.baseline import Baseline
from ebrank.conditions.components import FAINT, JointComponents
from ebrank.conditions.matrices import Noise
from ebrank.conditions.patterns import Pattern
from ebrank.conditions.targets import checked_noise
from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.priors import storage
from ebrank.priors.mixture import NormalMixture

VERSION = 1
NO_EFFECT = "faint or none"
NOISE_WORDS = {
    "given": "The errors' correlation was given",
    "estimated": "The errors' correlation was estimated from the units with no effect",
    "independent": "The errors are taken to be independent, as the data do not show otherwise",
}


class Alone(NamedTuple):
    """The prior that the target with these ``weights`` has alone, and its ``share``."""

    weights: Array
    prior: NormalMixture
    share: float


@dataclass(frozen=True, eq=False, repr=False)
class JointPrior:
    """A mixture of multivariate normals, on the link's scale. ``fit(across=)`` returns one.

    Attributes
    ----------
    conditions
        Their names, in the order of every array here.
    weights
        The components' weights.
    noise_source
        Where the errors' ``correlation`` is from: ``given``, ``estimated`` or ``independent``.
    units
        How many it was fitted to; 0 if it was made by hand.
    """

    conditions: tuple[str, ...]
    components: JointComponents
    weights: Array
    noise: Noise
    baseline: Baseline
    noise_source: str
    link: str | None
    placing: Array | None
    optimism: Array
    units: int = 0
    alone: Alone | None = None

    family: ClassVar[str] = "joint"

    @classmethod
    def of(
        cls,
        conditions: Sequence[Any],
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        correlation: ArrayLike | None = None,
    ) -> JointPrior:
        """A prior to use as it stands: components × conditions (× conditions, for covariances)."""
        names, weights = tuple(map(str, conditions)), np.array(weights, float, ndmin=1)
        shape = (len(weights), len(names))
        try:
            means = np.broadcast_to(np.asarray_chkfinite(means, float), shape)
            spread = np.asarray_chkfinite(covariances, float).reshape(*shape, len(names))
            matrix = np.eye(len(names)) if correlation is None else np.array(correlation, float)
            matrix = matrix.reshape(len(names), len(names))
        except ValueError:
            raise InputError(
                f"Give finite means and covariances: {shape[0]} components, {shape[1]} conditions."
            ) from None
        values, vectors = np.linalg.eigh(spread)
        rounding = 1e-12 * values[:, -1:]
        if (values < -rounding).any() or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise InputError("Weights must not be negative, nor any covariance's eigenvalues.")
        roots, kept = vectors * np.sqrt(values.clip(0))[:, None], values > rounding
        patterns = tuple(
            Pattern("given", means[k], roots[k][:, kept[k]], np.zeros(len(names)))
            for k in range(len(weights))
        )
        return cls(
            names,
            JointComponents(np.zeros(0, int), np.zeros(0), patterns),
            np.append(0, weights / weights.sum()),
            checked_noise(matrix, names),
            Baseline.zero(len(names)),
            noise_source="given",
            link=None,
            placing=None,
            optimism=np.zeros(len(weights) + 1),
        )

    @property
    def correlation(self) -> Array:
        """The correlation of the conditions' errors."""
        return self.noise.matrix

    @property
    def means(self) -> Array:
        """Components × conditions, for a unit of typical precision."""
        simple = np.zeros((self.components.simple, len(self.conditions)))
        return self.baseline.centre + np.vstack(
            [simple, *(p.mean for p in self.components.patterns)]
        )

    @property
    def covariances(self) -> Array:
        """Components × conditions × conditions, for a unit of typical precision."""
        specific, variances, patterns = self.components
        matrices = np.zeros((len(self.weights), *self.correlation.shape))
        matrices[1 + np.arange(len(specific)), specific, specific] = variances
        for matrix, pattern in zip(matrices[self.components.simple :], patterns, strict=True):
            matrix[:] = pattern.covariance
        return matrices

    def sharing(self) -> Array:
        """The correlation of the true values between conditions; NaN where one does not vary.

        The largest thousandth of the effects are drawn in, or one outlier would decide it.
        """
        offsets = self.means - self.weights @ self.means
        moments = self.covariances + offsets[:, :, None] * offsets[:, None]
        sizes = self._sizes()
        order = np.argsort(sizes)
        bulk = sizes[order[np.searchsorted(np.cumsum(self.weights[order]), 0.999)]]
        total = np.tensordot(self.weights / np.maximum(sizes / max(bulk, 100), 1), moments, 1)
        with np.errstate(invalid="ignore"):
            return total / np.sqrt(np.outer(total.diagonal(), total.diagonal()))

    def shares(self) -> dict[str, float]:
        """The share of the units that each kind of effect describes, largest first."""
        specific, _, patterns = self.components
        names = [
            NO_EFFECT,
            *["specific to one condition"] * len(specific),
            *(p.name for p in patterns),
        ]
        shares: dict[str, float] = {}
        for name, weight, size in zip(names, self.weights, self._sizes(), strict=True):
            name = NO_EFFECT if self.units and size < FAINT else name
            shares[name] = shares.get(name, 0.0) + float(weight)
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def _sizes(self) -> Array:
        return self.components.sizes(np.where(self.baseline.scale > 0, self.baseline.scale, 1))

    def describe(self) -> str:
        """The prior in words."""
        shares = ", ".join(f"{s:.0%} {name}" for name, s in self.shares().items() if s >= 0.005)
        sentences = [
            f"A mixture of multivariate normals in {len(self.conditions)} conditions. "
            f"The units' effects: {shares}"
        ]
        if pairs := _off_diagonal(self.sharing()):
            sentences.append(f"The true values' correlation between conditions is {pairs}")
        if self.baseline.power:
            sentences.append(f"Their size grows as the se to the power {self.baseline.power:g}")
        noise = NOISE_WORDS[self.noise_source]
        if self.noise_source == "independent" and self.link != "identity":
            noise = "The counts are taken to be independent"
        known = self.noise_source != "independent" and _off_diagonal(self.correlation)
        sentences.append(f"{noise}: {known}" if known else noise)
        if self.alone and self.alone.share > 0.5:
            sentences.append(
                f"The other conditions say little of the target, so {self.alone.share:.0%} of its "
                "prior is the one that it has alone"
            )
        return ". ".join(sentences) + "."

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file for ``load_prior``, whole or not at all."""
        alone = self.alone and self.alone._replace(prior=storage.prior_record(self.alone.prior))  # type: ignore[arg-type]
        record = {"format": storage.JOINT_FORMAT, "version": VERSION, **vars(self), "alone": alone}
        storage.write_record(_plain(record), path)

    def __repr__(self) -> str:
        return f"<JointPrior: {len(self.weights)} components in {len(self.conditions)} conditions>"

    def __str__(self) -> str:
        return self.describe()


def load_prior(path: str | PathLike[str]) -> NormalMixture | JointPrior:
    """Read a prior that ``prior.save`` or ``ebrank fit`` wrote."""

    def parse(record: dict[str, Any]) -> NormalMixture | JointPrior:
        joint = record["format"] == storage.JOINT_FORMAT
        return _joint_from(record) if joint else storage.prior_from(record, NormalMixture)

    return storage.read_record(path, parse)


def _joint_from(record: dict[str, Any]) -> JointPrior:
    """The prior that ``save`` wrote. A damaged record raises a ValueError or the like."""
    if record["version"] > VERSION:
        raise InputError("it was saved by a later ebrank; upgrade to read it.")
    conditions = tuple(map(str, record["conditions"]))
    count = len(conditions)

    def numbers(values: Any, *shape: int, least: float = -np.inf) -> Array:
        array = np.asarray_chkfinite(values, float)
        if (array < least).any() or array.ndim != len(shape):
            raise ValueError
        return array.reshape(shape) if array.size else np.zeros([max(n, 0) for n in shape])

    def pattern(name: str, mean: Any, loadings: Any, own: Any) -> Pattern:
        loadings, own = numbers(loadings, count, -1), numbers(own, count, least=0)
        return Pattern(str(name), numbers(mean, count), loadings, own)

    parts, line, alone = record["components"], record["baseline"], record["alone"]
    specific = np.arange(count)[numbers(parts["specific"], -1, least=0).astype(int)]
    variances = numbers(parts["variances"], len(specific), least=0)
    components = JointComponents(
        specific, variances, tuple(pattern(**p) for p in parts["patterns"])
    )
    size = components.simple + len(components.patterns)
    weights = numbers(record["weights"], size, least=0)
    if abs(weights.sum() - 1) > 1e-6 or record["noise_source"] not in NOISE_WORDS:
        raise ValueError
    if alone and not 0 <= alone["share"] <= 1:
        raise ValueError
    low, high = numbers(line["limits"], 2).tolist()
    return JointPrior(
        conditions,
        components,
        weights,
        Noise(
            numbers(record["noise"]["loadings"], count, -1),
            numbers(record["noise"]["own"], count, least=1e-9),
        ),
        Baseline(
            numbers(line["centre"], count),
            numbers(line["variance"], count, least=0),
            numbers(line["scale"], count, least=0),
            numbers(line["reference"], count),
            (low, high),
            float(numbers(line["power"])),
        ),
        noise_source=record["noise_source"],
        link=record["link"],
        placing=record["placing"] and numbers(record["placing"], count, 2),
        optimism=numbers(record["optimism"], size),
        units=int(record["units"]),
        alone=alone
        and Alone(
            numbers(alone["weights"], count),
            storage.prior_from(alone["prior"], NormalMixture),
            alone["share"],
        ),
    )


def _plain(value: Any) -> Any:
    """Arrays and named tuples as JSON's lists and objects."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _off_diagonal(matrix: Array) -> str:
    values = matrix[np.triu_indices(len(matrix), 1)]
    values = values[np.isfinite(values)].round(2) + 0.0
    if not values.size:
        return ""
    low, high = values.min(), values.max()
    return f"{low:.2f}" if low == high else f"from {low:.2f} to {high:.2f}"
