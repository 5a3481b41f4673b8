"""`rocm-exporter cordon`."""

import click

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.operator import local_node, say_what_keeps_it_out, sign
from rocm_exporter.cli.options import setting_flags
from rocm_exporter.history.report import CordonRecord, HistoryError
from rocm_exporter.store.cordons import record_cordon


@click.command()
@click.argument("gpu")
@click.option("--note", default="", help="Why, for whoever looks next.")
@click.option("--for", "duration", metavar="DURATION", help="Only for so long, as 2h or 7d.")
@click.option("--undo", is_flag=True, help="End the cordon.")
@setting_flags("state_dir")
def cordon(gpu: str, note: str, duration: str | None, undo: bool, **flags: str | None) -> None:
    """Take a GPU out of service by hand, with no alert.

    GPU is an address, a serial or an index. The cordon follows the board through reboots, and from
    slot to slot. Work that is running on it goes on.
    """
    signature = sign(note, duration, undo)
    given = CordonRecord(**signature._asdict(), is_undo=undo)
    outcome = "is no longer cordoned" if undo else f"is cordoned{signature.until_in_words}"
    try:
        node = local_node("cordon", flags)
        for board in record_cordon(node.folder, gpu, given, node.boot_id, node.on_bus):
            place = "a board that has left this node" if board.replaced else board.address
            serial = f" (serial {board.info.serial})" if board.info.serial else ""
            click.echo(clean(f"{place}{serial} {outcome}"))
            if undo:
                say_what_keeps_it_out(node, board.id, board.address)
    except HistoryError as error:
        raise click.ClickException(str(error)) from None
