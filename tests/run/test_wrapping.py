"""`run` as a stand-in for its command. Where `env` can tell what is right, it is asked."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import COMMAND, children, variables
from tests.support.waiting import wait_for

RUN = [COMMAND, "run"]
# Prints each signal's number as it comes, and ends at SIGTERM.
LISTENER = """
import os, signal
awaited = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print(os.getpid(), flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGTERM:
    print(int(number), flush=True)
"""
LISTEN = [sys.executable, "-S", "-c", LISTENER]


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in variables(sysfs=tmp_path, kmsg="off").items():
        monkeypatch.setenv(name, value)


def run(*arguments, wrapper=RUN, **options):
    command = [*wrapper, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def listening(*arguments, wrapper=RUN):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*wrapper, *arguments, *LISTEN], process_group=0, **pipes)
    return process, int(process.stdout.readline())


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def recorder_of(process):
    return wait_for(lambda: children(process.pid)[1:])[0]


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "exit 3"],
        ["sh", "-c", "kill -INT $$"],
        ["sh", "-c", "kill -KILL $$"],
        ["sh", "-c", "ulimit -c 0; kill -SEGV $$"],
        ["no-such-command"],
        ["./not-executable"],
        ["./no-first-line", "--report", "--report", "--", "", "\udcff"],
    ],
    ids=lambda command: ascii(command[-1]),
)
def test_status_and_arguments_are_as_with_env(command, tmp_path):
    (tmp_path / "not-executable").touch()
    (tmp_path / "no-first-line").write_text('printf "[%s]" "$@"; exit 9')
    (tmp_path / "no-first-line").chmod(0o755)
    ours, theirs = (run(*command, wrapper=w, errors="surrogateescape") for w in (RUN, ["env"]))
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "command",
    [["grep", "Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"], ["env"]],
    ids=lambda command: command[0],
)
def test_the_command_inherits_what_it_would_from_env(command):
    def prepare():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.dup2(1, 77)
        os.close(0)

    options = {"preexec_fn": prepare, "close_fds": False, "env": {"PATH": os.defpath, "A": "b\nc"}}
    ours, theirs = (run(*command, wrapper=wrapper, **options) for wrapper in (RUN, ["env"]))
    assert (ours.returncode, ours.stdout) == (0, theirs.stdout)


def test_a_signal_arrives_once_whoever_it_was_sent_to():
    process, command = listening()
    (reaper, recorder), number = (children(process.pid)[0], recorder_of(process)), signal.SIGRTMIN
    # Unlike others, two of this signal never merge into one.
    for targets in ([process.pid], [-process.pid], [reaper, command, recorder, process.pid]):
        for target in targets:
            os.kill(target, number)
        assert int(process.stdout.readline()) == number
        process.send_signal(signal.SIGUSR1)  # it would come after a second one
        assert int(process.stdout.readline()) == signal.SIGUSR1
    assert state_of(recorder) != "Z"
    process.terminate()
    assert (process.communicate()[0], process.returncode) == ("", 0)


def test_a_command_in_a_group_of_its_own_gets_our_groups_signal():
    process, _ = listening("setsid")
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait() == 0


def test_sigkill_ends_the_command_too():
    process, command = listening()
    ours = children(process.pid)
    process.kill()
    wait_for(lambda: {state_of(pid) for pid in (command, *ours)} == {"Z"})


def test_in_a_terminal(tmp_path):
    (tmp_path / "listen.py").write_text(LISTENER)
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    shell = subprocess.Popen(["setsid", "--ctty", "bash", "--norc", "+o", "history"], **streams)
    screen = bytearray()

    def press(keys, until):
        screen.clear()
        os.write(terminal, keys.encode())
        while until.encode() not in screen:
            screen.extend(os.read(terminal, 4096))

    try:
        script = f"read -p name? x; echo got $x; exec {sys.executable} listen.py"
        press(f"{COMMAND} run --report r.html bash -c '{script}'\n", "\rname?")
        press("ada\n", "got ada\r\n")
        (front,) = children(shell.pid)
        reaper, recorder = wait_for(lambda: children(front)[1:] and children(front))
        (command,) = children(reaper)
        (worker,) = wait_for(lambda: children(recorder))
        wait_for(lambda: "sigtimedwait" in Path(f"/proc/{command}/wchan").read_text())
        press("\x03", "^C2\r\n")
        press("\x1a", "Stopped")
        wait_for(lambda: state_of(command) == "T")
        assert {state_of(recorder), state_of(worker)} <= set("RSD")
        press("fg; echo status $?\n", "listen.py")
        wait_for(lambda: state_of(command) != "T")
        os.kill(front, signal.SIGTERM)
        press("", "status 0")
        assert b"no AMD GPU" in screen
        assert b"\n2\r" not in screen
    finally:
        os.close(terminal)
        shell.wait()


def test_as_a_containers_first_process():
    contained = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", *RUN]
    assert run("sh", "-c", "kill -TERM $$", wrapper=contained).returncode == 128 + signal.SIGTERM


def test_it_ends_with_the_command_and_not_with_its_orphans():
    held, holding = os.pipe()
    done = run("sh", "-c", f"cat /dev/fd/{held} >/dev/null 2>&1 & echo $!", pass_fds=[held])
    assert state_of(int(done.stdout)) != "Z"
    os.close(holding)


def test_the_command_outlives_a_recorder_that_dies(tmp_path):
    (tmp_path / "r.html").write_text("earlier")
    process, _ = listening("--report", "r.html")
    os.kill(recorder_of(process), signal.SIGKILL)
    process.send_signal(signal.SIGUSR1)
    assert int(process.stdout.readline()) == signal.SIGUSR1
    process.terminate()
    assert "no report: the sampler's process ended early" in process.communicate()[1]
    assert (process.returncode, (tmp_path / "r.html").read_text()) == (0, "earlier")


@pytest.mark.parametrize("broken", ["Recording", "Recording.finish", "ReportTarget.write"])
def test_the_status_is_kept_when_our_code_raises(broken):
    program = f"from rocm_exporter.cli import main, run; run.{broken} = None; main.main()"
    wrapper = [sys.executable, "-c", program, "run"]
    done = run("--report", "r.html", "sh", "-c", "echo ran; exit 7", wrapper=wrapper)
    assert (done.returncode, done.stdout) == (7, "ran\n")
    assert "TypeError" in done.stderr


def test_the_status_is_kept_when_nobody_reads_the_report():
    with open("/dev/full", "w") as full:
        assert subprocess.call([*RUN, "sh", "-c", "exit 7"], stderr=full) == 7


def test_a_wrong_variable_costs_only_the_report():
    environment = os.environ | variables(source="magic")
    done = run("--report", "r.html", "sh", "-c", "exit 7", env=environment)
    assert done.returncode == 7
    assert "no report: source: " in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--report", "nowhere/r.html"], "--report nowhere/r.html: No such file"),
        (["--report", "."], "expected the name of a file"),
        (["--report", ""], "expected the name of a file"),
        (["--report", "a", "--report", "b"], "more than once"),
        (["--interval", "0"], "--interval: "),
    ],
)
def test_a_wrong_option_is_refused_before_the_command_starts(options, words, tmp_path):
    done = run(*options, "--", "touch", "ran")
    assert (done.returncode, list(tmp_path.iterdir())) == (125, [])
    assert words in done.stderr
