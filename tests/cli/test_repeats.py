"""What is given twice is used twice, or refused."""

import json
import urllib.error
from pathlib import Path

import click
import pytest

from rocm_exporter.cli.main import _run, commands, main
from rocm_exporter.cli.options import load_settings
from rocm_exporter.cli.repeats import refuse_repeats
from rocm_exporter.outputs.otlp.config import _headers
from rocm_exporter.settings import SettingsError
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from tests.support.billed import pod_at_work
from tests.support.processes import Exporter, get
from tests.support.remembered import inflict

USAGE_STATUS = {"check": 3, "run": 125, "slurm prolog": 0, "slurm epilog": 0}  # 2 for the others


@pytest.fixture(autouse=True)
def restored_log_level(caplog):
    """A command that runs in this process silences the log."""
    caplog.set_level("NOTSET", "rocm_exporter")


def options_of(command, path=()):
    for option in command.params:
        if isinstance(option, click.Option):
            yield path, option
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from options_of(command.get_command(None, name), (*path, name))


@pytest.fixture
def idle(monkeypatch):
    """Fails if a command gets as far as running."""
    monkeypatch.setattr(click.Command, "invoke", lambda *_: pytest.fail("the command ran"))


def test_every_option_of_every_command(idle, capsys):
    refused = set()
    for path, option in options_of(commands):
        first, last = option.opts[0], option.opts[-1]
        if option.is_flag and not option.secondary_opts:
            refuse_repeats(commands, [*path, first, last])
        elif option.multiple:
            refuse_repeats(commands, [*path, first, "a", f"{last}=b"])
        else:
            twice = [first, *option.secondary_opts] if option.is_flag else [first, "a", f"{last}=b"]
            expected = 2 if first == "--fail-on" else USAGE_STATUS.get(" ".join(path), 2)
            assert _run([*path, *twice]) == expected, (path, first)
            said = capsys.readouterr()
            assert not said.out and first in said.err and "more than once" in said.err
            refused.add((*path, first))
    assert {("check", "--url"), ("serve", "--config"), ("slurm", "health", "--node")} <= refused


def test_with_no_command(idle, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["rocm-exporter", "--pod", "a", "--pod", "b"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "--pod is given more than once" in capsys.readouterr().err


@pytest.mark.parametrize("twice", ["-n 1 --number 2", "--on --off", "--csv --json"])
def test_other_spellings_in_a_new_command(twice):
    options = [
        click.Option(["-n", "--number"]),
        click.Option(["--on/--off"]),
        *(click.Option([f"--{form}", "form"], flag_value=form) for form in ("csv", "json")),
    ]
    inner = click.Group("inner", [click.Command("new", params=options)])
    with pytest.raises(click.UsageError, match="more than once"):
        refuse_repeats(click.Group("outer", [inner]), ["inner", "new", *twice.split()])


def test_a_value_that_looks_like_its_option_is_no_repeat():
    refuse_repeats(commands, ["ack", "0", "--note", "--note"])


@pytest.mark.parametrize(
    "command", ["serve", "status", "check", "history", "usage", "doctor", "slurm health"]
)
def test_a_url_and_a_folder_name_two_nodes(command, tmp_path, capsys):
    status = _run([*command.split(), "--url", "127.0.0.1:1", "--state-dir", str(tmp_path)])
    said = "".join(capsys.readouterr())
    assert status == USAGE_STATUS.get(command, 2)
    assert "--state-dir" in said and "cannot go with --url" in said


@pytest.mark.parametrize("flag", ["--url", "--state-dir", "--sysfs", "--procfs", "--kmsg"])
@pytest.mark.parametrize("command", ["status", "check", "slurm health"])
def test_an_empty_place_is_not_this_node(command, flag, capsys):
    assert _run([*command.split(), flag, ""]) == USAGE_STATUS.get(command, 2)
    assert f"{flag}: must not be empty" in "".join(capsys.readouterr())


def test_ack_does_not_act_here_on_what_a_url_showed(lockstep, new_root, monkeypatch, capsys):
    folder = str(new_root())
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=folder)
    inflict(bench, "pcie_width")
    monkeypatch.setenv("ROCM_EXPORTER_URL", "127.0.0.1:1")
    monkeypatch.setenv("ROCM_EXPORTER_STATE_DIR", folder)
    assert _run(["ack", bench.gpu.address]) == 2
    assert "only to this node's store" in capsys.readouterr().err
    assert not bench.sample().acknowledged
    assert not _run(["ack", bench.gpu.address, "--state-dir", folder])
    assert bench.sample().acknowledged


def test_a_flag_for_this_node_is_not_lost_to_a_url_in_the_environment(monkeypatch):
    monkeypatch.setenv("ROCM_EXPORTER_URL", "127.0.0.1:1")
    with pytest.raises(SettingsError, match=r"--sysfs .* `--url off`"):
        load_settings({"url": None, "sysfs": "/host/sys"})
    assert load_settings({"url": "off", "sysfs": "/host/sys"}).url is None
    assert load_settings({"url": None, "state_dir": "off"}).url == "127.0.0.1:1"


@pytest.mark.parametrize(
    "text",
    [
        "url: a\n'url': b",
        "health:\n  retired_pages: 1\nhealth:\n  deferred_errors: 1",
        "health:\n  retired_pages: 1\n  retired_pages: 2",
        "health:\n  retired_pages: 1\nhealth.retired_pages: 2",
    ],
)
def test_a_key_twice_in_the_config(text, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SettingsError, match="is set twice"):
        load_settings({"config": str(tmp_path / "c.yaml")})


def test_an_otlp_header_twice():
    with pytest.raises(SettingsError, match="entry 2 repeats"):
        _headers("OTEL_EXPORTER_OTLP_HEADERS", "X-Scope-OrgID=a,x-scope-orgid=b")


def test_two_files_of_urls_are_both_billed_and_a_parameter_twice_is_refused(
    lockstep, new_root, capsys
):
    def exporter(pod):
        bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(new_root()))
        pod_at_work(bench, pod)
        bench.run(15)
        bench.close_store()
        return Exporter.on(bench.node, rocm=None, state_dir=bench.settings.state_dir)

    def listed(running):
        (path := Path(new_root(), "urls")).write_text(running.url)
        running.wait()
        return f"--url-file={path}"

    with exporter("a") as first, exporter("b") as second:
        period = "--since=2020-01", "--until=2040-01"
        assert not _run(
            ["usage", *period, "--by=pod", "--format=json", *map(listed, (first, second))]
        )
        rows = json.loads(capsys.readouterr().out)["rows"]
        assert {row["key"] for row in rows if row["held_gpu_hours"]} == {"lab/a", "lab/b"}
        for route in (
            "api/v1/usage?by=pod&by=gpu",
            "api/v1/history?gpu=0&gpu=1",
            "page/history?gpu=0&gpu=1",
        ):
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                get(f"{first.url}/{route}")
            with refusal.value as answer:
                assert b"is given twice" in answer.read()
        assert b"amdgpu_" in get(f"{first.url}/metrics?collect[]=a&collect[]=b")
