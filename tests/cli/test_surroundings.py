"""The command where its surroundings fail it: its streams, its signals, DNS and the disk."""

import contextlib
import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
from urllib.error import HTTPError

import msgspec
import pytest

from rocm_exporter import Snapshot
from rocm_exporter.cli.log import MAX_WAITING_LINES, BackgroundHandler
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from tests.support.components import unavailable
from tests.support.loopback import has_only_loopback
from tests.support.one_shot import run_command, run_on
from tests.support.processes import COMMAND, Exporter, Running, animated, free_port, get, variables
from tests.support.real_library import UNSHARE
from tests.support.scrape import Scrape
from tests.support.waiting import LIMIT_SECONDS, wait_for

NAME_SERVER = "127.0.9.53"


@pytest.fixture
def node(make_node):
    return make_node(boards(cards.MI300X, 2))


def redirected(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh"]


def mounted(*mount):
    """A wrapper under which the command alone sees this mount."""
    wrapper = [*UNSHARE, "sh", "-c", f'mount {" ".join(map(str, mount))} && exec "$@"', "sh"]
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        unavailable("this machine allows no private mount namespace")
    return wrapper


def gpus_up(port):
    scrape = Scrape(get(f"http://127.0.0.1:{port}/metrics").decode())
    return [sample.value for sample in scrape.all("up")]


@pytest.mark.parametrize("closing", ["2>&-", ">&-", "<&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_it_serves_with_its_streams_closed_or_full(node, closing):
    port = free_port()
    env = variables(**node.settings, listen=f"127.0.0.1:{port}", interval=0.25)
    with animated(node), Exporter([*redirected(closing), COMMAND], env) as exporter:
        wait_for(lambda: gpus_up(port) == [1, 1])
    assert exporter.process.returncode == 0


def full_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    return reading, writing


@contextlib.contextmanager
def serving_with_a_stalled_log(node, port):
    """Yields the process, and the reading end of its log, a pipe that is full from the start."""
    reading, writing = full_pipe()
    env = variables(**node.settings, listen=f"127.0.0.1:{port}", interval=0.25)
    process = subprocess.Popen([COMMAND], env=env, stderr=writing)
    os.close(writing)
    try:
        with animated(node), open(reading) as log:
            wait_for(lambda: gpus_up(port) == [1, 1])
            yield process, log
    finally:
        process.kill()
        process.wait()


def test_a_stalled_log_reader_holds_up_neither_scrapes_nor_the_stop(node):
    with serving_with_a_stalled_log(node, free_port()) as (process, _):
        process.terminate()
        assert process.wait(LIMIT_SECONDS) == 0


def test_a_log_reader_that_wakes_gets_what_it_missed(node):
    port = free_port()
    with serving_with_a_stalled_log(node, port) as (_, log):
        assert any(f"INFO serving on http://127.0.0.1:{port}" in line for line in log)


def test_a_stalled_log_keeps_only_so_many_lines_and_counts_the_rest():
    reading, writing = full_pipe()
    handler, count = BackgroundHandler(writing), 3 * MAX_WAITING_LINES
    for number in range(count):
        handler.handle(logging.makeLogRecord({"msg": number}))
    handler.finish()
    kept = dropped = 0
    with open(reading) as log, open(writing):
        while kept + dropped < count:
            line = log.readline().strip()
            if line.isdigit():
                kept += 1
            elif line:
                dropped += int(line.partition(" lines were dropped")[0])
    assert kept + dropped == count
    assert kept <= MAX_WAITING_LINES + 1  # and one in the writer's hands


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", ">/dev/full 2>&1", "<&- >&- 2>&-"])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_check_exits_with_its_verdict_when_it_cannot_print(node, redirection, form):
    def status():
        return run_on(node, "check", *form, rocm=None, wrapper=redirected(redirection)).returncode

    assert status() == 0
    with FAULTS["ecc_uncorrectable"](node, node.gpus[0]):
        assert status() == 2


def test_check_exits_with_its_verdict_when_its_reader_has_gone(node):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        done = subprocess.run(
            [COMMAND, "check"], env=variables(**node.settings), stdout=pipe, check=False
        )
    assert done.returncode == 0


def test_a_refusal_keeps_its_status_when_it_cannot_be_printed():
    full = redirected(">/dev/full 2>&1")
    assert run_command("check", "--no-such-flag", wrapper=full).returncode == 3
    assert run_command("--no-such-flag", wrapper=full).returncode == 2


def test_text_that_the_output_cannot_encode_is_escaped():
    done = run_command("check", "--config", "/中.yml", env={"PYTHONIOENCODING": "latin-1"})
    assert (done.returncode, r"/\u4e2d.yml: No such file" in done.stdout) == (3, True)


@pytest.mark.parametrize("arguments", [["status"], ["status", "--json"], ["doctor"], ["--help"]])
def test_output_to_a_full_disk_gets_one_line(node, arguments):
    done = run_on(node, *arguments, rocm=None, wrapper=redirected(">/dev/full"))
    assert (done.returncode, done.stderr) == (1, "rocm-exporter: No space left on device\n")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(tmp_path, number):
    default_hangup = ["env", "--default-signal=HUP"]  # the tests may run under nohup
    with Exporter([*default_hangup, COMMAND, "demo"], {"TMPDIR": str(tmp_path)}) as exporter:
        exporter.wait()
        exporter.process.send_signal(number)
        assert exporter.process.wait(LIMIT_SECONDS) == 0
    assert not os.listdir(tmp_path)


def test_under_nohup_a_hangup_is_ignored(node):
    env = variables(**node.settings, interval=0.25)
    with animated(node), Exporter(["nohup", COMMAND], env) as exporter:
        sequence = exporter.wait().sequence
        exporter.process.send_signal(signal.SIGHUP)
        exporter.wait(lambda snapshot: snapshot.sequence > sequence + 5)


@pytest.fixture
def silent_dns(tmp_path):
    """A wrapper under which a lookup outlasts a test's patience, and a wait for its query."""
    if not has_only_loopback():
        unavailable("needs a network namespace: see tests/support/loopback.py")
    config = tmp_path / "resolv.conf"
    config.write_text(f"nameserver {NAME_SERVER}\noptions timeout:30 attempts:5\n")
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((NAME_SERVER, 53))
        server.settimeout(LIMIT_SECONDS)
        yield mounted("--bind", config, "/etc/resolv.conf"), lambda: server.recv(512)


@pytest.mark.parametrize(("command", "status"), [("check", 3), ("status", 1), ("doctor", 1)])
def test_with_dns_down_a_reading_ends_at_its_time_limit(silent_dns, command, status):
    wrapper, next_query = silent_dns
    with Exporter([*wrapper, COMMAND, command, "--url", "gpu-node.test:9477"]) as reader:
        assert b"gpu-node" in next_query()
        assert reader.process.wait(LIMIT_SECONDS) == status
        assert "no answer in 5 s" in reader.log


@pytest.mark.parametrize(
    ("flag", "protocol"),
    [("--url", ""), ("--otlp-endpoint", "http/protobuf"), ("--otlp-endpoint", "grpc")],
)
def test_with_dns_down_it_stops_without_the_answer(node, silent_dns, flag, protocol):
    wrapper, next_query = silent_dns
    env = variables(**node.settings) | {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "no_proxy": "*"}
    with Exporter([*wrapper, COMMAND, flag, "http://gpu-node.test:4318"], env) as exporter:
        assert b"gpu-node" in next_query()
        exporter.process.terminate()
        assert exporter.process.wait(LIMIT_SECONDS) == 0
        assert "Traceback" not in exporter.log


@pytest.mark.parametrize("limit", ["size=64k", "nr_inodes=200"])
def test_the_demo_on_a_full_disk_gets_one_line(tmp_path, limit):
    small = mounted("-t tmpfs -o", limit, "tmpfs", tmp_path)
    done = run_command("demo", "--listen=127.0.0.1:0", wrapper=small, env={"TMPDIR": str(tmp_path)})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert f"in {tmp_path}: No space left on device" in done.stderr


def test_so_does_a_machine_with_no_temporary_folder_to_write_to():
    # Python tries these, and then the working folder.
    tmp, var_tmp = (mounted("--rbind -o ro", each, each) for each in ("/tmp", "/var/tmp"))
    wrapper = [*tmp, *var_tmp, "env", "--chdir=/tmp"]
    env = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), "/tmp")
    done = run_command("demo", "--listen=127.0.0.1:0", wrapper=wrapper, env=env)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "each is full or read-only; set TMPDIR" in done.stderr


def test_so_does_a_disk_that_fills_while_the_demo_runs(tmp_path):
    small = mounted("-t tmpfs -o size=32m tmpfs", tmp_path)
    command = [*small, COMMAND, "demo", "--fault=pages_retired"]
    with Exporter(command, {"TMPDIR": str(tmp_path)}) as demo:
        demo.wait()
        with open(f"/proc/{demo.process.pid}/root{tmp_path}/filler", "wb", buffering=0) as filler:
            while demo.process.poll() is None:
                with contextlib.suppress(OSError):  # it is full, until the demo frees a block
                    filler.write(bytes(1 << 20))
        assert demo.process.returncode == 1
        assert "Traceback" not in demo.log
        assert "No space left on device" in demo.log.splitlines()[-1]


@pytest.mark.parametrize("filler", ["4k", "8k"], ids=["nearly full", "full"])
def test_a_capture_that_does_not_fit_leaves_no_file(node, tmp_path, filler):
    script = f'fallocate -l {filler} {tmp_path}/filler; "$@"; echo "status $?:" $(ls {tmp_path})'
    wrapper = [*mounted("-t tmpfs -o size=8k tmpfs", tmp_path), "sh", "-c", script, "sh"]
    capture, env = tmp_path / "node.json", {"TMPDIR": str(tmp_path)}
    done = run_on(node, "doctor", "--capture", capture, rocm=None, wrapper=wrapper, env=env)
    assert done.stderr == f"rocm-exporter: cannot write {capture}: No space left on device\n"
    assert done.stdout.endswith("status 2: filler\n")


@pytest.mark.parametrize("listen", ["[::]", "[::0]", ""])
def test_every_address_means_both_families(node, listen):
    if not has_only_loopback():
        unavailable("needs a network namespace: see tests/support/loopback.py")
    port = free_port()
    with Exporter.on(node, rocm=None, listen=f"{listen}:{port}") as exporter:
        assert exporter.url
        for host in ("127.0.0.1", "[::1]"):
            assert get(f"http://{host}:{port}/healthz") == b"ok\n"


@pytest.mark.parametrize("tenant", [[], ["--namespace=lab"]])
def test_a_sidecar_is_ready_once_it_has_reached_its_node(node, tenant):
    address = f"127.0.0.1:{free_port()}"
    with Exporter([COMMAND, "--url", address, "--interval=0.25", *tenant]) as sidecar:
        sidecar.wait(lambda snapshot: snapshot.sequence > 1)
        with pytest.raises(HTTPError, match="503"):
            get(f"{sidecar.url}/readyz")
        with Exporter.on(node, rocm=None, listen=address):
            wait_for(lambda: get(f"{sidecar.url}/readyz") == b"ok\n")
        # It stays ready, so that it is still scraped, and can say what is wrong.
        sidecar.wait(lambda snapshot: not snapshot.exporter.features["remote"].up)
        assert get(f"{sidecar.url}/readyz") == b"ok\n"


def test_it_stays_ready_while_its_nodes_exporter_starts_again(node, tmp_path):
    """A real one soon has its first sample, so a file holds what it serves until then."""
    starting = tmp_path / "starting/api/v1/snapshot"
    starting.parent.mkdir(parents=True)
    starting.write_bytes(msgspec.json.encode(Snapshot(interval_seconds=0.25)))
    port = free_port()
    address = f"127.0.0.1:{port}"
    files = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", port]
    with Exporter([COMMAND, "--url", address, "--interval=0.25"]) as sidecar:
        with Exporter.on(node, rocm=None, listen=address):
            wait_for(lambda: get(f"{sidecar.url}/readyz") == b"ok\n")
        with Running(files, cwd=tmp_path / "starting"):
            sidecar.wait(lambda snapshot: not snapshot.node_read)
            assert get(f"{sidecar.url}/readyz") == b"ok\n"
