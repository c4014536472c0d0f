"""The ``ebrank`` command: its table of subcommands, and how it fails."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import NoReturn

import click

from ebrank.cli.printing import note
from ebrank.core.errors import EbrankWarning, FitError, InputError

# Each is a module of this package that defines ``command``, and imports its work only when run.
COMMANDS = ("demo", "rank", "fit", "compare", "report", "discover", "trend", "preposterior")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"ebrank.cli.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group("ebrank", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ebrank")
def cli() -> None:
    """Of these noisy estimates, which are really the best, and how sure are we?

    Start with `ebrank demo`, then `ebrank rank FILE` on a table of estimates and standard errors.
    """


def _fail(message: str, status: int = 1) -> NoReturn:
    note(f"Error: {' '.join(message.split())}")
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. A failure is one line on standard error and a non-zero status."""
    # Ending the process unwinds as Ctrl-C does, so that unfinished files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Idle BLAS threads spin as they start, and the matrices here are too small to use them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Numba makes a great many lasting objects. Sweeping them would take a sixth of a short run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has λ, or a user's ids.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", EbrankWarning)
        warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")
        try:
            cli.main(arguments, "ebrank", standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            _fail("Interrupted.", 130)
        except (InputError, FitError, OSError) as error:
            _fail(str(error))
        except MemoryError:
            _fail("Out of memory. Close other programs, or use a larger machine.")
