"""Turns the NICs' raw readings into the snapshot's: totals that never fall, and rates."""

import math
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rocm_exporter.hardware.messages import LINK_UP, NicCount, RawNic, RawNode, RawPort
from rocm_exporter.health.nics import NetworkFacts, PortFacts, has_carried_rdma
from rocm_exporter.model import FRESH_INTERVALS, Feature, Nic, NicInfo, NicReadings
from rocm_exporter.network.counter_files import (
    CONGESTION,
    ETHERNET_LINK,
    LINK_DOWN,
    RECEIVE,
    TRANSMIT,
)
from rocm_exporter.network.pairing import nearest
from rocm_exporter.network.ports import SLOW_SECONDS
from rocm_exporter.pipeline.totals import RawCount
from rocm_exporter.supervision.events import Round
from rocm_exporter.usage.types import GpuLoad, GpuNetwork

WRAP = 2**32
TRAFFIC_BYTES_PER_SECOND = 1e6


class PortTotals(msgspec.Struct):
    """Of one port. It is part of the checkpoint."""

    binding: int
    netdev: str | None = None
    counts: dict[str, RawCount] = {}  # by kind
    best_speed: float | None = None  # None until it has been up, so that a fault moves no pair

    def follow(self, counts: Mapping[str, NicCount]) -> dict[str, int]:
        """Returns the totals that are true. A counter that has stuck gives none."""
        for kind, count in counts.items():
            raw = count.value
            known = self.counts.setdefault(kind, RawCount(raw, raw))
            # A 0 is more likely a restart, and the next read tells.
            if count.may_wrap and raw and WRAP // 2 < known.believed - raw < WRAP:
                self.counts[kind] = RawCount(known.total + WRAP - known.believed + raw, raw)
            else:
                known.take(raw)
        return {kind: self.counts[kind].total for kind, c in counts.items() if not c.is_stuck}

    def note_source(self, binding: int, port: RawPort) -> None:
        """Call it before `follow`, with each reading that has errors."""
        counts = {**port.traffic, **(port.errors or {})}
        for kind in counts.keys() & self.counts.keys():
            known, raw = self.counts[kind], counts[kind].value
            if binding != self.binding and raw < known.believed:  # the driver was reloaded
                self.counts[kind] = RawCount(known.total, 0)
            elif port.netdev != self.netdev and kind in ETHERNET_LINK:  # as when it joins a bond
                self.counts[kind] = RawCount(known.total, raw)
        self.binding, self.netdev = binding, port.netdev


class PortTracker:
    """Owns one port's latest readings."""

    def __init__(self, nic: RawNic, port: RawPort, totals: PortTotals, interval: float) -> None:
        self.nic, self.port, self.totals = nic, port, totals
        self.read_at = self.errors_read_at = -math.inf  # of the last that succeeded
        self._interval = interval
        self._errors_last = FRESH_INTERVALS * max(SLOW_SECONDS, interval)  # in seconds
        self._readings = NicReadings()
        self._traffic: dict[str, int] = {}
        self._errors: dict[str, int] = {}
        self._least_errors: dict[str, int] = {}  # with the counters that have stuck
        self._lost_link_after: float | None = None

    def observe(self, nic: RawNic, port: RawPort) -> None:
        self.nic, self.port = nic, port
        if port.state is None:
            return
        if port.state == LINK_UP:
            speed = port.speed_bytes_per_second or 0
            self.totals.best_speed = max(speed, self.totals.best_speed or 0)
        # A pod that takes the netdev, or gives it back, resets the link.
        is_in_use = has_carried_rdma(self._readings) and port.netdev == self.totals.netdev
        losses, counted_at = self._errors.get(LINK_DOWN, math.inf), self.errors_read_at
        if port.errors is not None or nic.device.virtual_function:
            self.totals.note_source(nic.device.binding, port)
        if port.errors is not None:
            self._errors, self.errors_read_at = self.totals.follow(port.errors), nic.read_at
            self._least_errors = {kind: self.totals.counts[kind].total for kind in port.errors}
        elif nic.read_at - self.errors_read_at > self._errors_last:
            self._errors = {}
        if is_in_use and self._readings.link_up:
            if port.state != LINK_UP:
                self._lost_link_after = self.read_at
            elif self._errors.get(LINK_DOWN, 0) > losses:  # between two reads
                self._lost_link_after = counted_at
        traffic = self.totals.follow(port.traffic)
        self._readings = NicReadings(
            link_up=port.state == LINK_UP,
            speed_bytes_per_second=port.speed_bytes_per_second,
            transmit_bytes=traffic.get(TRANSMIT),
            receive_bytes=traffic.get(RECEIVE),
            transmit_bytes_per_second=self._rate(TRANSMIT, traffic),
            receive_bytes_per_second=self._rate(RECEIVE, traffic),
            errors={kind: n for kind, n in self._errors.items() if kind not in CONGESTION},
            congestion={kind: n for kind, n in self._errors.items() if kind in CONGESTION},
        )
        self._traffic, self.read_at = traffic, nic.read_at

    def facts(self, now: float, gpus: Mapping[str, str]) -> PortFacts:
        device, port = self.nic.device, self.port
        is_fresh = bool(port.state) and now - self.read_at <= FRESH_INTERVALS * self._interval
        return PortFacts(
            nic=self._as_served(now, is_fresh, gpus),
            model=f"{device.driver} {self.nic.model} {port.link_layer}",
            binding=device.binding,
            state=port.state if is_fresh else None,
            counts=self._least_errors,
            counted_at=self.errors_read_at,
            lost_link_after=self._lost_link_after,
        )

    def _as_served(self, now: float, is_fresh: bool, gpus: Mapping[str, str]) -> Nic:
        device, port = self.nic.device, self.port
        return Nic(
            name=device.name,
            port=port.number,
            info=NicInfo(
                address=device.address,
                driver=device.driver,
                firmware=self.nic.firmware,
                link_layer=port.link_layer,
                netdev=port.netdev,
                virtual_function=device.virtual_function,
            ),
            gpus=gpus,
            readings=self._readings if is_fresh else None,
            age_seconds=max(0.0, now - self.read_at) if is_fresh else None,
        )

    def _rate(self, kind: str, traffic: Mapping[str, int]) -> float | None:
        seconds = self.nic.read_at - self.read_at
        if kind not in traffic or kind not in self._traffic or self.totals.counts[kind].is_doubted:
            return None
        is_one_step = 0 < seconds <= FRESH_INTERVALS * self._interval
        return (traffic[kind] - self._traffic[kind]) / seconds if is_one_step else None


