r"""Runs the commands on the manual's task pages, and compares their output with the page's.

To have a page tested, add it to TASK_PAGES. The convention:

- Every `console` block is run, in order, by bash, from the checkout's root, with TZ=UTC. Put a
  command that cannot run here, or that would write to the checkout, in an `sh` block.
- A command starts with `$ `, and goes on after a line that ends in `\`. The lines up to the next
  command are its output, standard error included. `$ echo $?` shows the last exit status.
- A line of `...` stands for any number of lines. Blank lines and the width of spaces are ignored.
- `$ rocm-exporter demo` runs until the page ends, and its output is its log. In later commands,
  `localhost:947[79]` and `/tmp/rocm-exporter-ANYTHING/state` stand for its address and store.
- With no demo, the output must be the page's exactly. With one, a command is repeated until it
  gives the page's output, and what VARYING lists may differ. Other whole numbers may not.
"""

import os
import re
import shlex
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from docs.generate import DOCS
from tests.support.processes import COMMAND, Exporter
from tests.support.waiting import LIMIT_SECONDS, wait_for

TASK_PAGES = ["on-call.md", "billing.md", "migration.md", "fleet.md"]

STORE = r"/\S*/rocm-exporter-\w+/state"
VARYING = {
    "time": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(,\d{3})?",
    "address": r"127\.0\.0\.1:\d+",
    "store": STORE,
    "boot": r"(?<=boot )[0-9a-f-]{36}",
    "host": r"(?<= (of|on) )\S+(?= \(simulated\))",
    "user": r"(?<=acknowledged by )\S+",
    "measurement": r"[\d.]+(?=%| (GiB|MiB|W|°C)\b)",
    "fraction": r"(?<![\w:.])\d+\.\d+(e-\d+)?(?![\w.:])",  # neither an address nor a version
    "bytes": r"(?<=,)\d{9,}(?=,)",
}
ENVIRONMENT = {"TZ": "UTC", "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}


def steps_of(page):
    """Each command, with the output that the page shows for it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return [
        re.match(r"((?:.*\\\n)*.*)\n((?s:.*))", step).groups()
        for block in blocks
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
    ]


def tidied(output, varying):
    for name, pattern in varying.items():
        output = re.sub(pattern, f"<{name}>", output)
    return [" ".join(line.split()) for line in output.splitlines() if line.strip()]


def agrees(shown, printed, varying):
    lines = (r"(.*\n)*" if x == "..." else re.escape(f"{x}\n") for x in tidied(shown, varying))
    return bool(re.fullmatch("".join(lines), "".join(f"{x}\n" for x in tidied(printed, varying))))


class Reader(ExitStack):
    """Follows a page, as someone at a terminal would."""

    demo = None
    status = 0

    def follow(self, command, shown):
        starts_demo = command.startswith("rocm-exporter demo")
        if starts_demo:
            arguments = shlex.split(command.replace("\\\n", ""))[1:]
            self.demo = self.enter_context(Exporter([COMMAND, *arguments], ENVIRONMENT))
        give_up_at = time.monotonic() + (LIMIT_SECONDS if self.demo else 0)
        while True:
            printed = self.demo.log if starts_demo else self.run(command)
            if agrees(shown, printed, VARYING if self.demo else {}):
                return
            assert time.monotonic() < give_up_at, f"$ {command}\n{printed}\nThe page has:\n{shown}"
            time.sleep(0.5)

    def run(self, command):
        if self.demo:
            command = re.sub(
                STORE, lambda _: wait_for(lambda: re.search(STORE, self.demo.log))[0], command
            )
            command = re.sub("localhost:947[79]", self.demo.url.removeprefix("http://"), command)
        done = subprocess.run(
            ["bash", "-c", f"(exit {self.status}); {command}"],
            cwd=DOCS.parent,
            env=os.environ | ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=LIMIT_SECONDS,
            check=False,
        )
        self.status = done.returncode
        return done.stdout


@pytest.mark.parametrize("name", TASK_PAGES)
def test_a_task_page_shows_what_its_commands_print(name):
    steps = steps_of((DOCS / name).read_text())
    assert steps, "the page has no console block"
    with Reader() as reader:
        for command, shown in steps:
            reader.follow(command, shown)


def test_a_page_that_shows_other_output_fails():
    ((command, shown),) = steps_of("```console\n$ echo \\\n  1.5 queries\n2.5 queries\n```\n")
    with pytest.raises(AssertionError, match=r"1\.5 queries\s+The page has:\s+2\.5 queries"):
        Reader().follow(command, shown)


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("lab  0.022  154 GiB", "lab 10.500 67.2 GiB", True),
        ("at 2026-12-30 03:25:56 UTC", "at 2027-01-02 10:00:00 UTC", True),
        ("first\n...\nlast", "first\nsecond\nthird\nlast", True),
        ("first\n...\nlast", "first\nsecond", False),
        ("first", "first\nsecond", False),
        ("7 healthy", "6 healthy", False),
        ("0000:05:00.0", "0000:05:00.1", False),
        ("lab 0.022", "lab -", False),
        ("154 GiB", "154 MiB", False),
    ],
)
def test_only_figures_and_times_may_differ_on_the_demo(shown, printed, is_same):
    assert agrees(shown, printed, VARYING) is is_same
