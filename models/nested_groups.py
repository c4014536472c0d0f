"""Groups within groups, such as classes in schools: a unit is shrunk towards its group.

θ is integrated out of the likelihood, and then drawn from its normal posterior. To rank the
groups, give ``rank_draws`` the variable ``group_mean``.
"""

import numpy as np
import pymc as pm

import ebrank
from ebrank.priors.bayes.diagnostics import diagnose


def model(estimate, se, group):
    """estimate ~ N(θ, se²), θ ~ N(group_mean, within²), group_mean ~ N(mu, between²)."""
    spread = np.std(estimate)
    names, index = np.unique(group, return_inverse=True)
    with pm.Model(coords={"unit": range(len(se)), "group": names}) as built:
        mu = pm.Normal("mu", np.mean(estimate), 5 * spread)
        between = pm.HalfNormal("between", 2 * spread)
        within = pm.HalfNormal("within", 2 * spread)
        # This form suits groups that differ little. If they differ clearly and the chains mix
        # slowly, write pm.Normal("group_mean", mu, between, dims="group").
        offset = between * pm.Normal("group_z", dims="group")
        mean = pm.Deterministic("group_mean", mu + offset, dims="group")[index]
        pm.Normal("estimate", mean, (within**2 + se**2) ** 0.5, observed=estimate, dims="unit")

        gain = within**2 / (within**2 + se**2)
        noise = gain**0.5 * se * pm.Normal("z", dims="unit")
        pm.Deterministic("theta", mean + gain * (estimate - mean) + noise, dims="unit")
    return built


def simulate(rng, units=100):
    """The true effects, and the arguments of ``model``."""
    group = np.arange(units) // 5
    theta = rng.normal(rng.normal(50, 3, group.max() + 1)[group], 3)
    se = rng.uniform(2, 6, units)
    return theta, {"estimate": rng.normal(theta, se), "se": se, "group": group}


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
