"""`doctor --capture` and `demo --replay`."""

import json
import re

import pytest

from rocm_exporter.capture.anonymizer import Anonymizer, log_line
from rocm_exporter.capture.format import MAX_BYTES, CaptureError, load
from rocm_exporter.capture.moving_table import table_after
from rocm_exporter.capture.replay import Replay
from rocm_exporter.hardware.table.decoder import decode
from rocm_exporter.hardware.table.figures import figures_of
from rocm_exporter.health.kernel_messages import classify
from rocm_exporter.simulator.amdgpu import hwmon_folder
from rocm_exporter.simulator.cards import GIB, MI300X, MI300X_VF
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tables import metrics_table
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.tenants.cgroups import tenant_of
from tests.support.one_shot import run_command, run_on
from tests.support.processes import COMMAND, Exporter, animated, variables
from tests.support.real_library import with_troubled_reads
from tests.support.waiting import wait_for

HEADER = {"format": "rocm-exporter capture", "version": 1}
REPLACED_LABELS = {"uuid", "serial", "hive", "container", "pod", "namespace"}
# These depend on how long the exporter has run, or on chance.
MOVING = re.compile(r"energy|_seconds_total|xgmi_.*_bytes_total|pcie_traffic")


def comparable(scrape):
    return {
        (s.name, *sorted((k, "" if k in REPLACED_LABELS else v) for k, v in s.labels.items())): (
            None if MOVING.search(s.name) else s.value
        )
        for s in scrape.samples
        if not re.search(
            "^process_|exporter_|energy_method", s.name
        )  # a counter earns trust over time
    }


def settled(exporter):
    """The metrics of a sample that is not among the first, and in which both tenants worked."""

    def scraped():
        scrape = exporter.scrape()
        working = len(scrape.all("container_attribution_info")) == 2
        return working and scrape.value("exporter_samples_total") > 3 and comparable(scrape)

    return wait_for(scraped)


def capture(node, folder, **options):
    done = run_on(node, "doctor", "--capture", folder / "node.json", **options)
    assert "Saved" in done.stdout, done.stderr
    return folder / "node.json"


def replaying(path, **settings):
    return Exporter([COMMAND, "demo", "--replay", path, "--interval", "0.5"], variables(**settings))


def written(folder, **fields):
    (folder / "capture.json").write_text(json.dumps(HEADER | fields))
    return folder / "capture.json"


