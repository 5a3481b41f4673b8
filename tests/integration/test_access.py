"""Every route, for every kind of caller, from real users and network namespaces.

The installed command serves a simulated node. Its pods' cgroups are simulated, and their networks
are real.
"""

import base64
import json
import os
import pwd
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from aiohttp import web

from rocm_exporter.hardware.procfs import read_boot_id
from rocm_exporter.outputs.http.routes import add_routes
from rocm_exporter.settings import ServeSettings
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, add_process, steady
from rocm_exporter.slurm.hooks import record
from rocm_exporter.slurm.records import HookTime
from tests.support.callers import Network
from tests.support.holders import slurmd_environment
from tests.support.processes import COMMAND, Exporter, animated, variables
from tests.support.secured import FixedSource, hashed, write_web_config
from tests.support.waiting import wait_for

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="only root can be other users"
)
TOKEN = "planted-token-1f0c"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
OWN_UID, USER, OTHER_USER = 4000, pwd.getpwnam("daemon"), pwd.getpwnam("bin")
SNAPSHOT, USAGE, HISTORY = "/api/v1/snapshot", "/api/v1/usage", "/api/v1/history"
PROBES, METRICS = {"/healthz", "/readyz"}, {"/metrics", "/metrics/amd", "/metrics/dcgm"}
# What /metrics shows, and what it does not, by whose it is.
NAMES = {"alpha": "alpha-pod", "beta": "beta-pod", "user": "users-lab", "other": "others-lab"}
SECRETS = {
    "alpha": ["alpha-proc", "7770001"],
    "beta": ["beta-proc", "7770002"],
    "user": ["users-proc", "7770003"],
    "other": ["others-proc", "7770004"],
    "operator": ["planted-note", "planted-cordon", "planted-operator", "signaled seq"],
}
EVERYTHING = {*NAMES.values(), *(word for words in SECRETS.values() for word in words)}


def every_route():
    app = web.Application()
    add_routes(app, FixedSource(), ServeSettings())
    return sorted(resource.canonical for resource in app.router.resources())


def planted_in(text):
    return {word for word in EVERYTHING if word in text}


