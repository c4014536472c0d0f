"""Simulated tables of each kind of data."""

import numpy as np
import pandas as pd
from scipy.special import expit

KINDS = ("normal", "student", "means", "binomial", "poisson", "rates", "two-arm")


def simulate_table(kind, units, slope=0.0, seed=0):
    """θ ~ N(slope·x − 0.3, 0.4²) on the link's scale, and a table of this kind of data, with x."""
    rng = np.random.default_rng(seed)
    x, size = rng.standard_normal(units), np.exp(rng.uniform(0, 4, units))
    theta, n = rng.normal(slope * x - 0.3, 0.4), np.ceil(size).astype(int) + 1
    sd = np.sqrt(rng.chisquare(n - 1) / (n - 1))
    mean, count = rng.normal(theta, n**-0.5), rng.poisson(size / 2 * np.exp(theta))
    columns = {
        "normal": {"estimate": mean, "se": n**-0.5},
        "student": {"estimate": mean, "se": sd * n**-0.5, "df": n - 1},
        "means": {"mean": mean, "sd": sd, "n": n},
        "binomial": {"successes": rng.binomial(n, expit(theta)), "trials": n},
        "poisson": {"observed": count, "expected": size / 2},
        "rates": {"events": count, "exposure": size / 2},
        "two-arm": {
            "treatment_successes": count,
            "treatment_trials": 10**4 * n,
            "control_successes": rng.poisson(size / 2),
            "control_trials": 10**4 * n,
        },
    }
    return theta, pd.DataFrame(columns[kind] | {"x": x})
