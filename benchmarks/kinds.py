"""Every kind of study, from Python and from the shell, at each size, with its peak memory.

``python -m benchmarks.kinds 1e6 binomial loci`` times some kinds at one size. A size counts units,
except for people, where it counts rows. The ranking of loci with a panel is timed in ``loci``.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

import ebrank
from benchmarks.shell import MOST_GROWTH, SIZES, duration, timed

MOST_GIGABYTES = 2
COVARIATES = [f"x{k}" for k in range(10)]


def estimates(n, rng, centre=0.0):
    se = rng.lognormal(0, 0.6, n)
    return {"estimate": rng.normal(centre + 0.6 * rng.standard_t(4, n), se), "se": se}


def binomial(n, rng):
    trials = rng.geometric(0.01, n)
    return {"successes": rng.binomial(trials, rng.beta(4, 9, n)), "trials": trials}


def poisson(n, rng):
    expected = rng.lognormal(1, 1.3, n)
    return {"observed": rng.poisson(expected * rng.gamma(8, 1 / 8, n)), "expected": expected}


def two_arms(n, rng):
    rate, size = expit(rng.normal(-4, 0.5, n)), rng.integers(500, 20_000, n)
    other = rng.binomial(2 * size, 0.5)
    lifted = rate * rng.lognormal(0, 0.2, n)
    return {
        "treatment_successes": rng.binomial(size, lifted),
        "treatment_trials": size,
        "control_successes": rng.binomial(other, rate),
        "control_trials": other,
    }


def means(n, rng):
    size, sd = 1 + rng.geometric(0.08, n), rng.lognormal(2, 0.25, n)
    mean = rng.normal(rng.normal(500, 4, n), sd / np.sqrt(size))
    return {"mean": mean, "sd": sd * np.sqrt(rng.chisquare(size - 1) / (size - 1)), "n": size}


def few_df(n, rng):
    study = estimates(n, rng)
    return study | {"se": study["se"] * np.sqrt(rng.chisquare(4, n) / 4), "df": np.full(n, 4.0)}


def people(n, rng):
    unit = rng.integers(max(n // 100, 5), size=n)
    return {"ward": unit, "score": rng.normal(rng.normal(size=unit.max() + 1)[unit], 4)}


def variants(n, rng):
    study = {name: values / 50 for name, values in estimates(n, rng).items()}
    study["estimate"] = rng.normal(study["estimate"] * (rng.random(n) < 0.01) * 3, study["se"])
    chromosome, position = np.divmod(np.arange(n) * (22 * 10**8 // n), 10**8)
    alleles = {"effect_allele": np.full(n, "A"), "other_allele": np.full(n, "G")}
    return study | alleles | {"chromosome": chromosome + 1, "position": position + 1}


def with_covariates(n, rng):
    x = rng.normal(size=(len(COVARIATES), n)).round(3)
    return estimates(n, rng, 0.5 * x[0] + np.sin(x[1])) | dict(zip(COVARIATES, x, strict=True))


def grouped(size):
    def simulate(n, rng):
        group = np.arange(n) // size(n)
        return estimates(n, rng, rng.normal(0, 0.5, group[-1] + 1)[group]) | {"group": group}

    return simulate


def conditions(n, rng):
    unit, condition = np.divmod(np.arange(5 * n), 5)
    shared = rng.standard_t(4, n)[unit]
    return {"id": unit, "tissue": condition} | estimates(5 * n, rng, shared)


class Kind(NamedTuple):
    simulate: object
    options: dict = {}  # noqa: RUF012
    largest: int = 10**7


KINDS = {
    "estimates": Kind(estimates),
    "binomial": Kind(binomial),
    "poisson": Kind(poisson),
    "two-arm": Kind(two_arms),
    "means": Kind(means),
    "few-df": Kind(few_df),
    "people": Kind(people, {"unit": "ward", "outcome": "score"}),
    "loci": Kind(variants),
    "covariates": Kind(with_covariates, {"covariates": COVARIATES}),
    "three-groups": Kind(grouped(lambda n: n // 3 + 1), {"within": "group"}),
    "groups-of-50": Kind(grouped(lambda n: 50), {"within": "group"}, 10**6),
    "five-conditions": Kind(conditions, {"across": "tissue", "target": "mean"}, 10**6),
    "sampler": Kind(estimates, {"prior": "hierarchical"}),
}


def in_python(table, options):
    """The seconds from a frame to its Dataset. A short call is made again, once loaded."""
    times = []
    while len(times) < 2 and sum(times) < 10:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            ebrank.rank(table, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def from_the_shell(table, options):
    """The seconds and gigabytes from file to file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.tsv")
        table.with_columns(pl.col(pl.Float64).round_sig_figs(6)).write_csv(path, separator="\t")
        flags = [
            f"--{name}={value if isinstance(value, str) else ','.join(value)}"
            for name, value in options.items()
        ]
        return timed("-m", "ebrank", "rank", path, *flags, "-o", path.with_name("ranks.tsv"))


def run(name, units):
    kind = KINDS[name]
    table = pl.DataFrame(kind.simulate(units, np.random.default_rng(19)))
    return in_python(table, kind.options), *from_the_shell(table, kind.options)


def measure(quick):
    for name, kind in KINDS.items():
        results = {n: run(name, n) for n in SIZES if n <= (10**4 if quick else kind.largest)}
        for column, route in enumerate(("in Python", "from the shell")):
            times = {units: found[column] for units, found in results.items()}
            text = " · ".join(f"{SIZES[n]}: {duration(taken)}" for n, taken in times.items())
            gigabytes = results[max(results)][2]
            text += f", {gigabytes:.2f} GB" if column else ""
            if 10**7 in times:
                growth = times[10**7] / times[10**6]
                met = growth <= MOST_GROWTH and (not column or gigabytes <= MOST_GIGABYTES)
                target = f"×{MOST_GROWTH}" + (f", {MOST_GIGABYTES} GB" if column else "")
                yield f"{name}, {route}", f"{text}, ×{growth:.1f}", target, met
            else:
                yield f"{name}, {route}", text, "", None


if __name__ == "__main__":
    for name in sys.argv[2:] or KINDS:
        python, shell, gigabytes = run(name, int(float(sys.argv[1])))
        print(
            f"{name}: {duration(python)}; shell {duration(shell)}, {gigabytes:.2f} GB", flush=True
        )
