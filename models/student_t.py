"""A Student-t prior: most units are shrunk hard, and the few far out are left nearly alone.

A t is a normal whose precision is gamma. Given that precision θ is integrated out, so the sampler
copes with precise and noisy units alike; θ is then drawn from its normal posterior.
"""

import numpy as np
import pymc as pm

import ebrank
from ebrank.priors.bayes.diagnostics import diagnose


def model(estimate, se):
    """estimate ~ N(θ, se²), θ = mu + tau·t(nu)."""
    spread = np.std(estimate)
    with pm.Model(coords={"unit": range(len(se))}) as built:
        mu = pm.Normal("mu", np.median(estimate), 5 * spread)
        tau = pm.HalfNormal("tau", 2 * spread)
        nu = 4  # Few studies can tell the degrees of freedom.
        variance = tau**2 / pm.Gamma("precision", nu / 2, nu / 2, dims="unit")
        pm.Normal("estimate", mu, (variance + se**2) ** 0.5, observed=estimate, dims="unit")

        gain = variance / (variance + se**2)
        noise = gain**0.5 * se * pm.Normal("z", dims="unit")
        pm.Deterministic("theta", mu + gain * (estimate - mu) + noise, dims="unit")
    return built


def simulate(rng, units=100):
    """The true effects, and the arguments of ``model``."""
    theta = 2 + rng.standard_t(4, units)
    se = rng.uniform(0.3, 2, units)
    return theta, {"estimate": rng.normal(theta, se), "se": se}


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
