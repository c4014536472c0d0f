"""Successes out of trials, such as hits in at-bats. θ is the true rate.

The binomial likelihood needs no standard error, so 0 of 3 and 3 of 3 are ordinary observations.
"""

import numpy as np
import pymc as pm

import ebrank
from ebrank.priors.bayes.diagnostics import diagnose


def model(successes, trials):
    """successes ~ Binomial(trials, θ), logit θ ~ N(mu, tau²)."""
    with pm.Model(coords={"unit": range(len(trials))}) as built:
        mu = pm.Normal("mu", 0, 2.5)
        tau = pm.HalfNormal("tau", 1.5)
        log_odds = mu + tau * pm.Normal("z", dims="unit")
        pm.Binomial("successes", trials, logit_p=log_odds, observed=successes, dims="unit")
        pm.Deterministic("theta", pm.math.sigmoid(log_odds), dims="unit")
    return built


def simulate(rng, units=100):
    """The true effects, and the arguments of ``model``."""
    theta = 1 / (1 + np.exp(-rng.normal(-1, 0.5, units)))
    trials = np.exp(rng.uniform(1, 5, units)).astype(int)
    return theta, {"successes": rng.binomial(trials, theta), "trials": trials}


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
