"""For `run`: tells when a graphics client that it may not see could be causing a GPU's load.

Only root sees other users' open files. Their clients still show in the GPU's totals, as load that
no process in view can have caused, or as memory that none of them holds.
"""

from collections.abc import Collection

from rocm_exporter.hardware.messages import ProcessUse, RawGpu

HIDDEN_CLIENT = ProcessUse(pid=0, name="", cgroups=("/",), is_unread=True)
QUIET_RATIO = 0.1  # a desktop that is only shown stays below this load
# No process's figure has the driver's own memory, or the page tables of what it holds.
SLACK_BYTES, SLACK_RATIO = 512 << 20, 0.05


class HiddenClientDetector:
    """Of one GPU. A sign must show twice running, since a process that ends gives each once."""

    def __init__(self) -> None:
        self._engine_time = 0  # of the clients in view
        self._quiet_bytes = 0  # that nobody in view held, when the GPU was last quiet
        self._had_user = self._had_excess = self._is_at_work = False

    def suspects_one(self, raw: RawGpu, uses: Collection[ProcessUse]) -> bool:
        """Call it once for each reading."""
        load, has_user = raw.telemetry.sensors.utilization_ratio, self._has_user(uses)
        held = sum(use.vram_bytes or 0 for use in uses)
        is_known = all(use.vram_bytes is not None for use in uses)
        unheld = max(0, (raw.memory.used_bytes or 0) - held) if is_known else 0
        if load is not None and load < QUIET_RATIO:
            self._quiet_bytes, self._is_at_work = unheld, False
        elif load is not None and not has_user and not self._had_user:
            self._is_at_work = True
        has_excess = unheld > self._quiet_bytes + SLACK_BYTES + SLACK_RATIO * held
        is_suspected = self._is_at_work or (has_excess and self._had_excess)
        self._had_user, self._had_excess = has_user, has_excess
        return is_suspected

    def _has_user(self, uses: Collection[ProcessUse]) -> bool:
        before = self._engine_time
        self._engine_time = sum(sum(use.engine_nanoseconds.values()) for use in uses)
        return self._engine_time != before or any(use.has_queue for use in uses)
