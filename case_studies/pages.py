"""Run a study and write its page.

A study is a folder. Its ``__main__.py`` has ``FILES``, the data that it needs, and
``study(figures, *paths)``, which draws the figures and returns the results. Those fill the fields
of its ``template.txt``, so no number on a page is typed by hand.
"""

from importlib import import_module
from pathlib import Path
from string import Formatter
from typing import Any

import click
import matplotlib
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

from case_studies.data import fetch

HERE = Path(__file__).parent
STUDIES = sorted(path.parent.name for path in HERE.glob("*/template.txt"))
# For the figures that the studies draw themselves, to match those of ebrank.report.
STYLE: Any = {
    "axes.prop_cycle": cycler(color=["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
DPI = 100


class Figures(dict[str, Figure]):
    """A study's figures, by file name."""

    def new(self, name: str, panels: int = 1, height: float = 4.2, **options: Any) -> Any:
        """The Axes of a new figure: one, or a row of them."""
        self[name] = Figure((7.5 if panels == 1 else 11, height), layout="constrained")
        return self[name].subplots(1, panels, **options)


class PageFormatter(Formatter):
    """``str.format``, where a data frame is a Markdown table, with a format for each column."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if not isinstance(value, pd.DataFrame):
            return format(value, format_spec)
        cells = {
            name: ["" if pd.isna(cell) else format(cell, spec) for cell in value[name]]
            for name, spec in zip(value, format_spec.split(), strict=True)
        }
        align = ["left", *["right"] * len(cells)]
        return pd.DataFrame(cells, value.index).to_markdown(disable_numparse=True, colalign=align)


def run(name: str, output: Path) -> dict[str, Any]:
    """Write a study's page and figures in ``output/name``, and return its results."""
    module = import_module(f"case_studies.{name}.__main__")
    figures = Figures()
    folder = output / name
    with matplotlib.rc_context(STYLE):
        results = module.study(figures, *map(fetch, module.FILES))
        page = PageFormatter().format((HERE / name / "template.txt").read_text("utf-8"), **results)
        folder.mkdir(parents=True, exist_ok=True)
        for stem, figure in figures.items():
            figure.savefig(folder / f"{stem}.png", dpi=DPI)
    (folder / "README.md").write_text(page, "utf-8")
    return results


def command(*names: str) -> click.Command:
    """The command line that runs these studies."""

    @click.command(help=f"Run and print: {', '.join(names)}.")
    @click.option(
        "-o",
        "--output",
        type=click.Path(file_okay=False, path_type=Path),
        default="build/case_studies",
        show_default=True,
        help="Each study's page and figures go in a folder under this one.",
    )
    def main(output: Path) -> None:
        for name in names:
            try:
                run(name, output)
            except OSError as error:
                raise click.ClickException(str(error)) from None
            click.echo((output / name / "README.md").read_text("utf-8"))
            click.echo(f"The page and its figures are in {output / name}", err=True)

    return main
