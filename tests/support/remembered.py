"""A lockstep node that keeps a store, and what tests ask of it."""

from pathlib import Path

from rocm_exporter.history.report import FINDING, Acknowledgement, CordonRecord
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.store.acknowledge import acknowledge
from rocm_exporter.store.cordons import record_cordon
from rocm_exporter.store.queries import read_history

HOUR, DAY = 3600, 86400


def reasons(snapshot, index=0):
    return [finding.reason for finding in snapshot.gpus[index].health.findings]


def states(snapshot):
    return [gpu.health.state for gpu in snapshot.gpus]


def history(bench, gpu=None):
    return read_history(Path(bench.settings.state_dir), gpu)


def findings(bench, gpu=None):
    return [entry for entry in history(bench, gpu).entries if entry.kind == FINDING]


def cordon(bench, gpu="0", **given):
    given = CordonRecord(time=bench.wall, by="operator", **given)
    on_bus = [each.address for each in bench.node.gpus if each.on_bus]
    return record_cordon(Path(bench.settings.state_dir), gpu, given, bench.boot_id, on_bus)


def silence(bench, gpu="0", reason=None, **given):
    """As plain `ack`."""
    return ack(bench, gpu, reason, in_service=False, **given)


def ack(bench, gpu="0", reason=None, **given):
    """As `ack --in-service`."""
    given = Acknowledgement(time=bench.wall, by="operator", **given)
    on_bus = [each.address for each in bench.node.gpus if each.on_bus]
    return acknowledge(Path(bench.settings.state_dir), gpu, reason, given, bench.boot_id, on_bus)


def rebuild(bench, **changes_by_index):
    """Power off, change the boards, and boot. A key is as `gpu0`."""
    gpus = bench.node.gpus
    was_on_bus = [gpu.on_bus for gpu in gpus]
    for gpu in gpus:
        gpu.on_bus = False
        bench.node.replug(gpu)
    for index, gpu in enumerate(gpus):
        vars(gpu).update({"on_bus": was_on_bus[index]} | changes_by_index.get(f"gpu{index}", {}))
    bench.reboot()
    return bench.run(10)


def inflict(bench, name, gpu=None):
    """A fault that nobody mends."""
    FAULTS[name](bench.node, gpu or bench.gpu).__enter__()
    return bench.sample()


def suffer(bench, name, gpu=None):
    """A fault that is seen, and then mended without a reboot."""
    with FAULTS[name](bench.node, gpu or bench.gpu):
        during = bench.sample()
    bench.run(10)
    return during
