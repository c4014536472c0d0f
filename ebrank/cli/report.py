"""``ebrank report``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ebrank.cli import options
from ebrank.cli.printing import say

if TYPE_CHECKING:
    from ebrank.cli.pipeline import Job
    from ebrank.ranking.streaming import Ranking


@click.command("report")
@options.files
@options.output("The page to write, ending in .html.", required=True)
@options.top
@options.fitting
@options.columns
@options.window
@click.option("--title", metavar="TEXT", help="The page's heading.")
def command(
    files: tuple[str, ...],
    output: Path,
    top: int | None,
    window: int,
    title: str | None,
    **settings: Any,
) -> None:
    """Write the ranking as one page, to read and send on.

    The page needs no network. It opens with the answer in plain words, and goes on to the list,
    the figures and the checks. FILE is as for `ebrank rank`.

    \b
    ebrank report hospitals.csv --by lowest --top 10 -o report.html
    """
    from ebrank.cli.pipeline import start_job
    from ebrank.io.reading import open_study
    from ebrank.io.write.writing import check_output
    from ebrank.report.notes import SUFFIXES, taking_notes

    reading = {name: settings.pop(name) for name in ("estimate", "se", "id", "df")}
    with taking_notes() as doubts:
        source = open_study(files, **reading)
    check_output(output, source.paths, SUFFIXES)
    with start_job(source, settings, output) as job:
        write_job_report(job, job.rank(top), output, 1000 * window, doubts(), title)
    say(f"Wrote {output}. Open it in a browser.")


def write_job_report(
    job: Job, ranking: Ranking, path: Path, window: int, doubts: list[str], title: str | None = None
) -> None:
    """Write the page of a ranking that the running subcommand has made.

    ``doubts`` are the warnings from before the job, about which columns to read.
    """
    job.progress.start("Making the report")
    from ebrank.data.summaries import summarise
    from ebrank.io.datasets import to_dataset
    from ebrank.report.analysis import Analysis
    from ebrank.report.page.document import write_page

    source = job.source
    ranks = to_dataset(ranking.frames(job.rows, {}), **source.attrs, **ranking.attrs)
    analysis = Analysis(summarise(ranks), ranking.study, ranks, job.fitting["rng"], window)
    write_page(analysis, path, title, source.paths, doubts + job.notes(), _command_line())


def _command_line() -> list[str]:
    """The running subcommand, with the options that the user gave."""
    context = click.get_current_context()
    given, arguments = [], []
    for parameter in context.command.params:
        name = parameter.name or ""
        if context.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
            continue
        value = context.params[name]
        values = list(map(str, value if isinstance(value, list | tuple) else [value]))
        if isinstance(parameter, click.Argument):
            arguments += values
        elif isinstance(value, bool):
            given.append((parameter.opts if value else parameter.secondary_opts)[0])
        else:
            given += [word for each in values for word in (parameter.opts[0], each)]
    if any(word.startswith("-") and word != "-" for word in arguments):
        return ["ebrank", context.command.name or "", *given, "--", *arguments]
    return ["ebrank", context.command.name or "", *arguments, *given]