@pytest.mark.parametrize(
    ("profile", "rocm"),
    [("mi300x-cpx", "amdsmi"), ("radeon", "amdsmi"), ("mi250x", None)],
)
def test_a_capture_replays_to_the_same_metrics_and_names_nobody(make_node, tmp_path, profile, rocm):
    node = make_node(profile)
    first, last = node.gpus[0], node.gpus[-1]
    tenants = [
        (first, pod(node, "secret-team", "secret-pod", "secret-main"), "compute"),
        (last, "/user.slice/user-1000.slice/app-secret.scope", "gfx"),
        (node.gpus[len(node.gpus) // 2 - 1], slurm_job(77), "memory"),
    ]
    for gpu, cgroup, kind in tenants:
        work = Workload(
            gpu=gpu, cgroup=cgroup, kind=kind, name="secret.py", demand=steady(0.6), vram_bytes=GIB
        )
        work.partition = gpu.partitions - 1
        node.start(work)
    node.step(3000)
    with FAULTS["ring_timeout"](node, first), animated(node):
        with Exporter.on(node, rocm=rocm, interval=0.5) as exporter:
            original, snapshot = settled(exporter), exporter.snapshot()
        path = capture(node, tmp_path, rocm=rocm)
    with replaying(path) as replay:
        assert settled(replay) == original
        again = replay.snapshot()
    assert len(original) > 100
    assert again.events[0].process == "process-4100"
    assert len({g.info.serial for g in again.gpus}) == len({g.info.serial for g in snapshot.gpus})

    secrets = ["secret", node.root.name, *(gpu.info.uuid for gpu in snapshot.gpus)]
    for gpu in node.gpus:
        secrets += [gpu.serial, f"{gpu.unique_id:x}", str(gpu.unique_id), str(gpu.hive or "")]
    assert [secret for secret in secrets if secret and secret in path.read_text()] == []


TIMEOUT = "amdgpu 0000:05:00.0: amdgpu: ring gfx_0.0.0 timeout, signaled seq=7, emitted seq=9"


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (f"Mar  3 10:00:00 node kernel: [  51.2] {TIMEOUT}\n", None),
        (f"[   51.200000] {TIMEOUT}\n", None),
        ("", []),
        (f"6,1,5,-;usb 1-1: new device\n3,2,6,-;{TIMEOUT}\n SUBSYSTEM=pci\n", [TIMEOUT]),
        (f"\ufeff3,2,6,-;{TIMEOUT}\r\n", [TIMEOUT]),
    ],
    ids=["syslog", "dmesg", "empty", "records", "saved on Windows"],
)
def test_a_capture_reads_the_kernel_log_as_the_exporter_does(make_node, tmp_path, content, lines):
    log, path = tmp_path / "kern.log", tmp_path / "node.json"
    log.write_text(content)
    done = run_on(make_node(boards(MI300X, 1)), "doctor", "--capture", path, rocm=None, kmsg=log)
    captured, said = load(path).kernel_log, " ".join(done.stdout.split())
    assert (captured and [line.text for line in captured]) == lines
    assert ("its lines are not /dev/kmsg's records" in said) == (lines is None)
    assert ("the kernel log was not read" in said) == (lines is None)


@pytest.mark.parametrize("rocm", ["amdsmi", None])
def test_a_replay_outlasts_the_rule_about_frozen_firmware(make_node, tmp_path, rocm):
    node = make_node(boards(MI300X, 2))
    with FAULTS["firmware_frozen"](node, node.gpus[0]), animated(node):
        path = capture(node, tmp_path, rocm=rocm)
    with replaying(path) as replay:
        replay.wait(lambda s: [gpu.up for gpu in s.gpus] == [False, True])


def test_a_table_goes_on_at_its_captured_rates():
    (gpu,) = boards(MI300X, 1)
    gpu.loads[0], earlier = 1.0, metrics_table(gpu)
    gpu.advance(2, 1.0)
    captured = metrics_table(gpu)
    gpu.advance(100, 1.0)
    replayed, true = decode(table_after(100, captured, earlier)), decode(metrics_table(gpu))
    assert figures_of(replayed, [8]).accumulators == figures_of(true, [8]).accumulators
    assert replayed.temperature_hotspot == decode(captured).temperature_hotspot
    assert table_after(100, captured[:50], earlier) == captured[:50]


def test_a_capture_with_one_table_and_no_library_replays_unfrozen(make_node, tmp_path):
    """The first release saved each table once."""
    node = make_node(boards(MI300X, 1))
    node.start(Workload(gpu=node.gpus[0], demand=steady(0.5)))
    with animated(node):
        document = json.loads(capture(node, tmp_path, rocm=None).read_text())
    assert document.pop("earlier_binary_files").keys() == document["binary_files"].keys()
    with replaying(written(tmp_path, **document)) as replay:
        (gpu,) = replay.wait(lambda s: s.exporter.samples > 12).gpus
    assert (gpu.health.state, gpu.readings.sensors.power_watts) == ("healthy", 442)
    assert gpu.readings.counters.busy_seconds > 2


def test_a_hung_gpu_ends_the_capture_and_hangs_in_the_replay(make_node, tmp_path):
    node = make_node(boards(MI300X, 2))
    with FAULTS["unresponsive"](node, node.gpus[0]), animated(node):
        path = capture(node, tmp_path, deadline=3)
    assert load(path).hung == [f"{node.gpus[0].folder}/gpu_metrics"]
    with replaying(path, deadline=2) as replay:
        snapshot = replay.wait(lambda s: [gpu.up for gpu in s.gpus] == [False, True])
    assert snapshot.gpus[0].health.findings[0].reason == "unresponsive"


