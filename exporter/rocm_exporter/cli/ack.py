"""`rocm-exporter ack`."""

import click

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.operator import local_node, say_what_keeps_it_out, sign
from rocm_exporter.cli.options import setting_flags
from rocm_exporter.history.report import Acknowledgement, HistoryError
from rocm_exporter.store.acknowledge import acknowledge
from rocm_exporter.views.history import subject_of


@click.command()
@click.argument("gpu", metavar="GPU|NIC")
@click.option("--reason", help="The finding. Without it, each that it has now.")
@click.option("--in-service", is_flag=True, help="Also let the GPU get work in spite of it.")
@click.option("--note", default="", help="Why, for whoever looks next.")
@click.option("--for", "duration", metavar="DURATION", help="Only for so long, as 2h or 7d.")
@click.option("--undo", is_flag=True, help="Make the finding count again.")
@setting_flags("state_dir")
def ack(
    gpu: str,
    reason: str | None,
    in_service: bool,
    note: str,
    duration: str | None,
    undo: bool,
    **flags: str | None,
) -> None:
    """Silence a finding's alert, until it occurs again.

    GPU is an address, a serial or an index, and NIC is a name, as mlx5_0, or an address. What is
    unhealthy stays out of service, unless you give --in-service.
    """
    if undo and in_service:
        raise click.UsageError("--in-service cannot go with --undo")
    signature = sign(note, duration, undo)
    given = Acknowledgement(**signature._asdict(), is_undo=undo, in_service=in_service)
    outcome = "counts again" if undo else f"is acknowledged{signature.until_in_words}"
    try:
        node, wanted = local_node("ack", flags), reason and reason.strip().lower()
        entries = acknowledge(node.folder, gpu, wanted, given, node.boot_id, node.on_bus)
        for entry in entries:
            click.echo(clean(f"{subject_of(entry)}: {entry.name} {outcome}"))
        if not undo:
            say_what_keeps_it_out(node, entries[0].board, entries[0].gpu or "the node")
    except HistoryError as error:
        raise click.ClickException(str(error)) from None