class Site:
    """A node on whose first GPU two namespaces work, and on each of the next a user's job."""

    def __init__(self, folder, network):
        self.folder, self.network, self._numbers = folder, network, iter(range(100, 200))
        self.node = node = SimulatedNode(folder / "node", boards(cards.MI300X, 3))
        self.state, self.token_file = folder / "state", folder / "token"
        self.state.mkdir()
        self.token_file.write_text(f"{TOKEN}\n")
        node.tree.link("proc/1/net", f"/proc/{network.root.process.pid}/net")
        self.root, self.own_user = network.root, network.local(OWN_UID)
        self.user = network.local(USER.pw_uid)
        self.alpha, self.beta, self.outsider = map(network.neighbour, (2, 3, 4))
        for name in ("alpha", "beta"):
            self._work(name, 0, self.make_pod(getattr(self, name), name))
        for gpu, (name, user) in enumerate({"user": USER, "other": OTHER_USER}.items(), 1):
            job = slurmd_environment(gpu, [gpu], job_user=user.pw_name, job_account=NAMES[name])
            now = HookTime(read_boot_id(node.settings["procfs"]), time.time(), time.monotonic())
            record("prolog", job, self.state, node.settings["sysfs"], now, print)
            self._work(name, gpu, tenants.slurm_job(gpu))

    def make_pod(self, caller, namespace, under=""):
        cgroup, pid = (
            tenants.pod(self.node, namespace, f"{namespace}-pod", "main"),
            next(self._numbers),
        )
        add_process(self.node.tree, pid, "pause", under + cgroup)
        self.node.tree.link(f"proc/{pid}/net", f"/proc/{caller.process.pid}/net")
        return cgroup

    def _work(self, name, gpu, cgroup):
        process, pid = SECRETS[name]
        gpu = self.node.gpus[gpu]
        work = Workload(gpu=gpu, cgroup=cgroup, name=process, pid=int(pid), demand=steady(0.4))
        self.node.start(work)

    @contextmanager
    def serving(self, state=None, **settings):
        """Yields the port. Several may run at once, so each has a copy of the store."""
        state = state or shutil.copytree(self.state, self.folder / f"state-{next(self._numbers)}")
        settings |= {"listen": "[::]:0", "state_dir": state, "interval": 0.5}
        env = variables(**self.node.settings | settings | {"source": "sysfs"})
        with Exporter(self.own_user.command(COMMAND), env) as exporter:
            yield int(exporter.url.rpartition(":")[2])
            assert TOKEN not in exporter.log
            assert "Traceback" not in exporter.log

    def wait_for_words(self, port, route, words, headers=None):
        def has_words():
            return set(words) <= planted_in(self.root.get(port, route, headers=headers).text)

        wait_for(has_words, 30)

    def run(self, caller, *arguments, **settings):
        command, env = caller.command(COMMAND, *arguments), os.environ | variables(**settings)
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def site():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        folder.chmod(0o755)
        site = Site(folder, stack.enter_context(Network()))
        lock, gpu = stack.enter_context(animated(site.node, 0.25)), site.node.gpus[0]
        with site.serving(site.state) as port:
            site.wait_for_words(port, SNAPSHOT, NAMES.values())
            with lock:
                faults = [
                    FAULTS[name](site.node, gpu) for name in ("ring_timeout", "ecc_uncorrectable")
                ]
                for fault in faults:
                    fault.__enter__()
            wait_for(lambda: '"name":"ecc_uncorrectable"' in site.root.get(port, HISTORY).text)
            ack = [COMMAND, "ack", gpu.address, "--reason=ecc_uncorrectable", "--note=planted-note"]
            env = variables(**site.node.settings | {"state_dir": site.state})
            env["SUDO_USER"] = "planted-operator"
            wait_for(lambda: subprocess.run(ack, env=env, check=False).returncode == 0)
            cordon = [COMMAND, "cordon", gpu.address, "--note=planted-cordon"]
            subprocess.run(cordon, env=env, check=True)
            site.wait_for_words(port, f"{USAGE}?by=account", ["users-lab", "others-lab"])
        yield site


@pytest.fixture(scope="module", params=["no token", "token"])
def served(site, request):
    """The port, and whether a token is set."""
    has_token = request.param == "token"
    with site.serving(**{"token_file": site.token_file} if has_token else {}) as port:
        site.wait_for_words(port, SNAPSHOT, EVERYTHING)
        yield port, has_token


def walk(caller, port, version=4, headers=None):
    """The routes that it gets into, each with the planted words in its answers."""
    queries = {USAGE: ["", "?by=account"], "/page/history": ["?gpu=0"], HISTORY: ["", "?gpu=0"]}
    found = {}
    for route in every_route():
        for query in queries.get(route, [""]):
            answer = caller.get(port, route + query, version, headers)
            if answer.status == 200:
                found[route] = found.get(route, set()) | planted_in(answer.text)
            else:
                assert answer.status in (401, 403), (route, answer)
                assert answer.text.count("\n") == 1
                assert "token" in answer.text or "password" in answer.text
                assert not planted_in(answer.text)
    return found


def public_routes(has_token):
    private = {USAGE, HISTORY, "/page/history"}
    page = {route for route in every_route() if route == "/" or route.startswith("/page/")}
    return PROBES if has_token else (PROBES | METRICS | page | {SNAPSHOT}) - private


def assert_is_stranger(found, has_token):
    assert found.keys() == public_routes(has_token)
    if not has_token:
        assert found["/metrics"] == found[SNAPSHOT] == set(NAMES.values())
    assert set().union(*found.values()) <= set(NAMES.values())


def assert_is_operator(found):
    assert list(found) == every_route()
    assert found[SNAPSHOT] == EVERYTHING
    assert found[USAGE] == set(NAMES.values())
    assert found[HISTORY] >= {*SECRETS["operator"], *SECRETS["alpha"], *SECRETS["beta"]}
    assert "planted-note" in found["/page/state"] & found["/page/history"]


both_versions = pytest.mark.parametrize("version", [4, 6])