def test_a_sleeping_cards_sensors_are_not_opened(make_node, tmp_path):
    node = make_node("radeon")
    card = node.gpus[0]
    card.suspended = True
    node.step(0)
    sensors = [f"{hwmon_folder(card)}/{name}" for name in ("temp1_input", "power1_cap", "pwm1")]
    for name in ("gpu_metrics", "gpu_busy_percent", "current_link_speed", "pcie_replay_count"):
        sensors.append(f"{card.folder}/{name}")
    for sensor in sensors:
        node.tree.hang(sensor)
    path = capture(node, tmp_path, rocm=None)
    saved = load(path)
    assert saved.hung == []
    assert {saved.unread[sensor] for sensor in sensors} == {"the card was asleep"}
    with replaying(path) as replay:
        assert [gpu.asleep for gpu in replay.wait().gpus] == [True, False]


@pytest.mark.parametrize("state", ["well", "in reset", "virtual"])
def test_registers_are_read_only_where_that_is_safe(make_node, tmp_path, state):
    node = make_node(boards(MI300X_VF if state == "virtual" else MI300X, 1))
    (gpu,) = node.gpus
    node.start(Workload(gpu=gpu, demand=steady(0.5)))
    gpu.firmware = Firmware.IN_RESET if state == "in reset" else Firmware.ANSWERS
    node.step(1)
    saved = load(capture(node, tmp_path, rocm=None, env=with_troubled_reads()))
    read = {name.rpartition("/")[2] for name in saved.files}
    registers = {"cu_occupancy", "pcie_replay_count"}
    assert read & registers == (registers if state == "well" else set())


def test_no_file_is_overwritten(make_node, tmp_path):
    path = written(tmp_path)
    done = run_on(make_node([]), "doctor", "--capture", path, rocm=None)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert json.loads(path.read_text()) == HEADER


@pytest.mark.parametrize(
    "cgroup",
    [
        f"/system.slice/docker-{'a' * 64}.scope",
        f"/kubepods/burstable/pod0c1d2e3f-1111-2222-3333-444455556666/{'b' * 64}/alice",
        f"/kubepods-pod0c1d2e3f_1111_2222_3333_444455556666.slice:cri-containerd:{'c' * 64}",
        f"/user.slice/alice.slice/libpod-{'d' * 64}.scope/container",
        "/slurm_alice01/uid_1000/job_12/step_batch",
        "/system.slice/alice_slurmstepd.scope/s5K1KKYAYG5D00/step_0",
    ],
)
def test_a_disguised_cgroup_has_the_same_owner(cgroup):
    disguised = Anonymizer().file("proc/7/cgroup", f"0::{cgroup}\n")[3:-1]
    assert "alice" not in disguised
    assert tenant_of((disguised,)) == tenant_of((cgroup,))


@pytest.mark.parametrize(
    "text",
    [
        "[gfxhub] page fault (src_id:0 ring:24, for process alice pid 7 thread alice:cs0 pid 8)",
        " in process alice pid 1 x pid 7 thread alice pid 8",
        "Process information: process alice pid 7 thread alice pid 8",
    ],
)
def test_a_disguised_log_line_tells_of_the_same_fault(text):
    line = f"amdgpu 0000:05:00.0: amdgpu: {text}"
    before, after = classify(line), classify(log_line(line))
    assert "alice" not in log_line(line)
    assert (after.kind, after.gpu, after.pid) == (before.kind, before.gpu, before.pid)
    assert log_line("audit: user alice logged in") is None


