"""``ebrank report``."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ebrank.cli import options
from ebrank.cli.printing import say


@click.command("report")
@options.files
@options.output("The page to write, ending in .html.", required=True)
@options.top
@options.fitting
@options.columns
@options.window
@click.option("--title", metavar="TEXT", help="The page's heading.")
def command(files: tuple[str, ...], output: Path, window: int, **settings: Any) -> None:
    """Write the ranking as one page, to read and send on.

    The page needs no network. It opens with the answer in plain words, and goes on to the list,
    the figures and the checks. FILE is as for `ebrank rank`.

    \b
    ebrank report hospitals.csv --by lowest --top 10 -o report.html
    """
    from ebrank.cli.progress import show_progress
    from ebrank.io.reading import open_study

    reading = {name: settings.pop(name) for name in ("estimate", "se", "id", "df")}
    source = open_study(files, **reading)
    with show_progress() as progress:
        progress.start("Making the report")
        from ebrank.report.page import write_report

        write_report(source, output, window=1000 * window, command=command_line(), **settings)
    say(f"Wrote {output}. Open it in a browser.")


def command_line() -> list[str]:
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
