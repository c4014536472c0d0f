"""``write_report``: one offline page that opens with the answer."""

import os
import shlex
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jinja2
from numpy.typing import ArrayLike

from ebrank.core.errors import EbrankWarning, FitError, InputError
from ebrank.core.notes import taking_notes
from ebrank.core.types import By, Seed
from ebrank.io.reading import open_study
from ebrank.io.write.writing import PathLike, check_output, whole_file
from ebrank.priors.registry import PriorLike
from ebrank.report.analysis import Analysis, analyse
from ebrank.report.page import answers, figures, provenance
from ebrank.report.page.rival_priors import compare_rivals
from ebrank.report.page.sampler_checks import sampler_checks
from ebrank.report.page.unit_table import unit_table
from ebrank.report.page.wrong_prior import wrong_prior

Result = TypeVar("Result")

SUFFIXES = (".html", ".htm")


def write_report(
    data: Any,
    path: PathLike,
    *,
    se: ArrayLike | None = None,
    prior: PriorLike = "auto",
    top: int | None = None,
    by: By | None = None,
    dependence: bool | None = None,
    cutoff: float | None = None,
    df: ArrayLike | None = None,
    window: int | None = None,
    rng: Seed = 0,
    title: str | None = None,
    inputs: Iterable[PathLike] | PathLike = (),
    command: str | Sequence[str] | None = None,
) -> Path:
    """Write a study's ranking as one HTML page, which needs no network and can be sent on.

    Parameters
    ----------
    data, se, prior, top, by, dependence, cutoff, df, window
        As for ``analyse``; or its result, alone.
    path
        The page, ending in ``.html``. It is written whole or not at all.
    rng
        A seed or generator. The default is fixed, so that the same data give the same page.
    title
        The heading. By default it says what was ranked.
    inputs
        The files that ``data`` was read from, if it is not itself a path. They are named on the
        page with their checksums, and are never overwritten.
    command
        What makes the page again: text, or a command's arguments. By default, this call.

    Returns
    -------
    Path
        The page.

    Examples
    --------
    >>> write_report("hospitals.csv", "report.html", by="lowest", top=10)  # doctest: +SKIP
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("The second argument is the page's path: give standard errors as se=.")
    settings: dict[str, Any] = {"prior": prior, "top": top, "by": by, "dependence": dependence}
    settings |= {"cutoff": cutoff, "df": df, "window": window, "rng": rng}
    if command is None:
        command = provenance.python_call(data, path, {"se": se, **settings, "title": title})
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    with taking_notes() as notes:
        if isinstance(data, str | os.PathLike):
            source = open_study(data)
            inputs = list(dict.fromkeys([*source.paths, *inputs]))
            check_output(path, inputs, SUFFIXES)
            data = source.to_dataset()
        else:
            check_output(path, inputs, SUFFIXES)
        analysis = analyse(data, se, **settings)
    write_page(analysis, path, title, inputs, notes(), command)
    return Path(path).expanduser()


def write_page(
    analysis: Analysis,
    path: PathLike,
    title: str | None,
    inputs: Sequence[PathLike],
    notes: list[str],
    command: str | Sequence[str],
) -> None:
    """The page of a study that is ready."""
    # The page's other fits would only repeat the notes, or make them of priors not used.
    with warnings.catch_warnings(action="ignore", category=EbrankWarning):
        content = _content(analysis)
    page = _template().render(
        content,
        title=title,
        notes=notes,
        files=provenance.file_names(inputs),
        facts=provenance.facts_read(analysis, inputs),
        command=command if isinstance(command, str) else shlex.join(command),
    )
    with whole_file(path, inputs) as partial:
        partial.write_text(page, "utf-8", "backslashreplace")


def _content(analysis: Analysis) -> dict[str, Any]:
    tests = answers.signal_tests(analysis)
    signal = answers.signal(analysis, tests)
    rivals = _attempt(compare_rivals, analysis)
    checks = sampler_checks(analysis)
    return {
        "analysis": analysis,
        "signal": signal,
        "leaders": answers.leaders(analysis, signal),
        "members": answers.expected_members(analysis, signal),
        "dependence": answers.dependence_on_prior(analysis, rivals),
        "advice": answers.next_step(analysis, signal, rivals, checks is None or checks.passed),
        "units": unit_table(analysis),
        "ranking_pictures": list(figures.ranking_pictures(analysis)),
        "prior_pictures": list(figures.prior_pictures(analysis, tests)),
        "rivals": rivals,
        "wrong_prior": _attempt(wrong_prior, analysis, rivals),
        "checks": checks,
        "sampler_pictures": list(figures.sampler_pictures(analysis, checks)) if checks else [],
        "versions": provenance.versions(sampled=checks is not None),
    }


def _attempt(check: Callable[..., Result], *arguments: Any) -> Result | str:
    """A check's result, or why it could not be made. The ranking stands without it."""
    try:
        return check(*arguments)
    except (InputError, FitError) as error:
        return str(error)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ebrank.report.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    environment.globals["zip"] = zip
    return environment.get_template("report.html")
