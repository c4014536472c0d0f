"""The league's task for loci. Its genomes are simulated, on a panel's real LD."""

from functools import cache

import numpy as np

from benchmarks.genomes import ARCHITECTURES, PANEL, Population
from benchmarks.loci import TOP, leads_by_p, ranked, readable
from benchmarks.studies import real_data


@cache
def population():
    return Population.read(real_data() / PANEL)


def loci(split):
    """The splits go through the architectures in turn."""
    architecture = list(ARCHITECTURES.values())[split % len(ARCHITECTURES)]
    study = population().simulate(architecture, np.random.default_rng(split))
    size, by_p = study["truth"].abs().to_numpy(), leads_by_p(study)
    methods = {"ebrank": lambda: ranked(readable(study))[1][:TOP], "clumping by p": lambda: by_p}
    return lambda leads: size[leads] / size[by_p].mean(), methods
