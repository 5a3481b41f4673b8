"""The real manager with PostgreSQL, etcd, Valkey and Prometheus, and a client of its API."""

import hashlib
import hmac
import json
import platform
import shutil
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from tests.backend_ai_stack.components import SITE, guard_venv
from tests.backend_ai_stack.engine import IMAGE
from tests.support.components import require, run
from tests.support.processes import Prometheus, Running, get
from tests.support.waiting import wait_for

LIMIT_SECONDS = 600  # for anything that the stack does
# The network namespace is the test's own, so every port is free.
ETCD_PORT, VALKEY_PORT, DATABASE_PORT, MANAGER_PORT, AGENT_PORT = 8120, 8110, 8100, 8081, 6003
HOST, API_VERSION = f"127.0.0.1:{MANAGER_PORT}", "v9.20250722"
WINDOW_SECONDS, THRESHOLD_PERCENT = 45, 10

COMMON_TOML = f"""
[etcd]
namespace = "local"
addr = {{ host = "127.0.0.1", port = {ETCD_PORT} }}
[logging]
level = "INFO"
drivers = ["console"]
console = {{ colored = false, format = "verbose" }}
"""
MANAGER_TOML = f"""
[db]
addr = {{ host = "127.0.0.1", port = {DATABASE_PORT} }}
name = "postgres"
user = "postgres"
password = "unused"
[manager]
num-proc = 1
service-addr = {{ host = "127.0.0.1", port = {MANAGER_PORT} }}
internal-addr = {{ host = "127.0.0.1", port = 18080 }}
heartbeat-timeout = 300
pid-file = "manager.pid"
ipc-base-path = "/run/backend.ai"
"""
UTILIZATION = "config/idle/checkers/utilization"
SETTINGS = {
    "config/redis/addr": f"127.0.0.1:{VALKEY_PORT}",
    "config/docker/image/auto_pull": "none",
    "config/resource_slots/cpu": "count",
    "config/resource_slots/mem": "bytes",
    "config/resource_slots/rocm.device": "count",
    "volumes/_types/user": "",
    "volumes/default_host": "local:volume1",
    "config/idle/enabled": "utilization",
    f"{UTILIZATION}/resource-thresholds/cpu_util/average": str(THRESHOLD_PERCENT),
    f"{UTILIZATION}/resource-thresholds/rocm_util/average": str(THRESHOLD_PERCENT),
    f"{UTILIZATION}/time-window": f"{WINDOW_SECONDS}s",
    f"{UTILIZATION}/initial-grace-period": "30s",
}


def program(name):
    folder = require("backend_ai_stack")
    return folder / ("venv" if name == "backend.ai" else "conda") / "bin" / name


def etcdctl(action, key, *arguments):
    endpoint = f"--endpoints=127.0.0.1:{ETCD_PORT}"
    run(program("etcdctl"), endpoint, action, f"/sorna/local/{key}", *arguments)


class Manager:
    def __init__(self, process, keypair):
        self.process, self._keypair = process, keypair

    def call(self, method, route, body=None):
        now = datetime.now(UTC)
        content_type, no_body = "application/json", hashlib.sha256().hexdigest()
        lines = [method, route, now.isoformat(), f"host:{HOST}", f"content-type:{content_type}"]
        lines += [f"x-backendai-version:{API_VERSION}", no_body]
        signature = self._keypair["secret_key"].encode()
        for part in (f"{now:%Y%m%d}", HOST, "\n".join(lines)):
            signature = hmac.digest(signature, part.encode(), "sha256")
        credential = f"{self._keypair['access_key']}:{signature.hex()}"
        headers = {
            "Authorization": f"BackendAI signMethod=HMAC-SHA256, credential={credential}",
            "Content-Type": content_type,
            "Date": now.isoformat(),
            "X-BackendAI-Version": API_VERSION,
        }
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{HOST}{route}", content, headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=LIMIT_SECONDS) as answer:
                return json.loads(answer.read() or "null")
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{method} {route}: {error.read().decode()}") from None

    def query(self, text):
        """The one field that a GraphQL query asks for."""
        answer = self.call("POST", "/admin/gql", {"query": text})
        assert not answer.get("errors"), answer
        (value,) = answer["data"].values()
        return value

    def request_session(self, devices):
        resources = {"cpu": "1", "mem": "512m", "rocm.device": str(devices)}
        body = {
            "name": uuid.uuid4().hex,
            "image": f"local/{IMAGE}",
            "architecture": platform.machine(),
            "enqueue_only": True,
            "config": {"resources": resources},
        }
        return self.call("POST", "/session", body)["sessionId"]


