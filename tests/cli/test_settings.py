"""Flags, variables and the config file, and the one line that refuses a wrong one."""

import operator
import socket
import subprocess

import pytest

from rocm_exporter.cli.options import load_settings
from rocm_exporter.settings import SettingsError
from tests.support.processes import COMMAND, Exporter
from tests.support.secured import hashed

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


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        *(("interval", typed, 5) for typed in ("5s", "5 s", "5.", "+5", "05", "5000ms")),
        *(("interval", typed, 0.5) for typed in (".5", ".5s", "500ms", "5e-1")),
        ("deadline", "1m30s", 90),
        ("health.event_seconds", "1d 2h 3min", 93780),
        ("health.event_seconds", "2w", 14 * 86400),
        ("health.throttled_ratio", ".25", 0.25),
        ("health.retired_pages", "128", 128),
        ("health.retired_pages", "010", 10),
        ("max_containers", "10_000", 10000),
        ("expect_gpus", "08", 8),
        *(
            (key, typed, "off")
            for key in ("kmsg", "listen", "docker_socket", "kubelet_logs", "kubelet_socket")
            for typed in ("Off", "OFF", "false", "False", "no", "none", "disabled")
        ),
        ("kmsg", "true", "/dev/kmsg"),
        ("kmsg", "./Off", "./Off"),
        ("docker_socket", "Auto", "auto"),
        ("kubelet_logs", "on", "auto"),
        ("docker_socket", "unix:///run/Docker.sock", "/run/Docker.sock"),
        ("kubelet_socket", "unix:/k.sock", "/k.sock"),
        ("device_plugin_socket", "unix:///h.sock", "/h.sock"),
        ("device_plugin_socket", "off", None),
        ("device_plugin_socket", "on", "auto"),
        ("simulated", "Yes", True),
        ("simulated", "off", False),
        ("log_level", "DEBUG", "debug"),
        ("container_labels", "a.b, c", ("a.b", "c")),
        *(("namespace", name, name) for name in ("no", "Off", "007", "5s")),
        ("remote.username", "true", "true"),
    ],
)
def test_a_value_as_people_type_it(tmp_path, monkeypatch, key, typed, meant):
    read = operator.attrgetter(key)
    assert read(from_file(tmp_path, f"{key}: {typed}")) == meant
    monkeypatch.setenv(f"ROCM_EXPORTER_{key.replace('.', '_').upper()}", typed)
    assert read(load_settings({})) == meant


def test_the_command_takes_them_so(make_node, tmp_path):
    node = make_node("radeon")
    config = tmp_path / "config.yml"
    config.write_text("health.retired_pages: 128\nhealth:\n  event_seconds: 1h\nexpect_gpus: 03\n")
    flags = ["--config", config, "--interval", ".5s", "--kmsg", "Off"]
    absent = node.root / "absent.sock"
    with Exporter.on(node, *flags, rocm=None, docker_socket=f"unix://{absent}") as exporter:
        snapshot = exporter.wait(lambda snapshot: "docker" in snapshot.exporter.features)
    assert (snapshot.interval_seconds, snapshot.exporter.expected_gpus) == (0.5, 3)
    assert "kernel_log" not in snapshot.exporter.features
    assert snapshot.exporter.features["docker"].detail == f"not found: {absent}"


def test_a_commands_own_defaults_stay_beside_the_files(tmp_path):
    (tmp_path / "config.yml").write_text(CONFIG)
    defaults = {"health": {"sustain_seconds": 5}}
    health = load_settings({"config": str(tmp_path / "config.yml")}, defaults).health
    assert (health.retired_pages, health.sustain_seconds) == (9, 5)


