"""Carries what is known of each GPU from one run of the exporter to the next in the same boot."""

from collections.abc import Mapping, Sequence

from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import GpuFacts, HourlyRise
from rocm_exporter.health.monitor import Fault, HealthMonitor
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.history.records import BootRecord, GpuHealthState, OpenFault
from rocm_exporter.model import UNKNOWN

LONGEST_GAP_SECONDS = 600  # after a longer one, a counter's rise is no hourly rate


def slots_of(
    gpus: Sequence[GpuFacts], faults: Mapping[str, Sequence[Fault]]
) -> dict[str, GpuHealthState]:
    # The next run numbers its own lines from 0, and these must come before them.
    after_last = 1 + max((line.order for gpu in gpus for line in gpu.logged.values()), default=0)
    return {
        gpu.device.address: GpuHealthState(
            status=gpu.status.name if gpu.status else None,
            status_since=gpu.status_since,
            last_success_at=gpu.last_success_at,
            frozen_time=gpu.frozen_time,
            past=gpu.past,
            faults=tuple(
                OpenFault(reason=f.reason, evidence=f.evidence, since=f.since, began_at=began_at)
                for f, began_at, *_ in faults[gpu.device.address]
                if f.state != UNKNOWN
            ),
            lines={
                key: line._replace(order=line.order - after_last)
                for key, line in gpu.logged.items()
            },
        )
        for gpu in gpus
    }


def resume(boot: BootRecord, events: EventHistory, monitor: HealthMonitor, now: float) -> None:
    for address, slot in boot.slots.items():
        if now - boot.saved_at > LONGEST_GAP_SECONDS:
            slot.past.correctable, slot.past.replays = {}, HourlyRise()
        faults = [
            Fault(BY_REASON[fault.reason].finding(fault.evidence, fault.since), fault.began_at)
            for fault in slot.faults
            if fault.reason in BY_REASON  # a later release may have saved it
        ]
        events.restore(address, slot.lines)
        monitor.resume(address, slot.past, faults, now)
