"""Follows the recovery from a PCIe error, whose lines mean little one at a time.

Linux 6.1 and 6.12 log amdgpu's part with no address, so it goes to the GPU that the PCI core has
just named. An error at a bridge names none, and stays the node's.
"""

from rocm_exporter.health.kernel_messages import Message

REPORT_SECONDS = 10  # the driver is called within this of the PCI core's report
RECOVERY_SECONDS = 300


class PcieRecovery:
    def __init__(self) -> None:
        self._reported: tuple[str, float] | None = None  # the GPU last named, and when
        self._frozen_at: dict[str | None, float] = {}  # of each GPU whose link is being reset

    def interpret(self, line: Message, at: float, resetting: set[str | None]) -> list[Message]:
        """What the line amounts to. `resetting` has the GPUs with a reset open."""
        self._frozen_at = {
            gpu: since
            for gpu, since in self._frozen_at.items()
            if gpu in resetting and at - since < RECOVERY_SECONDS
        }
        if line.kind == "pcie_corrected":
            if self._reported and self._reported[0] == line.gpu:
                self._reported = None
            return []
        if line.gpu:
            self._reported = (line.gpu, at)
        else:
            line = line._replace(gpu=self._unnamed_gpu(line, at))
        frozen = line.gpu in self._frozen_at
        match line.kind:
            case "pcie_error" if not frozen:
                return [line]
            case "pcie_frozen" if line.gpu in resetting:  # that reset has an end of its own
                return [line]
            case "pcie_frozen":
                self._frozen_at[line.gpu] = at
                return [line, line._replace(kind="reset_begin", event="reset")]
            case "pcie_recovered":
                return [line._replace(kind="reset_done")]
            case "pcie_resumed" if frozen:
                return [line._replace(kind="reset_done")]
            case "pcie_recovery_failed":
                return [line._replace(kind="reset_failed")]
            case "pcie_abandoned" if frozen:  # the link was reset, and the driver will not resume
                return [line._replace(kind="reset_failed", event="reset_failed")]
        return []

    def _unnamed_gpu(self, line: Message, at: float) -> str | None:
        if self._frozen_at and line.kind not in ("pcie_error", "pcie_frozen"):
            return next(iter(self._frozen_at))  # the PCI core calls the drivers in one order
        if self._reported and at - self._reported[1] < REPORT_SECONDS:
            return self._reported[0]
        return None