@both_versions
def test_root_the_own_user_and_the_token_get_everything(site, served, version):
    port, has_token = served
    assert_is_operator(walk(site.root, port, version))
    assert_is_operator(walk(site.own_user, port, version))
    found = walk(site.outsider, port, version, BEARER)
    assert_is_operator(found) if has_token else assert_is_stranger(found, has_token)


@both_versions
def test_a_stranger_gets_no_more_than_the_metrics(site, served, version):
    port, has_token = served
    assert_is_stranger(walk(site.outsider, port, version), has_token)
    assert site.outsider.get(port, USAGE, version).status == (401 if has_token else 403)
    if not has_token:
        assert json.loads(site.outsider.get(port, SNAPSHOT, version).text)["reduced"]
        assert "Reduced to what /metrics" in site.outsider.get(port, "/page/state", version).text


@both_versions
def test_a_local_user_also_gets_its_own_reports(site, served, version):
    port, has_token = served
    found = walk(site.user, port, version)
    assert found.pop(USAGE) == {"users-lab"}
    assert_is_stranger(found, has_token)
    assert USER.pw_name in json.loads(site.user.get(port, USAGE, version).text)["missing"][-1]
    own_job = site.user.get(port, f"{USAGE}?job=1&by=gpu", version)
    assert planted_in(own_job.text) == {"users-lab"}
    others = json.dumps({"user": [OTHER_USER.pw_name]}, separators=(",", ":"))
    for query in ("job=2&by=gpu", "job=2", f"where={others}&by=account"):
        assert site.user.get(port, f"{USAGE}?{query}", version).status == 403
    for query in ("container=job_2&by=account", "namespace=alpha"):
        assert not planted_in(site.user.get(port, f"{USAGE}?{query}", version).text)


@both_versions
@pytest.mark.parametrize(("name", "other"), [("alpha", "beta"), ("beta", "alpha")])
def test_a_pod_gets_its_namespace(site, served, version, name, other):
    (port, has_token), pod, own = served, getattr(site, name), {NAMES[name], *SECRETS[name]}
    found = walk(pod, port, version)
    assert found.keys() == public_routes(has_token) | {SNAPSHOT, USAGE, HISTORY}
    assert found.pop(USAGE) == {NAMES[name]}
    # The kernel's line is about alpha's process.
    for route in (SNAPSHOT, HISTORY):
        assert found.pop(route) - {"signaled seq"} == own
        assert json.loads(pod.get(port, route, version).text)["reduced"]["namespace"] == name
    assert set().union(*found.values()) <= set(NAMES.values())
    for query in (f"namespace={other}", "job=1&by=gpu", f"workload={other}/{other}-pod"):
        assert pod.get(port, f"{USAGE}?{query}", version).status == 403
    assert json.loads(pod.get(port, f"{USAGE}?pod={other}-pod", version).text)["rows"] == []
    assert pod.get(port, f"{HISTORY}?gpu=1", version).status == 404


def test_a_header_can_only_lower_trust(site, served):
    port, has_token = served
    forwarded = ["Forwarded", "x-forwarded-for", "X-Forwarded-Proto", "X-Real-IP", "Via"]
    for headers in ({name: "127.0.0.1"} for name in forwarded):
        for caller in (site.root, site.user, site.alpha):
            assert caller.get(port, USAGE, headers=headers).status in (401, 403)
    from_sites = [{"Host": host} for host in ("site.example", "localhost.example", "127.0.0.1.io")]
    for headers in (*from_sites, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}):
        assert site.root.get(port, USAGE, headers=headers).status in (401, 403)
    for headers in ({"Host": "LocalHost:8080"}, {"Sec-Fetch-Site": "same-origin"}):
        assert site.root.get(port, USAGE, headers=headers).status == 200
    assert_is_stranger(walk(site.root, port, headers={"X-Forwarded-For": "::1"}), has_token)
    assert site.outsider.get(port, "/page/history", headers={"Host": "localhost"}).status > 400
    if has_token:
        assert site.root.get(port, USAGE, headers=BEARER | {"Via": "proxy"}).status == 200


