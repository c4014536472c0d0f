"""The hierarchical family as a PyMC model.

The hyperpriors' transforms change no probability: they give the sampler coordinates in which the
posterior is near a standard normal, at any number of units.
"""

import zlib
from inspect import getsource
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from ebrank.priors.bayes import kernels as hierarchical_kernels
from ebrank.priors.bayes.design import Design
from ebrank.priors.fitting.profile import CENTRE, DEGREE, SCALE


def build_model(design: Design) -> pm.Model:
    """The model of a study. Its numbers are all ``pm.Data``, so it can serve another study.

    A transform may use only data that its distribution uses, so each ``setup`` holds the
    hyperprior's parameters and then the transform's.
    """
    structure = design.structure
    with pm.Model() as model:
        data = {name: pm.Data(name, np.array(value, float)) for name, value in design.data.items()}
        origin, unit = data["origin"], data["unit"]
        drawn: dict[tuple[str, int], Any] = {}
        weights = pt.ones(1)

        if structure.shape == "gaussian":
            tau = pm.HalfStudentT(
                "standard_tau",
                nu=data["tau_setup"][0],
                sigma=data["tau_setup"][1],
                default_transform=ExcessVariance(data["tau_setup"][2:]),
            )
            drawn[SCALE] = pt.log(tau)
        else:
            # Gamma masses over their total are Dirichlet, whatever the law of the total. Holding
            # that near 1 makes what the data say about the weights linear in the masses.
            mass = pm.Gamma(
                "mass",
                alpha=data["mass_setup"][0],
                beta=1.0,
                shape=structure.masses,
                default_transform=Unfolded(data["mass_setup"][1], data["mass_setup"][2:]),
            )
            pm.Potential("total", data["nodes"][3].sum() * (pt.log(mass.sum()) - mass.sum()))
            weights = (data["pairing"] * mass).sum(axis=1)
            model.add_coord("component", range(structure.components))
            weights = pm.Deterministic("weights", weights / weights.sum(), dims="component")

        if structure.has_centre:
            mean, sd, place, width = (data["mu_setup"][j] for j in range(4))
            if structure.shape == "gaussian":
                # Given τ, μ is normal. In fixed coordinates, one precise unit would make a funnel.
                weight = data["nodes"][3] / (data["nodes"][1] ** 2 + tau**2)
                width = (weight.sum() + sd**-2) ** -0.5
                place = ((weight * data["levelled"]).sum() + mean * sd**-2) * width**2
            drawn[CENTRE] = _normal("standard_mu", mean, sd, place, width)
            pm.Deterministic("mu", origin + unit * drawn[CENTRE])
        if structure.shape == "gaussian":
            pm.Deterministic("tau", unit * tau)

        if structure.slopes:
            model.add_coord("term", [f"{curve} x^{power}" for curve, power in structure.slopes])
            setup = (data["slope_setup"][j] for j in range(4))
            slopes = _normal("slopes", *setup, shape=len(structure.slopes), dims="term")
            drawn |= {term: slopes[j] for j, term in enumerate(structure.slopes)}

        terms = [(curve, power) for curve in ("centre", "log_scale") for power in range(DEGREE + 1)]
        curves = data["curves"] + pt.stack([drawn.get(term, np.float64(0)) for term in terms])
        parameters = pt.concatenate([weights, curves])
        study = data["components"], data["nodes"], data["selection"]
        pm.Potential("likelihood", Kernel("log_likelihood")(parameters, *study)[0][0])
    return model


def _normal(name: str, *parameters: Any, **options: Any) -> Any:
    """N(mean, sd²), with two more parameters for its transform: place and width."""
    return pm.CustomDist(
        name,
        *parameters,
        logp=lambda value, mean, sd, *_: pm.logp(pm.Normal.dist(mean, sd), value),
        random=lambda mean, sd, *_, rng, size: rng.normal(mean, sd, size),
        class_name="Normal",
        default_transform=Shifted(),
        **options,
    )


class Kernel(Op):
    """A function of ``hierarchical_kernels``, differentiable in its first argument."""

    __props__ = ("function",)

    def __init__(self, function: str) -> None:
        self.function = function

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(part) for part in inputs], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = getattr(hierarchical_kernels, self.function)(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        fixed = [grad_not_implemented(self, j, part) for j, part in enumerate(inputs[1:], 1)]
        return [(cotangents[0][:, None] * outputs[1]).sum(axis=0), *fixed]

    L_op = pullback  # Its name before PyTensor 3.


@register_funcify_default_op_cache_key(Kernel)
def _compile_kernel(op: Kernel, **_: Any) -> tuple[Any, int]:
    # The checksum retires PyTensor's cached code when the kernels change.
    source = getsource(hierarchical_kernels).encode()
    return getattr(hierarchical_kernels, op.function), zlib.crc32(source)


class Shifted(Transform):
    """value = place + width·x."""

    name = "shifted"

    def forward(self, value: Any, *inputs: Any) -> Any:
        place, width = inputs[-2:]
        return pt.specify_shape((value - place) / width, value.type.shape)

    def backward(self, x: Any, *inputs: Any) -> Any:
        place, width = inputs[-2:]
        return place + width * x

    def log_jac_det(self, x: Any, *inputs: Any) -> Any:
        return pt.full_like(x, pt.log(inputs[-1]))


class ExcessVariance(Transform):
    """log(1 + τ²/noise) = step·softplus(x + shift).

    The data measure τ² + noise, so its log is near normal. The softplus keeps τ above 0.
    """

    name = "excess"

    def __init__(self, frame: Any) -> None:
        self.noise, self.step, self.shift = frame[0], frame[1], frame[2]

    def forward(self, tau: Any, *_: Any) -> Any:
        steps = pt.log1p(tau**2 / self.noise) / self.step
        return steps + pt.log(-pt.expm1(-steps)) - self.shift

    def backward(self, x: Any, *_: Any) -> Any:
        return pt.sqrt(self.noise * pt.expm1(self.step * pt.softplus(x + self.shift)))

    def log_jac_det(self, x: Any, *_: Any) -> Any:
        tau = self.backward(x)
        return pt.log(self.step * (tau + self.noise / tau) / 2) - pt.softplus(-x - self.shift)


class Unfolded(Transform):
    """x = u + S(eᵘ − 1), for u = log(mass/typical) and S the square root of u's information.

    Many units hold the masses to a thin, flat sheet, which logs alone would bend. Here x is linear
    in the combinations that the data fix, and logarithmic in any mass that nears 0.
    """

    name = "unfolded"

    def __init__(self, typical: Any, stiffness: Any) -> None:
        self.typical, self.stiffness = typical, stiffness

    def forward(self, mass: Any, *_: Any) -> Any:
        ratio = mass / self.typical
        x = pt.log(ratio) + (self.stiffness * (ratio - 1)).sum(axis=1)
        return pt.specify_shape(x, mass.type.shape)

    def backward(self, x: Any, *_: Any) -> Any:
        u = Kernel("unfold")(x, self.stiffness)[0][:-1]
        return pt.specify_shape(self.typical * pt.exp(u), x.type.shape)

    def log_jac_det(self, x: Any, *_: Any) -> Any:
        return pt.log(self.backward(x)).sum() + Kernel("unfold")(x, self.stiffness)[0][-1]
