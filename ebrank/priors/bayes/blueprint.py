"""The statement of a hierarchical model: the study, the prior's form, and the hyperpriors.

θ = centre + scale·u. The centre and the log scale are sums of terms. u is N(0, τ²), or a mixture of
fixed normals with unknown weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from ebrank.core.types import Array
from ebrank.likelihoods.base import Units
from ebrank.likelihoods.selection.rules import Selection

# Chains amplify the last bit of their input. Rounding it to this many bits gives the same draws in
# any unit of measurement, and moves no estimate by more than 1e-6 of the spread.
BITS = 21
# The degrees of freedom of the half-t hyperprior of an sd.
HALF_T_DF = 3.0

Curve = Literal["centre", "log_scale"]


class Term(NamedTuple):
    """Coefficients that are added to the centre or to the log scale.

    Attributes
    ----------
    name, labels
        The variable's name in the model, and those of its entries. A scalar has no labels.
    columns
        Coefficients × nodes; sparse for the indicators of many levels.
    fitted
        The coefficients of the plug-in fit.
    mean, sd, pooled
        They are N(mean, sd²). If ``pooled``, their sd is sampled, and is half-t with that scale.
    """

    name: str
    labels: tuple[str, ...]
    curve: Curve
    columns: Any
    fitted: Array
    mean: float
    sd: float
    pooled: bool = False


class Tau(NamedTuple):
    """The sd of a Gaussian prior: its plug-in fit, and its half-t hyperprior."""

    fitted: float
    scale: float
    df: float


@dataclass(frozen=True, eq=False)
class Blueprint:
    """All the numbers of a model, on the link's scale.

    Attributes
    ----------
    held
        The parts of the centre and of the log scale that are not sampled, as 2 × nodes.
    means, sds, mass, portion
        The components of u. Each takes a ``portion`` of the Dirichlet share numbered ``mass``: half
        for one of a ± pair, and more for one whose units a selection tends to leave out.
    tau
        None for a mixture. For a Gaussian it multiplies the one component's sd of 1.
    """

    nodes: Units
    selection: Selection | None
    held: Array
    terms: tuple[Term, ...]
    means: Array
    sds: Array
    mass: Array
    portion: Array
    concentration: float
    tau: Tau | None

    @property
    def masses(self) -> int:
        """The number of Dirichlet shares."""
        return int(self.mass[-1]) + 1

    @property
    def has_shares(self) -> bool:
        """Whether the shares differ from the components' weights."""
        return bool(np.any(self.portion != 1))

    @property
    def coefficients(self) -> Array:
        """Those of the plug-in fit."""
        return np.concatenate([np.empty(0), *(term.fitted for term in self.terms)])

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """A column for each coefficient, with the nodes' centres above their log scales."""
        blocks = [sparse.csr_array((2 * len(self.nodes), 0))]
        for term in self.terms:
            own = sparse.csr_array(term.columns.T)
            other = sparse.csr_array(own.shape)
            blocks.append(sparse.vstack([own, other] if term.curve == "centre" else [other, own]))
        return sparse.hstack(blocks, format="csr")

    @property
    def curves(self) -> Array:
        """Each node's centre and log scale, at the plug-in fit."""
        return self.held + np.reshape(self.matrix @ self.coefficients, (2, -1))

    def moments(self) -> tuple[Array, Array]:
        """Components × nodes: the means and variances at the plug-in fit, taking τ as 1."""
        centre, log_scale = self.curves
        scale = np.exp(log_scale)
        return centre + np.outer(self.means, scale), np.outer(self.sds, scale) ** 2

    def subset(self, rows: Array, counts: Array) -> Self:
        """The same model for some of the nodes, with new counts."""
        terms = tuple(term._replace(columns=term.columns[:, rows]) for term in self.terms)
        nodes = replace(self.nodes[rows], weight=counts)
        return replace(self, nodes=nodes, held=self.held[:, rows], terms=terms)

    def standardised(self, origin: float, unit: float) -> Self:
        """The same model for (θ − origin)/unit, rounded. The link must be the identity."""
        estimate = _placed((self.nodes.estimate - origin) / unit)
        nodes = replace(self.nodes, estimate=estimate, se=_rounded(self.nodes.se / unit))
        terms = []
        for term in self.terms:
            start = origin if term.name == "mu" else 0.0
            size = unit if term.curve == "centre" else 1.0
            terms.append(
                term._replace(
                    columns=term.columns
                    if sparse.issparse(term.columns)
                    else _placed(term.columns),
                    fitted=_placed((term.fitted - start) / size),
                    mean=_placed((term.mean - start) / size),
                    sd=_rounded(term.sd / size),
                )
            )
        start = 0.0 if any(term.name == "mu" for term in self.terms) else origin
        held = _placed([(self.held[0] - start) / unit, self.held[1]])
        scaled = replace(self, nodes=nodes, held=held, terms=tuple(terms))
        if self.tau is not None:
            tau = Tau(_placed(self.tau.fitted / unit), _rounded(self.tau.scale / unit), self.tau.df)
            return replace(scaled, tau=tau)
        means, sds = _placed(self.means / unit), _rounded(self.sds / unit)
        return replace(scaled, means=means, sds=sds, portion=_rounded(self.portion))


def _rounded(values: Any) -> Any:
    """Rounded relative to their own size."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, BITS)), exponent - BITS)


def _placed(values: Any) -> Any:
    """Rounded relative to 1, or to their own size if that is greater."""
    return _rounded(np.ldexp(np.rint(np.ldexp(values, BITS)), -BITS))
