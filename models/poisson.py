"""Observed against expected counts, such as deaths in hospitals. θ is the log of their true ratio.

The Poisson likelihood needs no standard error, so a count of 0 is an ordinary observation.
"""

import numpy as np
import pymc as pm

import ebrank
from ebrank.priors.bayes.diagnostics import diagnose


def model(observed, expected):
    """observed ~ Poisson(expected·exp θ), θ ~ N(mu, tau²)."""
    with pm.Model(coords={"unit": range(len(expected))}) as built:
        mu = pm.Normal("mu", 0, 1)
        tau = pm.HalfNormal("tau", 1)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="unit"), dims="unit")
        pm.Poisson("observed", expected * pm.math.exp(theta), observed=observed, dims="unit")
    return built


def simulate(rng, units=100):
    """The true effects, and the arguments of ``model``."""
    theta = rng.normal(0, 0.3, units)
    expected = np.exp(rng.uniform(0, 4, units))
    return theta, {"observed": rng.poisson(expected * np.exp(theta)), "expected": expected}


def main():
    _, data = simulate(np.random.default_rng(0))
    with model(**data):
        trace = pm.sample(nuts_sampler="nutpie", chains=4, target_accept=0.9, random_seed=0)
    print(diagnose(trace))
    ranks = ebrank.rank_draws(trace.posterior["theta"], top=10, by="lowest")
    print(ranks.to_dataframe().nsmallest(10, "top_rank")[["posterior_mean", "top_probability"]])
    return trace, ranks


if __name__ == "__main__":
    main()
