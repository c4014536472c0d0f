"""The hierarchical family as a PyMC model, for users to read, change and hand back to ``fit``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Apply, Op
from scipy import sparse

from ebrank.core.errors import InputError
from ebrank.core.types import Array
from ebrank.likelihoods.base import Slopes, Units
from ebrank.priors.bayes.blueprint import HALF_T_DF, Blueprint, Term


def build_model(blueprint: Blueprint, hyperpriors: Mapping[str, Any]) -> pm.Model:
    """θ = centre + scale·u for each node, which stands for ``count`` units.

    ``hyperpriors`` maps names of variables to distributions that replace the default ones.
    """
    nodes, variable = blueprint.nodes, partial(_variable, hyperpriors)
    with pm.Model(coords={"node": range(len(nodes))}) as model:
        count = pm.Data("count", nodes.counts, dims="node")

        curves = {
            name: pm.Data(f"held_{name}", values, dims="node") if values.any() else 0.0
            for name, values in zip(("centre", "log_scale"), blueprint.held, strict=True)
        }
        for term in blueprint.terms:
            curves[term.curve] += _effect(term, variable)
        centre, scale = curves["centre"], pt.exp(curves["log_scale"])

        if blueprint.tau is not None:
            tau = variable("tau", pm.HalfStudentT, nu=blueprint.tau.df, sigma=blueprint.tau.scale)
            weights, mean, sd = pt.ones(1), centre, scale * tau
        else:
            weights = _weights(blueprint, variable)
            mean = centre + scale * pm.Data("means", blueprint.means, dims="component")[:, None]
            sd = scale * pm.Data("sds", blueprint.sds, dims="component")[:, None]

        def mixed(slopes: Callable[..., Slopes]) -> Any:
            terms = pt.log(weights)[:, None] + Marginal(nodes, slopes).of(mean, sd**2)
            return (count * pt.logsumexp(terms, axis=0)).sum()

        pm.Potential("likelihood", mixed(nodes.likelihood.slopes))
        if blueprint.selection is not None:
            pm.Potential("selection", -mixed(blueprint.selection.slopes))

    names = [variable.name for variable in model.free_RVs]
    if unknown := sorted(set(hyperpriors) - set(names)):
        raise InputError(f"The model has no variable {unknown[0]!r}: it has {', '.join(names)}.")
    return model


def _variable(hyperpriors: Mapping[str, Any], name: str, default: Any, **options: Any) -> Any:
    """A named variable, with the user's hyperprior if there is one."""
    if name not in hyperpriors:
        return default(name, **options)
    law, model, dims = hyperpriors[name], pm.modelcontext(None), options.get("dims")
    if not isinstance(law, pt.TensorVariable):
        raise InputError(f"The hyperprior of {name} must be like pm.HalfNormal.dist(5).")
    size = (len(model.coords[dims]),) if dims and not law.ndim else ()
    return model.register_rv(change_dist_size(law, size, expand=True), name, dims=dims)


def _effect(term: Term, variable: Callable[..., Any]) -> Any:
    """What one term adds to each node's centre or log scale."""
    if not term.labels:
        return variable(term.name, pm.Normal, mu=term.mean, sigma=term.sd)
    dim = f"{term.name}_term"
    pm.modelcontext(None).add_coord(dim, term.labels)
    if term.pooled:
        sd = variable(f"{term.name}_sd", pm.HalfStudentT, nu=HALF_T_DF, sigma=term.sd)
        coefficients = pm.Deterministic(
            term.name, sd * variable(f"{term.name}_z", pm.Normal, dims=dim), dims=dim
        )
    else:
        coefficients = variable(term.name, pm.Normal, mu=term.mean, sigma=term.sd, dims=dim)
    if sparse.issparse(term.columns):
        return coefficients[pm.Data(f"{term.name}_level", term.columns.argmax(axis=0), dims="node")]
    return coefficients @ pm.Data(f"{term.name}_columns", term.columns, dims=(dim, "node"))


def _weights(blueprint: Blueprint, variable: Callable[..., Any]) -> Any:
    """The components' weights. A ± pair has one share, and shares are of the units shown."""
    model = pm.modelcontext(None)
    model.add_coord("component", range(len(blueprint.means)))
    concentration = np.full(blueprint.masses, blueprint.concentration)
    if not blueprint.has_shares:
        return variable("weights", pm.Dirichlet, a=concentration, dims="component")
    model.add_coord("share", range(blueprint.masses))
    shares = variable("shares", pm.Dirichlet, a=concentration, dims="share")
    weights = shares[blueprint.mass] * blueprint.portion
    return pm.Deterministic("weights", weights / weights.sum(), dims="component")


@dataclass(eq=False)
class Marginal(Op):
    """The log probability of each unit's data when θ ~ N(mean, variance), with θ integrated out.

    ``slopes`` gives that and its derivatives, so any likelihood or selection will do.
    """

    units: Units
    slopes: Callable[[Units, Array, Array], Slopes]

    def of(self, mean: Any, variance: Any) -> Any:
        """Its value. The arguments broadcast against the units, which run along the last axis."""
        mean, variance, _ = pt.broadcast_arrays(mean, variance, pt.zeros(len(self.units)))
        return self(mean.astype("float64"), variance.astype("float64"))[0]

    def make_node(self, mean: Any, variance: Any) -> Apply:
        return Apply(self, [mean, variance], [mean.type() for _ in Slopes._fields])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        for output, values in zip(outputs, self.slopes(self.units, *inputs), strict=True):
            output[0] = np.ascontiguousarray(values)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        _, by_mean, by_variance = outputs
        return [cotangents[0] * by_mean, cotangents[0] * by_variance]

    L_op = pullback  # Its name before PyTensor 3.

    def __str__(self) -> str:
        return f"Marginal{{{self.units.likelihood.name}}}"

    __repr__ = __str__
