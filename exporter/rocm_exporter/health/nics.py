"""Judges the NICs' ports. A port is judged only once it has shown that it is meant to work."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.hardware.messages import LINK_UP
from rocm_exporter.health.checks import NO_DATA, CheckResult, Evidence
from rocm_exporter.health.facts import HourlyRise
from rocm_exporter.health.monitor import (
    LONGEST_GAP_SECONDS,
    Fault,
    Symptom,
    apply_verdict,
    faults_in,
)
from rocm_exporter.health.rules import NIC_DOWN, NIC_ERRORS, NIC_FLAPPING, NIC_RULES, NIC_SLOW, Rule
from rocm_exporter.model import Nic, NicReadings
from rocm_exporter.network.counter_files import LINK_DOWN
from rocm_exporter.network.ports import ETHERNET
from rocm_exporter.settings import Thresholds

RELOAD_SECONDS = 120  # for a link to settle, after a driver reload or a move of its netdev
UNLISTED_SECONDS = 600  # a NIC that has been handed over keeps its findings for so long
USED_BYTES = 1 << 20  # of RDMA. A management NIC carries only TCP, which these counts leave out.
FABRIC_PORTS = 4  # so many that are alike, and the node's fastest, are no management NICs
# Errors of the port's own link. Lost packets and retries are left out: a dead peer causes those.
DAMAGE = ("symbol", "crc", "icrc", "fec_uncorrected", "receive", "link_recovery")
BURSTS = ("link_integrity", "buffer_overrun")  # the hardware has applied a threshold already


class PortFacts(NamedTuple):
    nic: Nic
    model: str  # the same for ports that should be as fast as each other
    binding: int
    state: str | None  # None while it has no readings
    counts: Mapping[str, int]  # by kind; one that has stuck keeps its last total
    counted_at: float
    lost_link_after: float | None  # the last read before its latest loss, if it had carried RDMA

    @property
    def speed(self) -> float | None:
        return self.nic.readings.speed_bytes_per_second if self.nic.readings else None


class NetworkFacts(NamedTuple):
    ports: Mapping[str, PortFacts]  # by the NIC's identity and the port's number
    pci_devices: (
        Mapping[str, bool] | None
    )  # from `list_bus`; None until each listed NIC has been read


class KnownPort(msgspec.Struct, frozen=True, kw_only=True):
    """What is remembered of a port through reboots. Users' stores hold it."""

    name: str
    number: int
    address: str | None = None
    model: str = ""
    gpus: tuple[str, ...] = ()  # those that it is nearest to
    was_up: bool = False  # for more than a moment of its bring-up
    is_fabric: bool = False  # and no management NIC
    best_speed: float = 0.0

    @property
    def is_judged(self) -> bool:
        return self.was_up and self.is_fabric


class PortState(msgspec.Struct):
    """It is part of the checkpoint. Times are on the monotonic clock."""

    known: KnownPort
    is_remembered: bool = False  # from the store
    binding: int | None = None  # None until it is seen in this boot
    has_netdev: bool = False  # in the host's network namespace
    settles_at: float = 0.0  # the end of its bring-up
    up_since: float | None = None
    unlisted_since: float | None = None
    counts: Mapping[str, int] = {}  # these three are of the last read of its errors
    counted_at: float = -math.inf
    was_counted_up: bool = False
    new_counts: dict[str, int] = {}  # by kind, the sum of the rises that are held against it
    rises: dict[str, HourlyRise] = {}
    symptoms: dict[str, Symptom] = {}  # by reason

    @property
    def has_fault(self) -> bool:
        return any(symptom.evidence for symptom in self.symptoms.values())

    def blame(self, kind: str, count: int, now: float) -> None:
        if count > 0:
            self.rises.setdefault(kind, HourlyRise([(now, 0)]))
            self.new_counts[kind] = self.new_counts.get(kind, 0) + count

    def last_hour(self, now: float) -> dict[str, int]:
        return {kind: rise.update(now, self.new_counts[kind]) for kind, rise in self.rises.items()}


class NicFault(NamedTuple):
    key: str  # of its port
    port: KnownPort
    fault: Fault


