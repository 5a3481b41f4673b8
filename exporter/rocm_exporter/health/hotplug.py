"""Tells a GPU that drops out of a hot-plug slot from one that an operator removes.

amdgpu logs "finishing device." for both, in amdgpu_device_fini_hw. Only before a surprise removal
does the slot log that its link or its card has gone, in pciehp_handle_presence_or_link_change.
That line names the port and not the GPU, so the two are matched by their times.
"""

import math
import re

from rocm_exporter.health.kernel_messages import KernelMessage

REMOVAL_SECONDS = 10  # the slot's devices are removed at once, one after another
MAINTENANCE_SECONDS = 60  # a tool that has removed a GPU may go on to reset its link
_SLOT = re.compile(
    r"pcieport \S+: pciehp: Slot\([^)]*\): "
    r"(?:(?P<gone>Link Down|Card not present)|Link Up|Card present)$"
)
_REMOVAL = re.compile(r"amdgpu (?P<gpu>[0-9a-f:]+\.[0-7]): (?:amdgpu: )*finishing device")


class SurpriseRemovals:
    def __init__(self) -> None:
        self._emptied: tuple[str, float] | None = None  # a slot's line, and its time
        self._orderly_at = -math.inf

    def classify(self, line: str, stamp: int) -> KernelMessage | None:
        """A `device_lost`, for the line that completes a surprise removal."""
        at = stamp / 1e6
        if slot := _SLOT.match(line):
            is_surprise = slot["gone"] and at - self._orderly_at > MAINTENANCE_SECONDS
            self._emptied = (line, at) if is_surprise else None
        elif removal := _REMOVAL.match(line):
            if self._emptied and 0 <= at - self._emptied[1] <= REMOVAL_SECONDS:
                kind, text = "device_lost", self._emptied[0]
                return KernelMessage(
                    kind, kind, _SLOT.pattern, removal["gpu"], text, None, None, stamp
                )
            self._orderly_at = at
        return None
