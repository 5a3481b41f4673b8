"""What a GPU's only user did between its last sample and its exit.

The hardware's counters show that work, and nobody else was seen to do it.
"""

from typing import NamedTuple

from rocm_exporter.model import Frozen
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device


class Tail(NamedTuple):
    owner: Tenant
    place: Device
    busy_seconds: float
    joules: float | None


class SoleUser(Frozen, frozen=True, array_like=True):
    """The one user of a GPU or partition, as it was last seen."""

    owner: Tenant
    place: Device
    read_at: float
    utilization_ratio: float
    watts: float | None

    def tail(self, read_at: float, spare_busy: float, spare_joules: float | None) -> Tail | None:
        """It is taken to have gone on at its last rate, for as long as the spare work lasts."""
        if not self.utilization_ratio or spare_busy <= 0:
            return None
        seconds = min(spare_busy / self.utilization_ratio, read_at - self.read_at)
        joules = None
        if spare_joules is not None and self.watts is not None:
            joules = max(0.0, min(spare_joules, self.watts * seconds))
        return Tail(self.owner, self.place, self.utilization_ratio * seconds, joules)