class NicMonitor:
    """Follows each port's faults. It changes `states`, by port, in place."""

    def __init__(self, states: dict[str, PortState], thresholds: Thresholds) -> None:
        self._states, self._thresholds = states, thresholds
        self._has_looked = False

    @property
    def known(self) -> dict[str, KnownPort]:
        return {key: state.known for key, state in self._states.items()}

    def resume(self, earlier: Mapping[str, PortState]) -> None:
        """Call it after `remember`, which brings back the faults."""
        for key, state in earlier.items():
            own = self._states.get(key)
            self._states[key] = replace(state, symptoms=own.symptoms if own else {})

    def remember(
        self, known: Mapping[str, KnownPort], lasting: Iterable[tuple[str, str, Symptom]]
    ) -> None:
        """`lasting` has the port and the reason of each fault that had not cleared."""
        for key, port in known.items():
            state = self._states.setdefault(key, PortState(port))
            state.is_remembered = True
            if state.known.model in (port.model, ""):  # or it is another card
                state.known = port
        for key, reason, symptom in lasting:
            is_known = key in known and self._states[key].known is known[key]
            if is_known and any(rule.reason == reason for rule in NIC_RULES):
                self._states[key].symptoms.setdefault(reason, symptom)

    def forget_remembered(self) -> None:
        for key in [key for key, state in self._states.items() if state.is_remembered]:
            del self._states[key]

    def check(self, network: NetworkFacts, now: float, wall: float) -> None:
        ports = {key: p for key, p in network.ports.items() if not p.nic.info.virtual_function}
        for key, port in ports.items():
            self._follow(key, port, _is_fabric(port, ports.values()), now)
        for key, port in ports.items():
            if (state := self._states[key]).known.is_judged:
                alike = [k for k, each in ports.items() if each.model == port.model and k != key]
                speeds = [(ports[k].speed, self._states[k].known.best_speed) for k in alike]
                slow = _slow(port.speed, state.known.best_speed, speeds)
                for rule, verdict in self._verdicts(state, port, slow, now):
                    self._apply(state, rule, verdict, now, wall)
        if network.pci_devices is not None:
            self._has_looked = True
            for key in self._states.keys() - ports.keys():
                self._check_unlisted(key, network.pci_devices, now, wall)

    def _follow(self, key: str, port: PortFacts, is_fabric: bool, now: float) -> None:
        nic, state = port.nic, self._states.get(key)
        if not state or (port.state and state.known.model != port.model):  # another card
            state = self._states[key] = PortState(KnownPort(name=nic.name, number=nic.port))
        has_netdev = bool(nic.info.netdev) if port.state else state.has_netdev
        # A pod that takes the netdev resets the link, and leaves it down when it gives it back.
        has_moved = state.binding == port.binding and has_netdev != state.has_netdev
        if has_moved and not state.has_fault:
            state.known, state.symptoms = replace(state.known, was_up=False), {}
        if has_moved or state.binding != port.binding:
            grace = self._thresholds.nic_bring_up_seconds
            is_new = state.binding is not None or self._has_looked
            state.settles_at = max(grace, now + min(grace, RELOAD_SECONDS) if is_new else 0)
            state.binding, state.counted_at, state.up_since = port.binding, -math.inf, None
        state.unlisted_since, state.has_netdev = None, has_netdev
        if port.state:
            self._count(state, port, now)
            if port.state != LINK_UP:
                state.up_since = None
            elif state.up_since is None:
                state.up_since = now
            state.known = self._learn(state, port, is_fabric, now)

    def _learn(self, state: PortState, port: PortFacts, is_fabric: bool, now: float) -> KnownPort:
        known, nic = state.known, port.nic
        has_held = state.up_since is not None and (
            now >= state.settles_at or now - state.up_since >= self._thresholds.sustain_seconds
        )
        return KnownPort(
            name=nic.name,
            number=nic.port,
            address=nic.info.address,
            model=port.model,
            gpus=tuple(nic.gpus) or known.gpus,
            was_up=known.was_up or has_held,
            is_fabric=known.is_fabric or is_fabric,
            best_speed=max(known.best_speed, port.speed or 0),
        )

    def _count(self, state: PortState, port: PortFacts, now: float) -> None:
        """Only what has risen since the bring-up counts, and only if it can be dated."""
        is_up, errors = port.state == LINK_UP, port.nic.readings.errors if port.nic.readings else {}
        has_fallen = state.up_since is not None and not is_up
        if has_fallen and LINK_DOWN not in errors and now >= state.settles_at:
            state.blame(LINK_DOWN, 1, now)  # it has no count of its own, or that has stuck
        if port.counted_at <= state.counted_at:
            return
        rises = {kind: n - state.counts.get(kind, n) for kind, n in port.counts.items()}
        if state.counted_at >= max(state.settles_at, port.counted_at - LONGEST_GAP_SECONDS):
            state.blame(LINK_DOWN, rises.get(LINK_DOWN, 0), now)
            # A link that goes down or comes up damages what is on it.
            if is_up and state.was_counted_up and not rises.get(LINK_DOWN):
                for kind in (*DAMAGE, *BURSTS):
                    state.blame(kind, rises.get(kind, 0), now)
        state.counts, state.counted_at, state.was_counted_up = port.counts, port.counted_at, is_up

    def _verdicts(
        self, state: PortState, port: PortFacts, slow: CheckResult, now: float
    ) -> Iterator[tuple[Rule, CheckResult]]:
        if not port.state:
            yield from ((rule, NO_DATA) for rule in NIC_RULES)
            return
        is_settled, rises = now >= state.settles_at, state.last_hour(now)
        if port.state == LINK_UP:
            yield NIC_DOWN, None
        else:
            yield NIC_DOWN, Evidence(f"was up, and is {port.state}") if is_settled else NO_DATA
        yield NIC_SLOW, slow if is_settled else NO_DATA
        flaps = {LINK_DOWN: self._thresholds.nic_flaps_per_hour}
        words = "lost its link {} times within an hour"
        over = _over(rises, flaps, is_active=NIC_FLAPPING.reason in state.symptoms)
        yield NIC_FLAPPING, Evidence(words.format(over[LINK_DOWN])) if over else None
        allowed = dict.fromkeys(DAMAGE, self._thresholds.nic_errors_per_hour)
        allowed |= dict.fromkeys(BURSTS, 0)
        over = _over(rises, allowed, is_active=NIC_ERRORS.reason in state.symptoms)
        listed = ", ".join(f"{count} {kind}" for kind, count in over.items())
        yield NIC_ERRORS, Evidence(f"has new errors within an hour: {listed}") if over else None

    def _check_unlisted(self, key: str, bus: Mapping[str, bool], now: float, wall: float) -> None:
        state, states = self._states[key], self._states.values()
        known, state.up_since = state.known, None
        if state.unlisted_since is None:
            state.unlisted_since = now
        # A change of hardware gives the cards other addresses at the next boot.
        has_moved = state.binding is None and any(
            other.known.address and not other.is_remembered for other in states
        )
        seconds, grace = now - state.unlisted_since, self._thresholds.nic_bring_up_seconds
        words = f"{known.address} has left the PCI bus"
        if known.address in bus:  # its driver may only be reloading
            words = f"no driver has started {known.address}"
            grace = max(grace, state.unlisted_since + min(grace, RELOAD_SECONDS))
        if known.address and bus.get(known.address):
            if seconds >= UNLISTED_SECONDS:
                state.symptoms.clear()
        elif has_moved or not (known.address in bus or (known.address and known.is_judged)):
            del self._states[key]
        elif known.is_judged and now >= grace:
            self._apply(state, NIC_DOWN, Evidence(f"was up, and {words}"), now, wall)
            for rule in (NIC_SLOW, NIC_FLAPPING, NIC_ERRORS):
                state.symptoms.pop(rule.reason, None)

    def _apply(
        self, state: PortState, rule: Rule, verdict: CheckResult, now: float, wall: float
    ) -> None:
        if isinstance(verdict, Evidence):  # an older reader knows no other place for the name
            verdict = Evidence(f"{state.known.name} port {state.known.number} {verdict.words}")
        apply_verdict(state.symptoms, rule, verdict, self._thresholds, now, wall)

    def faults(self, listed: Mapping[str, PortFacts]) -> Iterator[NicFault]:
        for key, state in sorted(self._states.items()):
            if not state.symptoms:
                continue
            port = state.known
            if key in listed:
                port = replace(port, name=listed[key].nic.name)
            elif port.address and any(each.nic.name == port.name for each in listed.values()):
                port = replace(port, name=port.address)  # its name has passed to the next card
            for fault in faults_in(state.symptoms, self._thresholds.unhealthy):
                finding = replace(fault.finding, nic=port.name, port=port.number)
                yield NicFault(key, port, fault._replace(finding=finding))


