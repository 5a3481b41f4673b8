"""`rocm-exporter demo --nodes N`: the real fleet service, with the records of simulated nodes."""

import asyncio
import secrets
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

import click

from rocm_exporter.fleet.bills.team_hours import sum_changed_hours
from rocm_exporter.fleet.database.opening import opened
from rocm_exporter.fleet.database.transaction import FleetDatabase
from rocm_exporter.fleet.ingest.batches import take_batch
from rocm_exporter.fleet.service.access import is_loopback
from rocm_exporter.fleet.service.app import serving_fleet
from rocm_exporter.fleet.service.state import FleetSettings
from rocm_exporter.outputs.http.listener import parse_listen
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.simulator import fleet_story as story
from rocm_exporter.simulator.fleet_records import SEND_SECONDS, StorySender

BATCH_DAYS = 7


async def serve_fleet(count: int, root: Path, settings: ServeSettings) -> None:
    if not settings.token_file and not is_loopback(parse_listen(settings.listen)[0]):
        raise SettingsError("give --token-file, or listen on loopback alone")
    node_token, path = root / "node-token", str(root / "fleet.sqlite3")
    node_token.write_text(secrets.token_hex(16))
    service = FleetSettings(
        database=path,
        listen=settings.listen,
        token_file=settings.token_file,
        node_token_file=settings.token_file and str(node_token),
        web_config_file=settings.web_config_file,
    )
    nodes = story.fleet_story(count, now := time.time())
    senders = [StorySender(node) for node in nodes]
    click.echo(f"Simulating {story.PAST_DAYS} days of {count} nodes...", err=True)
    async with opened(path) as database:
        await send_past(database, senders, now)
        async with serving_fleet(service) as port:
            click.echo(_things_to_try(settings, port, nodes[-1].name), err=True)
            while True:
                await _send(database, senders, time.time())
                await asyncio.sleep(SEND_SECONDS)


async def send_past(database: FleetDatabase, senders: Sequence[StorySender], now: float) -> None:
    for days in reversed(range(0, story.PAST_DAYS, BATCH_DAYS)):
        await _send(database, senders, now - days * story.DAY)
    await sum_changed_hours(database)


async def _send(database: FleetDatabase, senders: Sequence[StorySender], now: float) -> None:
    for sender in senders:
        if sent := sender.batch(now):
            async with database.writing() as transaction:
                await take_batch(transaction, *sent)


def _things_to_try(settings: ServeSettings, port: int, silent: str) -> str:
    host = parse_listen(settings.listen)[0] or "localhost"
    scheme = "https" if settings.web_config_file else "http"
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    commands = {
        f"usage --since {story.PAST_DAYS}d --by account": "the bill, which lacks a silent node",
        f"retire {silent}": "accept that it is gone",
        f"usage --job {story.FAILED_JOB}": "a GPU failed under it",
        f"usage --job {story.HOT_JOB}": "heat slowed it",
        f"usage --job {story.IDLE_JOB}": "it left its GPUs idle",
        f"history {story.FAILING_SERIAL}": "a board that failed in two nodes",
        "reliability": "the worst boards and nodes",
    }
    width = max(map(len, commands))
    variables = f"ROCM_EXPORTER_URL={shlex.quote(url)}"
    if settings.token_file:
        variables += f" ROCM_EXPORTER_REMOTE_TOKEN_FILE={shlex.quote(settings.token_file)}"
    lines = (f"  rocm-exporter {command:{width}}  # {why}" for command, why in commands.items())
    heading = f"Open {url} for the simulated fleet, or try these in another terminal:"
    return "\n".join([heading, f"  export {variables}", *lines])
