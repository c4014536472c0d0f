import re

import numpy as np
import polars as pl

import ebrank


def test_the_demo_counts_what_each_ranking_finds(run, tmp_path):
    status, out, _ = run("demo", "-o", tmp_path / "study.tsv")
    assert status == 0
    assert "Simulated" in out
    study = pl.read_csv(tmp_path / "study.tsv", separator="\t")
    best = study["truth"].to_numpy() >= np.sort(study["truth"])[-100]
    ranks = ebrank.rank(study["estimate"], study["se"], top=100)
    by_z, by_chance = (int(re.search(rf"{n} +(\d+)", out)[1]) for n in ("Z-score", r"top_rank\)"))
    assert by_z == best[np.argsort(study["estimate"] / study["se"])[-100:]].sum()
    assert by_chance == best[ranks.top_rank <= 100].sum() > by_z
