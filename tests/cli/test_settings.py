"""Flags, variables and the config file, and the one line that refuses a wrong one."""

import socket
import subprocess

import pytest

from rocm_exporter.cli.options import load_settings
from rocm_exporter.settings import SettingsError
from tests.support.processes import COMMAND, Exporter

CONFIG = (
    "version: 1\ninterval: 7\nkmsg: off\ncontainer_labels: [a, b]\nhealth:\n  retired_pages: 9\n"
)


def from_file(tmp_path, content, **flags):
    (tmp_path / "config.yml").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return load_settings({"config": str(tmp_path / "config.yml"), **flags})


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    assert from_file(tmp_path, CONFIG).interval == 7
    monkeypatch.setenv("ROCM_EXPORTER_INTERVAL", "8")
    monkeypatch.setenv("ROCM_EXPORTER_HEALTH_EVENT_SECONDS", "30")
    monkeypatch.setenv("ROCM_EXPORTER_CONTAINER_LABELS", "x, y.z")
    monkeypatch.setenv("ROCM_EXPORTER_PORT", "tcp://127.0.0.1:9477")  # as Kubernetes sets it
    settings = from_file(tmp_path, CONFIG)
    assert (settings.interval, settings.kmsg, settings.container_labels) == (8, "off", ("x", "y.z"))
    assert (settings.health.retired_pages, settings.health.event_seconds) == (9, 30)
    assert from_file(tmp_path, CONFIG, interval="9").interval == 9


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        f"---\n# ünïcode\n{CONFIG}\n\nurl:\nremote: ~\n".replace(": 7", ': "7"  # seconds'),
    ],
    ids=["Windows", "UTF-16", "comments and blanks"],
)
def test_a_file_as_people_save_it(tmp_path, content):
    assert from_file(tmp_path, content) == from_file(tmp_path, CONFIG)


def test_an_empty_file(tmp_path):
    assert from_file(tmp_path, "# nothing yet\n") == load_settings({})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("expect-gpus: 8", "unknown setting 'expect-gpus'; did you mean 'expect_gpus'"),
        ("health: {retired: 1}", "unknown setting 'health.retired'"),
        ("interval: 5s", "interval: expected float, got '5s'"),
        ("interval: nan", "interval"),
        ("health: {throttled_ratio: 10}", "health.throttled_ratio: expected float <= 1"),
        ("expect_gpus: -1", "expect_gpus"),
        ('kmsg: "a\\0b"', "kmsg: holds a NUL"),
        ("version: 2", "version"),
        ("interval: 1\ninterval: 2", "line 2: 'interval' is set twice"),
        ("container_labels: [a.b, a/b]", "label_a_b"),
        ("interval: 1\n\tsysfs: x", "line 2"),
        ("- interval", "key: value"),
        (b"sysfs: \xff", "UTF-8"),
        pytest.param("a: " + "[" * 5000, "config.yml", id="deep"),
        pytest.param("#" * (1 << 21), "larger than 1 MiB", id="huge"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(SettingsError, match=r"config\.yml") as refusal:
        from_file(tmp_path, content)
    assert cause in str(refusal.value)


def refusal(*arguments, **env):
    done = subprocess.run(
        [COMMAND, *arguments], env=env, capture_output=True, text=True, timeout=60, check=False
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--intervall", "1"], "--intervall"),
        (["--interval", "soon"], "--interval"),
        (["serve", "--listen", "9477"], "HOST:PORT"),
        (["--listen", "127.0.0.1:99999"], "99999"),
        (["--config", "/nonexistent.yml"], "/nonexistent.yml: No such file"),
        (["sevre"], "sevre"),
        (["demo", "--profile", "h100"], "h100"),
    ],
)
def test_a_wrong_command_line_gets_one_line(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize("name", ["WEB_CONFIG_FILE", "POD", "NAMESPACE", "CONTAINER"])
def test_an_empty_variable_opens_nothing_up(name, monkeypatch):
    monkeypatch.setenv("ROCM_EXPORTER_INTERVAL", "")
    assert load_settings({}).interval == 5
    monkeypatch.setenv(f"ROCM_EXPORTER_{name}", "")
    with pytest.raises(SettingsError, match="must not be empty"):
        load_settings({})


def test_a_wrong_variable_gets_one_line():
    assert "ROCM_EXPORTER_INTERVAL" in refusal(ROCM_EXPORTER_INTERVAL="0")


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_port_in_use_gets_one_line(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address}: Address already in use" in refusal(command, "--listen", address)


def test_a_machine_with_no_gpu_keeps_serving_and_simulates_nothing(make_node):
    with Exporter.on(make_node([]), rocm=None, simulated=False) as exporter:
        snapshot = exporter.wait(lambda snapshot: snapshot.sequence > 2)
        scrape, log = exporter.scrape(), exporter.log
    assert (snapshot.gpus, snapshot.simulated) == ((), False)
    assert (
        scrape.value("exporter_gpus") == scrape.value("exporter_feature_up", feature="driver") == 0
    )
    assert log.count("no AMD GPU found") == 1
