"""Ties the NICs' faults to their entries and acknowledgements."""

from collections.abc import Iterator, Sequence

from rocm_exporter.health.monitor import Symptom
from rocm_exporter.health.nics import NicFault
from rocm_exporter.history.findings import FindingRecorder, TrackedFault
from rocm_exporter.history.journal import Journal
from rocm_exporter.history.report import ListedNic
from rocm_exporter.history.timeline import TimelinePoint


def lasting_faults(journal: Journal, now: float) -> Iterator[tuple[str, str, Symptom]]:
    """The port, reason and symptom of each open entry. They last until a reading clears them."""
    for entry in journal.open_of_nics():
        yield entry.port_key, entry.name, Symptom(now, entry.start, now, entry.message)


def track_nic_faults(
    faults: Sequence[NicFault], journal: Journal, recorder: FindingRecorder, now: TimelinePoint
) -> list[TrackedFault]:
    """Also closes the entries of those that have cleared."""
    tracked = [recorder.note(None, fault, now, port_key=key) for key, _, fault in faults]
    ports = {(key, fault.finding.reason): port for key, port, fault in faults}
    for entry in journal.open_of_nics():
        if not (port := ports.get((entry.port_key, entry.name))):
            journal.close([entry], now.time)
            continue
        nic = ListedNic(name=port.name, port=port.number, address=port.address, gpus=port.gpus)
        if entry.nic != nic:  # `ack` knows it by the name that it has now
            entry.nic = nic
            journal.touch(entry)
    return tracked
