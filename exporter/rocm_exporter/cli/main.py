"""The entry point: picks the command, and turns every refusal into one line."""

import contextlib
import sys

import click

from rocm_exporter import __version__
from rocm_exporter._helpers.text import one_line
from rocm_exporter.cli.lazy_group import LazyGroup
from rocm_exporter.cli.repeats import refuse_repeats
from rocm_exporter.cli.streams import standard_streams
from rocm_exporter.settings import SettingsError

COMMANDS = (
    "serve",
    "demo",
    "run",
    "status",
    "check",
    "history",
    "ack",
    "cordon",
    "usage",
    "reliability",
    "store",
    "fleet",
    "retire",
    "doctor",
    "slurm",
    "migrate",
    "cleanup",
)


@click.group(
    cls=LazyGroup,
    modules={name: name for name in COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="rocm-exporter %(version)s")
def commands() -> None:
    """Metrics and health of AMD GPUs, per GPU and per container.

    With no command, the options are those of `serve`.
    """


def main() -> None:
    arguments = sys.argv[1:]
    first = next(iter(arguments), "-")
    if first.startswith("-") and first not in ("-h", "--help", "--version"):
        arguments.insert(0, "serve")
    with standard_streams():
        sys.exit(_run(arguments))


def _run(arguments: list[str]) -> int:
    """Returns the exit status."""
    try:
        refuse_repeats(commands, arguments)
        return commands.main(arguments, "rocm-exporter", standalone_mode=False) or 0
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except SettingsError as error:
        message, status = str(error), 2
    except OSError as error:  # as when the output goes to a full disk
        message, status = str(error).removeprefix(f"[Errno {error.errno}] "), 1
    except click.Abort:
        return 130
    with contextlib.suppress(OSError):
        click.echo(f"rocm-exporter: {one_line(message)}", err=True)
    return status