def test_an_empty_file(tmp_path):
    assert from_file(tmp_path, "# nothing yet\n") == load_settings({})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("expect-gpus: 8", "unknown setting 'expect-gpus'; did you mean 'expect_gpus'"),
        ("health: {retired: 1}", "unknown setting 'health.retired'"),
        ("interval: 5 soon", "interval: expected seconds, or a duration such as 500ms"),
        ("interval: 0,5", "got '0,5'"),
        ("interval: 5M", "got '5M'"),
        ("interval: 2h", "interval: expected float <= 3600"),
        ("health.retired_pages: 5s", "health.retired_pages: expected int, got '5s'"),
        ("health.retired_pages: 1.5", "health.retired_pages: expected int"),
        ("health.retired: 1", "unknown setting 'health.retired'"),
        ("health: 5", "health: expected indented lines"),
        ("health.retired_pages: 1\nhealth: {retired_pages: 2}", "retired_pages' is set twice"),
        ("url: true", "url: has no default"),
        ("simulated: maybe", "simulated: expected bool"),
        ("interval: nan", "interval"),
        ("health: {throttled_ratio: 10}", "health.throttled_ratio: expected float <= 1"),
        ("expect_gpus: -1", "expect_gpus"),
        ('kmsg: "a\\0b"', "kmsg: holds a NUL"),
        ("version: 2", "version"),
        ("interval: 1\ninterval: 2", "line 2: 'interval' is set twice"),
        ("container_labels: [a.b, a/b]", "label_a_b"),
        ("interval: 1\n\tsysfs: x", "line 2: not YAML at '\\t': found a tab"),
        ("interval:\xa01\nsysfs: x", "line 2: not YAML"),
        ("interval: 1\nsysfs:\xa0x\n", "from line 2"),
        ("interval:\xa01", "key: value"),
        ("health:\n  retired_pages:\xa01", "health: expected indented lines"),
        ("health:\n\xa0 retired_pages: 1", "unknown setting '\\xa0 retired_pages'"),
        ("pod: [a]", "pod: expected text"),
        ("listen: [::]:9477", "line 1: not YAML"),
        ("<<: 5", "`<<` takes only mappings"),
        pytest.param(
            "pod: [&a0 a" + "".join(f", &a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]",
            "more than 500,000 values",
            id="aliases",
        ),
        ("interval: 1\n---\nsysfs: x", "line 2: expected a single document"),
        ("web_config_fil:", "unknown setting 'web_config_fil'; did you mean 'web_config_file'"),
        ("health:\n  retired:", "unknown setting 'health.retired'"),
        ("log_level: warn", "'warn'; the choices are debug, info, warning, error"),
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
        (["--config", ""], "--config: must not be empty"),
        (["sevre"], "sevre"),
        (["demo", "--profile", "h100"], "h100"),
    ],
)
def test_a_wrong_command_line_gets_one_line(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize("name", ["WEB_CONFIG_FILE", "POD", "NAMESPACE", "CONTAINER"])
@pytest.mark.parametrize("blank", ["", " "])
def test_an_empty_variable_opens_nothing_up(name, blank, monkeypatch):
    monkeypatch.setenv("ROCM_EXPORTER_INTERVAL", "")
    assert load_settings({}).interval == 5
    monkeypatch.setenv(f"ROCM_EXPORTER_{name}", blank)
    with pytest.raises(SettingsError, match=f"ROCM_EXPORTER_{name}: .*must not be empty"):
        load_settings({})


def test_an_empty_config_variable_means_no_file_as_it_did_when_released(monkeypatch):
    monkeypatch.setenv("ROCM_EXPORTER_CONFIG", "")
    assert load_settings({}).interval == 5


@pytest.mark.parametrize("key", ["web_config_file", "pod", "namespace", "container"])
@pytest.mark.parametrize("blank", ["", "  # to do", " ~", " null", ' ""', ' " "'])
def test_nor_does_a_blank_in_the_file(tmp_path, key, blank):
    config = tmp_path / "config.yml"
    config.write_text(f"listen: 127.0.0.1:0\n{key}:{blank}\n")
    assert f"{config}: {key}: must not be empty" in refusal("--config", config)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("", "web.yml is empty, so it asks for no TLS and no password"),
        ("# to do\nbasic_auth_users:\n", "web.yml is empty"),
        ("basic_auth_users: {}\nrate_limit: {burst: 1}", "basic_auth_users is empty"),
        (f"tls_server_config:\nbasic_auth_users: {{a: {hashed('b')}}}", "asks for no TLS"),
        (f"basic_auth_users: {{a: {hashed('b')}}}", None),
    ],
)
def test_an_empty_web_config_gets_a_warning(make_node, tmp_path, content, warning):
    (tmp_path / "web.yml").write_text(content)
    with Exporter.on(make_node([]), rocm=None, web_config_file=tmp_path / "web.yml") as exporter:
        assert exporter.url
        said = [line for line in exporter.log.splitlines() if "web.yml" in line]
    assert [warning in line and "WARNING" in line for line in said] == ([True] if warning else [])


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