class NicStage:
    """Owns a tracker for each port that is listed. `totals` is its part of the checkpoint."""

    def __init__(self, interval: float, totals: dict[str, PortTotals]) -> None:
        self._interval, self._totals = interval, totals
        self._trackers: dict[str, PortTracker] = {}  # by the NIC's identity and the port's number
        self._node: RawNode | None = None  # the last reading
        self._read: set[str] = set()  # the paths of the listed NICs that have answered
        self.last_round: Round | None = None

    def resume(self, earlier: Mapping[str, PortTotals]) -> None:
        """A total that this run has served already must not leap."""
        self._totals |= {key: each for key, each in earlier.items() if key not in self._totals}

    def observe(self, outcome: Round) -> None:
        self.last_round, self._node = outcome, outcome.reading or self._node
        if not outcome.reading:
            return
        for nic in outcome.reading.nics:
            for port in nic.ports:
                key = f"{nic.device.identity}/{port.number}"
                if key not in self._trackers:
                    totals = self._totals.setdefault(key, PortTotals(nic.device.binding))
                    self._trackers[key] = PortTracker(nic, port, totals, self._interval)
                self._trackers[key].observe(nic, port)
        self._read = {*self._read, *outcome.reading.read_seconds} & set(outcome.reading.bound)
        self._drop_unlisted(outcome.reading)

    def facts(self, now: float) -> NetworkFacts:
        trackers = sorted(self._trackers.items())
        pairs = nearest(
            {key: speed for key, each in trackers if (speed := each.totals.best_speed) is not None},
            {key: each.nic.paths for key, each in trackers},
        )
        ports = {key: each.facts(now, pairs.get(key, {})) for key, each in trackers}
        node = self._node or RawNode()
        is_complete = node.pci_devices and self._read.issuperset(node.bound)
        return NetworkFacts(ports, node.pci_devices if is_complete else None)

    @property
    def features(self) -> dict[str, Feature]:
        """It has no entry on a node without NICs."""
        outcome, node = self.last_round, self._node or RawNode()
        if not outcome or not (node.bound or outcome.failure or outcome.hung):
            return {}
        unread = {t.nic.device.path for t in self._trackers.values() if t.port.state is None}
        problems = dict.fromkeys(unread, "its state cannot be read") | dict(node.misread)
        problems |= dict.fromkeys(outcome.hung, "it does not answer")
        words = [f"{path.partition('/')[2]}: {why}" for path, why in sorted(problems.items())]
        detail = outcome.failure or "; ".join(words)
        return {"nics": Feature(not detail, detail)}

    def _drop_unlisted(self, node: RawNode) -> None:
        """A name may also have passed to another NIC."""
        owners = {nic.device.path: nic.device.identity for nic in node.nics}
        for key, tracker in list(self._trackers.items()):
            device = tracker.nic.device
            owner = owners.get(device.path, device.identity)
            if device.path not in node.bound or owner != device.identity:
                del self._trackers[key]
                if device.virtual_function or device.identity != device.address:
                    del self._totals[key]  # these come and go without end


def with_network(loads: Sequence[GpuLoad], network: NetworkFacts) -> Sequence[GpuLoad]:
    """Where no NIC's nearest GPUs are known, any GPU may use any NIC."""
    ports = [port for port in network.ports.values() if port.nic.gpus] or network.ports.values()
    has_traffic = _has_traffic([port.nic for port in network.ports.values()])
    losses = [(port.lost_link_after, port.nic.gpus) for port in ports if port.lost_link_after]

    def network_of(gpu: str) -> GpuNetwork:
        own = (time for time, gpus in losses if gpu in gpus or not gpus)
        return GpuNetwork(has_traffic, max(own, default=None))

    return [replace(load, network=network_of(load.address)) for load in loads] if ports else loads


def _has_traffic(nics: Sequence[Nic]) -> bool | None:
    """A virtual function has counts of its own, and is paired with no GPU."""
    if any(nic.gpus for nic in nics):
        nics = [nic for nic in nics if nic.gpus or nic.info.virtual_function]
    rates = [nic.readings.transmit_bytes_per_second for nic in nics if nic.readings]
    known = [rate for rate in rates if rate is not None]
    return max(known) >= TRAFFIC_BYTES_PER_SECOND if known else None
