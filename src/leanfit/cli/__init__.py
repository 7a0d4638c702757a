"""The command line. NumPy, pandas and Numba are imported only once a subcommand is invoked."""

import os
import sys
import warnings
from typing import NoReturn

import click

from leanfit.cli.commands import COMMANDS, CommandSpec
from leanfit.cli.messages import MessageTranslator
from leanfit.cli.process import configure_process, postpone_unused_imports
from leanfit.errors import ConvergenceError, InputError
from leanfit.runtime.deferral import defer_compilation
from leanfit.version import __version__
lazy from leanfit.cli.runners import make_runner

_EXAMPLES = """\b
Examples:
  leanfit lasso @hitters "Salary ~ ." --cv 10 --select 1se
  leanfit subsets data.csv "y ~ . - id" --select bic --infer
  leanfit report data.xlsx "y ~ ." -o report.html
"""
_FILE_HELP = "FILE is a data file, or a bundled data set such as @hitters, @ames or @lung."


class LazyCommand(click.Command):
    """Builds its parameters on first use, since reading a signature imports the library."""

    def __init__(self, spec: CommandSpec) -> None:
        super().__init__(
            spec.name,
            help=spec.help if spec.result_kind == "table" else f"{spec.help}\n\n{_FILE_HELP}",
            short_help=spec.help,
            epilog=f"\b\nExample:\n  leanfit {spec.name} {spec.example}",
        )
        self.spec = spec

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if self.callback is None:
            postpone_unused_imports()
            self.params, self.callback = make_runner(self.spec)
        return super().get_params(ctx)


@click.group(
    commands=[LazyCommand(spec) for spec in COMMANDS],
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def leanfit() -> None:
    """Choose a linear model for the data in FILE, and estimate how well it predicts."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Invalid input gives one line on standard error and exit status 2."""
    translator = MessageTranslator(set(sys.argv[1:] if arguments is None else arguments))

    def print_message(message: object, *_: object, **__: object) -> None:
        _print_line(translator.translate(str(message)))

    with warnings.catch_warnings():
        warnings.showwarning = print_message
        try:
            leanfit.main(arguments, "leanfit", standalone_mode=False, obj=translator)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
        except click.ClickException as error:
            _exit_with_error(error.format_message(), 2)
        except (InputError, ImportError) as error:
            _exit_with_error(translator.translate(str(error)), 2)
        except ConvergenceError as error:
            _exit_with_error(translator.translate(str(error)), 1)
        except click.Abort:
            _print_line("interrupted")
            os._exit(130)  # do not join threads that are still inside a kernel


def run() -> None:
    """The console entry point."""
    with configure_process(), defer_compilation():
        main()


def _print_line(message: str) -> None:
    click.echo(f"leanfit: {' '.join(message.splitlines())}", err=True)


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    _print_line(message)
    sys.exit(exit_status)
