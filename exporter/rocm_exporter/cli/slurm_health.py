"""`rocm-exporter slurm health`."""

import socket

import click

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.check import VERDICTS, judge
from rocm_exporter.cli.one_snapshot import READING_FLAGS, NoSnapshotError, take_snapshot
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.model import HEALTHY, UNHEALTHY, UNKNOWN
from rocm_exporter.slurm.decision import (
    Drain,
    Leave,
    NodeAction,
    Resume,
    when_healthy,
    when_unhealthy,
)
from rocm_exporter.slurm.node import SlurmNode
from rocm_exporter.slurm.reason import describe
from rocm_exporter.slurm.scontrol import Scontrol, ScontrolError
from rocm_exporter.views.schedulable import awaits_fleet, lacks_history


class _UnknownHealth(click.ClickException):
    """slurmd logs what its health check prints only if that fails."""

    exit_code = VERDICTS[UNKNOWN][1]

    def __init__(self, why: str) -> None:
        super().__init__(f"nothing was done, since the GPUs' health is unknown: {why}")


@click.command()
@click.option("--resume", is_flag=True, help="Undo our own drain once every GPU is healthy.")
@click.option(
    "--node",
    envvar="SLURMD_NODENAME",
    metavar="NAME",
    help="This node's name in Slurm. [default: $SLURMD_NODENAME, else the short host name]",
)
@setting_flags(*READING_FLAGS)
def health(resume: bool, node: str | None, **flags: str | None) -> None:
    """Drain this node if a GPU is unhealthy or missing. For Slurm's HealthCheckProgram.

    It never overwrites an operator's reason, and does nothing while the health is unknown.
    """
    settings = load_settings(flags)
    name = socket.gethostname().partition(".")[0] if node is None else node
    try:
        scontrol = Scontrol(name)  # its absence must show before the first fault
        snapshot = take_snapshot(settings)
        report = judge(snapshot, settings.expect_gpus, needs_history=False)
        if report.state == UNHEALTHY:
            fault = describe(report.gpus, report.node_findings, snapshot.simulated)
            shown = scontrol.show()
            outcome = _carry_out(when_unhealthy(shown, fault), shown, scontrol)
        elif report.state == UNKNOWN or not snapshot.node_read:
            raise _UnknownHealth(report.summary)
        elif report.state == HEALTHY and resume and awaits_fleet(snapshot):
            outcome = "left as it is, since the fleet service has yet to tell of its boards"
        elif report.state == HEALTHY and resume:
            shown = scontrol.show()
            step = when_healthy(shown, lacks_history=lacks_history(snapshot))
            outcome = _carry_out(step, shown, scontrol)
        else:  # all of a cluster's nodes come here at once, so spare the controller
            outcome = "nothing to do"
    except NoSnapshotError as error:
        raise _UnknownHealth(str(error)) from None
    except ScontrolError as error:
        raise click.ClickException(str(error)) from None
    click.echo(clean(f"{name}: {report.summary}; {outcome}"))


def _carry_out(step: NodeAction, node: SlurmNode, scontrol: Scontrol) -> str:
    """Returns what was done, in words."""
    match step:
        case Drain(reason):
            scontrol.drain(reason)
            return f"drained with the reason {reason!r}"
        case Resume():
            scontrol.undrain()
            return "resumed"
        case Leave(why):
            return f"left as {node}, since {why}"
