"""A prior in words."""

import numpy as np

from ebrank.core.mixtures import upper_quantile
from ebrank.priors.mixture import NormalMixture

# Enough draws for the three digits shown to be about right.
DRAWS = 400


def describe(prior: NormalMixture) -> str:
    """What was fitted, where it puts the true effects, and how that varies with precision."""
    named = ", ".join(f"{name} {value:.4g}" for name, value in prior.parameters.items())
    first = f"{prior.family} prior" + (f" ({named})" if named else "")
    if prior.symmetric:
        first += ", symmetric about 0"
    if prior.draws > 1:
        first += f", averaged over {prior.draws:,} draws of its parameters"
    lines = [first + "."]
    dependence = prior.dependence
    if dependence is None:
        lines.append(f"True effects: {_effects(prior, 1.0)}.")
    else:
        lines.append("True effects depend on the standard error, which changes who ranks high:")
        low, high = dependence.limits or (-1.0, 1.0)
        for se in dependence.reference * np.exp(low + (high - low) * np.array([0.1, 0.5, 0.9])):
            lines.append(f"  at se {se:.3g}: {_effects(prior, se)}")
    return "\n".join([*lines, *prior.notes])


def _effects(prior: NormalMixture, se: float) -> str:
    mixture = prior.thinned(DRAWS).components(se).pooled()
    weight, means, sds = mixture.weight[0], mixture.mean[0].copy(), mixture.sd[0].copy()
    mean, sd = (float(moment[0]) for moment in mixture.moments())
    if prior.is_point:
        return f"all equal to {mean:.4g}"
    low, high = (upper_quantile(weight, means, sds, tail, False) for tail in (0.995, 0.005))
    mean = 0.0 if prior.symmetric else mean
    # A mean far from 0 needs more digits before the spread shows.
    digits = int(np.clip(3 + np.log10(max(abs(mean) / (sd or 1), 1)), 3, 12))
    words = f"mean {mean:.{digits}g}, sd {sd:.3g}, 99% from {low:.{digits}g} to {high:.{digits}g}"
    atoms = np.unique(means[(sds == 0) & (weight > 0)])
    if len(atoms) == 1:
        words += f", {100 * weight[sds == 0].sum():.3g}% exactly {atoms[0]:.{digits}g}"
    return words