@contextmanager
def manager(folder):
    home = require("backend_ai_stack")
    guard_venv(home)
    # Python only warns of a .pth file that fails.
    run(home / "venv/bin/python", "-c", "import sys; sys.modules['probe_guard']")
    with ExitStack() as stack:
        prometheus = _start_servers(stack, folder)
        address = prometheus.url.removeprefix("http://")
        for key, value in (SETTINGS | {"config/metric/addr": address}).items():
            etcdctl("put", key, value)
        (folder / "manager.toml").write_text(COMMON_TOML + MANAGER_TOML)
        keypair = _fill_database(folder)
        command = [program("backend.ai"), "mgr", "start-server"]
        process = stack.enter_context(Running(command, cwd=folder, start_new_session=True))

        def answers():
            assert process.process.poll() is None, process.log
            return get(f"http://{HOST}/")

        wait_for(answers, LIMIT_SECONDS)
        yield Manager(process, keypair)


def _start_servers(stack, folder):
    url = f"http://127.0.0.1:{ETCD_PORT}"
    etcd = [program("etcd"), "--listen-client-urls", url, "--advertise-client-urls", url]
    stack.enter_context(Running([*etcd, "--listen-peer-urls", "http://127.0.0.1:0"], cwd=folder))
    valkey = [program("valkey-server"), "--bind", "127.0.0.1", "--port", VALKEY_PORT, "--save", ""]
    stack.enter_context(Running(valkey, cwd=folder))

    data = folder / "postgres"
    data.mkdir()
    shutil.chown(data, "nobody")
    unprivileged = {"user": "nobody", "cwd": data}  # PostgreSQL refuses to run as root
    run(program("initdb"), "--username=postgres", "--auth=trust", "-EUTF8", data, **unprivileged)
    command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", DATABASE_PORT, "-k", data]
    postgres = stack.enter_context(Running(command, **unprivileged))
    wait_for(lambda: get(f"{url}/health") and "ready to accept" in postgres.log, LIMIT_SECONDS)

    job = {"job_name": "agent", "static_configs": [{"targets": [f"127.0.0.1:{AGENT_PORT}"]}]}
    config = {"global": {"scrape_interval": "3s"}, "scrape_configs": [job]}
    return stack.enter_context(Prometheus(folder / "prometheus", config))


def _fill_database(folder):
    """Returns the administrator's keypair, which is the example of Backend.AI's installer."""

    def mgr(*arguments):
        run(program("backend.ai"), "mgr", *arguments, cwd=folder)

    (folder / "alembic.ini").write_text(
        "[alembic]\nscript_location = ai.backend.manager.models:alembic\n"
        f"sqlalchemy.url = postgresql+asyncpg://postgres@127.0.0.1:{DATABASE_PORT}/postgres\n"
    )
    mgr("schema", "oneshot")
    mgr("generate-rpc-keypair", _made(folder / "fixtures/manager"), "manager")

    examples = require("backend_ai_stack") / SITE / "ai/backend/install/fixtures"
    users, keypairs, *others = (
        json.loads((examples / f"example-{name}.json").read_text())
        for name in ("users", "keypairs", "resource-slot-types")
    )
    users["domains"][0]["allowed_docker_registries"] = ["local"]
    users["scaling_groups"][0]["use_host_network"] = True
    policy = keypairs["keypair_resource_policies"][0]
    policy |= {"idle_timeout": WINDOW_SECONDS, "max_concurrent_sessions": 20}
    for keypair in keypairs["keypairs"]:
        keypair["rate_limit"] = 1_000_000
    local = {"id": str(uuid.uuid4()), "registry_name": "local", "type": "local"}
    local |= {"url": "http://localhost", "project": "stable"}
    for fixture in (users, keypairs, *others, {"container_registries": [local]}):
        (folder / "fixture.json").write_text(json.dumps(fixture))
        mgr("fixture", "populate", "fixture.json")
    mgr("image", "rescan", "local")
    return next(keypair for keypair in keypairs["keypairs"] if keypair["is_admin"])


def _made(folder):
    folder.mkdir(parents=True)
    return folder
