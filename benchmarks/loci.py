"""Lists of loci against the p-value's and PLINK's, in genomes simulated on a panel's real LD."""

import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

import ebrank
from benchmarks.genomes import ARCHITECTURES, PANEL, Population
from benchmarks.ranking import seconds
from benchmarks.shell import time_rank, write_wide_gwas
from benchmarks.studies import real_data
from ebrank.genetics import rank_loci

TOP, WINDOW, R2 = 50, 500_000, 0.1
# A lead replicates if a study of the same size gives it the same sign, and p below 0.05/TOP.
REPLICATION_Z = -ndtri(0.05 / TOP / 2)
# A causal variant is tagged by a lead that has at least this r² with it.
TAGGED = 0.5
PLINK = shutil.which("plink1.9") or shutil.which("plink")
REAL = ("gwas_breast_cancer_100k_hg19", "gwas_breast_cancer_100k_hg38", "gwas_height_ukb_chr22")


def z_scores(study):
    return (study["estimate"] / study["se"]).to_numpy()


def leads_by_p(study):
    """The rows of the first TOP leads, going down the p-values with a window."""
    place = study["chromosome"].to_numpy() * 1e10 + study["position"].to_numpy()
    strength, leads = np.abs(z_scores(study)), []
    for _ in range(TOP):
        leads.append(strength.argmax())
        strength[np.abs(place - place[leads[-1]]) <= WINDOW] = -1
    return np.array(leads)


def leads_by_plink(study, panel):
    """The rows of the first TOP leads of --clump, and the seconds that it took."""
    p = np.maximum(2 * ndtr(-np.abs(z_scores(study))), 1e-300)
    table, stem = panel.with_suffix(".p"), panel.with_suffix("")
    pl.DataFrame({"SNP": study["id"], "P": p}).write_csv(table, separator=" ")
    options = f"--clump-r2 {R2} --clump-kb {WINDOW // 1000} --clump-p1 0.001 --memory 1000".split()
    start = time.perf_counter()
    command = [PLINK, "--bfile", stem, "--clump", table, "--out", stem, *options]
    subprocess.run(command, check=True, capture_output=True)
    taken = time.perf_counter() - start
    lines = stem.with_suffix(".clumped").read_text().strip().splitlines()[1 : TOP + 1]
    return rows_of([line.split()[2] for line in lines]), taken


def rows_of(ids):
    return np.array([int(name[1:]) for name in ids])


def readable(study):
    """What ebrank is given: the table without its answers."""
    return ebrank.read(study.drop("truth", "causal"))


def ranked(table, **options):
    """The loci, best first, and the rows of their leads."""
    loci = rank_loci(table, top=TOP, **options)
    return loci, rows_of(loci.lead.values)


def replications(study, leads):
    """How many of these leads are expected to replicate, given their true effects."""
    lead = study[leads]
    return ndtr((lead["estimate"].sign() * lead["truth"] / lead["se"]) - REPLICATION_Z).sum()


def judge(study):
    """One study's scores."""
    size, theirs = study["truth"].abs().to_numpy(), leads_by_p(study)
    table = readable(study)
    loci, leads = ranked(table)
    ours, listed = leads[:TOP], loci.isel(locus=slice(TOP))
    marked = ebrank.genetics.mark_loci(table, top=TOP)
    causal = study["causal"].to_numpy() & (marked.locus.values <= TOP)
    held = causal & (marked.in_credible_set.values == 1)
    return {
        "effect": size[ours].mean() / size[theirs].mean(),
        "ours": replications(study, ours),
        "standardised": replications(study, ranked(table, scale="standardised")[1][:TOP]),
        "theirs": replications(study, theirs),
        "claimed": float(np.abs(listed.posterior_mean).mean()) / size[ours].mean(),
        "promised": float(listed.top_probability.sum()),
        "found": np.count_nonzero(np.argsort(-size[leads])[:TOP] < TOP),
        "held": len(set(marked.locus.values[held])) / len(set(marked.locus.values[causal])),
    }


