"""A real fleet service on either database, and simulated nodes that send to it on a fake clock.

A folder's conftest.py imports the three fixtures. A test that takes `fleet` runs on both databases.
"""

import asyncio
import contextlib
import itertools
import os
import shutil
import tempfile
import threading
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from msgspec.structs import replace

from rocm_exporter.fleet.database.opening import opened
from rocm_exporter.fleet.sender.sender import Sender
from rocm_exporter.fleet.service.app import serving_fleet
from rocm_exporter.fleet.service.state import FleetSettings
from rocm_exporter.settings import ServeSettings
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from tests.support.lockstep import EPOCH, UPTIME, Lockstep
from tests.support.postgres import Postgres
from tests.support.processes import free_port

TOKEN, NODE_TOKEN = "readers-token", "nodes-token"


class FleetNode(Lockstep):
    """A `Lockstep` with a name, a store and a sender. `Fleet.run` samples it while `is_on`."""

    def __init__(self, fleet, name, root, gpus, **settings):
        self.fleet, self.name, self.is_on = fleet, name, True
        self.folder = root / "state"
        super().__init__(root / "node", gpus, rocm=None, state_dir=str(self.folder), **settings)
        self.clock_error = fleet.now - self.wall

    def restart_exporter(self):
        with mock.patch.dict(os.environ, NODE_NAME=self.name):
            super().restart_exporter()
        settings = replace(self.fleet.node_settings, procfs=self.settings.procfs)
        self.sender, self.is_on = Sender(settings, lambda: self.store), True
        self.store.hear(None)

    def send(self, *, is_stopping=False):
        """All that the service lacks. Raises SendError."""
        self.fleet.call(self.sender.send_all(is_stopping=is_stopping))

    def stop(self):
        """Cleanly, with a goodbye."""
        self.kill()
        self.send(is_stopping=True)

    def kill(self):
        self.close_store()
        self.is_on = False

    def wipe(self, image=None):
        """Starts it again with no store, or with a copy of that folder."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        if image:
            shutil.copytree(image, self.folder)
        self.restart_exporter()


class Fleet:
    """The service runs on a thread of its own, so that tests and commands can simply call it."""

    def __init__(self, database, folder):
        self.database, self.folder, self.nodes = database, folder, []
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.token_file, self.node_token_file = folder / "token", folder / "node-token"
        self.token_file.write_text(TOKEN)
        self.node_token_file.write_text(NODE_TOKEN)
        self.node_settings = ServeSettings(
            fleet_url=self.url, fleet_token_file=str(self.node_token_file)
        )
        self.settings = FleetSettings(
            database=database,
            listen=f"127.0.0.1:{port}",
            token_file=str(self.token_file),
            node_token_file=str(self.node_token_file),
        )
        self.now = EPOCH + UPTIME  # the service's clock, and every node's after `run`
        self._numbers, self._running = itertools.count(1), contextlib.AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.start()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def start(self):
        self.call(self._running.enter_async_context(serving_fleet(self.settings, lambda: self.now)))
        self.start_reading()

    def start_reading(self):
        """For `query`, while the service is another process."""
        self.db = self.call(self._running.enter_async_context(opened(self.database)))

    def stop(self):
        self.call(self._running.aclose())

    def use_database(self, database):
        """From its next start."""
        self.database, self.settings = database, replace(self.settings, database=database)

    def close(self):
        for node in self.nodes:
            node.close_store()
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def add_node(self, name=None, gpus=2, *, image=None, **settings):
        """`gpus` is a list, or a number of MI300X. `image` is a store's folder to start from."""
        number = next(self._numbers)
        if isinstance(gpus, int):
            gpus = boards(cards.MI300X, gpus)
            for index, gpu in enumerate(gpus):
                gpu.serial = str(692_412_000_000 + 100 * number + index)
        root = self.folder / f"node{number}"
        root.mkdir()
        if image:
            shutil.copytree(image, root / "state")
        self.nodes.append(FleetNode(self, name or f"node{number}", root, gpus, **settings))
        self.nodes[-1].sample(0)
        return self.nodes[-1]

    def run(self, seconds, step=None):
        """Time passes for all. A node that is ahead, as after its reboot, waits for the others."""
        end = self.now + seconds
        for node in self.nodes:
            while (left := end - node.wall) > 1e-3:
                if node.is_on:
                    node.sample(min(step or node.settings.interval, left))
                else:
                    node.node.step(left)
        self.now = end

    def send(self):
        for node in self.nodes:
            if node.is_on:
                node.send()

    def query(self, sql, **values):
        """Its rows, as tuples. It may write."""

        async def fetch():
            async with self.db.writing() as transaction:
                return [tuple(row) for row in await transaction.fetch(sql, **values)]

        return self.call(fetch())

    def request(self, path, body=None, token=TOKEN, **headers):
        """The status and the body. With a body, it is a POST."""
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"} | headers
        try:
            request = urllib.request.Request(self.url + path, body, headers)
            with urllib.request.urlopen(request) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def get_json(self, path):
        status, body = self.request(path)
        assert status == 200, body
        return msgspec.json.decode(body)


@contextlib.contextmanager
def folder_in_memory():
    with tempfile.TemporaryDirectory(prefix="fleet-", dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def postgres():
    with folder_in_memory() as folder:
        server = Postgres(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """What `--database` takes, of an empty one."""
    if request.param == "sqlite":
        with folder_in_memory() as folder:
            yield str(folder / "fleet.sqlite3")
    else:
        server = request.getfixturevalue("postgres")
        yield (url := server.new_database())
        server.drop_database(url)


@pytest.fixture
def fleet(database):
    with folder_in_memory() as folder, contextlib.closing(Fleet(database, folder)) as made:
        yield made


# For a test that does not depend on the database.
on_sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