@pytest.mark.parametrize(
    "fields",
    [
        {"files": {"sys/../../outside": "x"}},
        {"files": {"/outside": "x"}},
        {"files": {"sys/..": "x"}},
        {"files": {"rocm/share/amd_smi/amdsmi/__init__.py": "x"}},
        {"folders": ["sys/a/../../../outside"]},
        {"hung": ["../outside"]},
        {"links": {"sys/a": "/outside"}},
        {"links": {"sys/a": "sys/b"}, "files": {"sys/a/file": "x"}},
        {"links": {"sys/a": "proc/1/fd/3"}, "descriptors": {"proc/1/fd/3": "/dev/dri/card0"}},
        {"descriptors": {"proc/1/fd/3": "/dev/dri/../outside"}},
        {"descriptors": {"proc/1/fd/3": "/dev/dri/card0"}, "files": {"proc/1/fd/3": "x"}},
        {"files": {"sys/a": "x", "sys/a/b": "x"}},
        {"containers": [{"id": "a" * 64, "name": "c", "pod": "../../../../outside"}]},
        {"library": {"version": '1.0.0"; import os #'}},
        {"version": 2},
        {"format": "another"},
    ],
    ids=str,
)
def test_a_capture_that_would_leave_its_folder_is_refused(tmp_path, fields):
    path, root = written(tmp_path, **fields), tmp_path / "deep/down/root"
    root.mkdir(parents=True)
    with pytest.raises(CaptureError):
        Replay(load(path), root)
    assert {file.name for file in tmp_path.rglob("*") if root not in file.parents} == {
        "capture.json", "deep", "down", "root",
    }  # fmt: skip


def test_limits_and_broken_files_are_one_line(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    (tmp_path / "cut").write_text(json.dumps(HEADER)[:-5])
    (tmp_path / "binary").write_bytes(b"\x1f\x8b\xff")
    written(tmp_path, folders=[f"sys/{number}{'/a' * 30}" for number in range(10_000)])
    reasons = {
        "huge": "larger than 64 MiB",
        "capture.json": "more than 250000 entries",
        "cut": "not a valid capture",
        "binary": "not a valid capture",
        "absent": "No such file",
    }
    for name, reason in reasons.items():
        done = run_command("demo", "--replay", tmp_path / name, "--listen", "127.0.0.1:0")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert reason in done.stderr


def test_version_1_opens_with_a_bom_crlf_and_fields_from_later_releases(tmp_path):
    """This document is as version 1 wrote it. It must always replay."""
    gpu = "sys/devices/pci0000:00/0000:03:00.0"
    files = {"vendor": "0x1002\n", "class": "0x030000\n", "gpu_busy_percent": "42\n"}
    table = {"system_clock_counter": 5, "average_gfx_activity": 43, "current_socket_power": 99}
    table |= {"average_umc_activity": 1, "average_mm_activity": 0, "temperature_hbm": []}
    table |= {"common_header": {"format_revision": 1, "content_revision": 3}}
    document = HEADER | {
        "files": {f"{gpu}/{name}": text for name, text in files.items()},
        "links": {
            "sys/bus/pci/devices/0000:03:00.0": gpu,
            f"{gpu}/driver": "sys/bus/pci/drivers/amdgpu",
        },
        "library": {"version": "27.1.0", "gpus": {"0000:03:00.0": {"table": table}}},
        "kernel_log": [{"seconds_ago": 1, "text": "amdgpu 0000:03:00.0: amdgpu: ring a timeout"}],
        "folders": [f"{gpu}/drm/card0", f"{gpu}/drm/renderD128"],
        "containers": [{"id": "a" * 64, "name": "container-1", "devices": ["/dev/dri/renderD128"]}],
        "added_later": True,
    }
    path = tmp_path / "old.json"
    path.write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    with replaying(path) as replay:
        snapshot = replay.wait(lambda s: s.allocations)
    assert snapshot.allocations[0].container == "container-1"
    assert snapshot.gpus[0].readings.sensors.power_watts == 99
    assert [event.event for event in snapshot.events] == ["ring_timeout"]
    assert snapshot.simulated
