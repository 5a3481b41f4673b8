"""What the service's routes share."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from rocm_exporter.fleet.database.transaction import FleetDatabase
from rocm_exporter.settings import Section


class FleetSettings(Section, frozen=True, kw_only=True):
    """The options of `rocm-exporter fleet`."""

    database: str
    listen: str
    token_file: str | None = None
    node_token_file: str | None = None
    web_config_file: str | None = None


@dataclass(frozen=True)
class FleetService:
    """It keeps no state but what is in the database, so several can run side by side."""

    database: FleetDatabase
    clock: Callable[[], float] = time.time


SERVICE = web.AppKey("service", FleetService)