def test_mapped_addresses_and_user_namespaces(site, served):
    port, _ = served
    assert site.root.get(port, HISTORY, host="::ffff:127.0.0.1").status == 200
    assert planted_in(site.alpha.get(port, USAGE, host="::ffff:10.9.0.1").text) == {"alpha-pod"}
    seeming_root = site.network.local(USER.pw_uid, "--as-root-of-own-namespace")
    assert seeming_root.get(port, HISTORY).status in (401, 403)
    assert planted_in(seeming_root.get(port, f"{USAGE}?by=account").text) == {"users-lab"}


def test_users_that_a_container_cannot_name_are_not_its_own(site):
    """They all show as 65534, which is also the image's user."""
    as_image = "unshare", "--map-user=65534", "--map-group=65534"
    command = [*site.root.enter, *as_image, COMMAND, "--url=127.0.0.1:1"]
    with Exporter(command) as sidecar:
        assert site.user.get(int(sidecar.url.rpartition(":")[2]), HISTORY).status == 403


def test_an_address_alone_makes_no_pod(site):
    network = site.network

    def namespace_of(caller):
        answer = caller.get(port, SNAPSHOT, 4)
        return json.loads(answer.text)["reduced"]["namespace"]

    with site.serving() as port:
        on_host, in_session = network.on_host_network(), network.neighbour(5)
        site.make_pod(on_host, "on-host")
        site.make_pod(in_session, "in-session", under="/user.slice/user-1000.slice")
        first = network.neighbour(6)
        site.make_pod(first, "first")
        assert [namespace_of(each) for each in (first, on_host, in_session)] == ["first", "", ""]

        # It keeps the address, but the traffic is another's, as when it forwards with source NAT.
        site.root.ip(f"link set {first.port} nomaster")
        second = network.neighbour(6)
        assert namespace_of(second) == ""
        site.make_pod(second, "second")
        assert namespace_of(second) == "second"
        first.close()
        assert namespace_of(second) == "second"


def test_passwords_protect_every_route_from_everyone(site):
    config = write_web_config(site.folder, basic_auth_users={"prom": hashed("right")})
    password = {"Authorization": f"Basic {base64.b64encode(b'prom:right').decode()}"}
    with site.serving(web_config_file=config, token_file=site.token_file, public_metrics=1) as port:
        site.wait_for_words(port, SNAPSHOT, EVERYTHING, password)
        for version in (4, 6):
            for caller in (site.root, site.own_user, site.user, site.alpha, site.outsider):
                assert walk(caller, port, version).keys() == PROBES
            for headers in (password, BEARER):
                assert_is_operator(walk(site.outsider, port, version, headers))


def test_commands_say_when_they_are_shown_less(site, served):
    port, has_token = served
    local, remote = f"localhost:{port}", f"10.9.0.1:{port}"
    check = site.run(site.user, "check", url=local)
    if has_token:
        assert (check.returncode, check.stdout.count("\n")) == (3, 1)
        assert "HTTP 401: send the exporter's token" in check.stdout
        bill = site.run(site.outsider, "usage", url=remote, remote_token_file=site.token_file)
        assert planted_in(bill.stdout) >= {"alpha-pod", "beta-pod"}
        # The pod's GPU is not the node.
        check = site.run(site.beta, "check", url=remote)
        assert check.returncode == 3
        assert "only the namespace beta" in check.stdout
    else:
        assert "Reduced to what /metrics shows" in check.stdout
        assert check.returncode == 1  # the fault is silenced, and a cordon pages nobody
        bill = site.run(site.user, "usage", url=local)
        assert bill.returncode == 1
        assert f"only the use of the user {USER.pw_name}" in bill.stdout + bill.stderr
        assert "Reduced to the namespace" in site.run(site.beta, "history", url=remote).stderr


def test_the_demo_is_open(site):
    with Exporter(
        site.root.command(COMMAND, "demo", "--profile=radeon", "--listen=[::]:0")
    ) as demo:
        port = int(demo.url.rpartition(":")[2])
        wait_for(lambda: site.outsider.get(port, HISTORY).status == 200)
        assert json.loads(site.outsider.get(port, SNAPSHOT).text)["reduced"] is None
