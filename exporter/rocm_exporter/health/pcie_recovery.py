"""Follows the recovery from a PCIe error, whose lines mean little one at a time.

Linux 6.1 and 6.12 log amdgpu's part with no address, so it goes to the GPU that the PCI core has
just named. An error at a bridge names none: it is the node's, until a GPU says that it resumes.

Linux 7.3 reports an advisory error, such as a request that the device does not support, as
corrected and then again as non-fatal (aer_print_error). It needs no recovery, and is no fault.
"""

from rocm_exporter.health.kernel_messages import KernelMessage

REPORT_SECONDS = 10  # the driver is called within this of the PCI core's report
RECOVERY_SECONDS = 300
ADVISORY = "pcie_advisory"
_NON_FATAL_REPORTS = ("PCIe Bus Error: severity=Uncorrectable (Non-Fatal)", "aer_uncor_severity")


class PcieRecovery:
    """Remembers the recoveries under way, since their later lines may name no GPU."""

    def __init__(self) -> None:
        self._reported: tuple[str, float] | None = None  # the GPU last named, and when
        self._advised: tuple[str | None, float] | None = None  # likewise, by an advisory error
        self._frozen: dict[
            str | None, tuple[KernelMessage, float]
        ] = {}  # links being reset, by GPU

    def concerns(self, line: KernelMessage) -> bool:
        resumes = line.text.startswith("GPU reset succeeded, trying to resume")
        return line.kind.startswith("pcie_") or (resumes and None in self._frozen)

    def interpret(
        self, line: KernelMessage, at: float, resetting: set[str | None]
    ) -> list[KernelMessage]:
        """What the line amounts to. `resetting` has the GPUs with a reset open."""
        self._frozen = {
            gpu: (error, since)
            for gpu, (error, since) in self._frozen.items()
            if gpu in resetting and at - since < RECOVERY_SECONDS
        }
        if line.kind == "reset_detail":
            return self._claim(line, at) if resetting == set(self._frozen) == {None} else [line]
        line = line._replace(gpu=line.gpu or self._unnamed_gpu(line, at))
        is_frozen = line.gpu in self._frozen
        if line.kind == "pcie_corrected" and "NonFatalErr" in line.text:
            self._advised = line.gpu, at
        elif self._repeats_advisory(line, at):
            self._advised = self._reported = None
            return [line._replace(kind=ADVISORY, event=None)]
        match line.kind:
            case "pcie_report" | "pcie_error" if not is_frozen:
                self._reported = (line.gpu, at) if line.gpu else None
                return [line] if line.event else []
            case "pcie_corrected" if self._reported and self._reported[0] == line.gpu:
                self._reported = None
            case "pcie_frozen" if line.gpu in resetting:  # that reset has an end of its own
                return [line]
            case "pcie_frozen":
                return self._freeze(line, at)
            case "pcie_slot_reset" if line.gpu not in resetting:  # as after waiting for another
                self._frozen[line.gpu] = (line, at)
                return [line._replace(kind="reset_begin", event="reset")]
            case "pcie_recovered":
                return [line._replace(kind="reset_done")]
            case "pcie_resumed" if is_frozen:
                return [line._replace(kind="reset_done")]
            case "pcie_recovery_failed":
                return [line._replace(kind="reset_failed")]
            case "pcie_abandoned" if is_frozen:  # the link was reset, and the driver won't resume
                return [line._replace(kind="reset_failed", event="reset_failed")]
        return []

    def _repeats_advisory(self, line: KernelMessage, at: float) -> bool:
        if not self._advised or not line.text.startswith(_NON_FATAL_REPORTS):
            return False
        gpu, advised_at = self._advised
        return gpu == line.gpu and at - advised_at < 1

    def _freeze(self, error: KernelMessage, at: float) -> list[KernelMessage]:
        self._frozen[error.gpu] = (error, at)
        return [error, error._replace(kind="reset_begin", event="reset")]

    def _claim(self, resume: KernelMessage, at: float) -> list[KernelMessage]:
        """With no other reset open, the GPU that resumes is the one whose link froze."""
        error, _ = self._frozen.pop(None)
        end_for_the_node = resume._replace(kind="reset_done", gpu=None)
        return [end_for_the_node, *self._freeze(error._replace(gpu=resume.gpu), at)]

    def _unnamed_gpu(self, line: KernelMessage, at: float) -> str | None:
        if self._frozen and line.kind not in ("pcie_error", "pcie_frozen"):
            return next(iter(self._frozen))  # the PCI core calls the drivers in one order
        if self._reported and at - self._reported[1] < REPORT_SECONDS:
            return self._reported[0]
        return None
