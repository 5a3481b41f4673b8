"""The entry point: picks the command, and turns every refusal into one line."""

import importlib
import sys

import click

from rocm_exporter import __version__
from rocm_exporter.settings import SettingsError

# Each is the function of that name in its own module.
COMMANDS = ("serve", "demo", "status", "check", "doctor")


class _Commands(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"rocm_exporter.cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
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
    try:
        sys.exit(commands.main(arguments, "rocm-exporter", standalone_mode=False))
    except click.ClickException as error:
        _refuse(error.format_message(), error.exit_code)
    except SettingsError as error:
        _refuse(str(error), 2)
    except click.Abort:
        sys.exit(130)


def _refuse(message: str, status: int) -> None:
    click.echo(f"rocm-exporter: {' '.join(message.split())}", err=True)
    sys.exit(status)
