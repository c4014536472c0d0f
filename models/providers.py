"""Provider profiling: patients' outcomes, their risk factors, and an effect for each hospital.

ebrank's own families take each patient's expected risk as known. Here it is fitted together with
the hospitals' effects, so a hospital with sicker patients is neither blamed nor excused for them.

    python models/providers.py
    python models/providers.py patients.csv --hospital site --outcome died --risks age,urgency
"""

import click
import numpy as np
import pandas as pd
import pymc as pm

import ebrank
from ebrank.report import write_report


def model(patients, hospital, outcome, risks):
    """logit pr(outcome) = mu + risk factors·beta + the hospital's effect, which is N(0, tau²).

    ``rate`` is the rate that each hospital would have with the patients of all of them.
    """
    which, hospitals = pd.factorize(patients[hospital], sort=True)
    factors = pd.get_dummies(patients[risks], drop_first=True, dtype=float).astype(float)
    factors = (factors - factors.mean()) / factors.std().replace(0, 1)
    # A sample of this size gives the case mix well enough, however many patients there are.
    case_mix = factors.sample(min(len(factors), 1000), random_state=0)

    with pm.Model(coords={"hospital": hospitals, "risk": factors.columns}) as built:
        mu = pm.Normal("mu", 0, 2.5)
        beta = pm.Normal("beta", 0, 1, dims="risk")
        tau = pm.HalfNormal("tau", 1)
        # This form suits hospitals with few events each. If they have hundreds and the chains mix
        # slowly, write pm.Normal("effect", 0, tau, dims="hospital").
        effect = pm.Deterministic("effect", tau * pm.Normal("z", dims="hospital"), dims="hospital")
        log_odds = mu + factors.values @ beta + effect[which]
        pm.Bernoulli("outcome", logit_p=log_odds, observed=patients[outcome].values)

        risk = pm.math.sigmoid(mu + case_mix.values @ beta + effect[:, None])
        pm.Deterministic("rate", risk.mean(axis=1), dims="hospital")
    return built


def simulate(rng, hospitals=40, patients=2400):
    """Each hospital's true effect, and the patients. Some hospitals get far sicker ones."""
    effect, sickness = rng.normal(0, [[0.5], [0.8]], (2, hospitals))
    size = rng.gamma(2, size=hospitals)
    which = rng.choice(hospitals, patients, p=size / size.sum())
    severity, urgent = rng.normal(sickness[which]), rng.random(patients) < 0.3
    log_odds = -1.8 + severity + 0.7 * urgent + effect[which]
    columns = {
        "hospital": [f"H{number:02d}" for number in which],
        "died": (rng.logistic(size=patients) < log_odds).astype(int),
        "severity": severity,
        "admission": np.where(urgent, "urgent", "planned"),
    }
    return effect, pd.DataFrame(columns)


def profile(patients, hospital, outcome, risks, top, page):
    """Sample the model, list the hospitals with the highest rates, and write the report."""
    with model(patients, hospital, outcome, risks):
        trace = pm.sample(nuts_sampler="nutpie", chains=4, target_accept=0.9, random_seed=0)
    print(ebrank.diagnose(trace))
    ranks = ebrank.rank_draws(trace, top=top, variable="rate")
    columns = ["posterior_mean", "posterior_lower", "posterior_upper", "chance_in_top", "verdict"]
    print(ranks.to_dataframe().nsmallest(top, "top_rank")[columns].round(3))
    write_report(trace, page, variable="rate", top=top, title="Risk-adjusted rates")
    return trace, ranks


@click.command(help=__doc__.splitlines()[0])
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--hospital", default="hospital", help="The column that names the hospital.")
@click.option("--outcome", default="died", help="The column of outcomes, each 0 or 1.")
@click.option("--risks", default="severity,admission", help="Risk factors: numbers or text.")
@click.option("--top", default=5, help="How many hospitals to list.")
@click.option("-o", "page", default="providers.html", help="The report.")
def main(file, hospital, outcome, risks, top, page):
    if file:
        patients = pd.read_csv(file, dtype={hospital: str})
    else:
        patients = simulate(np.random.default_rng(0))[1]
    risks = risks.split(",")
    for name in (hospital, outcome, *risks):
        if name not in patients:
            raise click.ClickException(f"No column {name!r}: choose from {', '.join(patients)}.")
        if patients[name].isna().any():
            raise click.ClickException(f"{name} has missing values: fill them, or drop those rows.")
    if not patients[outcome].isin([0, 1]).all():
        raise click.ClickException(f"Each {outcome} must be 0 or 1.")
    profile(patients, hospital, outcome, risks, top, page)


if __name__ == "__main__":
    main()
