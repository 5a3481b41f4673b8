"""A real PostgreSQL on loopback."""

import contextlib
import itertools
import os
import signal
import subprocess
import sysconfig

from tests.support.components import require, run
from tests.support.processes import Running, free_port
from tests.support.waiting import wait_for

# It refuses to run as root. In this namespace we have another number, and still own our files.
AS_NOBODY = ("unshare", "--map-user=65534", "--map-group=65534")
QUICK = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}


class Postgres:
    """`settings` are those of postgresql.conf."""

    def __init__(self, folder, settings=QUICK):
        self._root, self._data, self.port = require("postgres"), folder / "data", free_port()
        libraries = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
        path = f"{self._root}/usr/{libraries}:{self._root}/{libraries}"
        self._env = os.environ | {"LD_LIBRARY_PATH": path, "PGHOST": "127.0.0.1", "LC_ALL": "C"}
        self._env |= {"PGPORT": str(self.port), "PGUSER": "fleet"}
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self._settings |= {"jit": "off", **settings}
        self._numbers, self._server = itertools.count(1), None
        options = "--username=fleet --auth=trust --encoding=UTF8 --no-locale --no-sync".split()  # noqa: SIM905
        self.run("initdb", *options, self._data)

    @property
    def pid(self):
        return self._server.process.pid

    def run(self, program, *arguments):
        """Such as psql or pg_dump."""
        return run(*self._command(program), *arguments, env=self._env)

    def start(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self._server = Running([*self._command("postgres"), "-D", self._data, *options], self._env)
        wait_for(lambda: "ready to accept connections" in self._server.log, 60)

    def stop(self):
        """As a crash does."""
        self._server.process.send_signal(signal.SIGQUIT)
        with contextlib.suppress(subprocess.TimeoutExpired), self._server:
            self._server.process.wait(30)

    def new_database(self, copy_of=None):
        """Returns its URL. `copy_of` is that of one which nobody has open."""
        name = f"fleet{next(self._numbers)}"
        template = copy_of.rpartition("/")[2] if copy_of else "template1"
        self.run("createdb", f"--template={template}", "--strategy=file_copy", name)
        return f"postgresql://fleet@127.0.0.1:{self.port}/{name}"

    def drop_database(self, url):
        self.run("dropdb", "--force", url.rpartition("/")[2])

    def _command(self, program):
        return (*AS_NOBODY, self._root / "usr/lib/postgresql/15/bin" / program)