def has_carried_rdma(readings: NicReadings) -> bool:
    return (readings.transmit_bytes or 0) + (readings.receive_bytes or 0) >= USED_BYTES


def _is_fabric(port: PortFacts, ports: Collection[PortFacts]) -> bool:
    """Most Ethernet cards have an RDMA device, whether or not anybody wants it."""
    info, readings = port.nic.info, port.nic.readings
    if info.link_layer not in (ETHERNET, None) or not info.address:
        return True
    if readings and has_carried_rdma(readings):
        return True
    if not port.speed or any(port.speed < (each.speed or 0) for each in ports):
        return False
    return (
        sum((each.model, each.speed) == (port.model, port.speed) for each in ports) >= FABRIC_PORTS
    )


def _slow(
    speed: float | None, best: float, alike: Sequence[tuple[float | None, float]]
) -> CheckResult:
    """`alike` has the speed and the best speed so far of each other port of its model.

    One that was never faster may be on another network, as for storage. The GPUs' NICs come in even
    numbers, so it is one of those only if the faster ones lack one.
    """
    fastest = max((each or 0.0 for each, _ in alike), default=0.0)
    if not speed or (alike and not fastest):
        return NO_DATA
    bests = [each for _, each in alike]
    faster = sum(each > speed for each in bests)
    is_odd_one = faster > 1 and faster % 2 == 1 and speed not in bests
    if fastest <= speed or not (is_odd_one or best > speed):
        return None
    own, others = (f"{each * 8 / 1e9:g} Gb/s" for each in (speed, fastest))
    return Evidence(f"runs at {own}, and others like it at {others}")


def _over(
    rises: Mapping[str, int], allowed: Mapping[str, int], *, is_active: bool
) -> dict[str, int]:
    share = 0.5 if is_active else 1
    return {kind: n for kind, n in rises.items() if n > allowed.get(kind, math.inf) * share}
