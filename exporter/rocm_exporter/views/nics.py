"""The NICs' ports, as a table for people."""

from rocm_exporter.model import (
    DEGRADED,
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    Finding,
    Frozen,
    Nic,
    Snapshot,
)
from rocm_exporter.views.figures import ABSENT


class NicRow(Frozen, frozen=True, kw_only=True):
    name: str  # with the port, unless that is the first
    address: str
    link: str  # up, down or unknown
    state: str  # by its findings; empty for a port that is down and has none, as an unused one
    speed: str
    transmit: str
    receive: str
    detail: str  # its link layer and netdev
    gpus: dict[str, str]  # the names of those that it is nearest to, with their addresses


def port_name(nic: str, port: int | None) -> str:
    """As `ack` takes it."""
    return nic if port in (None, 1) else f"{nic}:{port}"


def subject_of_node_finding(finding: Finding) -> str:
    return f"NIC {port_name(finding.nic, finding.port)}" if finding.nic else "node"


def nic_rows(snapshot: Snapshot) -> list[NicRow]:
    """The worst come first and the unused last, since the page folds a long list."""
    order = (UNHEALTHY, DEGRADED, UNKNOWN, HEALTHY, "")
    rows = [_row(snapshot, nic) for nic in snapshot.nics]
    return sorted(rows, key=lambda row: order.index(row.state))


def _row(snapshot: Snapshot, nic: Nic) -> NicRow:
    readings, info = nic.readings, nic.info
    link = UNKNOWN if not readings else "up" if readings.link_up else "down"
    found = {f.state for f in snapshot.node_findings if (f.nic, f.port) == (nic.name, nic.port)}
    without_findings = {"up": HEALTHY, "down": "", UNKNOWN: UNKNOWN}[link]
    details = (info.link_layer, info.netdev, "virtual function" if info.virtual_function else "")
    return NicRow(
        name=port_name(nic.name, nic.port),
        address=info.address or ABSENT,
        link=link,
        state=next((each for each in (UNHEALTHY, DEGRADED) if each in found), without_findings),
        speed=_gigabits(readings.speed_bytes_per_second if readings else None),
        transmit=_gigabits(readings.transmit_bytes_per_second if readings else None),
        receive=_gigabits(readings.receive_bytes_per_second if readings else None),
        detail=", ".join(filter(None, details)),
        gpus={f"GPU {g.info.index}": g.address for g in snapshot.gpus if g.address in nic.gpus},
    )


def _gigabits(bytes_per_second: float | None) -> str:
    if bytes_per_second is None:
        return ABSENT
    gigabits = bytes_per_second * 8 / 1e9
    return f"{gigabits:.{1 if 0 < gigabits < 10 else 0}f} Gb/s"
