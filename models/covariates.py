"""A prior mean with covariates: each unit is shrunk towards its own prediction (Fay–Herriot).

θ is integrated out of the likelihood, and then drawn from its normal posterior. To rank units by
how far they beat their prediction, give ``rank_draws`` the variable ``excess``.
"""

import numpy as np
import pymc as pm

import ebrank
from ebrank.priors.bayes.diagnostics import diagnose


def model(estimate, se, covariates):
    """estimate ~ N(θ, se²), θ ~ N(mu + covariates·beta, tau²); covariates is units × columns."""
    spread = np.std(estimate)
    with pm.Model(coords={"unit": range(len(se))}) as built:
        mu = pm.Normal("mu", np.mean(estimate), 5 * spread)
        beta = pm.Normal("beta", 0, 2.5 * spread / covariates.std(axis=0))
        tau = pm.HalfNormal("tau", 2 * spread)
        mean = mu + (beta * (covariates - covariates.mean(axis=0))).sum(axis=1)
        pm.Normal("estimate", mean, (tau**2 + se**2) ** 0.5, observed=estimate, dims="unit")

        gain = tau**2 / (tau**2 + se**2)
        noise = gain**0.5 * se * pm.Normal("z", dims="unit")
        excess = pm.Deterministic("excess", gain * (estimate - mean) + noise, dims="unit")
        pm.Deterministic("theta", mean + excess, dims="unit")
    return built


def simulate(rng, units=100):
    """The true effects, and the arguments of ``model``."""
    covariates = rng.standard_normal((units, 2))
    theta = rng.normal(5 + covariates @ [1.0, -0.5], 0.7)
    se = rng.uniform(0.3, 2, units)
    return theta, {"estimate": rng.normal(theta, se), "se": se, "covariates": covariates}


def main():
    _, data = simulate(np.random.default_rng(0))
    with model(**data):
        trace = pm.sample(nuts_sampler="nutpie", chains=4, target_accept=0.9, random_seed=0)
    print(diagnose(trace))
    ranks = ebrank.rank_draws(trace.posterior["theta"], top=10)
    print(ranks.to_dataframe().nsmallest(10, "top_rank")[["posterior_mean", "top_probability"]])
    return trace, ranks


if __name__ == "__main__":
    main()
