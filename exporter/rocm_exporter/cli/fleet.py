"""`rocm-exporter fleet`."""

import asyncio
import logging
import re
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.log import logging_to_stderr
from rocm_exporter.fleet.database.transaction import FleetDatabaseError
from rocm_exporter.fleet.protocol import USUAL_PORT
from rocm_exporter.fleet.service.app import serving_fleet
from rocm_exporter.fleet.service.state import FleetSettings

log = logging.getLogger(__name__)

_PASSWORD = re.compile(r"postgres(ql)?://([^@/]*:.*@|.*[?&]password=)")


def _option(flag: str, name: str, metavar: str, words: str, **more: Any) -> Callable[[Any], Any]:
    """Its variable is apart from the exporter's, which may run with the same environment."""
    variable = f"ROCM_EXPORTER_FLEET_SERVICE_{name.upper()}"
    return click.option(
        flag, name, metavar=metavar, help=words, envvar=variable, show_envvar=True, **more
    )


@click.command()
@_option(
    "--database",
    "database",
    "FILE|URL",
    "A SQLite file, which is made if it is missing, or postgresql://USER@HOST/NAME. Give a "
    "password in $PGPASSWORD or $PGPASSFILE, or the whole URL in the variable.",
    required=True,
)
@_option("--token-file", "token_file", "FILE", "A file that holds the readers' token.")
@_option("--node-token-file", "node_token_file", "FILE", "A file that holds the nodes' token.")
@_option(
    "--listen",
    "listen",
    "HOST:PORT",
    "The address to serve HTTP on. On loopback alone, it needs no tokens.",
    default=f":{USUAL_PORT}",
    show_default=True,
)
@_option(
    "--web.config.file",
    "web_config_file",
    "FILE",
    "A file that turns on TLS, in Prometheus's web config format.",
)
@_option(
    "--log-format",
    "log_format",
    "text|json",
    "The format of the log.",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
)
def fleet(log_format: str, **options: Any) -> None:
    """Keep the bills and faults that nodes send, so that they outlive the nodes."""
    for name, flag in (("database", "--database"), ("web_config_file", "--web.config.file")):
        if options[name] is not None and not options[name].strip():
            raise click.UsageError(f"{flag}: must not be empty")
    with logging_to_stderr("info", log_format):
        if any(map(_PASSWORD.search, sys.argv)):
            log.warning(
                "every user of this machine can read the password in --database; see --help"
            )
        try:
            event_loop.run_until_stopped(_serve(FleetSettings(**options)), signal.SIGINT)
        except FleetDatabaseError as error:
            raise click.ClickException(f"database: {error}") from None


async def _serve(settings: FleetSettings) -> None:
    async with serving_fleet(settings):
        await asyncio.Event().wait()