def quality(population, studies):
    gains = []
    for name, architecture in ARCHITECTURES.items():
        rng = np.random.default_rng(1)
        scores = pl.DataFrame(judge(population.simulate(architecture, rng)) for _ in range(studies))
        mean = scores.mean().row(0, named=True)
        error = scores["effect"].std() / np.sqrt(studies)
        gains.append(mean["effect"])
        measured, met = f"{mean['effect']:.3f} ± {error:.3f}", mean["effect"] >= 1 - 2 * error
        yield f"{name}: true effect of the leads, over the p-value's", measured, "at least 1", met
        ours, standardised, theirs = (mean[key] for key in ("ours", "standardised", "theirs"))
        noise = 2 * (scores["standardised"] - scores["theirs"]).std() / np.sqrt(studies)
        yield (
            "– leads that replicate: per allele, standardised, by p-value",
            f"{ours:.1f}, {standardised:.1f}, {theirs:.1f}",
            "90% as many; as many",
            ours >= 0.9 * theirs and standardised >= theirs - noise,
        )
        claimed, promised, found = mean["claimed"], mean["promised"], mean["found"]
        yield "– claimed effect over true", f"{claimed:.3f}", "within 6%", abs(claimed - 1) <= 0.06
        measured, met = f"{promised:.1f}, {found:.1f}", abs(promised / found - 1) <= 0.1
        yield "– true members promised, found", measured, "within 10%", met
        held = mean["held"]
        yield "– sets that hold a causal variant", f"{held:.1%}", "at least 90%", held >= 0.9
    gain = np.mean(gains)
    yield "Gain in true effect, on average", f"{gain - 1:.1%}", "3%", gain >= 1.03


def tagging(path, folder, studies):
    """Studies have the LD of half of the panel's people."""
    own, other = (Population.read(path, slice(first, None, 2)) for first in (0, 1))
    panels = {"own LD": own.write(folder / "own.bed"), "other half": other.write(folder / "b.bed")}

    def tagged(study, leads):
        causal = np.flatnonzero(study["causal"])
        return np.count_nonzero(own.r2(causal, leads[:TOP]).max(axis=1) >= TAGGED)

    for name, architecture in ARCHITECTURES.items():
        rng = np.random.default_rng(2)
        simulated = [own.simulate(architecture, rng) for _ in range(studies)]
        for whose, panel in panels.items():
            ours, standardised = (
                np.array(
                    [tagged(s, ranked(readable(s), ld=panel, scale=scale)[1]) for s in simulated]
                )
                for scale in ("allele", "standardised")
            )
            theirs = np.array([tagged(s, leads_by_plink(s, panel)[0]) for s in simulated])
            noise = 2 * np.std(ours - theirs, ddof=1) / np.sqrt(studies)
            yield (
                f"{name}, {whose}: causal variants tagged per allele, standardised, by PLINK",
                f"{ours.mean():.1f}, {standardised.mean():.1f}, {theirs.mean():.1f}",
                "as many, within noise",
                ours.mean() >= theirs.mean() - noise,
            )


def real_files(folder):
    for name in REAL:
        study = ebrank.read(folder / "real" / f"{name}.csv.gz")
        marked = ebrank.genetics.mark_loci(study).to_dataframe()
        marked["p"] = 2 * ndtr(-(marked.estimate / marked.se).abs())
        significant = marked.locus[marked.p < 5e-8].unique()
        worst = marked.p[(marked.lead == 1) & marked.locus.isin(significant)].max()
        what = f"{name}: the largest p of a lead, in {len(significant)} loci with p < 5·10⁻⁸"
        yield what, f"{worst:.1e}", "at most 10⁻⁵", worst <= 1e-5


def speed(path, folder, quick):
    population = Population.read(path, copies=6 if quick else 63)
    study = population.simulate(ARCHITECTURES["sparse"], np.random.default_rng(3))
    table, estimate, se = readable(study), study["estimate"], study["se"]
    plain = seconds(ebrank.rank, estimate.to_numpy(), se.to_numpy(), by="magnitude")
    ours = seconds(rank_loci, table)
    measured = f"{ours:.2f} s, {ours / plain:.1f} plain rankings"
    yield f"{study.height:,} variants", measured, "at most 6", ours <= 6 * plain
    if PLINK:
        panel = population.write(folder / "large.bed")
        plink, linked = leads_by_plink(study, panel)[1], seconds(rank_loci, table, ld=panel)
        measured = f"{linked:.2f} s; PLINK's clumping {plink:.2f} s"
        target = "3 times the clumping, plus the ranking"
        yield "– with a panel", measured, target, linked <= 3 * plink + ours
    rows = 10**5 if quick else 10**7
    taken, gigabytes = time_rank(write_wide_gwas(folder / "gwas.tsv.gz", rows))
    measured = f"{taken:.1f} s, {gigabytes:.2f} GB"
    yield f"{rows:,} variants from the shell", measured, "within 2 GB", gigabytes <= 2


def measure(quick):
    if not (data := real_data()):
        yield "Loci", "need the real data sets: set EBRANK_TEST_DATA", "", None
        return
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", ebrank.EbrankWarning)
        yield from quality(Population.read(data / PANEL), 3 if quick else 20)
        if PLINK:
            yield from tagging(data / PANEL, Path(name), 2 if quick else 10)
        yield from real_files(data)
        yield from speed(data / PANEL, Path(name), quick)
