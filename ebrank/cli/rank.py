"""``ebrank rank``."""

from collections import deque
from pathlib import Path
from typing import Any

import click

from ebrank.cli import options

SHOWN = 15


@click.command("rank")
@options.files
@options.output("Write every row's results to this .tsv, .csv (either with .gz), .parquet or .nc.")
@options.top
@options.fitting
@click.option(
    "--interval",
    metavar="PROBABILITY",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Add credible intervals, such as 0.9, for each true effect and true rank.",
)
@click.option("--above", metavar="C", type=float, help="Add the chance that the effect exceeds C.")
@click.option("--s-values", is_flag=True, help="Add the share of wrong signs down to each unit.")
@click.option("--r-values", is_flag=True, help="Add the least top fraction that lists each unit.")
@options.columns
@options.keep
@options.window
@click.option(
    "--show",
    metavar="ROWS",
    type=click.IntRange(min=0),
    default=SHOWN,
    help=f"How much of the list to print. Default: {SHOWN}.",
)
@click.option(
    "--report",
    metavar="PAGE.html",
    type=click.Path(path_type=Path),
    help="Also write the page of `ebrank report`.",
)
@options.scheduler
def command(
    files: tuple[str, ...],
    output: Path | None,
    top: int | None,
    window: int,
    show: int,
    report: Path | None,
    scheduler: str | None,
    **settings: Any,
) -> None:
    """Rank the units of a study by their true effects.

    FILE is a table of estimates and standard errors, or what a GWAS or expression program wrote.
    Several files, or a pattern, are one study; - is standard input.

    \b
    ebrank rank hospitals.csv --by lowest --top 10
    ebrank rank 'chr*.regenie.gz' --top 100 -o ranks.tsv
    """
    from ebrank.cli import listing
    from ebrank.cli.pipeline import start_job
    from ebrank.cli.report import write_job_report
    from ebrank.io.reading import open_study
    from ebrank.io.write.writing import check_output, write_table
    from ebrank.report.notes import SUFFIXES, taking_notes
    from ebrank.report.wording import counted

    reading = {name: settings.pop(name) for name in ("estimate", "se", "id", "df", "keep")}
    asked = {name: settings.pop(name) for name in ("interval", "above", "s_values", "r_values")}
    with taking_notes() as doubts:
        source = open_study(files, **reading)
    inputs = [*source.paths, settings["prior"]]
    if output:
        check_output(output, inputs)
    if report:
        check_output(report, inputs, SUFFIXES)
    with start_job(source, settings, output, scheduler) as job:
        ranking = job.rank(top)
        inflation = job.inflation()
        extras = job.uncertainty(ranking.study, asked)
        loci, listed = job.loci(ranking, 1000 * window)
        leaders = listing.Leaders(show, leads=listed is not None)
        total = job.rows.tally.total()
        frames = leaders.watch(ranking.frames(job.rows, extras | loci))
        frames = job.progress.through("Writing" if output else "Listing", frames, total)
        if output:
            attrs = {"genetic": source.genetic, **ranking.attrs}
            write_table(frames, output, inputs, attrs)
        else:
            deque(frames, maxlen=0)
        if report:
            write_job_report(job, ranking, report, 1000 * window, doubts())

    listing.say_read(job, inflation)
    listing.say_prior(ranking.study.prior)
    listing.say_list(ranking)
    if listed is not None:
        listing.say_loci(listed, 1000 * window)
    listing.say_leaders(leaders, listed)
    if output:
        listing.say_item("Wrote", f"{counted(total, 'row')} to {output}")
    if report:
        listing.say_item("Wrote", f"the report to {report}")
    if not output and not report:
        listing.say_item("Next", "Add -o ranks.tsv to write every row's results.")
