"""Reads one port: its link and its traffic at each sample, and all else seldom."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.files import list_names, read_bytes, read_text
from rocm_exporter.hardware.messages import LINK_UP, NicCount, NicDescription, RawPort
from rocm_exporter.network import counter_files
from rocm_exporter.network.counter_files import CounterSource, sources_in
from rocm_exporter.supervision.backoff import Backoff

SLOW_SECONDS = 30  # between reads of the speed and the errors, most of which ask the firmware
LONGEST_RETRY_SECONDS = 300
TRIES_TO_GIVE_UP = 3
ETHERNET = "Ethernet"
MLX5 = "mlx5_core"
_COUNT = re.compile(r"([0-9]{1,20})(@[0-9.]+)?")  # Slingshot adds the time

Sources = dict[str, CounterSource]  # by kind


class FailingFiles:
    """Spares the files that fail, since some make the kernel log an error at each read.

    One that has answered before is tried again after a back-off. Any other is soon given up.
    """

    def __init__(self) -> None:
        self._answered: set[str] = set()
        self._failures: dict[str, tuple[int, Backoff]] = {}

    def forget_failures(self) -> None:
        self._failures.clear()

    def read(self, path: str, now: float) -> str | None:
        count, retry = self._failures.get(path) or (0, None)
        is_given_up = count >= TRIES_TO_GIVE_UP and path not in self._answered
        if is_given_up or (retry and not retry.is_due(now)):
            return None
        try:
            text = read_bytes(path).decode(errors="replace").strip("\0 \n")
        except OSError:
            text = ""
        if text[:1].isdigit():  # and not as `N/A (no PMA)`
            self._answered.add(path)
            self._failures.pop(path, None)
            return text
        retry = retry or Backoff(SLOW_SECONDS, free=1, longest=LONGEST_RETRY_SECONDS)
        retry.fail(now)
        self._failures[path] = count + 1, retry
        return None


class PortReader(ABC):
    """Owns what is read seldom."""

    def __init__(self, sysfs: str, nic: NicDescription, number: int) -> None:
        self._sysfs, self._nic, self._number = sysfs, nic, number
        self._device = f"{sysfs}/class/{nic.path}"
        self._files = FailingFiles()
        self._state: str | None = None
        self._link_layer: str | None = None
        self._netdev: str | None = None
        self._speed: float | None = None
        self._traffic: Sources = {}
        self._slow_at = -math.inf

    def read(self, now: float, begin: Callable[[str], bool]) -> RawPort:
        """`begin` notes a step, and says whether it may be taken."""
        begin(progress.NIC_LINK)
        if not (state := self._read_state()):  # a sick firmware is asked nothing more
            return RawPort(number=self._number, link_layer=self._link_layer, netdev=self._netdev)
        if state != self._state:
            self._state, self._slow_at = state, -math.inf
            self._files.forget_failures()
        # Samples come a moment early as often as late.
        if is_slow_due := now - self._slow_at >= SLOW_SECONDS - 0.5:
            self._slow_at = now
            self._link_layer = self._link_layer or self._read_link_layer()
            self._netdev = self._find_netdev()
            self._speed = self._read_speed(now) if state == LINK_UP else None
            self._traffic = self._traffic_sources()
        traffic = self._counts(self._traffic, now) if begin(progress.NIC_TRAFFIC) else {}
        errors = None
        if is_slow_due and not self._nic.virtual_function and begin(progress.NIC_ERRORS):
            errors = self._counts(self._error_sources(), now)
        return RawPort(
            number=self._number,
            link_layer=self._link_layer,
            netdev=self._netdev,
            state=state,
            speed_bytes_per_second=self._speed,
            traffic=traffic,
            errors=errors,
        )

    def _counts(self, sources: Mapping[str, CounterSource], now: float) -> dict[str, NicCount]:
        counts = {}
        for kind, source in sources.items():
            parts = [_COUNT.fullmatch(self._files.read(path, now) or "") for path in source.files]
            raw = sum(int(part[1]) for part in parts if part)
            if all(parts) and raw * source.scale < 2**63:  # a dead device reads as all ones
                counts[kind] = NicCount(
                    raw * source.scale, source.may_wrap, is_stuck=raw == source.sticks_at
                )
        return counts

    def _read_megabits(self, path: str, now: float) -> float | None:
        """Returns bytes per second."""
        megabits = _COUNT.fullmatch(self._files.read(path, now) or "")
        return int(megabits[1]) * 1e6 / 8 or None if megabits else None

    def _find_netdev(self) -> str | None:
        names = list_names(f"{self._device}/device/net")
        return names[0] if len(names) == 1 and names[0].isprintable() else None

    def _netdev_sources(self) -> Sources:
        folder = f"{self._sysfs}/class/net/{self._netdev}"
        return sources_in(folder, counter_files.ETHERNET_LINK) if self._netdev else {}

    @abstractmethod
    def _read_state(self) -> str | None:
        """LINK_UP, or the driver's word for any other state."""

    @abstractmethod
    def _read_link_layer(self) -> str | None: ...

    @abstractmethod
    def _read_speed(self, now: float) -> float | None: ...

    @abstractmethod
    def _traffic_sources(self) -> Sources: ...

    @abstractmethod
    def _error_sources(self) -> Sources: ...


