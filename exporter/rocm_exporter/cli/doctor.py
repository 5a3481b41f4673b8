"""`rocm-exporter doctor`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from rocm_exporter import __version__
from rocm_exporter.capture.format import CaptureError, check_vacant, save
from rocm_exporter.capture.recorder import record
from rocm_exporter.cli.one_snapshot import READING_FLAGS, NoSnapshotError, take_snapshot
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.terminal import hanging, plain, show
from rocm_exporter.doctor.advice import ADVICE, NOTE, OK, PROBLEM, Diagnosis
from rocm_exporter.doctor.collectives import diagnose_collectives
from rocm_exporter.doctor.local import diagnose_locally
from rocm_exporter.doctor.node import diagnose
from rocm_exporter.doctor.tables import compare_decoders

STYLES = {OK: "green", NOTE: "yellow", PROBLEM: "bold red"}


@click.command()
@click.option(
    "--capture",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also save what the exporter reads, less serials and names, for `demo --replay`.",
)
@setting_flags(*READING_FLAGS)
def doctor(capture: Path | None, **flags: str | None) -> None:
    """Say why a figure is missing, and how to fix that. Exits with 1 if there is a problem.

    Run it with the exporter's own rights and settings, or give --url to ask a running exporter.
    """
    settings, console = load_settings(flags), Console()
    if capture and settings.url:
        raise click.UsageError("--capture reads the node's own files, so it cannot go with a URL")
    try:
        if capture:
            check_vacant(capture)
        snapshot = take_snapshot(settings, with_names=True)
        found = list(diagnose(snapshot))
        found += diagnose_collectives(snapshot, settings, is_remote=bool(settings.url))
        if not settings.url:
            found += compare_decoders(snapshot, settings)
            found += diagnose_locally(snapshot, settings.sysfs)
        title = f"rocm-exporter {snapshot.exporter.version or __version__}"
        title += "" if capture else f" on {snapshot.hostname}"  # that output goes in a bug report
        title += " (simulated)" if snapshot.simulated else ""
        show(console, [plain(title, "bold"), Text(), *_lines(console, found)])
        if capture:
            recording = record(settings, snapshot)
            save(recording, capture)
            gaps = "".join(f"; {path} hung" for path in recording.hung)
            if recording.kernel_log is None:
                gaps += "; the kernel log was not read"
            click.echo(f"Saved {len(recording.files)} files in {capture}{gaps}.")
    except NoSnapshotError as error:
        raise click.ClickException(f"{error}. {ADVICE['remote'].fix}") from None
    except CaptureError as error:
        raise click.UsageError(str(error)) from None
    raise click.exceptions.Exit(int(any(each.level == PROBLEM for each in found)))


def _lines(console: Console, found: Sequence[Diagnosis]) -> Iterator[Text]:
    for each in found:
        start = plain(f"{each.level:<9}", STYLES[each.level]) + plain(f"{each.subject:<12} ")
        yield from hanging(console, start, plain(each.text))
        for heading, words in (("Missing: ", each.missing), ("Fix: ", each.fix)):
            if words:
                yield from hanging(console, " " * len(start), plain(heading, "bold") + plain(words))
    count = [each.level for each in found].count(PROBLEM)
    yield from (Text(), Text(f"{count or 'No'} problem{'' if count == 1 else 's'}."))
