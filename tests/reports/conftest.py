"""`usage` in this process, on stores that are written by hand, behind light servers."""

import contextlib
import csv
import http.server
import io
import json
import threading
import time
import urllib.parse

import msgspec
import pytest

from rocm_exporter.cli.main import _run
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.usage_queries import read_usage
from tests.reports.job_scenes import STEP, JobNode


class Printed:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def csv(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name="held_gpu_hours"):
        rows = self.json["rows"]
        assert len({row["key"] for row in rows}) == len(rows)
        return {row["key"]: round(row[name], 4) for row in rows if row["held_gpu_hours"]}


@pytest.fixture
def usage(capsys):
    def run(*arguments, form="json", zone="UTC"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            is_dated = any(str(each).startswith("--since") for each in arguments)
            period = [] if is_dated else ["--since=2025-01", "--until=2028-01"]
            status = _run(["usage", f"--format={form}", *period, *map(str, arguments)])
        time.tzset()
        return Printed(status, *capsys.readouterr())

    return run


@pytest.fixture
def answering():
    """Takes a function from a request's parameters to a body, or to a status and a body."""

    def start(answer):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                found = answer(dict(urllib.parse.parse_qsl(self.path.partition("?")[2])))
                status, body = found if isinstance(found, tuple) else (200, found)
                self.send_response(status)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body if isinstance(body, bytes) else msgspec.json.encode(body))

            def log_message(self, *_):
                pass

        server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return f"--url=127.0.0.1:{server.server_port}"

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def serving(answering):
    """A store's route. With a tenant's names it is a sidecar's."""

    def start(folder, page_rows=10_000, **tenant):
        def answer(given):
            query = UsageQuery.from_parameters(given | tenant)
            return read_usage(folder, query, page_rows=page_rows)

        return answering(answer)

    return start


@pytest.fixture
def job_node(lockstep, new_root):
    """Takes a list of GPUs, or a number of MI300X."""

    def make(gpus=2, name="n1", **options):
        gpus = boards(cards.MI300X, gpus) if isinstance(gpus, int) else gpus
        state = str(new_root() / "state")
        return JobNode(
            lockstep(gpus, state_dir=state, interval=STEP, **{"rocm": None} | options), name
        )

    return make