class RdmaPort(PortReader):
    """A port in /sys/class/infiniband, whatever its driver and its link layer."""

    @property
    def _folder(self) -> str:
        return f"{self._device}/ports/{self._number}"

    def _read_state(self) -> str | None:
        match = re.fullmatch(r"([1-5]): (\w+)", read_text(f"{self._folder}/state") or "")
        if not match:
            return None
        # ACTIVE_DEFER is an active port that rides out an error.
        return LINK_UP if match[1] in "45" else match[2]

    def _read_link_layer(self) -> str | None:
        return read_text(f"{self._folder}/link_layer") or None

    def _find_netdev(self) -> str | None:
        """The first GID names a bond, too. It goes while the netdev is set down."""
        if self._link_layer != ETHERNET:
            return super()._find_netdev()
        if self._nic.address and not list_names(f"{self._device}/device/net"):
            return None  # a pod has it, and its name there may be another netdev's here
        named = read_text(f"{self._folder}/gid_attrs/ndevs/0")
        return named or self._netdev or super()._find_netdev()

    def _read_speed(self, now: float) -> float | None:
        """On Ethernet, only mlx5 asks its firmware for `rate`.

        The others round the netdev's speed to one of InfiniBand's, which before Linux 6.6 is at
        most 100 Gb/s (ib_get_eth_speed in core/verbs.c).
        """
        if self._link_layer == ETHERNET and self._nic.driver not in (MLX5, None):
            path = f"{self._sysfs}/class/net/{self._netdev}/speed"
            return self._read_megabits(path, now) if self._netdev else None
        text = self._files.read(f"{self._folder}/rate", now) or ""
        match = re.match(r"([0-9]{1,5}(?:\.5)?) Gb/sec", text)
        return float(match[1]) * 1e9 / 8 or None if match else None

    def _traffic_sources(self) -> Sources:
        return sources_in(self._folder, counter_files.RDMA_TRAFFIC)

    def _error_sources(self) -> Sources:
        # `hw_counters/` comes in one burst, which the kernel serves from one firmware command.
        transport = sources_in(self._folder, counter_files.RDMA_TRANSPORT)
        if self._link_layer == ETHERNET:
            return transport | self._netdev_sources()
        return transport | sources_in(self._folder, counter_files.INFINIBAND_LINK)


class SlingshotPort(PortReader):
    """The one port of a device in /sys/class/cxi. Its files are those of cass_sysfs.c."""

    def _read_state(self) -> str | None:
        link = read_text(f"{self._device}/device/properties/link")
        return {"0": "DOWN", "1": LINK_UP}.get(link or "")

    def _read_link_layer(self) -> str | None:
        return "Slingshot"

    def _read_speed(self, now: float) -> float | None:
        return self._read_megabits(f"{self._device}/device/properties/speed", now)

    def _traffic_sources(self) -> Sources:
        return sources_in(f"{self._device}/device", counter_files.SLINGSHOT_TRAFFIC)

    def _error_sources(self) -> Sources:
        own = sources_in(f"{self._device}/device", counter_files.SLINGSHOT_ERRORS)
        return own | self._netdev_sources()
