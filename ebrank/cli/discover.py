"""``ebrank discover``."""

from pathlib import Path
from typing import Any

import click

from ebrank.cli import options
from ebrank.cli.printing import note, say, say_table, say_wrapped

SHOWN = 10


@click.command("discover")
@options.files
@options.output("Write every row's results to this .tsv, .csv (either with .gz), .parquet or .nc.")
@click.option(
    "--fdr",
    metavar="RATE",
    type=float,
    default=0.05,
    help="The share of false findings to accept. Default: 0.05.",
)
@click.option(
    "--alternative",
    type=click.Choice(["two-sided", "greater", "less"], case_sensitive=False),
    default="two-sided",
    help="Which direction counts as a signal. Default: two-sided.",
)
@click.option(
    "--against",
    metavar="VALUE",
    type=float,
    help="The value that means no effect. Default: 0; for ratios and for observed and expected "
    "counts, 1; for rates, their mean.",
)
@options.cutoff
@options.columns
@options.keep
def command(
    files: tuple[str, ...],
    output: Path | None,
    fdr: float,
    alternative: Any,
    against: float | None,
    cutoff: float | None,
    **reading: Any,
) -> None:
    """Say whether anything stands out from noise, and which findings to trust.

    FILE is a table of p-values, z-scores, estimates with standard errors, or observed and expected
    counts. Several files, or a pattern, are one study; - is standard input.

    \b
    ebrank discover study.tsv.gz -o findings.tsv
    ebrank discover hospitals.csv --alternative greater --fdr 0.1
    """
    from ebrank.cli.progress import show_progress
    from ebrank.discovery.inputs.arguments import null_estimate
    from ebrank.discovery.inputs.conversion import pvalues
    from ebrank.discovery.verdict_wording import format_p
    from ebrank.discovery.verdicts import verdict
    from ebrank.io.reading import open_study
    from ebrank.io.write.writing import check_output, write_table

    source = open_study(files, need="pvalues", **reading)
    if output:
        check_output(output, source.paths)
    with show_progress() as progress:
        progress.start("Reading")
        data = source.to_dataset()
        if any(reading[name] for name in ("estimate", "se", "df")):
            # The file's own p-values and counts may belong to other columns than those named.
            data = data.drop_vars(["log_p", "observed", "expected"], errors="ignore")
        progress.start("Testing")
        against = null_estimate(against, data, source.back)
        tests = pvalues(data, against=against, alternative=alternative, cutoff=cutoff)
        result = verdict(tests, fdr)
        table = result.table
        if output:
            progress.start("Writing")
            write_table(table, output, source.paths)

    note(f"Read {source.description}")
    sides = alternative if alternative == "two-sided" else f"one-sided ({alternative})"
    if tests.given_z is None and alternative != "two-sided":
        note(f"The table shows no directions, so its p-values are taken to be {sides} already.")
    else:
        note(f"The tests are {sides}, from the {tests.basis}.")
    for paragraph in (result.headline, *result.paragraphs):
        say_wrapped(paragraph)
        say()
    best = tests.strongest(SHOWN)
    top = table.isel(unit=best)
    rates = [name for name in ("z", "q_value", "local_fdr", "finding") if name in top]
    columns = [top["unit"].values, map(format_p, tests.log_p[best])]
    say_table(["id", "p", *rates], zip(*columns, *(top[n].values for n in rates), strict=True))
    say(f"\nWrote {output}." if output else "\nAdd -o findings.tsv to write every row's results.")
