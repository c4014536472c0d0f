"""``ebrank report``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ebrank.cli import options
from ebrank.cli.printing import say

if TYPE_CHECKING:
    from ebrank.cli.job import Job
    from ebrank.pipeline.results import Result

SUFFIXES = (".html", ".htm")


@click.command("report")
@options.files
@options.output("The page to write, ending in .html.", required=True)
@options.top
@options.fitting
@options.grouping
@options.conditions
@click.option("--above", metavar="C", type=float, help="Give verdicts against C, not the average.")
@options.columns
@options.variable
@options.loci
@click.option("--title", metavar="TEXT", help="The page's heading.")
def command(
    files: tuple[str, ...],
    output: Path,
    title: str | None,
    variable: str | None,
    **choices: Any,
) -> None:
    """Write the ranking as one page, to read and send on.

    The page needs no network. It opens with the answer in plain words, and goes on to the list,
    the figures and the checks. FILE is as for `ebrank rank`.

    \b
    ebrank report hospitals.csv --by lowest --top 10 -o report.html
    """
    from ebrank.cli.job import prepare_job
    from ebrank.core.notes import taking_notes
    from ebrank.io.write.writing import check_output
    from ebrank.pipeline.settings import Settings

    settings = Settings.taken_from(choices)
    with taking_notes() as doubts:
        paths, start = prepare_job(files, variable, settings, options.reading(choices))
    check_output(output, [*paths, str(settings.prior), *settings.loci.panel_files], SUFFIXES)
    with start(output) as job:
        write_job_report(job, job.run(), output, doubts(), title)
    say(f"Wrote {output}. Open it in a browser.")


def write_job_report(
    job: Job, result: Result, path: Path, doubts: list[str], title: str | None = None
) -> None:
    """Write the page of a ranking that the running subcommand has made.

    ``doubts`` are the warnings from before the job, about which columns to read.
    """
    job.progress.start("Making the report")
    from ebrank.report.analysis import Analysis
    from ebrank.report.page.document import write_page

    write_page(Analysis(result), path, title, job.versions, doubts + job.notes(), _command_line())


def _command_line() -> list[str]:
    """The running subcommand, with the options that the user gave."""
    context = click.get_current_context()
    given, arguments = [], []
    for parameter in context.command.params:
        name = parameter.name or ""
        if name not in context.params:  # Such as --quiet, which changes nothing on the page.
            continue
        if context.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
            continue
        value = context.params[name]
        # These two options keep their values in another form than they were typed in.
        if name == "window":
            value //= 1000
        elif name == "where":
            value = [f"{column}={each}" for column, wanted in value.items() for each in wanted]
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
